/* Depthwise convolutions of images, on the template depthwise.cuh. */
#pragma once

#include "inductor/launch/provider.h"

bool depthwise_runs(const node *op, const target *on);              /* any of the three ops */
int64_t depthwise_summing_blocks(const target *on, const node *op); /* see provider.h */
void depthwise_launch(site *at);
