/* Prints a loop as C. A block is some rows, or a piece of one, small enough to stay in the cache;
 * each pass over it computes what it needs afresh, in one vector loop over the lanes. */
#include "inductor/emit/printer.h"

enum { BLOCK_ELEMENTS = 1 << 14 };
enum { LONGEST_CHAIN = 128 }; /* of steps that one lane adds up before it starts afresh */

static bool is_row_array(const loop_value *value)
{
    return !value->by_column && value->lanes == LANES_VARY;
}

static void name_values(printer *to)
{
    FOR_EACH (each, to->body->values) {
        const loop_value *value = *each;
        const char *name = value->kind == VALUE_ROW      ? "row"
                           : value->kind == VALUE_COLUMN ? "column"
                                                         : FORMAT(to, "v%d", value->id);
        if (value->lanes == LANES_COUNTING)
            name = FORMAT(to, "(%s + l)", name);
        if (value->kind != VALUE_CONSTANT)
            to->names[value->id] = is_row_array(value) ? FORMAT(to, "%s[l]", name) : name;
    }
}

static void define(printer *to, const loop_value *value)
{
    if (value->kind == VALUE_ROW || value->kind == VALUE_COLUMN || value->kind == VALUE_CONSTANT)
        return;
    const char *code = value->kind == VALUE_REDUCE ? FORMAT(to, "lanes%d[l]", value->id)
                                                   : print_value(to, value, NULL);
    if (!is_row_array(value)) {
        text_line(&to->out, "const %s v%d = %s;", print_type(value), value->id, code);
        return;
    }
    text_line(&to->out, "%s v%d[LANES];", print_type(value), value->id);
    text_line(&to->out, "EACH_LANE(LANES) v%d[l] = %s;", value->id, code);
}

static void define_row_values(printer *to, int pass)
{
    FOR_EACH (each, to->body->values) {
        const loop_value *value = *each;
        if (!to->live[value->id] || !value->by_row || value->by_column || value->pass != pass)
            continue;
        if (value->kind == VALUE_REDUCE && !to->body->lanes_on_rows)
            text_line(&to->out, "FOLD_LANES lanes%d[l] = %s;", value->id,
                      print_combined(to, value->op, value->dtype,
                                     FORMAT(to, "lanes%d[l]", value->id),
                                     FORMAT(to, "lanes%d[l + half]", value->id)));
        define(to, value);
    }
}

static const char *partial_element(const printer *to, const loop_store *store)
{
    return FORMAT(to, "p%d[part * columns + %s]", store->parameter,
                  to->names[to->body->column->id]);
}

static bool ends_pass(const loop_value *value, int pass)
{
    return value->kind == VALUE_REDUCE && value->pass == pass + 1;
}

/* `sums` names the arrays that this pass's reductions go to. */
static void finish_elements(printer *to, int pass, const char *sums)
{
    FOR_EACH (each, to->body->values) {
        const loop_value *value = *each;
        if (!ends_pass(value, pass))
            continue;
        const char *sum = FORMAT(to, "%s%d[l]", sums, value->id);
        text_line(&to->out, "%s = %s;", sum,
                  print_combined(to, value->op, value->dtype, sum, to->names[value->in[0]->id]));
    }
    FOR_EACH (store, to->body->stores) {
        if (store->kind == STORE_ROW || loop_store_pass(to->body, store) != pass)
            continue;
        const char *sum = partial_element(to, store);
        if (store->kind == STORE_ELEMENT)
            text_line(&to->out, "%s", print_store(to, store));
        else
            text_line(&to->out, "%s = %s;", sum,
                      print_combined(to, store->member->op, store->member->dtype, sum,
                                     to->names[store->value->id]));
    }
}

/* Returns whether the pass has any. */
static bool begin_reductions(printer *to, int pass, const char *sums)
{
    bool any = false;
    FOR_EACH (each, to->body->values) {
        const loop_value *value = *each;
        if (!ends_pass(value, pass))
            continue;
        text_line(&to->out, "%s %s%d[LANES];", print_type(value), sums, value->id);
        text_line(&to->out, "EACH_LANE(LANES) %s%d[l] = %s;", sums, value->id,
                  print_identity(to, value->op, value->dtype));
        any = true;
    }
    return any;
}

static void walk_columns(printer *to, int pass, const char *from, const char *until,
                         const char *sums)
{
    const loop *body = to->body;
    const bool *needed = values_for_pass(to, pass, NULL);
    text_line(&to->out, "for (ix column = %s; column < %s; column += %s) {", from, until,
              body->lanes_on_rows ? "1" : "LANES");
    FOR_EACH (value, body->values)
        if (needed[(*value)->id] && (*value)->by_column && (*value)->lanes != LANES_VARY)
            define(to, *value);
    text_line(&to->out, "const ix count = %s;",
              has_ragged_end(body) ? "minimum_integer(LANES, end - column)" : "LANES");
    text_line(&to->out, "EACH_LANE(count) {");
    FOR_EACH (value, body->values)
        if (needed[(*value)->id] && (*value)->by_column && (*value)->lanes == LANES_VARY)
            define(to, *value);
    finish_elements(to, pass, sums);
    text_line(&to->out, "}");
    text_line(&to->out, "}");
}

/* A long row is reduced a stretch at a time, since rounding errors grow with a sum's length. */
static void emit_pass(printer *to, int pass)
{
    const int stretch = LONGEST_CHAIN * (to->body->lanes_on_rows ? 1 : to->body->lanes);
    if (!begin_reductions(to, pass, "lanes") || size_most(to->body->columns) <= stretch) {
        walk_columns(to, pass, "first", "end", "lanes");
        return;
    }
    text_line(&to->out, "for (ix start = first; start < end; start += %d) {", stretch);
    text_line(&to->out, "const ix stop = minimum_integer(start + %d, end);", stretch);
    begin_reductions(to, pass, "stretch");
    walk_columns(to, pass, "start", "stop", "stretch");
    FOR_EACH (each, to->body->values) {
        const loop_value *value = *each;
        const char *sum = FORMAT(to, "lanes%d[l]", value->id);
        if (ends_pass(value, pass))
            text_line(&to->out, "EACH_LANE(LANES) %s = %s;", sum,
                      print_combined(to, value->op, value->dtype, sum,
                                     FORMAT(to, "stretch%d[l]", value->id)));
    }
    text_line(&to->out, "}");
}

/* Declares the block's rows [top, bottom) and columns [first, end), and returns the blocks. */
static size emit_block_bounds(printer *to)
{
    const loop *body = to->body;
    bool whole_rows = false;
    FOR_EACH (value, body->values)
        whole_rows |= (*value)->kind == VALUE_REDUCE;
    int64_t columns = size_most(body->columns), row_step = body->lanes_on_rows ? body->lanes : 1;
    whole_rows |= columns <= BLOCK_ELEMENTS;
    size tiles = whole_rows ? size_of(1) : size_ceil_div(body->columns, size_of(BLOCK_ELEMENTS));
    size height = size_of((BLOCK_ELEMENTS / row_step / (columns + 1) + 1) * row_step);
    size parts = size_ceil_div(body->rows, height);
    if (body->partial_blocks) {
        parts = size_of(body->partial_blocks);
        height = size_ceil_div(body->rows, parts);
    }
    text_line(&to->out, "const ix rows = %s, columns = %s;", print_size(to, body->rows),
              print_size(to, body->columns));
    text_line(&to->out, "const ix part = block / %s, top = part * %s;", print_size(to, tiles),
              print_size(to, height));
    text_line(&to->out, "const ix bottom = minimum_integer(top + %s, rows);",
              print_size(to, height));
    if (whole_rows) {
        text_line(&to->out, "const ix first = 0, end = columns;");
    } else {
        text_line(&to->out, "const ix first = block %% %s * %d;", print_size(to, tiles),
                  BLOCK_ELEMENTS);
        text_line(&to->out, "const ix end = minimum_integer(first + %d, columns);", BLOCK_ELEMENTS);
    }
    return size_mul(parts, tiles);
}

kernel_part emit_c_part(loop *body)
{
    printer printing = start_printer(body, "i64"), *to = &printing;
    name_values(to);
    text_line(&to->out, "typedef i64 ix;");
    text_line(&to->out, "typedef %s ux;", loop_is_small(body) ? "u32" : "u64");
    text_line(&to->out, "enum { LANES = %d, l = 0 };", body->lanes);
    size blocks = emit_block_bounds(to);
    FOR_EACH (value, body->values)
        if (to->live[(*value)->id] && !(*value)->by_row && !(*value)->by_column)
            define(to, *value);
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_PARTIAL)
            text_line(&to->out, "for (ix column = first; column < end; column++) %s = %s;",
                      partial_element(to, store),
                      print_identity(to, store->member->op, store->member->dtype));
    text_line(&to->out, "for (ix row = top; row < bottom; row += %s) {",
              body->lanes_on_rows ? "LANES" : "1");
    for (int pass = 0; pass <= body->passes; pass++) {
        define_row_values(to, pass);
        if (pass < body->passes)
            emit_pass(to, pass);
    }
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_ROW)
            text_line(&to->out, "%s%s", body->lanes_on_rows ? "EACH_LANE(LANES) " : "",
                      print_store(to, store));
    text_line(&to->out, "}");
    text_line(&to->out, "}");
    return (kernel_part){
        .body = body, .source = text_string(&to->out), .blocks = blocks, .threads = 1};
}
