/* OP_GROUPED_MATMUL and OP_GROUPED_OUTER, as matmuls whose m or k is ragged. */
#include "inductor/matmul/method.h"

static bool has_contiguous_rows(const view *layout)
{
    const int last = layout->shape.rank - 1;
    return (size_is(layout->strides[last], 1) || size_most(layout->shape.sizes[last]) <= 1) &&
           (last == 0 || matmul_vendor_takes(layout));
}

/* A group may start at any row, so only a stack of matrices may lie either way. */
static bool reads_layout(const inductor_options *options, const node *op, int input,
                         const view *layout)
{
    (void)options, (void)op, (void)input;
    return layout->shape.rank == 3 ? matmul_vendor_takes(layout) : has_contiguous_rows(layout);
}

static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    (void)options, (void)op, (void)result;
    return has_contiguous_rows(layout);
}

/* No library runs these, so a GPU always has a template at work. */
static bool takes_epilogue(const inductor_options *options, const node *op)
{
    (void)op;
    return options->target.cuda;
}

/* A taller band could span two groups. */
static bool sums_bands(const target *on, const node *op, size band)
{
    return size_is(band, 1) && matmul_hopper_runs(on, op->in[0]->dtype);
}

/* A matrix as a batch of one. */
static const view *as_batch(const site *at, const view *matrix, bool transposed)
{
    if (matrix->shape.rank == 3)
        return matrix;
    view *batch = arena_copy(at->memory, matrix, sizeof *matrix);
    batch->shape = (shape){3, {size_of(1)}};
    batch->strides[0] = size_of(0);
    for (int axis = 0; axis < 2; axis++) {
        batch->shape.sizes[1 + axis] = matrix->shape.sizes[axis != transposed];
        batch->strides[1 + axis] = matrix->strides[axis != transposed];
    }
    return batch;
}

static matmul_problem describe(const site *at)
{
    const bool outer = at->op->op == OP_GROUPED_OUTER;
    const view *a = as_batch(at, &at->inputs[0], outer), *b = as_batch(at, &at->inputs[1], false);
    const view *result = as_batch(at, &at->results[0], false);
    matmul_problem made = matmul_describe_views(at, a, b, result);
    made.groups = (matmul_groups){&at->inputs[GROUPED_ENDS], outer};
    made.a = matmul_describe_matrix(a, outer ? 1 : 2, outer);
    made.result = matmul_describe_matrix(result, 2, false);
    if (outer)
        made.b = matmul_describe_matrix(b, 2, true);
    if (at->op->in_count > GROUPED_PICKS) {
        const view *picks = &at->inputs[GROUPED_PICKS];
        (at->op->is.gathered ? &made.b : &made.a)->picks = picks;
        made.k = outer ? picks->shape.sizes[0] : made.k;
    }
    return made;
}

typedef struct {
    const site *real;
    matmul_problem problem;
    matmul_way ways[MOST_WAYS];
} choices;

/* Replaces a vector by constant data, which the caller fills in. */
static int64_t *stand_in(site *at, const view **vector)
{
    const view data = site_counters(at, REEL_I64, &(*vector)->shape);
    *vector = arena_copy(at->memory, &data, sizeof data);
    return (int64_t *)data.buffer->data;
}

/* A contest's integers are all 0, which would leave nothing to time. It gets groups that are a
 * fifth too long and too short in turn, and picks from all over. */
static void make_up_routing(site *at, matmul_problem *problem)
{
    enum { PICK_STEP = 13 };
    const int64_t count = size_most(matmul_group_count(problem));
    const int64_t rows = size_most(problem->groups.along_k ? problem->k : problem->m);
    int64_t *ends = stand_in(at, &problem->groups.ends);
    for (int64_t i = 0; i < count; i++)
        ends[i] = ((i + 1) * rows / count) + (i % 2 || i == count - 1 ? 0 : rows / count / 5);
    if (!matmul_gathers(problem))
        return;
    const int64_t height = size_most(at->inputs[at->op->is.gathered].shape.sizes[0]);
    int64_t *picks = stand_in(at, problem->a.picks ? &problem->a.picks : &problem->b.picks);
    for (int64_t i = 0; i < rows; i++)
        picks[i] = height ? i * PICK_STEP % height : 0;
}

static const char *lower_way_numbered(site *at, const void *ways, int number)
{
    const choices *offered = ways;
    matmul_problem problem = offered->problem;
    if (at->assembly != offered->real->assembly)
        make_up_routing(at, &problem);
    return matmul_launch(at, &problem, &offered->ways[number]);
}

static void lower_grouped(site *at)
{
    if (node_elements(at->op) == 0)
        return;
    choices all = {at, .problem = describe(at)};
    int reference;
    int count = matmul_ways(&all.problem, &at->options->target, all.ways, &reference);
    matmul_choose(at, &all.problem, lower_way_numbered, &all, count, reference);
}

const provider provider_grouped = {.reads = reads_layout,
                                   .writes = writes_layout,
                                   .lower = lower_grouped,
                                   .takes_epilogue = takes_epilogue,
                                   .sums_bands = sums_bands,
                                   .takes_matrices = true};
