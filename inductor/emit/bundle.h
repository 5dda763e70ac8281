/* Launches the groups of a wave, as many to a kernel as can share one. */
#pragma once

#include "inductor/emit/printer.h"

void launch_parts(site *at, const kernel_part *parts, const group *const *groups, int count);

/* Appends an argument for each of the loop's parameters. */
void pass_loop_parameters(site *at, launch *to, const loop *body);
