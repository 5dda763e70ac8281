/* Work that runs on the rows of a gradient inside attention's backward; see plan/riders.c. */
#pragma once

#include "inductor/attention/problem.h"
#include "inductor/launch/writer.h"

int attention_rider_reach(site *at, int result); /* see provider.h */
bool attention_riders_sum_columns(const site *at);

/* Gives a job the riders of the tensors that have a bit in `used`. Returns those bits, less the
 * gradients that only their riders read. */
unsigned attention_write_riders(const attention_problem *problem, unsigned used, writer *code);
