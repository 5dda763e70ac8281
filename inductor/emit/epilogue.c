/* Prints a matmul's epilogue, and riders. Templates call `load` ahead of time, so the loads whose
 * addresses follow from the position alone go there, as many as registers allow. */
#include "inductor/emit/epilogue.h"

#include "core/integers.h"
#include "inductor/emit/bundle.h"

/* For each element, of operands that differ from row to row: what may be loaded before `apply`, and
 * what may be loaded a whole step ahead, which takes two sets of registers. */
enum { EARLY_BYTES = 10, AHEAD_BYTES = 4 };
enum { EPILOGUE_WORDS = 16 }; /* registers for each column; a byte in four rows takes one */

typedef struct {
    printer to;
    bool *early;        /* by value id */
    const rider *rides; /* NULL for an epilogue */
} emitter;

static reel_dtype loaded_dtype(const loop *body, const loop_value *load)
{
    return body->parameters.items[load->parameter].dtype;
}

static size_t bytes_an_element(const loop *body, const loop_value *load)
{
    if (!load->by_row || !load->by_column)
        return 0;
    return dtype_bytes(is_wide_load(body, load) ? loaded_dtype(body, load) : load->dtype);
}

static bool *find_early_loads(const printer *to, size_t most_bytes)
{
    const loop *body = to->body;
    bool *early = NEW_ARRAY(to->memory, bool, body->values.count);
    bool *from_data = NEW_ARRAY(to->memory, bool, body->values.count);
    size_t bytes = 0;
    FOR_EACH (each, body->values) {
        const loop_value *value = *each;
        bool late = value->kind == VALUE_PRODUCT || value->kind == VALUE_STAGED ||
                    value->kind == VALUE_CHECK;
        for (int i = 0; i < COUNT_OF(value->in); i++)
            late |= value->in[i] && from_data[value->in[i]->id];
        for (int i = 0; value->at && i < value->at->count; i++)
            late |= from_data[value->at->terms[i].atom->id];
        from_data[value->id] = late || value->kind == VALUE_LOAD;
        early[value->id] = value->kind == VALUE_SEED && early[value->in[0]->id];
        if (late || value->kind != VALUE_LOAD || !to->live[value->id])
            continue;
        bytes += bytes_an_element(body, value);
        early[value->id] = bytes <= most_bytes;
    }
    return early;
}

static const char *variable_of(const emitter *self, const loop_value *value)
{
    return FORMAT(&self->to, "%sv%d", self->early[value->id] ? "early." : "", value->id);
}

static void name_values(emitter *self)
{
    printer *to = &self->to;
    FOR_EACH (each, to->body->values) {
        const loop_value *value = *each;
        const char *name = value->kind == VALUE_ROW       ? "row"
                           : value->kind == VALUE_COLUMN  ? "column"
                           : value->kind == VALUE_SEGMENT ? "stretch"
                           : value->kind == VALUE_PRODUCT ? "sums"
                                                          : variable_of(self, value);
        if (value->lanes == LANES_COUNTING)
            name = FORMAT(to, "(%s + l)", name);
        else if (value->lanes == LANES_VARY || value->kind == VALUE_PRODUCT)
            name = FORMAT(to, "%s[l]", name);
        if (value->kind == VALUE_LOAD && value->dtype == REEL_BOOL && value->lanes == LANES_VARY)
            name = code_for_widening(to->memory, name, REEL_BOOL);
        if (value->kind != VALUE_CONSTANT)
            to->names[value->id] = name;
    }
}

static void declare(printer *to, const loop_value *value)
{
    if (is_wide_load(to->body, value))
        text_line(&to->out, "packed<%s, LANES> v%d;", stored_type(loaded_dtype(to->body, value)),
                  value->id);
    else
        text_line(&to->out, "%s v%d%s;", print_type(value), value->id,
                  value->lanes == LANES_VARY ? "[LANES]" : "");
}

/* Of the loop's columns, in one of the rider's own rows. */
static int columns_in_row(const rider *own)
{
    return (int)smaller(own->group->space.width.constant, own->reach / 2);
}

/* Leaves the same bits in all lanes of a warp that share one of the rider's rows. */
static void define_reduction(emitter *self, const loop_value *value)
{
    printer *to = &self->to;
    text_line(&to->out, "f32 all%d[] = {%s};", value->id, print_identity(to, value->op, REEL_F32));
    text_line(&to->out, "const auto combine%d = [](f32 a, f32 b) -> f32 { return %s; };", value->id,
              print_combined(to, value->op, REEL_F32, "a", "b"));
    text_line(&to->out, "EACH_LANE *all%d = combine%d(*all%d, %s);", value->id, value->id,
              value->id, to->names[value->in[0]->id]);
    text_line(&to->out, "combine_in_warp<1, %d / LANES>(all%d, combine%d);",
              columns_in_row(self->rides), value->id, value->id);
    text_line(&to->out, "const f32 v%d = *all%d;", value->id, value->id);
}

/* Whether lane l is within the row. NULL if all lanes always are. */
static const char *lane_guard(const printer *to)
{
    return has_ragged_end(to->body)
               ? FORMAT(to, "column + l < %s", print_size(to, to->body->columns))
               : NULL;
}

static const char *each_lane_inside(const printer *to)
{
    return lane_guard(to) ? FORMAT(to, "EACH_LANE if (%s)", lane_guard(to)) : "EACH_LANE";
}

static void define(emitter *self, const loop_value *value)
{
    printer *to = &self->to;
    if (value->kind == VALUE_ROW || value->kind == VALUE_COLUMN || value->kind == VALUE_CONSTANT ||
        value->kind == VALUE_PRODUCT || value->kind == VALUE_SEGMENT)
        return;
    if (value->kind == VALUE_REDUCE) {
        define_reduction(self, value);
        return;
    }
    if (value->kind == VALUE_STAGED) {
        text_line(&to->out, "const auto v%d = product(%s);", value->id, print_index(to, value->at));
        return;
    }
    if (!self->early[value->id])
        declare(to, value);
    if (is_wide_load(to->body, value))
        text_line(&to->out, "%s = load_wide<LANES>(p%d + (%s), %s);", variable_of(self, value),
                  value->parameter, print_index(to, value->at),
                  print_condition(to, "true", value->in[0]));
    else if (value->lanes == LANES_VARY)
        text_line(&to->out, "EACH_LANE %s[l] = %s;", variable_of(self, value),
                  print_value(to, value, lane_guard(to)));
    else
        text_line(&to->out, "%s = %s;", variable_of(self, value), print_value(to, value, NULL));
}

static void open_method(emitter *self, size m, const char *result, const char *name,
                        const char *more)
{
    printer *to = &self->to;
    text_line(&to->out, "__device__ %s %s(%s, ix column%s) const", result, name,
              self->rides ? "ix row, ix stretch" : "int batch, int line", more);
    text_line(&to->out, "{");
    if (!self->rides)
        text_line(&to->out, "const ix row = (ix)batch * %s + line;", print_size(to, m));
}

static void define_addresses(emitter *self)
{
    const loop *body = self->to.body;
    bool *needed = arena_copy(body->memory, self->early, (size_t)body->values.count * sizeof(bool));
    loop_mark_operands(body, needed, NULL);
    FOR_EACH (value, body->values)
        if (needed[(*value)->id] && !self->early[(*value)->id])
            define(self, *value);
}

/* The second set must fit beside the first, the vectors that all rows share, and the totals. */
static size_t bytes_ahead(const emitter *self)
{
    const loop *body = self->to.body;
    int64_t spare = EPILOGUE_WORDS;
    FOR_EACH (each, body->values)
        if (self->early[(*each)->id])
            spare -= (*each)->by_row ? (int64_t)bytes_an_element(body, *each) : (*each)->by_column;
    FOR_EACH (store, body->stores)
        spare -= store->kind == STORE_PARTIAL;
    return (size_t)larger(smaller(spare, AHEAD_BYTES), 0);
}

/* One vector that all rows share, such as a bias, is worth loading ahead too. The rest has been
 * prefetched or is used by every tile, and so comes from a cache. A seed is made then too, once for
 * several rows. */
static bool waits_for_registers(const emitter *self, const loop_value *load)
{
    const loop *body = self->to.body;
    size_t bytes = 0;
    int vectors = 0;
    for (int id = 0; id <= load->id; id++) {
        const loop_value *other = body->values.items[id];
        bytes += self->early[id] ? bytes_an_element(body, other) : 0;
        vectors += self->early[id] && !other->by_row && other->by_column;
    }
    if (load->kind == VALUE_SEED)
        return true;
    return load->by_column && (load->by_row ? bytes > bytes_ahead(self) : vectors > 1);
}

/* What is the same in every stretch of a row, a rider loads once for all those of a tile. */
static bool differs_by_stretch(const loop *body, const loop_value *load)
{
    const bool *needed = loop_operands_of(body, load->at, load->in[0]);
    bool differs = false;
    FOR_EACH (value, body->values)
        differs |= (*value)->kind == VALUE_SEGMENT && needed[(*value)->id];
    return differs;
}

static bool is_loaded_late(const emitter *self, const loop_value *load)
{
    if (self->rides && load->kind == VALUE_LOAD)
        return differs_by_stretch(self->to.body, load);
    return waits_for_registers(self, load);
}

static void emit_loads(emitter *self, size m, bool cached)
{
    printer *to = &self->to;
    const loop *body = to->body;
    open_method(self, m, cached ? "void" : "operands", cached ? "load_cached" : "load_ahead",
                cached ? ", operands &early" : "");
    define_addresses(self);
    if (!cached)
        text_line(&to->out, "operands early = {};");
    FOR_EACH (value, body->values)
        if (self->early[(*value)->id] && is_loaded_late(self, *value) == cached)
            define(self, *value);
    FOR_EACH (store, body->stores)
        if (!cached && store->kind == STORE_PEAK)
            text_line(&to->out, "early.seen%d = *p%d;", (int)(store - body->stores.items),
                      store->parameter);
    if (!cached)
        text_line(&to->out, "return early;");
    text_line(&to->out, "}");
}

static void emit_early_methods(emitter *self, size m)
{
    printer *to = &self->to;
    const loop *body = to->body;
    text_line(&to->out, "struct operands {");
    FOR_EACH (value, body->values)
        if (self->early[(*value)->id])
            declare(to, *value);
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_PEAK)
            text_line(&to->out, "f32 seen%d;", (int)(store - body->stores.items));
    text_line(&to->out, "};");
    emit_loads(self, m, false);
    emit_loads(self, m, true);
    open_method(self, m, "void", "prefetch", "");
    define_addresses(self);
    FOR_EACH (each, body->values) {
        const loop_value *load = *each;
        if (!self->early[load->id] || !load->by_row || load->kind != VALUE_LOAD || load->in[0])
            continue;
        if (self->rides && differs_by_stretch(body, load))
            text_line(&to->out, "ptx::prefetch_l2(p%d + (%s));", load->parameter,
                      print_index(to, load->at));
        else if (!self->rides && is_wide_load(body, load))
            text_line(&to->out, "matmul::prefetch_run(p%d + (%s), %s - column);", load->parameter,
                      print_index(to, load->at), print_size(to, body->columns));
    }
    text_line(&to->out, "}");
    if (self->rides)
        return;

    open_method(self, m, "operands", "load", "");
    text_line(&to->out, "operands early = load_ahead(batch, line, column);");
    text_line(&to->out, "load_cached(batch, line, column, early);");
    text_line(&to->out, "return early;");
    text_line(&to->out, "}");
}

/* They come last, since each ends in a branch, across which the compiler overlaps nothing. */
static void emit_peaks(printer *to)
{
    const loop *body = to->body;
    for (int i = 0; i < body->stores.count; i++) {
        const loop_store *store = &body->stores.items[i];
        if (store->kind != STORE_PEAK)
            continue;
        text_line(&to->out, "f32 peak%d = 0; %s widen_peak(peak%d, %s);", i, each_lane_inside(to),
                  i, to->names[store->value->id]);
        text_line(&to->out, "raise_peak(p%d, early.seen%d, peak%d);", store->parameter, i, i);
    }
}

static int count_totals(const loop *body)
{
    int count = 0;
    FOR_EACH (store, body->stores)
        count += store->kind == STORE_PARTIAL;
    return count;
}

/* Any column may come here, and counts as lane 0. */
static void emit_store_total(emitter *self, size m)
{
    printer *to = &self->to;
    const loop *body = to->body;
    bool *needed = NEW_ARRAY(to->memory, bool, body->values.count);
    FOR_EACH (store, body->stores)
        for (int i = 0; store->kind == STORE_PARTIAL && i < store->at->count; i++)
            needed[store->at->terms[i].atom->id] = true;
    loop_mark_operands(body, needed, NULL);
    open_method(self, m, "void", "store_total", ", int number, f32 total");
    FOR_EACH (value, body->values)
        if (needed[(*value)->id])
            define(self, *value);
    int number = 0;
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_PARTIAL)
            text_line(&to->out,
                      self->rides ? "if (number == %d) atomicAdd(p%d + (%s), total);"
                                  : "if (number == %d) p%d[%s] = total;",
                      number++, store->parameter, print_index(to, store->at));
    text_line(&to->out, "}");
}

/* A block takes the totals with its own number, and those that no block has. */
static void emit_clear_totals(emitter *self)
{
    printer *to = &self->to;
    const domain *space = &self->rides->group->space;
    const int width = (int)space->width.constant;
    text_line(&to->out, "__device__ void clear_totals() const");
    text_line(&to->out, "{");
    text_line(&to->out, "for (ix block = blockIdx.x; block < %d; block += gridDim.x)",
              (int)space->blocks);
    text_line(&to->out, "for (ix column = threadIdx.x; column < %d; column += blockDim.x) {",
              width);
    for (int i = 0; i < to->body->stores.count; i++)
        if (to->body->stores.items[i].kind == STORE_PARTIAL)
            text_line(&to->out, "p%d[block * %d + column] = 0;",
                      to->body->stores.items[i].parameter, width);
    text_line(&to->out, "}");
    text_line(&to->out, "}");
}

static void emit_apply(emitter *self, size m)
{
    printer *to = &self->to;
    const loop *body = to->body;
    const int totals = count_totals(body);
    if (self->rides)
        text_line(&to->out, "template <typename Row>");
    open_method(self, m, "void", "apply",
                FORMAT(to, ", const %s, const operands &early%s",
                       self->rides ? "Row &product" : "sum *sums",
                       totals ? FORMAT(to, ", f32 (*totals)[%d]", totals) : ""));
    FOR_EACH (value, body->values)
        if (to->live[(*value)->id] && !self->early[(*value)->id])
            define(self, *value);
    for (int i = 0, total = 0; i < body->stores.count; i++) {
        const loop_store *store = &body->stores.items[i];
        if (store->kind == STORE_PARTIAL)
            text_line(&to->out, "%s totals[l][%d] += %s;", each_lane_inside(to), total++,
                      to->names[store->value->id]);
        if (store->kind == STORE_PEAK || store->kind == STORE_PARTIAL)
            continue;
        if (store->kind == STORE_ROW) {
            text_line(&to->out, "if ((ux)column %% %d == 0) %s", columns_in_row(self->rides),
                      print_store(to, store));
            continue;
        }
        const char *singly = FORMAT(to, "%s %s", each_lane_inside(to), print_store(to, store));
        if (!is_wide_access(body, store->parameter, store->at, NULL)) {
            text_line(&to->out, "%s", singly);
            continue;
        }
        text_line(&to->out, "%s lanes%d[LANES]; EACH_LANE lanes%d[l] = %s;",
                  computed_type(store->member->dtype), i, i, to->names[store->value->id]);
        if (has_ragged_end(body))
            text_line(&to->out, "if (column + LANES > %s) { %s } else",
                      print_size(to, body->columns), singly);
        text_line(&to->out, "store_%s(p%d + (%s), lanes%d);",
                  body->parameters.items[store->parameter].passing ? "passing" : "wide",
                  store->parameter, print_index(to, store->at), i);
    }
    emit_peaks(to);
    text_line(&to->out, "}");
}

static void emit_type(const site *at, const loop *body, const rider *rides, const char *name,
                      text *out)
{
    emitter self = {.to = start_printer(body, ""), .rides = rides};
    printer *to = &self.to;
    to->out = *out;
    self.early = find_early_loads(to, rides ? SIZE_MAX : EARLY_BYTES);
    name_values(&self);

    text_line(&to->out, "struct $_%s {", name);
    text_line(&to->out, "i64 dims[%d];", site_dim_words(at));
    for (int i = 0; i < body->parameters.count; i++)
        text_line(&to->out, "%s p%d;", print_parameter_type(to->memory, &body->parameters.items[i]),
                  i);
    text_line(&to->out, "typedef %s sum;", computed_type(at->op->dtype));
    text_line(&to->out, loop_is_small(body) ? "typedef i32 ix; typedef u32 ux;"
                                            : "typedef i64 ix; typedef u64 ux;");
    text_line(&to->out, "static constexpr int width = %d, LANES = width, l = 0;", body->lanes);
    if (rides && rides->carrier == at->op)
        text_line(&to->out, "typedef %s window;", print_window(to->memory, rides->window));
    if (rides)
        text_line(&to->out, "static constexpr int reach = %d, totals = %d;", rides->reach,
                  count_totals(body));
    size m = at->op->shape->sizes[at->op->shape->rank - 2];
    emit_early_methods(&self, m);
    emit_apply(&self, m);
    if (count_totals(body))
        emit_store_total(&self, m);
    if (count_totals(body) && rides)
        emit_clear_totals(&self);
    text_line(&to->out, "};");
    *out = to->out;
}

const char *print_window(arena *memory, column_window window)
{
    return arena_printf(memory, "matmul::column_window<%d, %d, %d>", (int)window.first,
                        (int)window.count, (int)window.period);
}

const loop *emit_epilogue(const site *at, const product_form *form, int width, text *out)
{
    loop *body = build_epilogue(at->epilogue->plan, at->epilogue->group, form);
    set_lanes(body, width);
    emit_type(at, body, NULL, "epilogue", out);
    return body;
}

const loop *rider_loop(const site *at, int number)
{
    const rider *own = &at->epilogue->group->riders.items[number];
    return build_rider(at->epilogue->plan, own, at->memory);
}

int emit_rider(const site *at, int number, text *out)
{
    const loop *body = rider_loop(at, number);
    emit_type(at, body, &at->epilogue->group->riders.items[number],
              arena_printf(at->memory, "rider%d", number), out);
    return site_dim_words(at) + body->parameters.count;
}

int emit_riders(const site *at, text *out)
{
    int words = 0;
    for (int i = 0; i < epilogue_riders(at->epilogue); i++)
        words += emit_rider(at, i, out);
    return words;
}

void pass_rider(site *at, launch *to, const loop *body)
{
    site_pass_dims(at, to);
    pass_loop_parameters(at, to, body);
}

site site_without_epilogue(const site *at)
{
    group *alone = arena_copy(at->memory, at->epilogue->group, sizeof(group));
    alone->members.count = 1;
    site bare = *at;
    bare.epilogue =
        arena_copy(at->memory, &(epilogue){at->epilogue->plan, alone}, sizeof(epilogue));
    return bare;
}

static void launch_group(const site *at, const group *rest)
{
    loop *body = build_loop(at->epilogue->plan, rest, at->memory);
    if (!body->stores.count)
        return;
    kernel_part part = emit_cuda_part(body, &at->options->target, LOAD_USUAL);
    site own = *at;
    launch_parts(&own, &part, &rest, 1);
}

void launch_epilogue(const site *at)
{
    if (!epilogue_is_fused(at->epilogue))
        return;
    group rest = *at->epilogue->group;
    rest.members.items++;
    rest.members.count--;
    launch_group(at, &rest);
}

void launch_operand_sums(const site *at, unsigned done)
{
    for (int term = 0; term < MOST_TERMS; term++) {
        const node *sums = at->epilogue->group->operand_sums[term];
        if (sums && !(done >> term & 1))
            launch_group(at, &(group){.members = {.items = &sums, .count = 1},
                                      .space = domain_of(sums),
                                      .phase = at->phase});
    }
}
