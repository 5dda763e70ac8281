/* Prints a loop as CUDA. Each value is one statement over a thread's chunks and lanes.
 *
 * A row that fits stays in registers through all its passes. A longer one is walked once a pass,
 * from a copy in shared memory if there is room for it, and otherwise from the caches. */
#include "inductor/emit/stash.h"
#include "inductor/emit/turn.h"

typedef struct {
    printer to;
    geometry grid;
    int processors;
    size_t shared_bytes;
    stash kept;
    bool *defined; /* by value id */
} emitter;

static void need_shared(emitter *self, size_t bytes)
{
    self->shared_bytes = bytes > self->shared_bytes ? bytes : self->shared_bytes;
}

/* Whether a thread has one for each of its chunks. */
static bool is_chunked(const emitter *self, const loop_value *value)
{
    return self->grid.holds_columns ? value->by_row : value->by_column;
}

static void name_values(emitter *self)
{
    printer *to = &self->to;
    FOR_EACH (each, to->body->values) {
        const loop_value *value = *each;
        const char *name = value->kind == VALUE_ROW       ? "row"
                           : value->kind == VALUE_COLUMN  ? "column"
                           : value->kind == VALUE_SEGMENT ? "segment"
                                                          : FORMAT(to, "v%d", value->id);
        if (is_chunked(self, value) || value->kind == VALUE_COLUMN)
            name = FORMAT(to, "%s[k]", name);
        if (value->lanes == LANES_COUNTING)
            name = FORMAT(to, "(%s + l)", name);
        else if (value->lanes == LANES_VARY)
            name = FORMAT(to, "%s[l]", name);
        else if (value->kind == VALUE_REDUCE)
            name = FORMAT(to, "%s[0]", name);
        if (value->kind == VALUE_LOAD && value->dtype == REEL_BOOL && value->lanes == LANES_VARY)
            name = code_for_widening(to->memory, name, REEL_BOOL);
        if (value->kind != VALUE_CONSTANT)
            to->names[value->id] = name;
    }
}

/* Whether the thread's current element exists. */
static const char *element_guard(const loop *body, bool per_lane)
{
    return per_lane && has_ragged_end(body) ? "inside[k] && column[k] + l < columns" : "inside[k]";
}

static const char *guard_of(const emitter *self, const loop_value *value, bool per_lane)
{
    const loop *body = self->to.body;
    if (is_chunked(self, value))
        return element_guard(body, per_lane && value->by_column);
    if (value->by_column)
        return per_lane && has_ragged_end(body) ? "within[k] && column[k] + l < columns"
                                                : "within[k]";
    return value->by_row ? "live" : NULL;
}

static const char *stash_address(emitter *self, const loop_value *value)
{
    const stashed_value *place = &self->kept.values[value->id];
    return FORMAT(&self->to, "(%s *)(scratch + %zu) + column[k]", stored_type(place->dtype),
                  place->start);
}

static void put_in_stash(emitter *self, const loop_value *value)
{
    printer *to = &self->to;
    if (self->kept.values[value->id].start)
        text_line(&to->out, "EACH_CHUNK if (inside[k]%s) store_wide(%s, v%d[k]);",
                  self->kept.columns ? FORMAT(to, " && start < %d", (int)self->kept.columns) : "",
                  stash_address(self, value), value->id);
}

static void define_from_stash(emitter *self, const loop_value *value)
{
    printer *to = &self->to;
    const char *from = stash_address(self, value);
    if (self->kept.columns)
        from = FORMAT(to, "start < %d ? %s : p%d + (%s)", (int)self->kept.columns, from,
                      value->parameter, print_index(to, value->at));
    text_line(&to->out, "packed<%s, LANES> v%d[CHUNKS];",
              stored_type(self->kept.values[value->id].dtype), value->id);
    text_line(&to->out, "EACH_CHUNK v%d[k] = load_wide<LANES>(%s, %s);", value->id, from,
              print_condition(to, "inside[k]", value->kind == VALUE_LOAD ? value->in[0] : NULL));
}

static void define_wide_load(emitter *self, const loop_value *load)
{
    printer *to = &self->to;
    const loop_parameter *memory = &to->body->parameters.items[load->parameter];
    const bool chunked = is_chunked(self, load);
    const char *each = chunked ? "EACH_CHUNK " : "", *chunk = chunked ? "[k]" : "";
    const char *guard = print_condition(to, guard_of(self, load, false), load->in[0]);
    text_line(&to->out, "packed<%s, LANES> v%d%s;", stored_type(memory->dtype), load->id,
              chunked ? "[CHUNKS]" : "");
    text_line(&to->out, "%sv%d%s = load_%s<LANES>(p%d + (%s), %s);", each, load->id, chunk,
              memory->passing && !self->grid.streams ? "passing" : "wide", load->parameter,
              print_index(to, load->at), guard);
    put_in_stash(self, load);
}

static void define(emitter *self, const loop_value *value)
{
    printer *to = &self->to;
    bool again = self->defined[value->id], varies = value->lanes == LANES_VARY;
    self->defined[value->id] = true;
    if (value->kind <= VALUE_SEGMENT || value->kind == VALUE_CONSTANT ||
        value->kind == VALUE_REDUCE)
        return;
    if (again && self->kept.values[value->id].start) {
        define_from_stash(self, value);
        return;
    }
    if (is_wide_load(to->body, value)) {
        define_wide_load(self, value);
        return;
    }
    const char *guard = guard_of(self, value, varies), *code;
    if (value->kind == VALUE_LOAD && value->turned) {
        code = FORMAT(to, "%s ? %s : 0", guard, turn_load(to, &self->grid, value));
        need_shared(self, turned_bytes(&self->grid, to->body, value->dtype));
    } else {
        code = print_value(to, value, guard);
    }
    const bool chunked = is_chunked(self, value);
    if (!chunked && !varies) {
        text_line(&to->out, "const %s v%d = %s;", print_type(value), value->id, code);
        return;
    }
    text_line(&to->out, "%s v%d%s%s; %s%sv%d%s%s = %s;", print_type(value), value->id,
              chunked ? "[CHUNKS]" : "", varies ? "[LANES]" : "", chunked ? "EACH_CHUNK " : "",
              varies ? "EACH_LANE " : "", value->id, chunked ? "[k]" : "", varies ? "[l]" : "",
              code);
    put_in_stash(self, value);
}

static void define_row_values(emitter *self, int pass)
{
    FOR_EACH (value, self->to.body->values)
        if (self->to.live[(*value)->id] && (*value)->by_row && !(*value)->by_column &&
            (*value)->pass == pass)
            define(self, *value);
}

static int number_of(const loop *body, const loop_store *store)
{
    return (int)(store - body->stores.items);
}

static void define_columns(emitter *self, const char *start)
{
    printer *to = &self->to;
    const loop *body = to->body;
    int lanes = body->lanes_on_rows ? 1 : body->lanes;
    bool exact = size_divides(size_of(tile_columns(&self->grid, body)), body->columns, NULL) &&
                 size_least(body->columns) > 0;
    text_line(&to->out, "ix column[CHUNKS]; EACH_CHUNK column[k] = %s + (k * %d + across) * %d;",
              start, self->grid.holds_columns ? 0 : self->grid.across, lanes);
    text_line(&to->out, "bool within[CHUNKS]; EACH_CHUNK within[k] = %s;",
              exact ? "true" : "column[k] < columns");
}

static void emit_plain_store(emitter *self, const loop_store *store, const char *guard)
{
    printer *to = &self->to;
    const loop *body = to->body;
    const char *single = print_store(to, store);
    const char *each_lane = FORMAT(
        to, "EACH_LANE %s%s", has_ragged_end(body) ? "if (column[k] + l < columns) " : "", single);
    text_line(&to->out, "%sif (%s) {", store->kind == STORE_ROW ? "" : "EACH_CHUNK ", guard);
    if (is_wide_access(body, store->parameter, store->at, NULL)) {
        text_line(&to->out, "%s lanes[LANES]; EACH_LANE lanes[l] = %s;",
                  computed_type(store->member->dtype), to->names[store->value->id]);
        text_line(&to->out, "%sstore_wide(p%d + (%s), lanes);",
                  has_ragged_end(body) ? "if (column[k] + LANES <= columns) " : "",
                  store->parameter, print_index(to, store->at));
        if (has_ragged_end(body))
            text_line(&to->out, "else %s", each_lane);
    } else {
        text_line(&to->out, "%s",
                  store->kind == STORE_ROW && !body->lanes_on_rows ? single : each_lane);
    }
    text_line(&to->out, "}");
}

static void accumulate(emitter *self, op_kind op, const char *sum, const loop_value *addend)
{
    printer *to = &self->to;
    const char *next = print_combined(to, op, addend->dtype, sum, to->names[addend->id]);
    /* A sum's bits depend on its kernel anyway. */
    if (op == OP_SUM && addend->kind == VALUE_OP && addend->op == OP_MUL &&
        addend->dtype == REEL_F32)
        next = FORMAT(to, "fmaf(%s, %s, %s)", to->names[addend->in[0]->id],
                      to->names[addend->in[1]->id], sum);
    text_line(&to->out, "EACH_CHUNK EACH_LANE if (%s) %s = %s;", element_guard(to->body, true), sum,
              next);
}

/* Rounding errors grow with a sum's length, so a long row adds up each tile first. */
static void accumulate_row(emitter *self, const loop_value *reduction)
{
    enum { LONGEST_CHAIN = 256 };
    printer *to = &self->to;
    const char *total = to->names[reduction->id];
    if (to->body->lanes_on_rows ||
        size_most(to->body->columns) / self->grid.across <= LONGEST_CHAIN) {
        accumulate(self, reduction->op, total, reduction->in[0]);
        return;
    }
    const char *tile = FORMAT(to, "tile%d", reduction->id);
    text_line(&to->out, "%s %s = %s;", print_type(reduction), tile,
              print_identity(to, reduction->op, reduction->dtype));
    accumulate(self, reduction->op, tile, reduction->in[0]);
    text_line(&to->out, "%s = %s;", total,
              print_combined(to, reduction->op, reduction->dtype, total, tile));
}

static bool ends_pass(const loop_value *value, int pass)
{
    return value->kind == VALUE_REDUCE && value->pass == pass + 1;
}

/* No load can move up past the barriers of a turned one. So the others that are `needed` are asked
 * for first, as far as they can be. */
static void define_loads_before_turns(emitter *self, const bool *needed)
{
    const loop *body = self->to.body;
    bool *early = NEW_ARRAY(self->to.memory, bool, body->values.count), turns = false;
    FOR_EACH (each, body->values) {
        const loop_value *value = *each;
        if (!needed[value->id] || value->kind != VALUE_LOAD)
            continue;
        turns |= value->turned;
        early[value->id] =
            is_wide_load(body, value) && body->parameters.items[value->parameter].bytes >=
                                             (double)size_most(size_mul(body->rows, body->columns));
    }
    loop_mark_operands(body, early, NULL);
    FOR_EACH (value, body->values)
        if (turns && early[(*value)->id] && !self->defined[(*value)->id])
            define(self, *value);
}

/* Held rows load all that they ever need at once, so that the loads overlap. */
static void define_element_values(emitter *self, int pass)
{
    const loop *body = self->to.body;
    bool *needed = values_beyond_stash(&self->to, &self->kept, pass);
    FOR_EACH (value, body->values)
        if (!self->grid.streams && (*value)->kind == VALUE_LOAD && (*value)->by_row &&
            (*value)->pass == pass)
            needed[(*value)->id] |= self->to.live[(*value)->id];
    if (!self->grid.streams)
        loop_mark_operands(body, needed, NULL);
    define_loads_before_turns(self, needed);
    FOR_EACH (value, body->values)
        if (needed[(*value)->id] && is_chunked(self, *value) &&
            (self->grid.streams || !self->defined[(*value)->id]))
            define(self, *value);
}

/* A thread that holds its columns asks for all its rows before it works on any. */
static void define_loads(emitter *self)
{
    const loop *body = self->to.body;
    bool *needed = NEW_ARRAY(self->to.memory, bool, body->values.count);
    FOR_EACH (value, body->values)
        needed[(*value)->id] = (*value)->kind == VALUE_LOAD && self->to.live[(*value)->id];
    loop_mark_operands(body, needed, NULL);
    define_loads_before_turns(self, needed);
    FOR_EACH (value, body->values)
        if (needed[(*value)->id] && !self->defined[(*value)->id])
            define(self, *value);
}

static const char *print_combiner(const printer *to, op_kind op, reel_dtype dtype)
{
    const char *type = computed_type(dtype);
    return FORMAT(to, "[](%s a, %s b) -> %s { return %s; }", type, type, type,
                  print_combined(to, op, dtype, "a", "b"));
}

static void emit_reduce(emitter *self, const loop_value *reduction, int count)
{
    printer *to = &self->to;
    const geometry *grid = &self->grid;
    const int stride = to->body->lanes_on_rows ? grid->down : 1;
    text_line(&to->out, "reduce<%d, %d, %d>(v%d, scratch, %s);", grid->across, stride,
              grid->threads, reduction->id, print_combiner(to, reduction->op, reduction->dtype));
    if (grid->across > 1 && grid->across * stride > 32)
        need_shared(self, (size_t)count * (size_t)grid->threads * computed_bytes(reduction->dtype));
}

/* Bytes that are only being moved need no conversion. */
static void stage_in_tile(emitter *self, const loop_store *store)
{
    printer *to = &self->to;
    const loop_value *value = store->value;
    const reel_dtype dtype = store->member->dtype;
    const char *place =
        FORMAT(to, "place_in_tile<%s>(scratch, turn + down, across * LANES)", stored_type(dtype));
    if (is_wide_load(to->body, value) && value->by_column &&
        to->body->parameters.items[value->parameter].dtype == dtype)
        text_line(&to->out, "store_wide(%s, v%d[0]);", place, value->id);
    else
        text_line(
            &to->out,
            "EACH_CHUNK { f32 lanes[LANES]; EACH_LANE lanes[l] = %s; store_wide(%s, lanes); }",
            to->names[value->id], place);
}

static void emit_element_store(emitter *self, const loop_store *store)
{
    printer *to = &self->to;
    if (to->body->parameters.items[store->parameter].turned) {
        turn_store(to, &self->grid, store, element_guard(to->body, true));
        need_shared(self, turned_bytes(&self->grid, to->body, store->member->dtype));
        return;
    }
    if (store->kind == STORE_ELEMENT)
        emit_plain_store(self, store, "inside[k]");
    else if (store->kind == STORE_PARTIAL)
        accumulate(
            self, store->member->op,
            FORMAT(to, "sums%d[%s][l]", store->parameter, self->grid.holds_columns ? "0" : "k"),
            store->value);
    else if (store->kind == STORE_PEAK)
        text_line(&to->out, "EACH_CHUNK EACH_LANE if (%s) widen_peak(peak%d[0], %s);",
                  element_guard(to->body, true), number_of(to->body, store),
                  to->names[store->value->id]);
    else if (store->kind == STORE_BY_COLUMNS)
        stage_in_tile(self, store);
}

static void emit_pass(emitter *self, int pass)
{
    printer *to = &self->to;
    const loop *body = to->body;
    int sums = body->lanes_on_rows ? body->lanes : 1;
    FOR_EACH (value, body->values)
        if (ends_pass(*value, pass))
            text_line(&to->out, "%s v%d[%d]; EACH_LANE %s = %s;", print_type(*value), (*value)->id,
                      sums, to->names[(*value)->id],
                      print_identity(to, (*value)->op, (*value)->dtype));
    if (self->grid.streams) {
        text_line(&to->out, "for (ix start = 0; start + across * %d < columns; start += %d) {",
                  body->lanes_on_rows ? 1 : body->lanes, tile_columns(&self->grid, body));
        define_columns(self, "start");
    }
    if (self->grid.holds_columns)
        define_loads(self);
    else if (self->grid.streams || pass == 0)
        text_line(&to->out, "bool inside[CHUNKS]; EACH_CHUNK inside[k] = live && within[k];");
    define_element_values(self, pass);
    FOR_EACH (value, body->values)
        if (ends_pass(*value, pass))
            accumulate_row(self, *value);
    FOR_EACH (store, body->stores)
        if (store->kind != STORE_ROW && loop_store_pass(body, store) == pass)
            emit_element_store(self, store);
    if (self->grid.streams)
        text_line(&to->out, "}");
    FOR_EACH (value, body->values)
        if (ends_pass(*value, pass))
            emit_reduce(self, *value, sums);
}

/* While a block works from its copy of a row, it loads nothing. So it asks for the row of the block
 * that starts about half its lifetime later; or, of a row too long for L2, for its start. */
static void prefetch_later_row(emitter *self)
{
    printer *to = &self->to;
    const loop *body = to->body;
    const char *count =
        self->kept.alone ? FORMAT(to, "%d", tile_columns(&self->grid, body)) : "columns";
    for (int id = 0; id < body->values.count; id++) {
        const loop_value *load = self->kept.values[id].load;
        if (!load || load->in[0] || load->at->count != 2 || load->at->terms[0].atom != body->row ||
            load->at->terms[1].atom != body->column)
            continue;
        text_line(&to->out, "if (row >= %d) prefetch_row(p%d + %s + (row - %d) * %s, %s);",
                  self->processors, load->parameter, print_size(to, load->at->constant),
                  self->processors, print_size(to, load->at->terms[0].factor), count);
    }
}

static void define_rows(emitter *self, int height)
{
    printer *to = &self->to;
    const geometry *grid = &self->grid;
    const bool exact = size_divides(size_of(height), to->body->row->extent, NULL);
    if (!grid->holds_columns) {
        text_line(&to->out, "const ix row = top + down * %d;",
                  to->body->lanes_on_rows ? to->body->lanes : 1);
        text_line(&to->out, "const bool live = %s;", exact ? "true" : "row < rows");
        return;
    }
    text_line(&to->out, "ix row[CHUNKS]; EACH_CHUNK row[k] = top + k * %d + down;", grid->down);
    text_line(&to->out, "bool inside[CHUNKS]; EACH_CHUNK inside[k] = within[k]%s%s;",
              grid->across * grid->down < grid->threads ? FORMAT(to, " && down < %d", grid->down)
                                                        : "",
              exact ? "" : " && row[k] < rows");
}

static void emit_rows(emitter *self)
{
    printer *to = &self->to;
    const loop *body = to->body;
    int height = tile_rows(&self->grid, body);
    if (body->partial_blocks) {
        text_line(&to->out, "#pragma unroll 1");
        int stride = height * body->partial_blocks;
        text_line(&to->out,
                  "for (ix top = part * %d + ((rows - part * %d + %d) / %d - 1) * %d; top >= 0; "
                  "top -= %d) {",
                  height, height, stride - 1, stride, stride, stride);
    } else if (body->transposes) {
        text_line(&to->out, "#pragma unroll 4");
        text_line(&to->out, "for (int turn = 0; turn < %d; turn += %d) {", TRANSPOSED_TILE, height);
        text_line(&to->out, "const ix top = part * %d + turn;", TRANSPOSED_TILE);
        height = TRANSPOSED_TILE;
    } else {
        text_line(&to->out, "const ix top = part * %d;", height);
    }
    define_rows(self, height);
    for (int pass = 0; pass <= body->passes; pass++) {
        if (pass == 1)
            prefetch_later_row(self);
        if (!self->grid.holds_columns)
            define_row_values(self, pass);
        if (pass < body->passes)
            emit_pass(self, pass);
    }
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_ROW)
            emit_plain_store(self, store, "live && across == 0");
    if (body->partial_blocks || body->transposes)
        text_line(&to->out, "}");
}

static void emit_partial_results(emitter *self, const loop_store *store)
{
    printer *to = &self->to;
    const loop *body = to->body;
    const geometry *grid = &self->grid;
    const reel_dtype dtype = store->member->dtype;
    text_line(&to->out,
              "%sstore_column_totals<%d, %d>(p%d + (segment * %d + part) * columns, column[k] - "
              "across * LANES, columns, sums%d[k], scratch, %s);",
              grid->holds_columns ? "" : "EACH_CHUNK ", grid->across, grid->down, store->parameter,
              body->partial_blocks, store->parameter, print_combiner(to, store->member->op, dtype));
    need_shared(self, (size_t)(body->lanes * grid->threads) * computed_bytes(dtype));
}

static void emit_tile_store(emitter *self, const loop_store *store)
{
    printer *to = &self->to;
    text_line(&to->out, "const ix top = part * %d, left = column[0] - across * LANES;",
              TRANSPOSED_TILE);
    text_line(&to->out,
              "store_tile_by_columns(p%d + (i64)left * rows + top, rows, scratch, rows - top, "
              "columns - left);",
              store->parameter);
    self->shared_bytes = (size_t)TRANSPOSED_TILE * TRANSPOSED_TILE;
}

static void emit_peak(emitter *self, const loop_store *store)
{
    text_line(&self->to.out, "raise_peak_of_block<%d>(p%d, peak%d, scratch);", self->grid.threads,
              store->parameter, number_of(self->to.body, store));
    need_shared(self, (size_t)self->grid.threads * sizeof(float));
}

static void emit_block_results(emitter *self)
{
    FOR_EACH (store, self->to.body->stores)
        if (store->kind == STORE_BY_COLUMNS)
            emit_tile_store(self, store);
    FOR_EACH (store, self->to.body->stores) {
        if (store->kind == STORE_PARTIAL)
            emit_partial_results(self, store);
        else if (store->kind == STORE_PEAK)
            emit_peak(self, store);
    }
}

static void emit_positions(emitter *self)
{
    printer *to = &self->to;
    const loop *body = to->body;
    const geometry *grid = &self->grid;
    text_line(&to->out, loop_is_small(body) ? "typedef i32 ix; typedef u32 ux;"
                                            : "typedef i64 ix; typedef u64 ux;");
    text_line(&to->out, "constexpr int CHUNKS = %d, LANES = %d, k = 0, l = 0;", grid->chunks,
              body->lanes);
    text_line(&to->out, "const ix rows = %s, columns = %s;", print_size(to, body->row->extent),
              print_size(to, body->columns));
    if (body->lanes_on_rows)
        text_line(&to->out, "const int across = threadIdx.x / %d, down = threadIdx.x %% %d;",
                  grid->down, grid->down);
    else
        text_line(&to->out, "const int across = threadIdx.x %% %d, down = threadIdx.x / %d;",
                  grid->across, grid->across);
    const char *band = FORMAT(to, "block / (u32)%s", print_size(to, grid->tiles));
    const char *bands = print_size(to, size_max(grid->row_blocks, size_of(1)));
    if (body->segments > 1)
        text_line(&to->out, "const ix segment = %s / (u32)%s, part = %s %% (u32)%s;", band, bands,
                  band, bands);
    else
        text_line(&to->out, "const ix segment = 0, part = %s;", band);
    if (!grid->streams)
        define_columns(self, FORMAT(to, "(ix)(block %% (u32)%s) * %d", print_size(to, grid->tiles),
                                    tile_columns(grid, body)));
}

static void declare_fault_notes(printer *to)
{
    to->notes_faults = true;
    for (int i = 0; i < to->body->parameters.count; i++)
        if (to->body->parameters.items[i].kind == PARAMETER_FAULT)
            text_line(&to->out, "fault_note fault%d{p%d};", i, i);
}

kernel_part emit_cuda_part(loop *body, const target *on, thread_load load)
{
    geometry grid = choose_geometry(body, on, load);
    mark_scattered_accesses(body, rows_to_turn(&grid, body));
    emitter self = {.to = start_printer(body, "u32"),
                    .processors = on->processors,
                    .defined = NEW_ARRAY(body->memory, bool, body->values.count)};
    printer *to = &self.to;
    self.kept = plan_stash(to, &grid, on);
    self.grid = grid;
    name_values(&self);
    self.shared_bytes = self.kept.end;
    const bool stashes = self.kept.end > 0;
    emit_positions(&self);
    declare_fault_notes(to);
    FOR_EACH (value, body->values)
        if (to->live[(*value)->id] && !(*value)->by_row && !is_chunked(&self, *value))
            define(&self, *value);
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_PARTIAL)
            text_line(&to->out, "%s sums%d[CHUNKS][LANES]; EACH_CHUNK EACH_LANE sums%d[k][l] = %s;",
                      computed_type(store->member->dtype), store->parameter, store->parameter,
                      print_identity(to, store->member->op, store->member->dtype));
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_PEAK)
            text_line(&to->out, "f32 peak%d[1] = {0};", number_of(body, store));
    emit_rows(&self);
    emit_block_results(&self);
    text_line(&to->out, "}");
    const int resident = stashes && grid.threads < 1024 ? 2 : grid.resident;
    return (kernel_part){
        .body = body,
        .source = text_string(&to->out),
        .blocks = size_mul(size_mul(grid.tiles, grid.row_blocks), size_of(body->segments)),
        .threads = grid.threads,
        .blocks_per_processor = resident,
        .shared_bytes = self.shared_bytes,
        .alone = (resident && !grid.holds_columns) ||
                 (body->passes > 1 && size_most(size_mul(body->rows, body->columns)) > 1 << 20)};
}
