/* Chooses how attention runs: on the CPU, in cuDNN, or in generated GPU kernels. */
#include "core/build.h"
#include "inductor/attention/problem.h"
#include "inductor/attention/riders.h"
#include "inductor/emit/epilogue.h"
#include "inductor/tune/tuner.h"

extern const provider provider_attention_cpu, provider_attention_cudnn;

enum { LONG_ENOUGH_FOR_CUDNN = 512 };

/* With wgmma the generated kernels are the faster. On other cards cuDNN has kernels made for each,
 * but its own dropout, more launches, and a deterministic backward whose memory is quadratic. */
static bool uses_cudnn(const inductor_options *options, const node *op)
{
    const attention_attributes *is = op->is.attention;
    if (is->asks_generated || !attention_fits_cudnn(options, op) ||
        !cudnn_is_sound_for(&options->target, op))
        return false;
    return is->asks_cudnn ||
           (!options->target.has_wgmma && !options->deterministic && is->dropout == 0 &&
            size_least(op->in[Q]->shape->sizes[LENGTH]) >= LONG_ENOUGH_FOR_CUDNN);
}

/* NULL for the generated GPU kernels. */
static const provider *delegate(const inductor_options *options, const node *op)
{
    if (!options->target.cuda)
        return &provider_attention_cpu;
    return uses_cudnn(options, op) ? &provider_attention_cudnn : NULL;
}

/* A copy that aligns the rows costs less than reading them element by element. */
static bool has_usable_rows(const view *layout)
{
    size chunk = size_of(16 / (int64_t)dtype_bytes(layout->dtype));
    return view_is_aligned(layout, 3, size_divides(chunk, layout->shape.sizes[3], NULL) ? 16 : 1);
}

static bool reads_layout(const inductor_options *options, const node *op, int input,
                         const view *layout)
{
    const provider *other = delegate(options, op);
    if (other)
        return other->reads(options, op, input, layout);
    bool is_rows =
        input <= V || (input < first_capture(op) && (input == OUTPUT || input == OUTPUT_GRADIENT));
    return is_rows ? has_usable_rows(layout) : view_is_dense(layout);
}

static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    const provider *other = delegate(options, op);
    if (other)
        return other->writes(options, op, result, layout);
    bool is_rows = result < (op->op == OP_ATTENTION ? 1 : 3);
    return is_rows ? has_usable_rows(layout) : view_is_dense(layout);
}

/* Operands were laid out for the rules' choice, so the other must take them as they lie. */
static bool takes_operands(const site *at, const provider *by)
{
    for (int i = 0; i < at->op->in_count; i++)
        if (!by->reads(at->options, at->op, i, &at->inputs[i]))
            return false;
    for (int i = 0; i < node_result_count(at->op); i++)
        if (at->results[i].buffer && !by->writes(at->options, at->op, i, &at->results[i]))
            return false;
    return true;
}

/* With dropout the two draw different masks, and one's backward could not follow the other. */
static bool cudnn_may_compete(const site *at)
{
    const attention_attributes *is = at->op->is.attention;
    return !is->asks_generated && is->dropout == 0 && !at->options->deterministic &&
           !epilogue_riders(at->epilogue) && attention_fits_cudnn(at->options, at->op) &&
           cudnn_is_sound_for(&at->options->target, at->op) &&
           takes_operands(at, &provider_attention_cudnn);
}

enum { WAY_CUDNN = TILES_COUNT, WAY_COUNT };

/* Ways count on from the rules' choice. */
static const char *lower_way_after(site *at, const void *first, int number)
{
    static const char *const names[] = {"generated", "generated with other rows",
                                        "generated with fewer columns", "cuDNN"};
    int way = (*(const int *)first + number) % WAY_COUNT;
    if (way == WAY_CUDNN)
        provider_attention_cudnn.lower(at);
    else
        attention_generate(at, (attention_tiles)way);
    return names[way];
}

static void lower_attention(site *at)
{
    const attention_attributes *is = at->op->is.attention;
    const provider *other = delegate(at->options, at->op);
    if (other == &provider_attention_cpu || (other && is->asks_cudnn))
        other->lower(at);
    else if (is->asks_cudnn && !attention_fits_cudnn(at->options, at->op))
        op_fail(at->op, "cuDNN was asked for, but %s",
                at->options->target.has_cudnn
                    ? "it takes only bf16 or f16 on sm_80 or later, with no callbacks, fixed "
                      "lengths above 1 and a head size that is a multiple of 8 up to 128"
                    : "it is not installed");
    else if (attention_riders_sum_columns(at)) /* a contest could not compare their totals */
        attention_generate(at, TILES_USUAL);
    else
        site_choose(at, lower_way_after, &(int){other ? WAY_CUDNN : TILES_USUAL},
                    other || cudnn_may_compete(at) ? WAY_COUNT : TILES_COUNT, other != NULL);
}

const provider provider_attention = {.reads = reads_layout,
                                     .writes = writes_layout,
                                     .lower = lower_attention,
                                     .rider_reach = attention_rider_reach,
                                     .takes_heavy_riders = true};
