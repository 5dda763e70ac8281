/* Chooses the kernel and the tile sizes for each pass of an attention. */
#include "inductor/attention/problem.h"

#include "core/build.h"
#include "core/integers.h"

#include <math.h>

enum {
    ACCUMULATOR_BYTES = 1024,  /* of a row: 128 registers in each of the four lanes that share it */
    HOPPER_NOTES_BYTES = 1536, /* alignment to 1024 bytes, barriers and the producer's notes */
    OUTGOING_BYTES = 8192,     /* of a warpgroup */
    HANDED_BYTES = 32768,      /* of the weights and gradients that warpgroups leave for others */
    STAGE_NOTES_BYTES =
        64, /* beside the adders' notes, those bytes have room for only two stages' */
    MOST_STAGES = 8,
    REGISTERS = 1 << 16,  /* of a multiprocessor */
    SPARE_REGISTERS = 32, /* of a thread, beside its scores and sums */
    MOST_RESIDENT = 16,   /* blocks that a multiprocessor of every card can hold */
    ONE_TILE_BLOCKS = 5,  /* on a multiprocessor */
    COLLECTED_ROWS = 4 * CELL,
    MOST_SURVEYED_KEYS = 1 << 15, /* each tile of a work looks at the cells of all the others */
    LONG_WORK = 32 * CELL,        /* queries that a block of keys meets on average */
    EVEN_ROUNDS = 4, /* of works, beyond which a partly filled last one matters little */
    MOST_PARTS = 8,
    LEAST_TILES_IN_PART = 16, /* or adding up the parts takes longer than it saves */
};

static bool rows_are_keys(attention_pass pass)
{
    return holds_keys(pass) || pass == PASS_BOTH_GRADIENTS;
}

static bool is_aligned(const attention_problem *problem)
{
    size chunk = size_of(16 / (int64_t)dtype_bytes(problem->dtype));
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (problem->tensors[i].buffer && !view_is_aligned(&problem->tensors[i], 3, 16))
            return false;
    return size_divides(chunk, problem->key_size, NULL) &&
           size_divides(chunk, problem->value_size, NULL);
}

/* The copy engine takes neither broadcast nor reversed axes. */
static bool is_mappable(const view *tensor)
{
    for (int axis = 0; axis < 4; axis++) {
        size stride = tensor->strides[axis];
        if (size_most(tensor->shape.sizes[axis]) == 0 ||
            (!size_is(tensor->shape.sizes[axis], 1) &&
             (size_is(stride, 0) || size_least(stride) < 0)))
            return false;
    }
    return true;
}

static int64_t widest_head(const attention_problem *problem)
{
    return size_most(size_max(problem->key_size, problem->value_size));
}

static int64_t all_heads(const attention_problem *problem)
{
    return size_most(size_mul(problem->batches, problem->heads));
}

/* How many of the longest works a head amounts to, if it has this many. */
static double longest_works(const attention_problem *problem, int64_t works)
{
    return problem->is->causal ? (double)(works + 1) / 2 : (double)works;
}

/* So short that its time is the latency of one tile. */
static bool is_one_tile(const attention_problem *problem)
{
    return size_most(problem->queries) <= CELL && size_most(problem->keys) <= CELL;
}

static bool suits_hopper(const attention_problem *problem)
{
    const target *card = &problem->at->options->target;
    if (!card->has_wgmma || !card->has_tma || !dtype_is_half(problem->dtype) ||
        !is_aligned(problem) || is_one_tile(problem))
        return false;
    for (int i = Q; i <= DOUT; i++)
        if (problem->tensors[i].buffer && !is_mappable(&problem->tensors[i]))
            return false;
    return true;
}

static size_t hopper_bytes(const attention_tiling *tiling, attention_pass pass)
{
    size_t values = (pass != PASS_FORWARD) + tiling->holds_output;
    size_t of_consumers = pass == PASS_ALL_GRADIENTS ? 3 * OUTGOING_BYTES + HANDED_BYTES
                                                     : OUTGOING_BYTES * (size_t)tiling->groups;
    size_t row = 2 * (tiling->key_width + values * tiling->value_width) + sizeof(float);
    size_t column = 2 * (size_t)(tiling->key_width + tiling->value_width) + 3 * sizeof(float);
    return row * CELL * tiling->slots * tiling->groups + of_consumers +
           column * tiling->columns * tiling->stages + HOPPER_NOTES_BYTES;
}

/* Operands lie in slabs of CELL columns, but only steps of 16 that hold some are multiplied. Wide
 * gradients of the keys and the values do not fit the registers together, and come in two slices.
 */
static void cut_heads(const attention_problem *problem, attention_pass pass, attention_tiling *into)
{
    into->key_depth = round_up(size_most(problem->key_size), 16);
    into->value_depth = round_up(size_most(problem->value_size), 16);
    const bool sliced = pass == PASS_KEY_GRADIENT &&
                        (into->key_depth + into->value_depth) * sizeof(float) > ACCUMULATOR_BYTES;
    into->slices = sliced ? 2 : 1;
    into->key_width = round_up(into->key_depth, (int64_t)CELL * into->slices);
    into->value_width = round_up(into->value_depth, (int64_t)CELL * into->slices);
    into->key_slice = sliced ? into->key_width / 2 : into->key_depth;
    into->value_slice = sliced ? into->value_width / 2 : into->value_depth;
}

/* Two cells; or without a survey, no more than it takes to cover the keys in as many tiles. */
static int wide_columns(const attention_problem *problem)
{
    const int64_t keys = larger(size_most(problem->keys), CELL);
    if (problem->cells.buffer || !size_is_constant(problem->keys))
        return 2 * CELL;
    return (int)round_up(divide_up(keys, divide_up(keys, 2 * (int64_t)CELL)), 16);
}

/* Four groups take a short head whole and read its keys once, unless half heads would fill the card
 * more evenly. That leaves too few registers for a callback, or for more than a cell of columns. */
static bool takes_whole_heads(const attention_problem *problem)
{
    const int64_t processors = problem->at->options->target.processors;
    const int64_t rounds = divide_up(all_heads(problem), processors);
    return widest_head(problem) <= CELL && !problem->score.body && !problem->visible.body &&
           divide_up(size_most(problem->queries), CELL) == 4 &&
           size_most(problem->keys) <= 4 * (int64_t)CELL &&
           (rounds > EVEN_ROUNDS || 2 * rounds == divide_up(2 * all_heads(problem), processors));
}

static attention_tiling tile_for_hopper(const attention_problem *problem, attention_pass pass)
{
    attention_tiling tiling = {
        .hopper = true,
        .tensor_cores = true,
        .aligned = true,
        .group_rows = CELL,
        .columns = CELL,
        .holds_output = pass == PASS_QUERY_GRADIENT && widest_head(problem) <= 128,
    };
    cut_heads(problem, pass, &tiling);
    int64_t width = widest_head(problem);
    int64_t rows = size_most(rows_are_keys(pass) ? problem->keys : problem->queries);
    tiling.groups = width <= 64 && pass != PASS_KEY_GRADIENT ? 3 : 2;
    /* A third group is not worth a quarter more rows. */
    if (rows < 64 * (int64_t)CELL && 4 * round_up(rows, 3 * CELL) > 5 * round_up(rows, 2 * CELL))
        tiling.groups = 2;
    if (rows <= CELL)
        tiling.groups = 1;
    const bool whole_heads = pass == PASS_FORWARD && takes_whole_heads(problem);
    if (whole_heads)
        tiling.groups = 4;
    if (problem->tiles == TILES_OTHER_ROWS && width <= 64 && pass != PASS_KEY_GRADIENT)
        tiling.groups = tiling.groups == 2 ? 3 : 2;
    if (pass == PASS_FORWARD) {
        /* What a callback loads for 128 columns does not fit the registers. */
        const bool loads = problem->score.body && callback_loads_by_key(problem->score.body);
        tiling.columns =
            width <= 128 && !loads && !whole_heads && problem->tiles != TILES_FEWER_COLUMNS
                ? wide_columns(problem)
                : CELL;
        /* A callback may make scores climb from tile to tile, as ALiBi does. */
        tiling.lazy_peaks = !problem->score.body && size_most(problem->keys) > tiling.columns;
        const bool is_middling = width > 64 && width <= 128;
        tiling.overlaps = is_middling && tiling.lazy_peaks && problem->is->dropout == 0;
        tiling.in_registers = is_middling && !tiling.overlaps;
    } else {
        tiling.in_registers = width <= (pass == PASS_QUERY_GRADIENT ? 128 : 64) ? 2 : 0;
        tiling.looks_ahead = width <= 64;
    }
    /* Rows that stay in shared memory need a second place, for the next work's. */
    tiling.slots = pass == PASS_FORWARD && !tiling.in_registers && width <= 128 ? 2 : 1;
    const size_t room = problem->at->options->target.shared_bytes;
    tiling.stages = 2;
    if (hopper_bytes(&tiling, pass) > room)
        tiling.groups = 1;
    tiling.stages = MOST_STAGES;
    while (hopper_bytes(&tiling, pass) > room)
        tiling.stages--;
    tiling.early_start = tiling.slots == 1 && !tiling.in_registers;
    tiling.threads = 128 * (tiling.groups + 1);
    tiling.resident = 1;
    tiling.shared_bytes = hopper_bytes(&tiling, pass);
    return tiling;
}

static attention_tiling tile_short_for_hopper(const attention_problem *problem)
{
    attention_tiling tiling = {
        .hopper = true,
        .tensor_cores = true,
        .aligned = true,
        .groups = size_most(problem->queries) <= 2 * (int64_t)CELL ? 2 : 4,
        .group_rows = CELL,
        .columns = CELL,
        .stages = MOST_STAGES,
        .slots = 2,
        .chained = size_most(problem->queries) > COLLECTED_ROWS,
        .threads = 4 * 128,
        .resident = 1,
    };
    cut_heads(problem, PASS_ALL_GRADIENTS, &tiling);
    while (hopper_bytes(&tiling, PASS_ALL_GRADIENTS) > problem->at->options->target.shared_bytes)
        tiling.stages--;
    tiling.shared_bytes = hopper_bytes(&tiling, PASS_ALL_GRADIENTS);
    return tiling;
}

static size_t long_bytes(const attention_tiling *tiling)
{
    const size_t row = 2 * (size_t)(tiling->key_width + tiling->value_width);
    const size_t column = row + 3 * sizeof(float);
    const size_t term = sizeof(float) * CELL * tiling->key_width;
    return CELL * (row * tiling->groups * tiling->slots + column * tiling->stages) +
           term * tiling->term_places + HANDED_BYTES + HOPPER_NOTES_BYTES +
           (size_t)(tiling->stages - 2) * STAGE_NOTES_BYTES;
}

static attention_tiling tile_long_for_hopper(const attention_problem *problem)
{
    const bool narrow = widest_head(problem) <= CELL;
    attention_tiling tiling = {
        .hopper = true,
        .tensor_cores = true,
        .aligned = true,
        .chained = true,
        .early_start = !narrow,
        .groups = 2,
        .group_rows = CELL,
        .columns = CELL,
        .stages = MOST_STAGES,
        .slots = narrow ? 2 : 1,
        .in_registers = narrow ? 2 : 0,
        .term_places = narrow ? 3 : 2,
        .threads = 3 * 128,
        .resident = 1,
    };
    cut_heads(problem, PASS_SUMMED_GRADIENTS, &tiling);
    while (long_bytes(&tiling) > problem->at->options->target.shared_bytes)
        tiling.stages--;
    tiling.shared_bytes = long_bytes(&tiling);
    return tiling;
}

static size_t warps_bytes(const attention_problem *problem, const attention_tiling *tiling,
                          attention_pass pass)
{
    size_t key_row = tiling->key_width * dtype_bytes(problem->dtype) + 16;
    size_t value_row = tiling->value_width * dtype_bytes(problem->dtype) + 16;
    size_t column = key_row + value_row + 2 * dtype_bytes(problem->real) + sizeof(uint32_t);
    return column * tiling->columns * tiling->stages +
           (key_row + (pass == PASS_FORWARD ? 0 : value_row)) * tiling->groups * tiling->group_rows;
}

/* Gives up what costs least for the shared memory that it frees. False if nothing is left. */
static bool shrink(attention_tiling *tiling)
{
    if (tiling->stages > 1)
        tiling->stages--;
    else if (tiling->group_rows > 16 && tiling->group_rows > 2 * tiling->columns)
        tiling->group_rows /= 2;
    else if (tiling->columns > (tiling->tensor_cores ? 16 : 8))
        tiling->columns /= 2;
    else if (tiling->group_rows > 16)
        tiling->group_rows = 16;
    else
        return false;
    return true;
}

/* Both backward passes get the same tiles, since one reads statistics as the other wrote them. */
static attention_tiling tile_for_warps(const attention_problem *problem, attention_pass pass)
{
    const target *card = &problem->at->options->target;
    attention_tiling tiling = {
        .tensor_cores = target_multiplies(card, problem->dtype),
        .aligned = is_aligned(problem),
        .groups = 1,
        .resident = 1,
        .group_rows = CELL,
        .stages = card->has_async_copies && !is_one_tile(problem) ? 2 : 1,
    };
    int keys = round_up(size_most(size_max(problem->key_size, size_of(1))), 32);
    int values = round_up(size_most(size_max(problem->value_size, size_of(1))), 32);
    int row_bytes = (problem->backward ? keys + values : values) * (int)dtype_bytes(problem->real);
    tiling.slices = round_up(row_bytes, ACCUMULATOR_BYTES) / ACCUMULATOR_BYTES;
    tiling.key_width = round_up(keys, 32 * tiling.slices);
    tiling.value_width = round_up(values, 32 * tiling.slices);
    tiling.key_slice = tiling.key_width / tiling.slices;
    tiling.value_slice = tiling.value_width / tiling.slices;
    tiling.columns = tiling.tensor_cores ? 64 : 32;
    if (row_bytes > ACCUMULATOR_BYTES / 2 || problem->tiles == TILES_FEWER_COLUMNS)
        tiling.columns /= 2;
    if (problem->tiles == TILES_OTHER_ROWS) {
        tiling.group_rows /= 2;
        tiling.columns = tiling.columns < tiling.group_rows ? tiling.columns : tiling.group_rows;
    }
    while (warps_bytes(problem, &tiling, pass) > card->shared_bytes)
        if (!shrink(&tiling))
            op_fail(problem->at->op, "a head of this size in %s does not fit this GPU",
                    dtype_name(problem->dtype));
    tiling.threads = 2 * tiling.group_rows;
    /* Blocks of one tile do nothing but wait for memory, and so the more the better. */
    if (pass == PASS_FORWARD && tiling.tensor_cores && is_one_tile(problem) &&
        widest_head(problem) <= CELL &&
        all_heads(problem) > (int64_t)ONE_TILE_BLOCKS * card->processors)
        tiling.resident = ONE_TILE_BLOCKS;
    tiling.shared_bytes = warps_bytes(problem, &tiling, pass);
    return tiling;
}

/* Whether the one learned tensor gets each score's share at an index that ignores the batch. */
static bool learns_across_the_batch(const attention_problem *problem)
{
    const graph *body = problem->score_backward.body;
    if (problem->is->learned_count != 1 || !problem->at->results[3].buffer)
        return false;
    const node *index = body->outputs.items[1].value;
    return !callback_value_reads(index, ARGUMENT_BATCH) &&
           !callback_value_reads(index, ARGUMENT_SCORE);
}

static size_t short_bytes(const attention_problem *problem, const attention_tiling *tiling)
{
    size_t row = tiling->columns * dtype_bytes(problem->dtype) + 16;
    return warps_bytes(problem, tiling, PASS_ALL_GRADIENTS) +
           2 * row * tiling->groups * tiling->group_rows;
}

static attention_tiling tile_short_for_warps(const attention_problem *problem)
{
    const target *card = &problem->at->options->target;
    const int64_t keys = round_up(size_most(size_max(problem->keys, size_of(1))), 16);
    /* Without a survey, a tile need not keep to the cells. */
    const bool one_tile = keys <= (problem->cells.buffer ? CELL : CELL + 16);
    attention_tiling tiling = {
        .tensor_cores = true,
        .aligned = true,
        .groups = (int)round_up(size_most(size_max(problem->queries, size_of(1))), 16) / 16,
        .group_rows = 16,
        .columns = one_tile ? (int)keys : CELL,
        .stages = one_tile || !card->has_async_copies ? 1 : 2,
        .slices = 1,
        .measures_scores = one_tile,
        .holds_sums = one_tile && learns_across_the_batch(problem),
    };
    tiling.key_slice = tiling.key_width = (int)round_up(size_most(problem->key_size), 32);
    tiling.value_slice = tiling.value_width = (int)round_up(size_most(problem->value_size), 32);
    tiling.threads = 32 * tiling.groups;
    tiling.shared_bytes = short_bytes(problem, &tiling);
    const int values =
        tiling.columns + tiling.key_width / 2 + tiling.holds_sums * tiling.columns / 2;
    const int by_registers = REGISTERS / (tiling.threads * (values + SPARE_REGISTERS));
    tiling.resident = (int)smaller(smaller(by_registers, MOST_RESIDENT),
                                   (int64_t)(card->shared_bytes / tiling.shared_bytes));
    return tiling;
}

/* Its works are larger than those of two passes, so they must fill the card about evenly. Going on
 * from another work's sums costs what a longer head, or a costly callback, would save. */
static bool suits_short_hopper(const attention_problem *problem)
{
    const int64_t queries = size_most(problem->queries), works = divide_up(queries, COLLECTED_ROWS);
    const double rounds = (double)all_heads(problem) * longest_works(problem, works) /
                          problem->at->options->target.processors;
    return suits_hopper(problem) && widest_head(problem) <= CELL && queries > CELL &&
           works <= (problem->score.body ? 1 : 2) && rounds >= 1 && ceil(rounds) <= 1.5 * rounds;
}

/* A block takes a whole head, and one loads while another multiplies. */
static bool suits_short_warps(const attention_problem *problem)
{
    const target *card = &problem->at->options->target;
    return target_multiplies(card, problem->dtype) && dtype_is_half(problem->dtype) &&
           is_aligned(problem) && widest_head(problem) <= 128 &&
           size_most(problem->queries) <= 2 * (int64_t)CELL &&
           all_heads(problem) >= card->processors && tile_short_for_warps(problem).resident >= 2;
}

static bool suits_short(const attention_problem *problem)
{
    return size_equal(problem->heads, problem->key_heads) &&
           size_least(size_min(problem->key_size, problem->value_size)) > 0 &&
           (suits_short_hopper(problem) || suits_short_warps(problem));
}

static bool has_dear_scores(const attention_problem *problem)
{
    const graph *score = problem->score.body;
    return score && (callback_loads_by_key(score) || callback_is_soft_cap(score));
}

/* Adding up the queries' gradient through L2 costs about what it saves in products. That leaves a
 * gain where a callback makes the scores dear, or where wide heads and long works hide the cost of
 * measuring the queries and of starting each work. A mask may leave the works short. */
static bool suits_long_hopper(const attention_problem *problem)
{
    if (!suits_hopper(problem) || widest_head(problem) > 2 * (int64_t)CELL ||
        size_least(size_min(problem->key_size, problem->value_size)) == 0 ||
        size_most(problem->keys) <= CELL || !problem->tensors[DQ].buffer ||
        (problem->visible.body && size_most(problem->keys) > MOST_SURVEYED_KEYS))
        return false;
    const int64_t length = size_least(size_min(problem->queries, problem->keys));
    /* Heads that share keys lengthen the works, but each query must still be measured. */
    const int64_t heads = size_equal(problem->heads, problem->key_heads) ? 1 : 2;
    const bool is_long =
        !problem->visible.body && heads * length / (1 + problem->is->causal) >= LONG_WORK;
    const bool is_wide =
        size_least(size_min(problem->key_size, problem->value_size)) > 2 * CELL - 16;
    return !problem->at->options->no_spare_scratch &&
           (has_dear_scores(problem) || (is_long && is_wide));
}

attention_pass attention_backward_pass(const attention_problem *problem)
{
    if (problem->is->learned_count && problem->at->options->deterministic)
        return PASS_QUERY_GRADIENT; /* exact sums take two visits */
    if (suits_short(problem))
        return PASS_ALL_GRADIENTS;
    if (suits_long_hopper(problem))
        return PASS_SUMMED_GRADIENTS;
    /* So small that a launch costs more than the work that joining repeats. */
    if (!suits_hopper(problem) && size_most(problem->queries) <= 2 * (int64_t)CELL)
        return PASS_BOTH_GRADIENTS;
    return PASS_QUERY_GRADIENT;
}

/* With few keys, or few heads of them, the longest work would outlast an even share of the card. */
static int count_parts(const attention_problem *problem, const attention_tiling *tiling)
{
    const int64_t blocks = divide_up(size_most(problem->keys), (int64_t)tiling->groups * CELL);
    const double heads = (double)size_most(size_mul(problem->batches, problem->key_heads));
    const double works = heads * tiling->slices * longest_works(problem, blocks);
    const double tiles = (double)size_most(size_mul(problem->heads, problem->queries)) /
                         (double)size_most(problem->key_heads) / CELL;
    const double wanted = round(problem->at->options->target.processors / works);
    return (int)fmax(1, fmin(fmin(wanted, MOST_PARTS), tiles / LEAST_TILES_IN_PART));
}

attention_tiling attention_tile(const attention_problem *problem, attention_pass pass)
{
    attention_tiling tiling;
    if (pass == PASS_ALL_GRADIENTS)
        tiling = suits_short_hopper(problem) ? tile_short_for_hopper(problem)
                                             : tile_short_for_warps(problem);
    else if (pass == PASS_SUMMED_GRADIENTS)
        tiling = tile_long_for_hopper(problem);
    else
        tiling =
            suits_hopper(problem) ? tile_for_hopper(problem, pass) : tile_for_warps(problem, pass);
    tiling.parts = tiling.hopper && holds_keys(pass) ? count_parts(problem, &tiling) : 1;
    return tiling;
}
