/* What a CUDA kernel keeps of a long row in shared memory, for the passes after the first. */
#include "inductor/emit/stash.h"

#include "core/integers.h"

enum { RESERVED_BYTES = 1024, MOST_THREADS = 1024 };
enum { LEAST_SHARE = 4 }; /* a part of a row is worth keeping if it is one in so many */

static size_t row_bytes(const loop *body, reel_dtype dtype)
{
    return (size_t)round_up(size_most(body->columns) * (int64_t)dtype_bytes(dtype), 64);
}

bool *values_beyond_stash(const printer *to, const stash *kept, int pass)
{
    bool *given = NEW_ARRAY(to->memory, bool, to->body->values.count);
    for (int id = 0; pass > 0 && id < to->body->values.count; id++)
        given[id] = kept->values[id].start && kept->values[id].load->id != id;
    return values_for_pass(to, pass, given);
}

static bool later_passes_need(const printer *to, const stash *kept, const loop_value *value)
{
    bool needed = false;
    for (int pass = 1; pass < to->body->passes && !needed; pass++)
        needed = values_beyond_stash(to, kept, pass)[value->id];
    return needed;
}

/* Where later passes use a 16-bit load only through one such value of the first, as with capped
 * logits, that value is kept instead, and is computed once. */
static void keep_furthest(const printer *to, stash *kept, const loop_value *load)
{
    const stashed_value place = kept->values[load->id];
    const bool *first = values_for_pass(to, 0, NULL);
    for (int id = to->body->values.count - 1; dtype_is_half(place.dtype) && id > load->id; id--) {
        const loop_value *value = to->body->values.items[id];
        if (!first[id] || kept->values[id].start || value->kind != VALUE_ROUND ||
            value->fits != place.dtype || value->lanes != LANES_VARY || !value->by_column)
            continue;
        kept->values[id] = place;
        if (!later_passes_need(to, kept, load)) {
            kept->values[load->id] = (stashed_value){0};
            return;
        }
        kept->values[id] = (stashed_value){0};
    }
}

/* Rows so long that L2 cannot hold those of all the blocks would come from memory in every pass.
 * One block then takes the multiprocessor, with as much of its row as fits. */
static void keep_alone(const printer *to, geometry *grid, const target *on, const loop_value *load,
                       stash *kept)
{
    const reel_dtype dtype = to->body->parameters.items[load->parameter].dtype;
    const size_t start = MOST_THREADS * sizeof(int64_t), whole = row_bytes(to->body, dtype);
    const size_t room = on->shared_bytes - RESERVED_BYTES - start;
    geometry wide = *grid;
    wide.threads = wide.across = MOST_THREADS;
    const size_t tile = (size_t)tile_columns(&wide, to->body) * dtype_bytes(dtype);
    const size_t bytes = whole <= room ? whole : room / tile * tile;
    if (bytes * LEAST_SHARE < whole || to->body->partial_blocks)
        return;
    *grid = wide;
    kept->values[load->id] = (stashed_value){start, dtype, load};
    kept->columns = bytes < whole ? (int64_t)(bytes / dtype_bytes(dtype)) : 0;
    kept->end = start + bytes;
    kept->alone = true;
}

/* Keeps the loads that several passes need, while two blocks still fit on a multiprocessor. */
stash plan_stash(const printer *to, geometry *grid, const target *on)
{
    const loop *body = to->body;
    stash kept = {.values = NEW_ARRAY(body->memory, stashed_value, body->values.count)};
    if (!grid->streams || grid->down > 1)
        return kept;
    int *passes = NEW_ARRAY(body->memory, int, body->values.count);
    for (int pass = 0; pass < body->passes; pass++) {
        const bool *needed = values_for_pass(to, pass, NULL);
        for (int id = 0; id < body->values.count; id++)
            passes[id] += needed[id];
    }
    LIST(const loop_value *) loads = {0};
    FOR_EACH (each, body->values)
        if (passes[(*each)->id] > 1 && (*each)->by_column && is_wide_load(body, *each))
            LIST_PUSH(body->memory, loads, *each);
    size_t end = (size_t)grid->across * sizeof(int64_t);
    FOR_EACH (load, loads) {
        const reel_dtype dtype = body->parameters.items[(*load)->parameter].dtype;
        if (end + row_bytes(body, dtype) > on->shared_bytes / 2 - RESERVED_BYTES)
            continue;
        kept.values[(*load)->id] = (stashed_value){end, dtype, *load};
        kept.end = end += row_bytes(body, dtype);
    }
    if (!kept.end && loads.count == 1)
        keep_alone(to, grid, on, loads.items[0], &kept);
    FOR_EACH (load, loads)
        if (kept.values[(*load)->id].start && !kept.columns)
            keep_furthest(to, &kept, *load);
    return kept;
}
