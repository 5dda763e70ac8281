/* Copies between the device and host memory, which the device makes beside its kernels. */
#include "inductor/launch/provider.h"

static void lower_transfer(site *at)
{
    const view operands[] = {at->inputs[0], at->results[0]};
    site_call(at, operands, 2, 1);
}

const provider provider_transfer = {.lower = lower_transfer};
