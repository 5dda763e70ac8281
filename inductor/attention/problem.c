/* Reads an attention op's operands, and lays out the launches of its generated kernels. */
#include "inductor/attention/problem.h"

#include "core/build.h"
#include "inductor/launch/slot.h"

/* Kernels count rows and blocks in 32 bits. */
enum { MAX_LENGTH = 1 << 30 };

static void check_limits(const attention_problem *problem)
{
    const node *op = problem->at->op;
    size length = size_max(problem->queries, problem->keys);
    size tiles =
        size_mul(size_mul(problem->batches, problem->heads), size_ceil_div(length, size_of(16)));
    if (size_most(size_max(problem->key_size, problem->value_size)) > MAX_HEAD_SIZE)
        op_fail(op, "on a GPU the head size is at most %d", MAX_HEAD_SIZE);
    if (size_most(length) > MAX_LENGTH || size_most(tiles) > MAX_LENGTH / 8)
        op_fail(op, "on a GPU a length is at most 2^30, and batch x heads x length at most 2^31");
}

static attention_problem read_operands(site *at)
{
    const view *in = at->inputs;
    bool backward = at->op->op == OP_ATTENTION_BACKWARD;
    attention_problem problem = {
        .at = at,
        .is = at->op->is.attention,
        .backward = backward,
        .dtype = in[Q].dtype,
        .real = dtype_computed(in[Q].dtype),
        .batches = in[Q].shape.sizes[BATCH],
        .heads = in[Q].shape.sizes[HEAD],
        .key_heads = in[K].shape.sizes[HEAD],
        .queries = in[Q].shape.sizes[LENGTH],
        .keys = in[K].shape.sizes[LENGTH],
        .key_size = in[K].shape.sizes[FEATURE],
        .value_size = in[V].shape.sizes[FEATURE],
        .tensors = {in[Q], in[K], in[V], backward ? in[OUTPUT] : at->results[0]},
        .key = in[RANDOM_KEY],
        .logsumexp = backward ? in[LOG_SUM_EXP] : at->results[1],
        .correction = backward ? (view){0} : at->results[2],
        .captures = in + first_capture(at->op),
        .capture_count = at->op->in_count - first_capture(at->op),
    };
    if (backward) {
        problem.tensors[DOUT] = in[OUTPUT_GRADIENT];
        if (needs_correction(at->op))
            problem.correction = in[CORRECTION];
        for (int i = 0; i < 3; i++)
            problem.tensors[DQ + i] = at->results[i];
    }
    check_limits(&problem);
    return problem;
}

static void prepare_callbacks(attention_problem *problem)
{
    const attention_attributes *is = problem->is;
    if (is->visible)
        problem->visible = callback_prepare(is->visible, problem->at->op);
    if (is->score)
        problem->score = callback_prepare(is->score, problem->at->op);
    if (is->score && problem->backward)
        problem->score_backward = callback_prepare(is->score_backward, problem->at->op);
}

attention_problem attention_problem_at(site *at)
{
    attention_problem problem = read_operands(at);
    prepare_callbacks(&problem);
    return problem;
}

/* Equal for attentions that have one mask, as the layers of a model do: the callback's code, with
 * the tensors that it reads named by their nodes. */
static const char *describe_mask(const attention_problem *problem)
{
    static const char *const scalars[] = {"score", "batch", "head", "query", "key", "gradient"};
    arena *memory = problem->at->memory;
    node *const *inputs = problem->at->op->in + first_capture(problem->at->op);
    const char **captures = NEW_ARRAY(memory, const char *, problem->capture_count);
    for (int i = 0; i < problem->capture_count; i++)
        captures[i] = arena_printf(memory, "node%d", without_reshapes(inputs[i])->id);
    text out = {.memory = memory};
    const char **results = slot_emit(problem->visible.body, scalars, captures, NULL, &out);
    text_printf(&out, "%s %d ", results[0], problem->is->causal);
    shape_dump(&(shape){4, {problem->batches, problem->heads, problem->queries, problem->keys}},
               &out);
    return text_string(&out);
}

/* One survey serves all the batch entries, or all the heads, that the callback cannot tell apart.
 */
static shape surveyed(const attention_problem *problem, size rows, size columns)
{
    shape extents = {4, {problem->batches, problem->heads, rows, columns}};
    for (int axis = BATCH; axis <= HEAD; axis++)
        if (!callback_reads(problem->visible.body, ARGUMENT_BATCH + axis))
            extents.sizes[axis] = size_min(extents.sizes[axis], size_of(1));
    return extents;
}

static view survey_scratch(const attention_problem *problem, reel_dtype dtype, const shape *extents)
{
    view made = site_scratch(problem->at, dtype, extents);
    for (int axis = BATCH; axis <= HEAD; axis++)
        if (!callback_reads(problem->visible.body, ARGUMENT_BATCH + axis))
            made.strides[axis] = size_of(0);
    return made;
}

/* A callback that loads for each key costs more than the softmax. Its answers are kept, a bit each,
 * while they are small beside the queries, so memory still grows no faster than the length. */
static bool keeps_bits(const attention_problem *problem, const shape *words)
{
    const double bytes = sizeof(uint32_t) * (double)size_most(shape_elements(words));
    return callback_loads_by_key(problem->visible.body) &&
           bytes <= view_bytes(&problem->tensors[Q]) / 4;
}

static void survey_cells(attention_problem *problem)
{
    site *at = problem->at;
    const size rows = size_ceil_div(problem->queries, size_of(CELL));
    const size columns = size_ceil_div(problem->keys, size_of(CELL));
    if (size_most(size_mul(rows, columns)) <= 1)
        return;
    const shape cells = surveyed(problem, rows, columns);
    if (size_most(shape_elements(&cells)) > INT32_MAX)
        op_fail(at->op, "the `visible` callback has more than 2^43 positions");
    const shape words =
        surveyed(problem, size_mul(columns, size_of(CELL / 32)), size_mul(rows, size_of(CELL)));
    const char *mask = describe_mask(problem);
    view *known_cells = site_shared_scratch(at, mask);
    view *known_bits = site_shared_scratch(at, arena_printf(at->memory, "bits of %s", mask));
    const bool is_new = !known_cells->buffer;
    if (is_new)
        *known_cells = survey_scratch(problem, REEL_BOOL, &cells);
    if (is_new && keeps_bits(problem, &words))
        *known_bits = survey_scratch(problem, REEL_I32, &words);
    problem->cells = *known_cells;
    problem->bits = *known_bits;
    if (is_new)
        attention_launch_survey(problem);
}

static void clear_learned(attention_problem *problem)
{
    site *at = problem->at;
    problem->learned = NEW_ARRAY(at->memory, learned_gradient, problem->is->learned_count);
    for (int i = 0; i < problem->is->learned_count; i++) {
        learned_gradient *gradient = &problem->learned[i];
        gradient->result = at->results[3 + i];
        if (!gradient->result.buffer)
            continue;
        if (at->options->deterministic) {
            gradient->sums = site_scratch(at, REEL_I64, &gradient->result.shape);
            gradient->exponents = site_scratch(at, REEL_I32, &gradient->result.shape);
        }
        attention_launch_clear(problem, gradient);
    }
}

static void launch_by_keys(const attention_problem *problem, attention_pass pass)
{
    const int count = attention_tile(problem, pass).parts;
    attention_problem parts = *problem;
    for (int i = DK; count > 1 && i <= DV; i++) {
        if (!problem->tensors[i].buffer)
            continue;
        shape extents = problem->tensors[i].shape;
        extents.sizes[HEAD] = size_mul(extents.sizes[HEAD], size_of(count));
        parts.tensors[i] = site_scratch(problem->at, problem->dtype, &extents);
    }
    attention_launch_pass(&parts, pass);
    if (count > 1)
        attention_launch_sum(problem, &parts, count);
}

/* A work that holds all the keys adds to no sum. */
static void make_sums(attention_problem *problem)
{
    const attention_tiling tiling = attention_tile(problem, PASS_SUMMED_GRADIENTS);
    const size tiles = size_ceil_div(problem->queries, size_of(CELL));
    shape extents = {3, {problem->batches, problem->heads, tiles}};
    problem->additions = site_scratch(problem->at, REEL_I32, &extents);
    extents.sizes[extents.rank++] = size_of((int64_t)CELL * tiling.key_width);
    if (size_most(problem->keys) > (int64_t)tiling.groups * tiling.group_rows)
        problem->sums = site_spare_scratch(problem->at, problem->real, &extents);
}

static void generate_backward(attention_problem *problem)
{
    site *at = problem->at;
    const attention_pass pass = attention_backward_pass(problem);
    clear_learned(problem);
    if (pass == PASS_BOTH_GRADIENTS || pass == PASS_ALL_GRADIENTS) {
        attention_launch_pass(problem, pass);
        return;
    }
    size padded = size_mul(size_ceil_div(problem->queries, size_of(CELL)), size_of(CELL));
    shape statistics = {4, {problem->batches, problem->heads, size_of(2), padded}};
    problem->statistics = site_scratch(at, problem->real, &statistics);
    if (pass == PASS_SUMMED_GRADIENTS) {
        make_sums(problem);
        attention_launch_measure(problem);
        launch_by_keys(problem, pass);
        return;
    }
    attention_launch_pass(problem, PASS_QUERY_GRADIENT);
    launch_by_keys(problem, PASS_KEY_GRADIENT);
    for (int i = 0; i < problem->is->learned_count; i++)
        if (problem->learned[i].sums.buffer)
            attention_launch_finish(problem, &problem->learned[i]);
}

void attention_generate(site *at, attention_tiles tiles)
{
    attention_problem problem = attention_problem_at(at);
    problem.tiles = tiles;
    if (problem.visible.body)
        survey_cells(&problem);
    if (problem.backward)
        generate_backward(&problem);
    else
        attention_launch_pass(&problem, PASS_FORWARD);
}
