/* The collectives: calls that go to the device's peers, over dense operands. */
#include "inductor/launch/provider.h"

static int overwrites_input(const inductor_options *options, const node *op)
{
    (void)options;
    return op->op == OP_ALL_REDUCE || op->op == OP_BROADCAST ? 0 : -1;
}

static void lower_collective(site *at)
{
    const view operands[] = {at->inputs[0], at->results[0]};
    site_call(at, operands, 2, 1);
}

const provider provider_collective = {.overwrites = overwrites_input, .lower = lower_collective};
