/* A turned access is printed as a function of the row and the column, which computes its own
 * indices and masks again. */
#include "inductor/emit/turn.h"

#include "core/integers.h"

enum { BANKS = 32, MOST_TURNS = 32, MOST_BYTES = 63 << 10 /* that every card has */ };

/* Neighbouring threads write neighbouring rows, and then columns. */
static int pitch_of(const geometry *grid, const loop *body)
{
    const int rows = tile_rows(grid, body), columns = tile_columns(grid, body);
    const int skewed = columns + columns / BANKS;
    return rows >= BANKS ? skewed | 1 : (int)(round_up(skewed, BANKS) + divide_up(BANKS, rows));
}

size_t turned_bytes(const geometry *grid, const loop *body, reel_dtype dtype)
{
    return (size_t)tile_rows(grid, body) * (size_t)pitch_of(grid, body) * computed_bytes(dtype);
}

int rows_to_turn(const geometry *grid, const loop *body)
{
    reel_dtype widest = REEL_F32;
    FOR_EACH (each, body->parameters)
        widest = each->bytes >= LEAST_TURNED_BYTES && dtype_bytes(each->dtype) > 4 ? each->dtype
                                                                                   : widest;
    const bool fits = !grid->streams && !body->lanes_on_rows && !body->transposes &&
                      grid->chunks * body->lanes <= MOST_TURNS &&
                      turned_bytes(grid, body, widest) <= MOST_BYTES;
    return fits ? tile_rows(grid, body) : 0;
}

static void declare_tile(printer *to, const geometry *grid, const char *name, reel_dtype dtype)
{
    const loop *body = to->body;
    text_line(&to->out,
              "const turned_tile<%s, ix, %d, %d, %d, %d> %s = {scratch, top, column[0] - across * "
              "LANES, rows, columns};",
              computed_type(dtype), tile_rows(grid, body), tile_columns(grid, body),
              pitch_of(grid, body), grid->threads, name);
}

/* Defines the values that are `needed` for one element, under names that hold until the caller puts
 * back those that this returns. */
static const char **define_singly(printer *to, const bool *needed)
{
    const loop *body = to->body;
    const char **usual = to->names;
    to->names = (const char **)arena_copy(to->memory, (const void *)usual,
                                          (size_t)body->values.count * sizeof *usual);
    to->names[body->row->id] = "row";
    to->names[body->column->id] = "column";
    FOR_EACH (each, body->values) {
        const loop_value *value = *each;
        if (!needed[value->id] || value->kind <= VALUE_SEGMENT || value->kind == VALUE_CONSTANT)
            continue;
        to->names[value->id] = FORMAT(to, "t%d", value->id);
        text_line(&to->out, "const %s t%d = %s;", print_type(value), value->id,
                  print_value(to, value, NULL));
    }
    return usual;
}

static const char *current_element(const printer *to, const char *tile)
{
    return FORMAT(to, "%s.at(%s, column[k] + l)", tile, to->names[to->body->row->id]);
}

const char *turn_load(printer *to, const geometry *grid, const loop_value *load)
{
    const char *tile = FORMAT(to, "loaded%d", load->id);
    bool *needed = loop_operands_of(to->body, load->at, load->in[0]);
    declare_tile(to, grid, tile, load->dtype);
    text_line(&to->out, "%s.fill<%d>([&](ix row, ix column) {", tile, load->turned_run);
    needed[load->id] = load->turned_run == 1;
    const char **usual = define_singly(to, needed);
    if (load->turned_run == 1)
        text_line(&to->out, "return packed<%s, 1>{{{t%d}}};", print_type(load), load->id);
    else
        text_line(&to->out, "return load_wide<%d>(p%d + (%s), %s);", load->turned_run,
                  load->parameter, print_index(to, load->at),
                  print_condition(to, "true", load->in[0]));
    to->names = usual;
    text_line(&to->out, "});");
    return current_element(to, tile);
}

void turn_store(printer *to, const geometry *grid, const loop_store *store, const char *guard)
{
    const char *tile = FORMAT(to, "stored%d", (int)(store - to->body->stores.items));
    const reel_dtype dtype = store->member->dtype;
    declare_tile(to, grid, tile, dtype);
    text_line(&to->out, "%s.clear();", tile);
    text_line(&to->out, "EACH_CHUNK EACH_LANE if (%s) %s = %s;", guard, current_element(to, tile),
              to->names[store->value->id]);
    text_line(&to->out, "%s.drain([&](ix row, ix column, %s value) {", tile, computed_type(dtype));
    const char **usual = define_singly(to, loop_operands_of(to->body, store->at, NULL));
    text_line(&to->out, "p%d[%s] = %s;", store->parameter, print_index(to, store->at),
              code_for_narrowing(to->memory, "value", dtype));
    to->names = usual;
    text_line(&to->out, "});");
}
