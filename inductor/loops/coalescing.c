/* Finds the accesses of a GPU loop whose neighbouring threads lie far apart in memory, and turns
 * those that it can.
 *
 * It works out the addresses of one warp, in the middle of the loop, and counts the sectors that
 * they fall in. An index that comes from data is taken to rise with its own place in memory. */
#include "core/integers.h"
#include "inductor/loops/lanes.h"

#include <stdlib.h>

enum { WARP = 32, MOST_LANES = 8, SECTOR_BYTES = 32 };
enum { LARGE_BYTES = 4 << 20 }; /* from which an access is reported */
enum { TOLERATED_WASTE = 2 };   /* bytes fetched for each that is used */

typedef struct {
    int64_t row, column;
} element;

static int64_t index_at(const loop_index *at, element place);

static int64_t guess_at(const loop_value *offset, element place)
{
    const loop_value *source = offset->in[0];
    while (source && source->kind != VALUE_LOAD)
        source = source->in[0];
    return source ? index_at(source->at, place) % larger(size_most(offset->extent), 1) : 0;
}

static int64_t atom_at(const loop_value *atom, element place)
{
    if (atom->kind == VALUE_OFFSET)
        return guess_at(atom, place);
    if (atom->kind != VALUE_DIGIT)
        return atom->kind == VALUE_ROW ? place.row : atom->kind == VALUE_COLUMN ? place.column : 0;
    int64_t digit = index_at(atom->at, place) / larger(size_most(atom->divisor), 1);
    return atom->wraps ? digit % larger(size_most(atom->extent), 1) : digit;
}

/* At the bounds of the dims. */
static int64_t index_at(const loop_index *at, element place)
{
    int64_t sum = size_most(at->constant);
    for (int i = 0; i < at->count; i++)
        sum += size_most(at->terms[i].factor) * atom_at(at->terms[i].atom, place);
    return sum;
}

static element element_numbered(const loop *body, int64_t number)
{
    const int64_t rows = size_most(body->row->extent), columns = size_most(body->columns);
    const int64_t run = body->lanes_on_rows ? size_most(body->row_run) : 1;
    return (element){(number / (run * columns) * run + number % run) % rows,
                     number / run % columns};
}

static element element_down_columns(const loop *body, int number, int tile_rows)
{
    const int64_t rows = size_most(body->row->extent), columns = size_most(body->columns);
    return (element){(rows / 2 / tile_rows * tile_rows + number % tile_rows) % rows,
                     (columns / 2 / WARP * WARP + number / tile_rows) % columns};
}

static int ascending(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* With `tile_rows`, as a turned access. */
static bool is_scattered(const loop *body, int parameter, const loop_index *at, int tile_rows)
{
    const loop_parameter *memory = &body->parameters.items[parameter];
    if (memory->bytes < LEAST_TURNED_BYTES)
        return false;
    const int count = tile_rows ? WARP : WARP * (int)smaller(body->lanes, MOST_LANES);
    const int64_t bytes = (int64_t)dtype_bytes(memory->dtype);
    const int64_t first = size_most(size_mul(body->rows, body->columns)) / 2 / count * count;
    int64_t addresses[WARP * MOST_LANES];
    for (int i = 0; i < count; i++)
        addresses[i] = bytes * index_at(at, tile_rows ? element_down_columns(body, i, tile_rows)
                                                      : element_numbered(body, first + i));
    qsort(addresses, (size_t)count, sizeof *addresses, ascending);
    int64_t used = bytes, sectors = 1;
    for (int i = 1; i < count; i++) {
        used += addresses[i] != addresses[i - 1] ? bytes : 0;
        sectors += addresses[i] / SECTOR_BYTES != addresses[i - 1] / SECTOR_BYTES;
    }
    /* A few elements that the whole warp shares are no stream. */
    return sectors * MOST_LANES >= WARP &&
           sectors * SECTOR_BYTES > TOLERATED_WASTE * (used + SECTOR_BYTES);
}

static bool gains_by_turning(const loop *body, int parameter, const loop_index *at, int tile_rows)
{
    bool known_early = true;
    for (int i = 0; i < at->count; i++)
        known_early &= at->terms[i].atom->pass == 0;
    return tile_rows > 1 && known_early && !is_scattered(body, parameter, at, tile_rows);
}

static void mark_load(loop *body, loop_value *load, int tile_rows)
{
    if (!is_scattered(body, load->parameter, load->at, 0))
        return;
    load->turned = load->by_row && load->by_column && load->pass == 0 &&
                   !is_wide_load(body, load) &&
                   gains_by_turning(body, load->parameter, load->at, tile_rows);
    load->turned_run = load->turned ? rows_in_one_access(body, load, tile_rows) : 1;
    body->parameters.items[load->parameter].scattered |= !load->turned;
    const bool *operands = load->turned ? loop_operands_of(body, load->at, load->in[0]) : NULL;
    for (int id = 0; operands && id < load->id; id++)
        body->values.items[id]->turned |=
            operands[id] && body->values.items[id]->kind == VALUE_CHECK;
}

/* Stores that share a parameter are turned together or not at all. */
static void mark_stores(loop *body, int parameter, int tile_rows)
{
    bool scattered = false, gains = true;
    FOR_EACH (store, body->stores) {
        if (store->parameter != parameter || store->kind != STORE_ELEMENT)
            continue;
        scattered |= is_scattered(body, parameter, store->at, 0);
        gains &= gains_by_turning(body, parameter, store->at, tile_rows);
    }
    body->parameters.items[parameter].scattered = scattered && !gains;
    body->parameters.items[parameter].turned = scattered && gains;
}

double mark_scattered_accesses(loop *body, int tile_rows)
{
    for (int i = 0; i < body->parameters.count; i++)
        mark_stores(body, i, tile_rows);
    FOR_EACH (value, body->values) {
        (*value)->turned = false;
        if ((*value)->kind == VALUE_LOAD)
            mark_load(body, *value, tile_rows);
    }
    double bytes = 0;
    FOR_EACH (each, body->parameters) {
        bytes += each->scattered ? each->bytes : 0;
        each->scattered &= each->bytes >= LARGE_BYTES;
    }
    return bytes;
}
