/* Chooses how a matmul runs. */
#include "inductor/emit/epilogue.h"
#include "inductor/matmul/method.h"
#include "inductor/tune/tuner.h"

static bool takes_layout(const inductor_options *options, const node *op, int number,
                         const view *layout)
{
    (void)options, (void)op, (void)number;
    return matmul_vendor_takes(layout);
}

static int overwritten_addend(const node *op)
{
    return op->in_count > 2 ? 2 : -1;
}

static bool takes_epilogue(const inductor_options *options, const node *op)
{
    const target *on = &options->target;
    return target_multiplies(on, op->in[0]->dtype) &&
           (costs_of_card(on).fitted || !on->has_blas || options->tuner);
}

/* A weight's gradient has few tiles and a long k, so it takes several to fill the card evenly. Each
 * has two tensor maps, the dims and two pointers among the kernel's 4 KB of arguments. */
static int most_in_launch(const inductor_options *options, const node *op)
{
    enum { ARGUMENT_BYTES = 4096, MAP_BYTES = 128, EVEN_WAVES = 6 };
    const target *on = &options->target;
    double elements = (double)node_elements(op);
    double depth = (double)size_most(op->in[0]->shape->sizes[op->shape->rank - 1]);
    if (!matmul_hopper_runs(on, op->in[0]->dtype) || options->check_bounds ||
        op->shape->rank != 2 || op->dtype != REEL_F32 ||
        2 * elements * depth < costs_of_card(on).least_bundled_flops * on->processors ||
        elements > 128.0 * 192 * EVEN_WAVES * on->processors)
        return 1;
    int words = size_dim_count(op->graph->sizes) + 3;
    return ARGUMENT_BYTES / (2 * MAP_BYTES + (words + 7) / 8 * 64);
}

typedef struct {
    matmul_problem problem;
    matmul_way ways[MOST_WAYS];
    int count, reference;
} choices;

static choices choices_for(const site *at)
{
    choices found = {.problem = matmul_describe(at)};
    found.count = matmul_ways(&found.problem, &at->options->target, found.ways, &found.reference);
    return found;
}

static const char *lower_way_numbered(site *at, const void *ways, int number)
{
    const choices *offered = ways;
    return matmul_launch(at, &offered->problem, &offered->ways[number]);
}

static bool lie_alike(const matmul_matrix *a, const matmul_matrix *b)
{
    return a->mappable && b->mappable && a->transposed == b->transposed &&
           size_equal(a->stride, b->stride);
}

/* Whether one kernel's code serves them all. */
static bool share_code(const site *at, const matmul_problem *first)
{
    for (int i = 0; i < first->count; i++) {
        site one = site_of_member(at, i);
        matmul_problem its = matmul_describe(&one);
        size offset = its.result.whole->offset;
        if (!lie_alike(&its.a, &first->a) || !lie_alike(&its.b, &first->b) ||
            !lie_alike(&its.result, &first->result) || !size_is_constant(offset) ||
            offset.constant % POINTER_STEP)
            return false;
    }
    return true;
}

/* A few small products fill the card better one by one, each with its k split. */
static bool sharing_pays(const site *at, const choices *all)
{
    site one = site_of_member(at, 0);
    double alone = choices_for(&one).ways[0].microseconds;
    return share_code(at, &all->problem) &&
           all->ways[0].microseconds < 1.1 * all->problem.count * alone;
}

static void lower_matmul(site *at)
{
    if (node_elements(at->op) == 0)
        return;
    const choices all = choices_for(at);
    if (all.problem.count == 1 || sharing_pays(at, &all)) {
        site_choose(at, lower_way_numbered, &all, all.count, all.reference);
        return;
    }
    for (int i = 0; i < all.problem.count; i++) {
        site one = site_of_member(at, i);
        lower_matmul(&one);
    }
}

const provider provider_matmul = {.reads = takes_layout,
                                  .writes = takes_layout,
                                  .overwrites = overwritten_addend,
                                  .lower = lower_matmul,
                                  .takes_epilogue = takes_epilogue,
                                  .most_in_launch = most_in_launch,
                                  .takes_matrices = true};
