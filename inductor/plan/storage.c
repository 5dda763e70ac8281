/* Gives each stored value a place: an output or a variable, its slice of a cat, the storage of the
 * in-place op that consumes it, or a temporary of its own.
 *
 * Places are handed from readers to producers, last node first. Where that cannot be done, a copy
 * is asked for; a copy can read and write any layout, so the next attempt succeeds there. */
#include "inductor/plan/placing.h"
#include "inductor/rewrite/rewrite.h"

static view dense_in_new_buffer(plan *self, buffer_kind kind, const node *op, const char *name)
{
    return view_in_new_buffer(view_dense(NULL, op->dtype, op->shape), kind, name, self->code,
                              self->memory);
}

static int last_reader(const placing *work, const node *op)
{
    const value_plan *its = facts(work, op);
    return its->readers.count ? its->readers.items[its->readers.count - 1]->id : -1;
}

static bool op_reads(const placing *work, const node *op, int input, const view *layout)
{
    const provider *by = provider_of(op);
    if (view_is_dense(layout) && size_is(layout->offset, 0) && op->op != OP_SCALED_MATMUL)
        return true;
    return by->reads && by->reads(work->plan->options, op, input, layout);
}

static bool maker_writes(const placing *work, const node *value, const view *layout)
{
    const node *op = maker_of(value);
    if (!is_opaque(op) || (view_is_dense(layout) && size_is(layout->offset, 0)))
        return true;
    const provider *by = provider_of(op);
    return by->writes &&
           by->writes(work->plan->options, op, op == value ? 0 : value->is.number, layout);
}

/* Whether every opaque op that reads the value, through any views, could read it so. */
static bool readers_take(const placing *work, const node *value, const view *layout)
{
    FOR_EACH (reader, facts(work, value)->readers) {
        for (int i = 0; is_opaque(*reader) && i < (*reader)->in_count; i++) {
            view seen = *layout;
            if (view_base((*reader)->in[i]) != value || i == overwritten_input(work, *reader))
                continue;
            if (!view_from_base(&seen, (*reader)->in[i]) || !op_reads(work, *reader, i, &seen))
                return false;
        }
    }
    return true;
}

static bool suits_all(const placing *work, const node *value, const view *layout)
{
    return maker_writes(work, value, layout) && readers_take(work, value, layout);
}

/* An opaque op that is followed by a permutation writes so that the permuted value is dense. */
static bool permuted_layout(const placing *work, const node *value, view *layout)
{
    FOR_EACH (user, facts(work, value)->users) {
        if (is_opaque(maker_of(value)) && !takes_matrices(value) && (*user)->op == OP_PERMUTE) {
            *layout = view_dense(NULL, value->dtype, (*user)->shape);
            return view_to_base(layout, *user);
        }
    }
    return false;
}

/* A GPU's fast matmuls need every row to start on an aligned address. */
static bool padded_layout(const placing *work, const node *value, view *layout)
{
    bool meets_matmul = takes_matrices(value);
    FOR_EACH (reader, facts(work, value)->readers)
        meets_matmul |= takes_matrices(*reader);
    int last = value->shape->rank - 1;
    if (!meets_matmul || !work->plan->options->target.cuda || last < 1)
        return false;
    size width = value->shape->sizes[last];
    size unit = size_of(ROW_ALIGNMENT / (int)dtype_bytes(value->dtype));
    if (size_most(width) < unit.constant || size_divides(unit, width, NULL))
        return false;
    shape padded = *value->shape;
    padded.sizes[last] = size_mul(size_ceil_div(width, unit), unit);
    *layout = view_dense(NULL, value->dtype, &padded);
    layout->shape = *value->shape;
    return true;
}

/* A copy of a matrix, for readers that take it only by columns. */
static bool column_layout(const placing *work, const node *value, view *layout)
{
    *layout = view_dense(NULL, value->dtype, value->shape);
    if (!is_copy(value) || !dtype_is_fp8(value->dtype) || value->shape->rank != 2 ||
        readers_take(work, value, layout))
        return false;
    layout->strides[0] = size_of(1);
    layout->strides[1] = value->shape->sizes[0];
    return true;
}

static void give_temporary(placing *work, const node *value)
{
    plan *self = work->plan;
    view layout;
    bool free_to_choose = overwritten_input(work, value) < 0;
    bool permuted =
        free_to_choose &&
        (permuted_layout(work, value, &layout) || column_layout(work, value, &layout)) &&
        suits_all(work, value, &layout);
    bool padded = free_to_choose && !permuted && padded_layout(work, value, &layout) &&
                  suits_all(work, value, &layout);
    if (!permuted && !padded)
        layout = view_dense(NULL, value->dtype, value->shape);
    const char *name = arena_printf(self->memory, "%s%s%s", value->scope, *value->scope ? ": " : "",
                                    op_table[maker_of(value)->op].name);
    buffer_kind kind = value->op == OP_TO_HOST ? BUFFER_HOST : BUFFER_TEMPORARY;
    layout = view_in_new_buffer(layout, kind, name, self->code, self->memory);
    if (padded)
        layout.buffer->pitch = layout.strides[layout.shape.rank - 2];
    *facts(work, value)->storage = layout;
}

/* Tries to have the value behind `through` written to `place`, where `overwriter` will replace it.
 */
static bool hand_down(placing *work, const node *through, view place, const node *overwriter)
{
    const node *value = view_base(through);
    value_plan *its = facts(work, value);
    if (its->storage->buffer || !view_to_base(&place, through) || !suits_all(work, value, &place))
        return false;
    if (overwriter && last_reader(work, value) > overwriter->id)
        return false;
    for (int i = 0; overwriter && i < overwriter->in_count; i++)
        if (view_base(overwriter->in[i]) == value && i != overwritten_input(work, overwriter))
            return false;
    *its->storage = place;
    its->shares_storage = true;
    its->overwriter = overwriter;
    return true;
}

static void copy_input(placing *work, const node *op, int input)
{
    if (!work->copied_inputs[op->id])
        work->copied_inputs[op->id] = NEW_ARRAY(work->plan->memory, bool, op->in_count);
    work->copied_inputs[op->id][input] = work->needs_copies = true;
}

static void place_parts(placing *work, const node *cat)
{
    const value_plan *whole = facts(work, cat);
    view slice = *whole->storage;
    for (int i = 0; i < cat->in_count; i++) {
        slice.shape = *cat->in[i]->shape;
        if (!hand_down(work, cat->in[i], slice, whole->overwriter))
            copy_input(work, cat, i);
        size length = slice.shape.sizes[cat->is.axis];
        slice.offset = size_add(slice.offset, size_mul(length, slice.strides[cat->is.axis]));
    }
}

/* Whether `writer` can be the first to write over a variable's old value. */
static bool can_replace(const placing *work, const node *old, const node *writer)
{
    const value_plan *its = facts(work, writer);
    if (its->assembled || last_reader(work, old) > maker_of(writer)->id)
        return false;
    FOR_EACH (read, facts(work, maker_of(writer))->reads)
        if (read->from == old && (read->kind != READ_SAME || !view_is_dense(its->storage)))
            return false;
    return true;
}

/* Whether `op` is an in-place op straight on the variable whose new value it makes. */
static bool updates_in_place(const placing *work, const node *op, int input)
{
    const node *old = view_base(op->in[input]);
    view place = *facts(work, old)->storage;
    if (old->op != OP_VARIABLE || last_reader(work, old) > op->id)
        return false;
    for (int i = 0; i < op->in_count; i++)
        if (i != input && view_base(op->in[i]) == old)
            return false;
    return view_from_base(&place, op->in[input]) && view_equal(&place, facts(work, op)->storage);
}

static void place_operand(placing *work, const node *op, int input)
{
    if (updates_in_place(work, op, input))
        facts(work, view_base(op->in[input]))->overwriter = op;
    else if (!hand_down(work, op->in[input], *facts(work, op)->storage, op))
        copy_input(work, op, input);
}

/* The product from which a value is made element by element, if there is one. */
static const node *product_behind(const placing *work, const node *value)
{
    while (value && is_generated(work->plan, value)) {
        const node *latest = NULL;
        FOR_EACH (read, facts(work, value)->reads)
            if (read->kind == READ_SAME && (!latest || read->from->id > latest->id))
                latest = read->from;
        value = latest;
    }
    return value && is_lone_matmul(value) ? value : NULL;
}

/* An overlay's top needs no memory of its own, and neither does the product behind it. Copies of
 * both operands are made in the right order, and have no other reader. */
static void place_overlay(placing *work, const node *op)
{
    const node *base = op->in[0], *top = op->in[1], *product = product_behind(work, top);
    view place = *facts(work, op)->storage;
    const bool based = facts(work, base)->readers.count == 1 &&
                       facts(work, top)->readers.count == 1 && base->id < top->id &&
                       hand_down(work, base, place, op);
    place.shape = *top->shape;
    if (!based || !hand_down(work, top, place, NULL)) {
        copy_input(work, op, 0);
        copy_input(work, op, 1);
        return;
    }
    facts(work, top)->covered = base;
    if (product && product->id > base->id && product->dtype == top->dtype &&
        shape_equal(product->shape, top->shape) && hand_down(work, product, place, top))
        facts(work, product)->covered = base;
}

static bool read_after_phase(const placing *work, const node *value, phase last)
{
    int reader = last_reader(work, value);
    return reader >= 0 && value->phase <= last &&
           work->plan->graph->nodes.items[reader]->phase > last;
}

static void check_first_write(placing *work, const node *writer)
{
    const buffer *into = facts(work, writer)->storage->buffer;
    const node *old = into->kind == BUFFER_VARIABLE
                          ? map_find(&work->variables, &into->variable, sizeof(variable *))
                          : NULL;
    if (!old)
        return;
    if (can_replace(work, old, writer)) {
        facts(work, old)->overwriter = writer;
    } else if (work->plan->options->separate_phases && read_after_phase(work, old, writer->phase)) {
        /* The write must not wait for a phase that the caller may never run. */
        work->copied_sources[old->id] = work->needs_copies = true;
    } else {
        work->routes[work->output_of[into->id] - 1] = COPIED_LAST;
        work->needs_copies = true;
    }
}

static void place_value(placing *work, const node *value)
{
    value_plan *its = facts(work, value);
    if (!its->storage->buffer)
        give_temporary(work, value);
    int overwritten = overwritten_input(work, value);
    if (value->op == OP_OVERLAY)
        place_overlay(work, value);
    else if (overwritten >= 0)
        place_operand(work, value, overwritten);
    else
        check_first_write(work, value);
    if (its->assembled)
        place_parts(work, value);
}

static void check_operands(placing *work, const node *op)
{
    for (int i = 0; i < op->in_count; i++) {
        view seen = *facts(work, view_base(op->in[i]))->storage;
        if (i != overwritten_input(work, op) &&
            !(view_from_base(&seen, op->in[i]) && op_reads(work, op, i, &seen)))
            copy_input(work, op, i);
    }
}

/* In a scan's body, a new buffer stands in for the one that the view names. */
static view stand_in(plan *self, buffer_kind kind, const view *given, int number)
{
    view place = view_in_new_buffer(given[number], kind, "", self->code, self->memory);
    place.buffer->number = number;
    place.buffer->settled = kind == BUFFER_INPUT && number >= self->options->first_settled;
    return place;
}

static void place_source(placing *work, const node *source)
{
    value_plan *its = facts(work, source);
    if (source->op == OP_INPUT) {
        *its->storage = dense_in_new_buffer(work->plan, BUFFER_INPUT, source, source->is.name);
    } else if (source->op == OP_ARGUMENT) {
        *its->storage =
            stand_in(work->plan, BUFFER_INPUT, work->plan->options->arguments, source->is.number);
    } else if (source->op == OP_DATA) {
        *its->storage = dense_in_new_buffer(work->plan, BUFFER_DATA, source, "data");
        its->storage->buffer->data = source->is.data;
    } else {
        variable *declared = source->is.variable;
        *its->storage = dense_in_new_buffer(work->plan, BUFFER_VARIABLE, source, declared->name);
        its->storage->buffer->variable = declared;
        map_set(&work->variables, &declared, sizeof(variable *), (void *)source);
    }
}

static view destination_of(placing *work, const graph_output *output)
{
    if (work->plan->options->outputs)
        return stand_in(work->plan, BUFFER_OUTPUT, work->plan->options->outputs,
                        (int)(output - work->plan->graph->outputs.items));
    if (!output->variable)
        return dense_in_new_buffer(work->plan, BUFFER_OUTPUT, output->value, output->name);
    const node *old = map_find(&work->variables, &output->variable, sizeof(variable *));
    if (old)
        return *facts(work, old)->storage;
    view place =
        dense_in_new_buffer(work->plan, BUFFER_VARIABLE, output->value, output->variable->name);
    place.buffer->variable = output->variable;
    return place;
}

static void place_outputs(placing *work)
{
    const graph *whole = work->plan->graph;
    work->output_of =
        NEW_ARRAY(work->plan->memory, int, work->plan->code->buffers.count + whole->outputs.count);
    for (int i = 0; i < whole->outputs.count; i++) {
        view place = destination_of(work, &whole->outputs.items[i]);
        work->output_of[place.buffer->id] = i + 1;
        if (!hand_down(work, whole->outputs.items[i].value, place, NULL)) {
            work->routes[i] = COPIED;
            work->needs_copies = true;
        }
    }
}

graph *assign_storage(plan *self)
{
    const graph *whole = self->graph;
    placing work = {.plan = self,
                    .variables = {.memory = self->memory},
                    .routes = NEW_ARRAY(self->memory, route, whole->outputs.count),
                    .copied_sources = NEW_ARRAY(self->memory, bool, whole->nodes.count),
                    .copied_inputs = NEW_ARRAY(self->memory, bool *, whole->nodes.count)};
    FOR_EACH (at, whole->nodes)
        if (node_class(*at) == CLASS_SOURCE)
            place_source(&work, *at);
    place_outputs(&work);
    for (int id = whole->nodes.count - 1; id >= 0; id--) {
        const node *value = whole->nodes.items[id];
        if (self->values[id].stored && node_class(value) != CLASS_SOURCE && !node_is_tuple(value))
            place_value(&work, value);
    }
    FOR_EACH (at, whole->nodes)
        if (is_opaque(*at))
            check_operands(&work, *at);
    return work.needs_copies ? with_copies(&work) : NULL;
}
