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

static attention_problem problem_at(site *at)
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
static void survey_cells(attention_problem *problem)
{
    size cell = size_of(CELL);
    shape cells = {4,
                   {problem->batches, problem->heads, size_ceil_div(problem->queries, cell),
                    size_ceil_div(problem->keys, cell)}};
    if (size_most(shape_product(&cells, 2, 4)) <= 1)
        return;
    view *known = site_shared_scratch(problem->at, describe_mask(problem));
    if (known->buffer) {
        problem->cells = *known;
        return;
    }
    bool shared[2];
    for (int axis = 0; axis < 2; axis++) {
        shared[axis] = !callback_reads(problem->visible.body, ARGUMENT_BATCH + axis);
        if (shared[axis])
            cells.sizes[axis] = size_min(cells.sizes[axis], size_of(1));
    }
    if (size_most(shape_elements(&cells)) > INT32_MAX)
        op_fail(problem->at->op, "the `visible` callback has more than 2^43 positions");
    problem->cells = site_scratch(problem->at, REEL_BOOL, &cells);
    for (int axis = 0; axis < 2; axis++)
        if (shared[axis])
            problem->cells.strides[axis] = size_of(0);
    *known = problem->cells;
    attention_launch_survey(problem);
}

static void generate_backward(attention_problem *problem)
{
    site *at = problem->at;
    if (attention_joins_gradients(problem)) {
        attention_launch_pass(problem, PASS_BOTH_GRADIENTS);
        return;
    }
    size padded = size_mul(size_ceil_div(problem->queries, size_of(CELL)), size_of(CELL));
    shape statistics = {4, {problem->batches, problem->heads, size_of(2), padded}};
    problem->statistics = site_scratch(at, problem->real, &statistics);
    problem->learned = NEW_ARRAY(at->memory, learned_gradient, problem->is->learned_count);
    for (int i = 0; i < problem->is->learned_count; i++) {
        const view *result = &at->results[3 + i];
        if (!result->buffer)
            continue;
        problem->learned[i] =
            (learned_gradient){*result, site_scratch(at, REEL_I64, &result->shape),
                               site_scratch(at, REEL_I32, &result->shape)};
        attention_launch_clear(problem, &problem->learned[i]);
    }
    attention_launch_pass(problem, PASS_QUERY_GRADIENT);
    attention_launch_pass(problem, PASS_KEY_GRADIENT);
    for (int i = 0; i < problem->is->learned_count; i++)
        if (problem->learned[i].result.buffer)
            attention_launch_finish(problem, &problem->learned[i]);
}

void attention_generate(site *at, attention_tiles tiles)
{
    attention_problem problem = problem_at(at);
    problem.tiles = tiles;
    prepare_callbacks(&problem);
    if (problem.visible.body)
        survey_cells(&problem);
    if (problem.backward)
        generate_backward(&problem);
    else
        attention_launch_pass(&problem, PASS_FORWARD);
}
