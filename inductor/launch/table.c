/* Which provider serves which op. */
#include "inductor/launch/provider.h"

extern const provider provider_argsort, provider_attention, provider_collective, provider_compact,
    provider_convolution, provider_ctc_paths, provider_cumsum, provider_grouped, provider_kernel,
    provider_matmul, provider_overlay, provider_any_to_dim, provider_scan, provider_scatter,
    provider_transfer;

const provider *provider_of(const node *op)
{
    static const provider *const providers[OP_COUNT] = {
        [OP_SCATTER] = &provider_scatter,
        [OP_SCATTER_ADD] = &provider_scatter,
        [OP_CUMSUM] = &provider_cumsum,
        [OP_ARGSORT] = &provider_argsort,
        [OP_COMPACT] = &provider_compact,
        [OP_ANY_TO_DIM] = &provider_any_to_dim,
        [OP_OVERLAY] = &provider_overlay,
        [OP_CTC_PATHS] = &provider_ctc_paths,
        [OP_MATMUL] = &provider_matmul,
        [OP_GROUPED_MATMUL] = &provider_grouped,
        [OP_GROUPED_OUTER] = &provider_grouped,
        [OP_SCALED_MATMUL] = &provider_matmul,
        [OP_KERNEL] = &provider_kernel,
        [OP_SCAN] = &provider_scan,
        [OP_TO_HOST] = &provider_transfer,
        [OP_TO_DEVICE] = &provider_transfer,
        [OP_ATTENTION] = &provider_attention,
        [OP_ATTENTION_BACKWARD] = &provider_attention,
        [OP_CONVOLUTION] = &provider_convolution,
        [OP_CONVOLUTION_TO_INPUT] = &provider_convolution,
        [OP_CONVOLUTION_TO_WEIGHT] = &provider_convolution,
    };
    return node_class(op) == CLASS_COLLECTIVE ? &provider_collective : providers[op->op];
}

bool takes_any_layout(const inductor_options *options, const node *op, int number,
                      const view *layout)
{
    (void)options, (void)op, (void)number, (void)layout;
    return true;
}
