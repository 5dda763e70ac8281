/* The code for a CUDA kernel's turned accesses; see turn.cuh. */
#pragma once

#include "inductor/emit/geometry.h"

/* The rows of the tile in which a block could turn accesses, or 0 if it has none. */
int rows_to_turn(const geometry *grid, const loop *body);
size_t turned_bytes(const geometry *grid, const loop *body, reel_dtype dtype);

/* Fills a tile with the load's elements, and returns the code for the current one. */
const char *turn_load(printer *to, const geometry *grid, const loop_value *load);

/* `guard` says whether the current element exists. */
void turn_store(printer *to, const geometry *grid, const loop_store *store, const char *guard);
