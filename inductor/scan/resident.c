/* Deals a cell's matrix and rows out to the blocks of scan_resident.cuh, and launches it. */
#include "inductor/scan/resident.h"

#include "core/integers.h"
#include "device/device.h"
#include "inductor/scan/rows.h"

enum {
    BAND = 64,  /* the matrix's columns in one instruction */
    CHUNK = 64, /* of the depth: the 128 bytes that are swizzled together */
    MOST_BANDS = 2,
    MOST_GROUP_ROWS = 64,
    MULTIPLYING_THREADS = 128,
    LEAST_ROW_THREADS = 128, /* for which a row is shared among more blocks */
    MOST_ROW_THREADS = 512,
    MOST_LANES = 4,
    MOST_RECEIVED = 32, /* values that a thread loads at once */
    COUNTER_WORDS = 64, /* for each group, so that no two share a line of L2 */
};

/* The template's header says what these are. */
typedef struct {
    int64_t groups, group_rows, bands, chunks, shares, lanes;
    int64_t parts, tiles, group_blocks, row_threads, shared_bytes;
} dealing;

static int64_t depth_of(const cell *body)
{
    return columns_of(body->product->in[0]);
}

static int64_t instruction_rows(const dealing *deal)
{
    return round_up(deal->group_rows, MOST_GROUP_ROWS / 2);
}

/* A row that is reduced must lie in one block. Any other is spread over those that there are. */
static bool deal_rows(const cell *body, const target *on, dealing *deal)
{
    deal->lanes = body->width % 2 ? 1 : 2;
    const int64_t spare = on->processors / (deal->groups * deal->group_rows);
    const int64_t useful = divide_up(body->width, deal->lanes * LEAST_ROW_THREADS);
    deal->shares = body->reductions ? 1 : larger(1, smaller(spare, useful));
    /* Every warp repeats the work on a row's sums, so where there are any, fewer warps are faster.
     */
    const int64_t most_threads = MOST_ROW_THREADS / (body->reductions ? 2 : 1);
    if (body->width > deal->shares * deal->lanes * most_threads && body->width % MOST_LANES == 0)
        deal->lanes = MOST_LANES;
    deal->row_threads = round_up(divide_up(body->width, deal->shares * deal->lanes), 32);
    return deal->row_threads <= MOST_ROW_THREADS;
}

static bool deal_matrix(const cell *body, const target *on, dealing *deal)
{
    const int64_t columns = columns_of(body->product);
    deal->parts = divide_up(depth_of(body), deal->chunks * CHUNK);
    deal->tiles = deal->parts * divide_up(columns, deal->bands * BAND);
    deal->group_blocks = larger(deal->tiles, deal->group_rows * deal->shares);
    const int64_t chunk_bytes = (((deal->bands * BAND) + instruction_rows(deal)) * CHUNK * 2) + 8;
    const int64_t note_bytes = (int64_t)(MOST_ROW_THREADS / 32) * 4;
    deal->shared_bytes = (deal->chunks * chunk_bytes) + (body->reductions * note_bytes);
    return deal->groups * deal->group_blocks <= on->processors &&
           deal->shared_bytes <= (int64_t)on->shared_bytes &&
           deal->parts * (columns / body->width) * deal->lanes <= MOST_RECEIVED;
}

/* The cycles of a step that depend on the dealing. A multiprocessor's matrix units read 128 bytes a
 * cycle from shared memory, while its copy engine brings in 64. Threads move about 32. */
static int64_t estimate(const cell *body, const dealing *deal)
{
    const int64_t depth = deal->chunks * CHUNK;
    const int64_t operand = deal->group_rows * depth * 2;
    const int64_t sums = deal->group_rows * deal->bands * BAND * 4;
    const int64_t received = deal->parts * columns_of(body->product) * 4 / deal->shares;
    const int64_t multiplied = deal->bands * (BAND + instruction_rows(deal)) * depth * 2;
    return larger(operand / 64, multiplied / 128) + ((sums + received) / 32);
}

static void try_tiles(const cell *body, const target *on, dealing deal, dealing *best)
{
    const int64_t most_chunks = (int64_t)on->shared_bytes / (BAND * CHUNK * 2);
    for (deal.bands = 1; deal.bands <= MOST_BANDS; deal.bands++)
        for (deal.chunks = 1; deal.chunks <= most_chunks; deal.chunks++)
            if (deal_matrix(body, on, &deal) &&
                (!best->groups || estimate(body, &deal) < estimate(body, best)))
                *best = deal;
}

/* All blocks must run at once, so none could start while a collective holds a multiprocessor. */
static bool plan_scan(const node *op, const inductor_options *options, cell *body, dealing *best)
{
    const target *on = &options->target;
    if (!on->has_wgmma || options->eager || options->shares_processors ||
        !find_cell(op->is.scan, op->graph->memory, body) || body->rows > on->processors)
        return false;
    *best = (dealing){0};
    for (int64_t rows = smaller(body->rows, MOST_GROUP_ROWS); rows > 0; rows--) {
        dealing deal = {.groups = divide_up(body->rows, rows), .group_rows = rows};
        if (deal_rows(body, on, &deal))
            try_tiles(body, on, deal, best);
    }
    return best->groups > 0;
}

bool scan_is_resident(const node *op, const inductor_options *options)
{
    return plan_scan(op, options, &(cell){0}, &(dealing){0});
}

static void define_dealing(text *out, const cell *body, const dealing *deal)
{
    define_number(out, "ROWS", body->rows);
    define_number(out, "WIDTH", body->width);
    define_number(out, "DEPTH", depth_of(body));
    define_number(out, "COLUMNS", columns_of(body->product));
    define_number(out, "GROUP_ROWS", deal->group_rows);
    define_number(out, "GROUP_BLOCKS", deal->group_blocks);
    define_number(out, "BANDS", deal->bands);
    define_number(out, "CHUNKS", deal->chunks);
    define_number(out, "SHARES", deal->shares);
    define_number(out, "LANES", deal->lanes);
    define_number(out, "ROW_THREADS", deal->row_threads);
    define_number(out, "REDUCTIONS", body->reductions);
    define_number(out, "SHARED_BYTES", deal->shared_bytes);
    define_number(out, "COUNTER_WORDS", COUNTER_WORDS);
}

static void pass_matrix(writer *code, const view *matrix)
{
    const int along = size_is(matrix->strides[0], 1) ? 0 : 1;
    define_type(code, "operand", matrix->dtype);
    define_size(code, "DEPTH_STRIDE", matrix->strides[0]);
    define_size(code, "COLUMN_STRIDE", matrix->strides[1]);
    define_flag(&code->head, "RUNS_DOWN", along == 0);
    define_flag(&code->head, "RUNS_ALIGNED",
                view_is_aligned(matrix, along, ROW_ALIGNMENT) &&
                    matrix->shape.sizes[along].constant % (ROW_ALIGNMENT / 2) == 0);
    pass_pointer(code, "matrix", matrix, false);
}

static void pass_exchange(writer *code, const cell *body, const dealing *deal)
{
    const int64_t rows = deal->groups * deal->group_rows;
    const shape operands = {1, {size_of(2 * rows * deal->parts * deal->chunks * CHUNK)}};
    const shape sums = {1, {size_of(rows * deal->tiles * deal->bands * BAND)}};
    const shape counters = {1, {size_of(deal->groups * COUNTER_WORDS)}};
    const reel_dtype dtype = body->product->in[0]->dtype;
    pass_pointer(code, "operands", (view[]){site_scratch(code->at, dtype, &operands)}, true);
    pass_pointer(code, "sums", (view[]){site_scratch(code->at, REEL_I32, &sums)}, true);
    pass_pointer(code, "counters", (view[]){site_counters(code->at, REEL_I32, &counters)}, true);
}

bool launch_resident_scan(site *at)
{
    cell body;
    dealing deal;
    if (!plan_scan(at->op, at->options, &body, &deal))
        return false;
    writer code = writer_begin(at, "scan_rows.cuh");
    code.resident = 1;
    define_dealing(&code.head, &body, &deal);
    define_size(&code, "STEPS", body.is->length);
    define_flag(&code.head, "REVERSE", body.is->reverse);
    pass_matrix(&code, &at->inputs[body.product->in[1]->is.number]);
    pass_exchange(&code, &body, &deal);
    print_cell(&code, &body, (int)deal.lanes);
    const kernel described = {.name = "scan_resident",
                              .threads = MULTIPLYING_THREADS + (int)deal.row_threads,
                              .shared_bytes = (size_t)deal.shared_bytes,
                              .cluster = WHOLE_GRID};
    launch *made = writer_launch_template(&code, "scan_resident.cuh", described,
                                          size_of(deal.groups * deal.group_blocks));
    made->flops = 2 * (double)size_most(body.is->length) * (double)node_elements(body.product) *
                  (double)depth_of(&body);
    return true;
}
