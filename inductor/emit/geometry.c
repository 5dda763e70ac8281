/* How a CUDA kernel's threads and blocks cover its rows and columns.
 *
 * Large kernels are bound by memory, and want many loads in flight in each thread. Small ones are
 * bound by latency, and want many threads with little to do. */
#include "inductor/emit/geometry.h"

#include "core/integers.h"
#include "inductor/loops/channels.h"

enum {
    THREADS = 256, /* unless a row needs more; kernels share a launch only if they agree in this */
    MOST_THREADS = 1024,
    FEWEST_THREADS = 192,
    WARP = 32,
    ENOUGH_ELEMENTS = 12, /* of a row, for a thread to have enough loads in flight */
    LIGHT_ELEMENTS = 16,  /* which leave it registers to spare */
    HELD_ELEMENTS = 32,   /* of a row, in one thread's registers */
    HELD_BYTES = 768,     /* likewise, of all its loads */
    STREAMED_CHUNKS = 4,
    TURNED_COLUMNS = 64,
    REGISTERS = 64 << 10,  /* of a multiprocessor */
    HELD_VECTORS = 4,      /* for its columns, beyond which a thread takes fewer lanes */
    BYTES_IN_FLIGHT = 192, /* that a thread asks for at once, if it holds its columns */
};

static int power_of_two_for(int64_t wanted, int least, int most)
{
    int power = least;
    while (power < wanted && power < most)
        power *= 2;
    return power;
}

/* A thread takes many elements of one row, to share what it works out for that row. */
static void cover_laborious_rows(geometry *made, const loop *body)
{
    enum { FEWEST_ACROSS = 8, MOST_CHUNKS = 8, MOST_ELEMENTS = 16 };
    const int64_t runs = divide_up(size_most(body->columns), body->lanes);
    const int64_t most = smaller(MOST_CHUNKS, MOST_ELEMENTS / body->lanes);
    made->across = power_of_two_for(divide_up(runs, most), FEWEST_ACROSS, THREADS);
    made->chunks = (int)smaller(divide_up(runs, made->across), most);
}

static void cover_tiles(geometry *made, const loop *body, const target *on)
{
    int64_t runs = divide_up(size_most(body->columns), body->lanes);
    made->across = power_of_two_for(runs, 1, THREADS);
    int loads = 0, seeds = 0;
    FOR_EACH (value, body->values) {
        loads += (*value)->kind == VALUE_LOAD && (*value)->by_column;
        seeds += (*value)->kind == VALUE_SEED;
    }
    /* Stochastic rounding has a seed for each result, and those cost a thread as much as its draws.
     */
    const int enough = seeds > 1 ? 32 : 16;
    double waves = (double)runs * (double)size_most(body->rows) / (on->processors * 2048.0);
    made->chunks = 1;
    while (made->chunks < 4 && made->chunks * 2 <= runs / made->across &&
           made->chunks * 2 <= waves && made->chunks * body->lanes * loads < enough)
        made->chunks *= 2;
}

/* Equal tiles, which start at whole sectors. */
static int across_equal_tiles(const loop *body, int most_columns)
{
    const int64_t columns = larger(size_most(body->columns), 1);
    const int64_t tiles = divide_up(columns, most_columns);
    return (int)divide_up(tiles > 1 ? round_up(divide_up(columns, tiles), 16) : columns,
                          body->lanes);
}

/* Of one element, in all the loads that change from row to row. */
static int64_t bytes_by_row(const loop *body)
{
    int64_t bytes = 0;
    FOR_EACH (value, body->values)
        if ((*value)->kind == VALUE_LOAD && (*value)->by_row && (*value)->by_column)
            bytes += (int64_t)dtype_bytes(body->parameters.items[(*value)->parameter].dtype);
    return bytes;
}

/* A tile is about square, unless the runs in memory are only a few rows long. */
static void cover_turned_tile(geometry *made, const loop *body)
{
    const bool square = body->turned_rows == TURNED_ROWS;
    const int elements = bytes_by_row(body) > 8 || body->lanes == 1 ? 8 : 16;
    made->holds_columns = true;
    made->threads = THREADS;
    made->across = across_equal_tiles(body, square ? TURNED_COLUMNS : THREADS * body->lanes);
    made->down = THREADS / made->across;
    made->chunks = square ? (int)larger(elements / body->lanes, 1) : body->turned_rows;
}

static void cover_columns(geometry *made, loop *body, const target *on)
{
    if (body->lanes == 8 && count_column_loads(body) > HELD_VECTORS)
        set_lanes(body, 4);
    const int64_t runs = divide_up(size_most(body->columns), body->lanes);
    made->holds_columns = true;
    made->across = across_equal_tiles(body, COLUMN_TILE);
    made->threads = THREADS;
    made->down = THREADS / made->across;
    /* Told nothing, the compiler spreads the loads out to save registers for blocks that never
     * come. */
    made->resident = body->partial_blocks && fills_device(body, on) ? 2 : 0;
    const int64_t steps = divide_up(size_most(body->row->extent), made->down);
    const int64_t blocks = steps * body->segments * divide_up(runs, made->across);
    const int64_t most = body->partial_blocks ? divide_up(steps, body->partial_blocks)
                                              : smaller(steps, blocks / (on->processors * 4));
    made->chunks = 1;
    while (made->chunks < 8 && made->chunks * 2 <= most &&
           bytes_by_row(body) * body->lanes * made->chunks * 2 <= BYTES_IN_FLIGHT)
        made->chunks *= 2;
}

/* All of a held row's loads are in registers at once, so many of them need more threads. */
static int64_t elements_to_hold(const loop *body)
{
    return bytes_by_row(body) * HELD_ELEMENTS <= HELD_BYTES ? HELD_ELEMENTS : HELD_ELEMENTS / 2;
}

/* The threads for a row. Light threads overlap their loads and their arithmetic better than heavy
 * ones, and do not spill. But a tile that is turned needs its rows, and so few threads for each. */
static int threads_for_row(loop *body, int most)
{
    const int64_t runs = divide_up(size_most(body->columns), body->lanes);
    const int64_t elements = runs * body->lanes;
    const int fewest = power_of_two_for(divide_up(elements, elements_to_hold(body)),
                                        power_of_two_for(runs, 1, WARP), most);
    const int light = power_of_two_for(divide_up(elements, LIGHT_ELEMENTS), fewest, THREADS);
    /* Empty places cost arithmetic too. */
    const bool fills = 8 * runs >= 7 * round_up(runs, light);
    return light > fewest && fills && mark_scattered_accesses(body, 0) == 0 ? light : fewest;
}

/* Short rows share a warp, so that each thread has enough loads in flight and none is idle. */
static int narrowed(int across, const loop *body, const target *on)
{
    enum { LEAST_RUN = 32 };
    const int64_t runs = divide_up(size_most(body->columns), body->lanes);
    while (across <= WARP && (across > 8 || across * body->lanes > LEAST_RUN) &&
           size_most(body->rows) * across >= (int64_t)on->processors * 4096) {
        const int64_t now = divide_up(runs, across), then = divide_up(runs, across / 2);
        if (now * body->lanes >= ENOUGH_ELEMENTS &&
            (then == 2 * now || then * body->lanes > 2 * ENOUGH_ELEMENTS))
            break;
        across /= 2;
    }
    return across;
}

/* Of a thread that holds a part of a row and the sums of its columns. */
static int64_t registers_for(const loop *body, int64_t chunks)
{
    enum { FOR_THE_REST = 24 };
    int64_t each = larger(divide_up(bytes_by_row(body), 4), 2);
    FOR_EACH (store, body->stores)
        each +=
            store->kind == STORE_PARTIAL ? (int64_t)computed_bytes(store->member->dtype) / 4 : 0;
    return FOR_THE_REST + chunks * body->lanes * each;
}

/* The registers past which a row is spread over twice the threads. A warp's row that would not
 * halve well is better left to a smaller block. A few spills are better than threads with next to
 * no elements, or than a block that has the multiprocessor to itself. */
static int64_t most_registers(const geometry *made, const loop *body)
{
    enum { USUAL = REGISTERS / 2 / THREADS, HARMLESS_SPILLS = 24 };
    if (made->across > WARP) {
        const bool light = made->chunks * body->lanes <= LIGHT_ELEMENTS;
        return light || made->across >= THREADS ? USUAL + HARMLESS_SPILLS : USUAL;
    }
    const bool halves = made->chunks % 2 == 0 && made->chunks / 2 * body->lanes >= ENOUGH_ELEMENTS;
    return halves ? USUAL : REGISTERS / 2 / FEWEST_THREADS;
}

/* Two blocks share a multiprocessor, and each takes as many rows at once as its registers allow. */
static void make_room_for_sums(geometry *made, const loop *body)
{
    static const int choices[] = {384, THREADS, FEWEST_THREADS};
    const int64_t runs = divide_up(size_most(body->columns), body->lanes);
    while (made->chunks > 1 && made->across < 2 * THREADS &&
           registers_for(body, made->chunks) > most_registers(made, body)) {
        made->across *= 2;
        made->chunks = (int)divide_up(runs, made->across);
    }
    const int64_t rows = divide_up(size_most(body->row->extent), body->partial_blocks);
    made->threads = (int)larger(made->across, THREADS);
    for (int i = 0; i < COUNT_OF(choices) && made->across <= WARP; i++) {
        if ((choices[i] <= THREADS || choices[i] / made->across <= rows) &&
            2 * registers_for(body, made->chunks) * choices[i] <= REGISTERS) {
            made->threads = choices[i];
            break;
        }
    }
    made->resident = made->across > THREADS ? 1 : 2;
    made->down = made->threads / made->across;
}

static void cover_rows(geometry *made, loop *body, const target *on)
{
    int64_t runs = divide_up(size_most(body->columns), body->lanes), rows = size_most(body->rows);
    bool few_rows = rows < on->processors;
    int most = body->passes == 1 && !few_rows ? THREADS
               : few_rows && body->passes > 1 ? MOST_THREADS
                                              : 512;
    if (body->passes == 1 && runs <= THREADS * 8)
        most = THREADS;
    made->across = threads_for_row(body, most);
    while (made->across < runs && made->across < THREADS &&
           rows * made->across < on->processors * THREADS)
        made->across *= 2;
    made->across = narrowed(made->across, body, on);
    int64_t chunks = divide_up(runs, made->across);
    made->streams = chunks * body->lanes > HELD_ELEMENTS;
    made->chunks = made->streams ? STREAMED_CHUNKS : (int)chunks;
    if (body->partial_blocks && !made->streams)
        make_room_for_sums(made, body);
}

/* Threads that are neighbours take neighbouring rows, so that their accesses form runs. */
static void cover_strided_rows(geometry *made, loop *body, const target *on)
{
    int64_t rows = size_most(body->rows), columns = size_most(body->columns);
    while (body->lanes > 2 && rows / body->lanes < on->processors * 8)
        set_lanes(body, body->lanes / 2);
    int64_t runs = rows / body->lanes;
    made->down = power_of_two_for(divide_up(runs, on->processors), body->lanes == 1 ? 8 : 4, 32);
    int held = runs >= on->processors * THREADS ? HELD_ELEMENTS / 2 : 8;
    made->across = power_of_two_for(divide_up(columns, held), 1, MOST_THREADS / made->down);
    int64_t chunks = divide_up(columns, made->across);
    made->streams = chunks * body->lanes > (body->passes > 1 ? HELD_ELEMENTS : 2 * HELD_ELEMENTS);
    made->chunks = made->streams ? STREAMED_CHUNKS : (int)chunks;
}

/* A row that is held has to stay whole, so its threads make up for their chunks. */
static void change_load(geometry *made, const loop *body, thread_load load)
{
    bool held = made->reduces && !made->streams;
    int64_t runs = divide_up(size_most(body->columns), body->lanes);
    if (load == LOAD_HALF && made->chunks > 1 && made->across < MOST_THREADS) {
        made->chunks = (made->chunks + 1) / 2;
        made->across *= made->reduces ? 2 : 1;
    } else if (load == LOAD_DOUBLE && held && made->across > 8 &&
               made->chunks * body->lanes <= HELD_ELEMENTS / 2) {
        made->across /= 2;
        made->chunks = (int)divide_up(runs, made->across);
    } else if (load == LOAD_DOUBLE && !held &&
               (made->holds_columns || runs >= (int64_t)2 * made->chunks * made->across)) {
        made->chunks *= 2;
    }
}

/* Whether each element has an index of its own, or rows take several taps of a tensor that others
 * read too. Picking each row once, as from an embedding, only streams. */
static bool picks_again_and_again(const loop *body, bool reduces)
{
    const double elements = (double)size_most(size_mul(body->rows, body->columns));
    int previous = -1;
    FOR_EACH (each, body->values) {
        const loop_value *load = *each;
        for (int i = 0; load->kind == VALUE_LOAD && load->by_column && i < load->at->count; i++) {
            const loop_value *atom = load->at->terms[i].atom;
            const loop_parameter *from = &body->parameters.items[load->parameter];
            if (atom->kind != VALUE_OFFSET)
                continue;
            const bool repeats =
                !reduces || from->bytes < elements * (double)dtype_bytes(from->dtype);
            if (atom->by_column || (load->parameter == previous && repeats))
                return true;
            previous = load->parameter;
        }
    }
    return false;
}

/* Loads that wait for their indices are hidden only by other warps, and by each other. Told
 * nothing, the compiler takes either too many registers for the first or too few for the second. */
static bool waits_for_indices(const geometry *made, const loop *body, const target *on)
{
    enum { MOST_ELEMENTS = 20 }; /* of a thread, for a quarter of the registers to be enough */
    const bool holds_row = size_most(body->rows) > 1 && made->chunks > 1 && !made->holds_columns &&
                           !made->streams && !body->lanes_on_rows && !body->partial_blocks;
    return holds_row && made->chunks * body->lanes <= MOST_ELEMENTS && made->threads == THREADS &&
           fills_device(body, on) && picks_again_and_again(body, made->reduces);
}

geometry choose_geometry(loop *body, const target *on, thread_load load)
{
    const size side = size_of(TRANSPOSED_TILE);
    if (body->transposes)
        return (geometry){.threads = THREADS,
                          .across = TRANSPOSED_TILE / body->lanes,
                          .down = THREADS * body->lanes / TRANSPOSED_TILE,
                          .chunks = 1,
                          .tiles = size_ceil_div(body->columns, side),
                          .row_blocks = size_ceil_div(body->rows, side)};
    geometry made = {.down = 1, .tiles = size_of(1)};
    FOR_EACH (value, body->values)
        made.reduces |= (*value)->kind == VALUE_REDUCE;
    if (body->turned_rows)
        cover_turned_tile(&made, body);
    else if (!made.reduces && (body->partial_blocks || body->segments > 1 ||
                               (fills_device(body, on) && size_most(body->rows) > 1 &&
                                count_column_loads(body) > 1)))
        cover_columns(&made, body, on);
    else if (!made.reduces && has_laborious_rows(body, on))
        cover_laborious_rows(&made, body);
    else if (!made.reduces)
        cover_tiles(&made, body, on);
    else if (body->lanes_on_rows)
        cover_strided_rows(&made, body, on);
    else
        cover_rows(&made, body, on);
    if (!body->lanes_on_rows)
        change_load(&made, body, load);
    if (!made.threads) {
        made.down = (int)larger(made.down, THREADS / made.across);
        made.threads = made.across * made.down;
    }
    if (waits_for_indices(&made, body, on))
        made.resident = 4;
    if (!made.reduces)
        made.tiles = size_ceil_div(body->columns, size_of(tile_columns(&made, body)));
    made.row_blocks = body->partial_blocks
                          ? size_of(body->partial_blocks)
                          : size_ceil_div(body->row->extent, size_of(tile_rows(&made, body)));
    return made;
}
