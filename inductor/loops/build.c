/* Builds the loop description of a group. */
#include "inductor/loops/channels.h"
#include "inductor/loops/lanes.h"
#include "inductor/loops/lower.h"
#include "inductor/rewrite/rewrite.h"

typedef struct {
    const group *group;
    const product_form *product;  /* if the first member is a matmul or a convolution */
    map members;                  /* node to value */
    const node *carrier;          /* of a rider */
    const loop_value *other_half; /* what the next reduction takes besides, in a rider */
} building;

typedef struct {
    int parameter;
    const loop_index *at;
} address;

static const loop_index *bounds_checked(lowering *self, const node *stored, const loop_index *at,
                                        const loop_value *mask)
{
    const view *storage = self->plan->values[stored->id].storage;
    node *check = NEW(self->plan->memory, node);
    *check = (node){.op = OP_CHECK, .dtype = REEL_I64, .scope = stored->scope};
    check->is.check.limit =
        size_of((int64_t)(storage->buffer->bytes / dtype_bytes(storage->dtype)));
    check->is.check.what =
        arena_printf(self->plan->memory, "a kernel's access to %s", storage->buffer->name);
    loop *in = self->body;
    return lower_offset(in, lower_check(in, check, lower_position(in, at), mask),
                        size_add(check->is.check.limit, size_of(1)));
}

static address address_of(lowering *self, const node *stored, const loop_index *flat,
                          const loop_value *mask, bool written)
{
    loop *in = self->body;
    const view *storage = self->plan->values[stored->id].storage;
    const loop_index *at = index_through(in, flat, storage);
    if (self->plan->options->check_bounds)
        at = bounds_checked(self, stored, at, mask);
    const building *work = self->user;
    /* The halves of a rider's stretch share their pointers. */
    const size start = work->carrier ? storage->offset : at->constant;
    int64_t offset = 0;
    if (size_is_constant(start) && start.constant > 0 && !mask)
        offset = start.constant - (at->count ? start.constant % POINTER_STEP : 0);
    const size visited =
        work->carrier ? work->group->space.elements : size_mul(in->rows, in->columns);
    double most = (double)size_most(visited) * (double)dtype_bytes(stored->dtype);
    const node *fresh = work->group->fresh;
    loop_parameter memory = {.buffer = storage->buffer,
                             .dtype = storage->dtype,
                             .number = offset,
                             .written = written,
                             .passing = fresh && stored != fresh &&
                                        node_elements(stored) >= node_elements(fresh),
                             .bytes = most < node_bytes(stored) ? most : node_bytes(stored)};
    return (address){add_parameter(in, memory),
                     index_add(in, at, index_constant(in, size_of(offset)), size_of(-1))};
}

static const loop_value *read_carrier(lowering *self, const node *stored, const loop_index *at,
                                      const loop_value *mask)
{
    loop *in = self->body;
    if (is_generated(self->plan, stored))
        return lower_inline(self, stored, at, mask);
    const size width = carrier_width(stored), back = size_sub(size_of(0), width);
    if (stored->shape->rank > 2) {
        view by_positions = view_dense(NULL, stored->dtype, stored->shape);
        by_positions.strides[1] = node_width(stored);
        by_positions.strides[2] = width;
        at = index_through(in, at, &by_positions);
    }
    return loop_add(in, &(loop_value){.kind = VALUE_STAGED,
                                      .dtype = REEL_F32,
                                      .fits = stored->dtype,
                                      .in = {mask},
                                      .at = index_add(in, at, index_of(in, in->row), back)});
}

/* After how many columns a value repeats. A rotary table is often made of cat(angles, angles). */
static size period_of(const node *value)
{
    const size width = node_width(value);
    while (node_class(value) == CLASS_POINTWISE &&
           (value->in_count == 1 || (value->in_count == 2 && value->in[1]->op == OP_CONSTANT)) &&
           shape_equal(value->in[0]->shape, value->shape))
        value = value->in[0];
    const bool repeats = value->op == OP_CAT && value->is.axis == value->shape->rank - 1 &&
                         value->in_count == 2 && value->in[0] == value->in[1];
    return repeats ? node_width(value->in[0]) : width;
}

/* So that both halves of a rider's stretch share a load. */
static const loop_index *in_first_period(loop *in, const node *stored, const loop_index *at)
{
    if (stored->shape->rank == 0 || size_equal(period_of(stored), node_width(stored)))
        return at;
    return index_add(in, index_modulo(in, at, period_of(stored)),
                     index_divide(in, at, node_width(stored)), node_width(stored));
}

/* Fusion has shown that a member is only ever read where it is being computed. */
static const loop_value *read_stored(lowering *self, const node *stored, const loop_index *at,
                                     const loop_value *mask)
{
    const building *work = self->user;
    const loop_value *member = map_find(&work->members, (const void *)&stored, sizeof(node *));
    if (member)
        return member;
    if (work->carrier &&
        self->plan->values[stored->id].group == self->plan->values[work->carrier->id].group)
        return read_carrier(self, stored, at, mask);
    if (work->carrier)
        at = in_first_period(self->body, stored, at);
    address from = address_of(self, stored, at, mask, false);
    return loop_add(self->body, &(loop_value){.kind = VALUE_LOAD,
                                              .dtype = computed_dtype(stored->dtype),
                                              .fits = stored->dtype,
                                              .in = {mask},
                                              .at = from.at,
                                              .parameter = from.parameter});
}

bool keeps_product(const plan *self, const group *members)
{
    return (members->members.count == 1 && !members->riders.count) ||
           is_needed_outside(self, members->members.items[0]);
}

/* Among those of all segments. */
static const loop_index *row_number(loop *in)
{
    const loop_index *row = index_of(in, in->row);
    if (in->segments == 1)
        return row;
    const loop_value segment = {
        .kind = VALUE_SEGMENT, .dtype = REEL_I64, .extent = size_of(in->segments)};
    return index_add(in, row, index_of(in, loop_add(in, &segment)), in->row->extent);
}

static const loop_index *flat_position(loop *in, size step)
{
    const loop_index *row = row_number(in);
    const loop_index *flat =
        index_add(in, index_modulo(in, row, step), index_of(in, in->column), step);
    return index_add(in, flat, index_divide(in, row, step), size_mul(step, in->columns));
}

/* An epilogue or a rider gives a block's number as its row. */
static void add_partial(lowering *self, const node *member, const loop_index *flat)
{
    loop *in = self->body;
    const building *work = self->user;
    const loop_value *addend = lower_element(self, member->in[0], flat, NULL);
    loop_parameter memory = {.buffer = self->plan->values[member->id].storage->buffer,
                             .dtype = member->dtype,
                             .written = true,
                             .bytes = node_bytes(member)};
    const loop_index *at = work->product ? flat : index_of(in, in->column);
    if (work->carrier)
        at = index_add(in, index_modulo(in, flat, node_width(member)), index_of(in, in->row),
                       node_width(member));
    loop_store store = {STORE_PARTIAL, addend, member, add_parameter(in, memory), at};
    LIST_PUSH(in->memory, in->stores, store);
    in->partial_blocks = (int)member->shape->sizes[1].constant;
}

/* In an epilogue, whose rows are the product's: a band of them, or a run of its columns. */
static void add_band_sum(lowering *self, const node *member, const loop_index *flat)
{
    loop *in = self->body;
    const size *summed = member->in[0]->shape->sizes;
    const loop_value *addend = lower_element(self, member->in[0], flat, NULL);
    const loop_index *at =
        size_equal(summed[2], in->columns)
            ? index_add(in, index_of(in, in->column),
                        index_divide(in, index_of(in, in->row), summed[1]), in->columns)
            : index_divide(in, flat, summed[1]);
    const address to = address_of(self, member, at, NULL, true);
    LIST_PUSH(in->memory, in->stores,
              (loop_store){STORE_PARTIAL, addend, member, to.parameter, to.at});
}

static void add_peak(lowering *self, const node *member, const loop_index *flat)
{
    loop *in = self->body;
    const loop_value *measured = lower_element(self, member->in[0], flat, NULL);
    const view *storage = self->plan->values[member->id].storage;
    const loop_parameter memory = {.buffer = storage->buffer,
                                   .dtype = REEL_F32,
                                   .number = storage->offset.constant,
                                   .written = true};
    LIST_PUSH(in->memory, in->stores,
              (loop_store){STORE_PEAK, measured, member, add_parameter(in, memory),
                           index_constant(in, size_of(0))});
}

/* Whether the kernel can store it a tile at a time; see transpose.cuh. */
static bool goes_through_tiles(const plan *self, const node *member)
{
    const size unit = size_of(16);
    return self->options->target.cuda && !self->options->check_bounds &&
           is_stored_by_columns(self, member) &&
           size_is(self->values[member->id].storage->offset, 0) &&
           size_divides(unit, member->shape->sizes[0], NULL) &&
           size_divides(unit, member->shape->sizes[1], NULL);
}

/* An addend lies where the result goes. */
static const loop_value *product_value(lowering *self, const node *matmul, const loop_index *at)
{
    const building *work = self->user;
    reel_dtype dtype = computed_dtype(matmul->dtype);
    loop_value sum = {.kind = VALUE_PRODUCT, .dtype = dtype, .at = at};
    sum.fits = work->product && work->product->rounded ? matmul->dtype : dtype;
    const loop_value *value = loop_add(self->body, &sum);
    if (has_addend(matmul))
        value =
            loop_add(self->body, &(loop_value){.kind = VALUE_OP,
                                               .op = OP_ADD,
                                               .dtype = dtype,
                                               .fits = dtype,
                                               .in = {value, read_stored(self, matmul, at, NULL)}});
    if (value->fits == matmul->dtype)
        return value;
    return loop_add(
        self->body,
        &(loop_value){.kind = VALUE_ROUND, .dtype = dtype, .fits = matmul->dtype, .in = {value}});
}

static void add_member(lowering *self, const node *member, const loop_index *flat)
{
    loop *in = self->body;
    building *work = self->user;
    in->uses_op[member->op] = true;
    if (is_partial_reduction(member)) {
        add_partial(self, member, flat);
        return;
    }
    if (member->op == OP_PEAK) {
        add_peak(self, member, flat);
        return;
    }
    if (work->product && node_class(member) == CLASS_REDUCTION) {
        add_band_sum(self, member, flat);
        return;
    }
    bool per_row = !size_equal(shape_elements(member->shape), work->group->space.elements);
    const loop_index *at = !per_row        ? flat
                           : work->carrier ? index_divide(in, flat, work->group->space.width)
                                           : row_number(in);
    const loop_value *value;
    if (node_class(member) == CLASS_REDUCTION) {
        const loop_value *input = lower_element(self, member->in[0], flat, NULL);
        if (work->other_half)
            input = loop_add(in, &(loop_value){.kind = VALUE_OP,
                                               .op = member->op,
                                               .dtype = member->dtype,
                                               .fits = member->dtype,
                                               .in = {input, work->other_half}});
        value = loop_add(in, &(loop_value){.kind = VALUE_REDUCE,
                                           .op = member->op,
                                           .dtype = member->dtype,
                                           .fits = member->dtype,
                                           .in = {input}});
        in->passes = value->pass > in->passes ? value->pass : in->passes;
    } else if (is_opaque(member)) {
        value = product_value(self, member, at);
    } else {
        value = lower_definition(self, member, at);
    }
    map_set(&work->members, (const void *)&member, sizeof(node *), (void *)value);
    if (is_opaque(member) ? work->product->written || !keeps_product(self->plan, work->group)
                          : !is_needed_outside(self->plan, member))
        return;
    address to = address_of(self, member, at, NULL, true);
    /* Storing rounds anyway. */
    value = value->kind == VALUE_ROUND && value->fits == member->dtype ? value->in[0] : value;
    loop_store store = {per_row ? STORE_ROW : STORE_ELEMENT, value, member, to.parameter, to.at};
    if (goes_through_tiles(self->plan, member)) {
        store.kind = STORE_BY_COLUMNS;
        in->transposes = true;
    }
    LIST_PUSH(in->memory, in->stores, store);
}

static loop *build_over(const plan *planned, arena *memory, const group *members,
                        const domain *space, const product_form *product)
{
    building work = {members, product, .members.memory = memory};
    const int64_t segments = space->segments > 1 ? space->segments : 1;
    lowering self = start_lowering(planned, memory, size_floor_div(space->rows, size_of(segments)),
                                   space->width);
    self.read = read_stored;
    self.user = &work;
    loop *in = self.body;
    in->rows = space->rows;
    in->segments = segments;
    in->lanes_on_rows = !size_is(space->step, 1);
    in->row_run = space->step;
    const loop_index *flat = flat_position(in, space->step);
    FOR_EACH (member, members->members)
        add_member(&self, *member, flat);
    FOR_EACH (store, in->stores)
        if (store->kind != STORE_ROW && store->value->pass >= in->passes)
            in->passes = store->value->pass + 1;
    return in;
}

/* A small kernel should reach all of a GPU if its lanes access memory singly anyway, or if nothing
 * else runs beside it, as in a scan's body. */
static loop *spread_out(const plan *self, loop *body, bool accesses_singly)
{
    enum { THREADS = 256 };
    const target *on = &self->options->target;
    const int64_t elements = size_most(size_mul(body->rows, body->columns));
    while ((self->options->arguments || accesses_singly) && on->cuda && body->lanes > 1 &&
           2 * elements <= (int64_t)on->processors * THREADS * body->lanes)
        set_lanes(body, body->lanes / 2);
    return body;
}

static loop *build_with_width(const plan *planned, arena *memory, const group *members, size rows,
                              size width, const product_form *product)
{
    const domain space = {.rows = rows, .width = width, .step = size_of(1)};
    return build_over(planned, memory, members, &space, product);
}

/* A pad's index holds the atom inside another. */
static bool steps_by_one(const loop_index *at, const loop_value *atom)
{
    for (int i = 0; i < at->count; i++) {
        const loop_value *own = at->terms[i].atom;
        const bool shifts = own->kind == VALUE_DIGIT && !own->wraps && size_is(own->divisor, 1);
        if (own == atom || (shifts && steps_by_one(own->at, atom)))
            return size_is(at->terms[i].factor, 1);
    }
    return false;
}

/* Whether it is a high digit, along which some access is contiguous. */
static bool is_contiguous_digit(const loop *flat, const loop_value *digit)
{
    if (digit->kind != VALUE_DIGIT || size_most(digit->divisor) <= 1)
        return false;
    bool found = false;
    FOR_EACH (value, flat->values)
        found |= (*value)->kind == VALUE_LOAD && steps_by_one((*value)->at, digit);
    FOR_EACH (store, flat->stores)
        found |= steps_by_one(store->at, digit);
    return found;
}

/* Tiles stay within a sample if a thread can then keep that sample's operands for all its rows. */
static loop *build_to_turn(const plan *self, arena *memory, const group *members, size rows,
                           const loop_value *digit)
{
    enum { TALLEST_TILE = 2 * TURNED_ROWS };
    domain space = {.rows = rows, .width = digit->divisor, .step = size_of(1)};
    loop *whole = build_over(self, memory, members, &space, NULL);
    size samples;
    if (!size_divides(size_of(TALLEST_TILE), digit->extent, NULL) ||
        !size_divides(digit->extent, rows, &samples) || !size_is_constant(samples))
        return whole;
    space.segments = samples.constant;
    loop *by_sample = build_over(self, memory, members, &space, NULL);
    return count_column_loads(by_sample) > count_column_loads(whole) ? by_sample : whole;
}

/* Pointwise work whose tensors lie in different orders takes as its rows a digit of the position
 * along which a scattered one is contiguous, so that its accesses can be turned. */
static loop *turned_if_better(const plan *self, const group *members, const loop *flat, loop *best)
{
    enum { FEW_ROWS = 4, MOST_TRIED = 6 };
    double least = mark_scattered_accesses(best, 0);
    int tried = 0;
    FOR_EACH (each, flat->values) {
        const loop_value *digit = *each;
        size rows;
        if (least == 0 || tried == MOST_TRIED)
            break;
        if (!is_contiguous_digit(flat, digit) ||
            !size_divides(digit->divisor, flat->columns, &rows))
            continue;
        loop *made = build_to_turn(self, best->memory, members, rows, digit);
        made->turned_rows =
            (int)(size_most(digit->extent) <= FEW_ROWS ? size_most(digit->extent) : TURNED_ROWS);
        choose_lanes(made, &self->options->target);
        const double scattered = mark_scattered_accesses(made, made->turned_rows);
        best = scattered < least ? made : best;
        least = scattered < least ? scattered : least;
        tried++;
    }
    return best;
}

/* Operands for each channel can outweigh the elements themselves, unless a thread keeps them for
 * several rows. NULL if that gains nothing. */
static loop *with_channels_as_columns(const plan *self, const group *members, const loop *flat,
                                      double flat_cost)
{
    const target *on = &self->options->target;
    domain space;
    if (!fills_device(flat, on) || !find_channels(flat, &space))
        return NULL;
    loop *made = build_over(self, flat->memory, members, &space, NULL);
    const bool gains = choose_lanes(made, on) <= flat_cost && count_column_loads(made) > 1;
    return gains && mark_scattered_accesses(made, 0) == 0 ? made : NULL;
}

loop *build_loop(const plan *self, const group *members, arena *memory)
{
    const domain *space = &members->space;
    const target *on = &self->options->target;
    if (space->reduces_rows || space->sums_columns) {
        loop *by_rows = build_over(self, memory, members, space, NULL);
        choose_lanes(by_rows, on);
        return by_rows;
    }
    FOR_EACH (member, members->members) {
        if (!goes_through_tiles(self, *member))
            continue;
        const size *sizes = (*member)->shape->sizes;
        loop *tiled = build_with_width(self, memory, members, sizes[0], sizes[1], NULL);
        choose_lanes(tiled, on);
        if (tiled->lanes < 4)
            set_lanes(tiled, 4);
        return tiled;
    }
    /* Pointwise work is one long row, unless its last axis lets more accesses be wide. */
    loop *flat = build_with_width(self, memory, members, size_of(1), space->elements, NULL);
    double flat_cost = choose_lanes(flat, on);
    loop *by_channels = on->cuda ? with_channels_as_columns(self, members, flat, flat_cost) : NULL;
    if (by_channels)
        return by_channels;
    const node *final = members->members.items[members->members.count - 1];
    const shape *last = final->op == OP_PEAK ? final->in[0]->shape : final->shape;
    loop *best = flat;
    double cost = flat_cost;
    if ((flat_cost > 0 || (on->cuda && fills_device(flat, on))) && last->rank >= 2 &&
        size_most(last->sizes[last->rank - 1]) >= 8) {
        loop *by_rows =
            build_with_width(self, memory, members, shape_product(last, 0, last->rank - 1),
                             last->sizes[last->rank - 1], NULL);
        cost = choose_lanes(by_rows, on);
        if (cost < flat_cost || (cost == flat_cost && has_laborious_rows(by_rows, on)))
            best = by_rows;
    }
    if (on->cuda && flat_cost > 0)
        best = turned_if_better(self, members, flat, best);
    return spread_out(self, best, flat_cost > 0 && cost > 0 && !best->turned_rows);
}

loop *build_epilogue(const plan *self, const group *members, const product_form *form)
{
    const node *product = members->members.items[0];
    const int rank = product->shape->rank;
    const int row_axes = product->op == OP_CONVOLUTION_TO_WEIGHT ? 1 : rank - 1;
    return build_with_width(self, self->memory, members, shape_product(product->shape, 0, row_axes),
                            shape_product(product->shape, row_axes, rank), form);
}

/* Both halves of a stretch have the same such value. */
static void add_stretch_member(lowering *halves, const node *member, const loop_index *const *flat)
{
    building *first = halves[0].user, *second = halves[1].user;
    if (node_class(member) == CLASS_REDUCTION)
        first->other_half = lower_element(&halves[1], member->in[0], flat[1], NULL);
    add_member(&halves[0], member, flat[0]);
    first->other_half = NULL;
    const void *key = (const void *)&member;
    map_set(&second->members, key, sizeof(node *), map_find(&first->members, key, sizeof(node *)));
}

loop *build_rider(const plan *self, const rider *own, arena *memory)
{
    const domain *space = &own->group->space;
    const size rows = carrier_rows(own->carrier), reach = size_of(own->reach);
    const size half = size_of(own->reach / 2), columns = size_of(own->columns);
    building first = {own->group, .members.memory = memory, .carrier = own->carrier},
             second = first;
    lowering lower = start_lowering(self, memory, rows, half);
    lower.read = read_stored;
    lowering halves[] = {lower, lower};
    halves[0].user = &first;
    halves[1].user = &second;
    loop *in = lower.body;
    const loop_value stretch = {
        .kind = VALUE_SEGMENT, .dtype = REEL_I64, .extent = size_floor_div(columns, reach)};
    const loop_index *flat[2];
    flat[0] = index_add(in, index_of(in, in->column), index_of(in, loop_add(in, &stretch)), reach);
    flat[0] = index_add(in, flat[0], index_of(in, in->row), columns);
    flat[1] = index_add(in, flat[0], index_constant(in, half), size_of(1));
    FOR_EACH (member, own->group->members) {
        if (space->reduces_rows && size_equal(space->width, reach) && (*member)->op != OP_PEAK &&
            size_equal(shape_elements((*member)->shape), space->rows))
            add_stretch_member(halves, *member, flat);
        else
            for (int i = 0; i < 2; i++)
                add_member(&halves[i], *member, flat[i]);
    }
    set_lanes(in, RIDER_LANES);
    return in;
}
