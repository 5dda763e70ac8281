/* Chooses how a convolution with its channels last runs: on the matmul template, on the depthwise
 * one, or in cuDNN. */
#include "core/convolution.h"
#include "inductor/convolution/depthwise.h"
#include "inductor/convolution/problem.h"
#include "inductor/emit/epilogue.h"
#include "inductor/plan/view.h"
#include "inductor/tune/tuner.h"

enum { ENGINES_TRIED = 5 };

/* The templates come first, and then cuDNN's engines. */
typedef struct {
    matmul_problem problem;
    matmul_way templates[MOST_WAYS];
    int template_count;
} choices;

static void call_engine(site *at, int engine)
{
    const int last = at->op->shape->rank - 1;
    const int8_t channels_first[REEL_MAX_RANK] = {0, (int8_t)last, 1, 2, 3};
    view operands[] = {at->inputs[0], at->inputs[1], at->results[0]};
    for (int i = 0; i < COUNT_OF(operands); i++)
        view_permute(&operands[i], channels_first);
    launch *call = site_call(at, operands, COUNT_OF(operands), 1);
    call->flops = convolution_flops(at->op);
    call->algorithm = engine;
    launch_epilogue(at);
}

static const char *launch_template(site *at, const matmul_problem *problem, const matmul_way *way)
{
    if (!problem->a.patches || !convolution_widens_weight(at->op, problem->a.patches))
        return matmul_launch(at, problem, way);
    site widened = *at;
    widened.inputs = (view[]){at->inputs[0], convolution_widen_weight(at, problem)};
    const matmul_problem wide = convolution_describe(&widened);
    return matmul_launch(&widened, &wide, way);
}

static const char *lower_way_numbered(site *at, const void *ways, int number)
{
    const choices *offered = ways;
    if (number < offered->template_count)
        return launch_template(at, &offered->problem, &offered->templates[number]);
    call_engine(at, number - offered->template_count);
    return arena_printf(at->memory, "cuDNN %d", number - offered->template_count);
}

static bool takes_layout(const inductor_options *options, const node *op, int number,
                         const view *layout)
{
    (void)options, (void)op, (void)number;
    const size unit = size_of(ROW_ALIGNMENT / (int)dtype_bytes(layout->dtype));
    return view_is_dense(layout) && size_divides(unit, layout->offset, NULL);
}

static bool takes_epilogue(const inductor_options *options, const node *op)
{
    return convolution_is_implicit(op, &options->target) ||
           (op->op != OP_CONVOLUTION_TO_WEIGHT && depthwise_runs(op, &options->target));
}

static bool sums_bands(const target *on, const node *op, size band)
{
    return convolution_is_implicit(op, on) && convolution_sums_bands(op, band);
}

static int64_t partial_blocks(const target *on, const node *op)
{
    return depthwise_runs(op, on) ? depthwise_summing_blocks(on, op)
                                  : convolution_summing_blocks(on, op);
}

static void lower_convolution(site *at)
{
    const target *on = &at->options->target;
    if (depthwise_runs(at->op, on)) {
        depthwise_launch(at);
        return;
    }
    choices ways = {.template_count = 0};
    if (convolution_is_implicit(at->op, on)) {
        ways.problem = convolution_describe(at);
        ways.template_count = matmul_ways(&ways.problem, on, ways.templates, &(int){0});
    }
    const bool engines = on->has_cudnn && !(ways.template_count &&
                                            matmul_deals_bands(&ways.problem, &ways.templates[0]));
    site_choose(at, lower_way_numbered, &ways, ways.template_count + (engines ? ENGINES_TRIED : 0),
                engines ? ways.template_count : 0);
}

const provider provider_convolution = {.reads = takes_layout,
                                       .writes = takes_layout,
                                       .lower = lower_convolution,
                                       .takes_epilogue = takes_epilogue,
                                       .sums_bands = sums_bands,
                                       .summing_blocks = partial_blocks};
