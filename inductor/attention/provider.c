/* Chooses how attention runs. */
#include "core/build.h"
#include "inductor/attention/cudnn.h"

extern const provider provider_attention_cpu;

static const provider *chosen(const inductor_options *options)
{
    return options->target.cuda ? &provider_attention_cudnn : &provider_attention_cpu;
}

static bool reads_layout(const inductor_options *options, const node *op, int input,
                         const view *layout)
{
    return chosen(options)->reads(options, op, input, layout);
}

static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    return chosen(options)->writes(options, op, result, layout);
}

static void lower_attention(site *at)
{
    if (!at->options->target.cuda || attention_fits_cudnn(at->options, at->op))
        chosen(at->options)->lower(at);
    else
        op_fail(at->op, "cuDNN cannot run it");
}

const provider provider_attention = {reads_layout, writes_layout, NULL, lower_attention};
