/* Spreads a program's launches over a few lanes. Within a lane they keep the program's order, so a
 * lane can be a stream, and can have one vendor workspace. */
#pragma once

#include "inductor/program.h"

/* Collectives have the last lane to themselves: they overlap with compute, and every rank issues
 * them in one order. */
enum { COMPUTE_LANES = 4, COLLECTIVE_LANE = COMPUTE_LANES, MOST_LANES };

/* Each launch's lane, by id, using up to `compute_lanes`. NULL if memory ran out. */
int *lanes_assign(const program *code, int compute_lanes, arena *memory);
