/* Chooses how a matmul runs. */
#include "inductor/matmul/cpu.h"
#include "inductor/matmul/vendor.h"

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

static void lower_matmul(site *at)
{
    if (at->options->target.cuda)
        matmul_call_vendor(at);
    else
        matmul_generate_for_cpu(at);
}

const provider provider_matmul = {takes_layout, takes_layout, overwritten_addend, lower_matmul};
