/* Chooses how a matmul runs. */
#include "inductor/matmul/provider.h"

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

bool matmul_takes_epilogue(const inductor_options *options, const node *op)
{
    const target *on = &options->target;
    return on->cuda && matmul_units_take(on, op->in[0]->dtype) &&
           (on->wgmma || !on->has_blas || options->tuner);
}

typedef struct {
    matmul_problem problem;
    matmul_method methods[MOST_METHODS];
} choices;

static const char *name_of(arena *memory, const matmul_method *by)
{
    static const char *const kinds[] = {"cuBLASLt", "wgmma", "mma", "plain"};
    if (by->kind == METHOD_VENDOR)
        return arena_printf(memory, "%s %d", kinds[by->kind], by->algorithm);
    return arena_printf(memory, "%s %dx%dx%d%s%s", kinds[by->kind], by->tile_m, by->tile_n,
                        by->tile_k, by->cluster > 1 ? " in pairs" : "",
                        by->splits > 1 ? arena_printf(memory, " split %d", by->splits) : "");
}

static const char *lower_method(site *at, const void *ways, int number)
{
    const choices *of = ways;
    const matmul_method *by = &of->methods[number];
    if (by->kind == METHOD_VENDOR) {
        matmul_call_vendor(at)->algorithm = by->algorithm;
        launch_epilogue(at);
    } else {
        matmul_launch_template(at, &of->problem, by);
    }
    return name_of(at->memory, by);
}

static void lower_matmul(site *at)
{
    if (!at->options->target.cuda) {
        matmul_generate_for_cpu(at);
        return;
    }
    if (size_most(shape_elements(&at->op->shape)) == 0)
        return;
    choices ways = {.problem = matmul_describe(at)};
    int reference,
        count = matmul_methods(&ways.problem, &at->options->target, ways.methods, &reference);
    site_choose(at, lower_method, &ways, count, reference);
}

const provider provider_matmul = {takes_layout, takes_layout, overwritten_addend, lower_matmul};
