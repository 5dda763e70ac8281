/* Finds the large accesses of a GPU loop whose neighbouring threads lie far apart in memory.
 *
 * It works out the addresses of one warp, in the middle of the loop, and counts the sectors that
 * they fall in. An index that comes from data is taken to be the same throughout. */
#include "core/integers.h"
#include "inductor/loops/loop.h"

#include <stdlib.h>

enum { WARP = 32, MOST_LANES = 8, SECTOR_BYTES = 32, LARGE_BYTES = 4 << 20 };
enum { TOLERATED_WASTE = 2 }; /* bytes fetched for each that is used */

typedef struct {
    int64_t row, column;
} element;

static int64_t index_at(const loop_index *at, element place);

static int64_t atom_at(const loop_value *atom, element place)
{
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

static int ascending(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static bool is_scattered(const loop *body, const loop_parameter *memory, const loop_index *at)
{
    if (memory->bytes < LARGE_BYTES)
        return false;
    const int count = WARP * (int)smaller(body->lanes, MOST_LANES);
    const int64_t bytes = (int64_t)dtype_bytes(memory->dtype);
    const int64_t first = size_most(size_mul(body->rows, body->columns)) / 2 / count * count;
    int64_t addresses[WARP * MOST_LANES];
    for (int i = 0; i < count; i++)
        addresses[i] = bytes * index_at(at, element_numbered(body, first + i));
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

double mark_scattered_accesses(loop *body)
{
    loop_parameter *parameters = body->parameters.items;
    FOR_EACH (each, body->parameters)
        each->scattered = false;
    FOR_EACH (each, body->values) {
        const loop_value *load = *each;
        if (load->kind == VALUE_LOAD)
            parameters[load->parameter].scattered |=
                is_scattered(body, &parameters[load->parameter], load->at);
    }
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_ELEMENT)
            parameters[store->parameter].scattered |=
                is_scattered(body, &parameters[store->parameter], store->at);
    double bytes = 0;
    FOR_EACH (each, body->parameters)
        bytes += each->scattered ? each->bytes : 0;
    return bytes;
}
