/* Which forward values are saved for backward, and which are computed again. The result is one
 * graph, with the recomputed nodes cloned into the backward phase. All runs under error_guard. */
#pragma once

#include "core/graph.h"

/* The cut that moves the fewest bytes. */
graph *partition_graph(const graph *joint);

/* The bytes of temporaries that a graph's plan takes. */
typedef struct {
    size_t bytes;
    size_t gradients; /* those of them that wait for the update */
    size_t largest;   /* of one tensor */
    char names[512];  /* of the largest few, for people */
} memory_use;

typedef struct {
    size_t bytes;
    /* Whatever it allocates in the candidate's arena is freed with the candidate. */
    memory_use (*measure)(const graph *candidate, void *user);
    void *user;
} memory_budget;

/* For when partition_graph's result takes too much: the fastest cut found that fits. If there is
 * none, it fails with REEL_OUT_OF_MEMORY and says what is needed, and by which tensors. */
graph *partition_within(const graph *joint, const memory_budget *budget);

/* One line for each saved value and each clone, in graph order. */
void partition_dump(const graph *partitioned, text *out);
