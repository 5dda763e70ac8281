/* Chooses how a matmul runs. */
#include "inductor/emit/epilogue.h"
#include "inductor/matmul/cpu.h"
#include "inductor/matmul/problem.h"
#include "inductor/matmul/vendor.h"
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
    return on->cuda && matmul_units_take(on, op->in[0]->dtype) &&
           (on->wgmma || !on->has_blas || options->tuner);
}

/* A weight's gradient has few tiles and a long k, so it takes several to fill the card evenly. Each
 * has two tensor maps, the dims and two pointers among the kernel's 4 KB of arguments. */
static int most_in_launch(const inductor_options *options, const node *op)
{
    enum { ARGUMENT_BYTES = 4096, MAP_BYTES = 128, EVEN_WAVES = 6 };
    const double fewest_flops_each = 8e6; /* for a processor; below that, latency is all */
    const target *on = &options->target;
    double elements = (double)size_most(shape_elements(&op->shape));
    double depth = (double)size_most(op->in[0]->shape.sizes[op->shape.rank - 1]);
    if (!on->wgmma || options->check_bounds || op->shape.rank != 2 || op->dtype != REEL_F32 ||
        !matmul_units_take(on, op->in[0]->dtype) ||
        2 * elements * depth < fewest_flops_each * on->processors ||
        elements > 128.0 * 192 * EVEN_WAVES * on->processors)
        return 1;
    int words = size_dim_count(op->graph->sizes) + 3;
    return ARGUMENT_BYTES / (2 * MAP_BYTES + (words + 7) / 8 * 64);
}

typedef struct {
    matmul_problem problem;
    matmul_method methods[MOST_METHODS];
} choices;

static const char *lower_method(site *at, const void *ways, int number)
{
    const choices *offered = ways;
    const matmul_method *by = &offered->methods[number];
    if (by->kind == METHOD_HOPPER)
        matmul_launch_template(at, &offered->problem, by);
    for (int i = 0; by->kind != METHOD_HOPPER && i < offered->problem.count; i++) {
        site one = site_of_member(at, i);
        matmul_problem its = matmul_describe(&one);
        if (by->kind == METHOD_VENDOR) {
            matmul_call_vendor(&one)->algorithm = by->algorithm;
            launch_epilogue(&one);
        } else {
            matmul_launch_template(&one, &its, by);
        }
    }
    return matmul_method_name(at->memory, by);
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

static double expected_microseconds(const site *at)
{
    choices ways = {.problem = matmul_describe(at)};
    matmul_methods(&ways.problem, &at->options->target, ways.methods, &(int){0});
    return ways.methods[0].microseconds;
}

/* A few small products fill the card better one by one, each with its k split. */
static bool sharing_pays(const site *at, const matmul_problem *all)
{
    site one = site_of_member(at, 0);
    double alone = expected_microseconds(&one);
    return share_code(at, all) &&
           (alone == 0 || expected_microseconds(at) < 1.1 * all->count * alone);
}

static void choose_method(site *at)
{
    choices ways = {.problem = matmul_describe(at)};
    int reference;
    int count = matmul_methods(&ways.problem, &at->options->target, ways.methods, &reference);
    site_choose(at, lower_method, &ways, count, reference);
}

static void lower_matmul(site *at)
{
    if (!at->options->target.cuda) {
        matmul_generate_for_cpu(at);
        return;
    }
    if (size_most(shape_elements(&at->op->shape)) == 0)
        return;
    matmul_problem all = matmul_describe(at);
    if (all.count == 1 || sharing_pays(at, &all)) {
        choose_method(at);
        return;
    }
    for (int i = 0; i < all.count; i++) {
        site one = site_of_member(at, i);
        choose_method(&one);
    }
}

const provider provider_matmul = {.reads = takes_layout,
                                  .writes = takes_layout,
                                  .overwrites = overwritten_addend,
                                  .lower = lower_matmul,
                                  .takes_epilogue = takes_epilogue,
                                  .most_in_launch = most_in_launch,
                                  .takes_matrices = true};
