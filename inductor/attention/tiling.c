/* Chooses the kernel and the tile sizes for each pass of an attention. */
#include "inductor/attention/problem.h"

#include "core/build.h"
#include "core/integers.h"

enum {
    ACCUMULATOR_BYTES = 1024,  /* of a row: 128 registers in each of the four lanes that share it */
    HOPPER_NOTES_BYTES = 1536, /* alignment to 1024 bytes, barriers and the producer's notes */
    OUTGOING_BYTES = 8192,     /* of a group */
    MOST_STAGES = 8,
};

static bool rows_are_keys(attention_pass pass)
{
    return pass == PASS_KEY_GRADIENT || pass == PASS_BOTH_GRADIENTS;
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

bool attention_joins_gradients(const attention_problem *problem)
{
    return !problem->is->learned_count && !suits_hopper(problem) &&
           size_most(problem->queries) <= 2 * (int64_t)CELL;
}

static size_t hopper_bytes(const attention_tiling *tiling, attention_pass pass)
{
    size_t values = (pass != PASS_FORWARD) + tiling->holds_output;
    size_t row = 2 * (tiling->key_width + values * tiling->value_width) + sizeof(float);
    size_t column = 2 * (size_t)(tiling->key_width + tiling->value_width) + 3 * sizeof(float);
    return (row * CELL * tiling->slots + OUTGOING_BYTES) * tiling->groups +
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
    if (problem->tiles == TILES_OTHER_ROWS && width <= 64 && pass != PASS_KEY_GRADIENT)
        tiling.groups = tiling.groups == 2 ? 3 : 2;
    if (pass == PASS_FORWARD) {
        tiling.columns = width <= 128 && problem->tiles != TILES_FEWER_COLUMNS ? 128 : 64;
        tiling.in_registers = width > 64 && width <= 128;
        /* A callback may make scores climb from tile to tile, as ALiBi does. */
        tiling.lazy_peaks = !problem->score.body;
    } else {
        tiling.in_registers = width <= 64 ? 2 : 0;
    }
    /* Rows that stay in shared memory need a second place, for the next work's. */
    tiling.slots = pass == PASS_FORWARD && width <= 64 ? 2 : 1;
    const size_t room = problem->at->options->target.shared_bytes;
    tiling.stages = 2;
    if (hopper_bytes(&tiling, pass) > room)
        tiling.groups = 1;
    tiling.stages = MOST_STAGES;
    while (hopper_bytes(&tiling, pass) > room)
        tiling.stages--;
    tiling.threads = 128 * (tiling.groups + 1);
    tiling.shared_bytes = hopper_bytes(&tiling, pass);
    return tiling;
}

static size_t warps_bytes(const attention_problem *problem, const attention_tiling *tiling,
                          attention_pass pass)
{
    size_t key_row = tiling->key_width * dtype_bytes(problem->dtype) + 16;
    size_t value_row = tiling->value_width * dtype_bytes(problem->dtype) + 16;
    size_t column = key_row + value_row + 2 * dtype_bytes(problem->real) + sizeof(uint32_t);
    return column * tiling->columns * tiling->stages +
           (key_row + (pass == PASS_FORWARD ? 0 : value_row)) * tiling->group_rows;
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
    tiling.shared_bytes = warps_bytes(problem, &tiling, pass);
    return tiling;
}

attention_tiling attention_tile(const attention_problem *problem, attention_pass pass)
{
    return suits_hopper(problem) ? tile_for_hopper(problem, pass) : tile_for_warps(problem, pass);
}
