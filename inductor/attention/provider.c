/* Chooses how attention runs on a GPU. */
#include "core/build.h"
#include "inductor/attention/cudnn.h"

static bool reads_layout(const inductor_options *options, const node *op, int input,
                         const view *layout)
{
    return provider_attention_cudnn.reads(options, op, input, layout);
}

static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    return provider_attention_cudnn.writes(options, op, result, layout);
}

static void lower_attention(site *at)
{
    if (attention_fits_cudnn(at->options, at->op))
        provider_attention_cudnn.lower(at);
    else
        op_fail(at->op, "cuDNN cannot run it");
}

const provider provider_attention = {reads_layout, writes_layout, NULL, lower_attention};
