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
    memory_use (*measure)(const graph *candidate, double haste, void *user);
    void *user;
    bool may_offload; /* otherwise the haste is always 0; see `offloading` */
} memory_budget;

typedef struct {
    graph *graph; /* NULL if no cut fits */
    double haste;
    memory_use least; /* of all cuts */
} fitted_cut;

/* For when partition_graph's result takes too much: the fastest cut found that fits. */
fitted_cut partition_within(const graph *joint, const memory_budget *budget);
/* Fails with REEL_OUT_OF_MEMORY, and says what is needed, and by which tensors. */
_Noreturn void partition_refuse(const memory_use *least, size_t budget, error_slot *error);

/* The same graph, with each parameter's update as early as its gradient and its readers allow. */
graph *hoist_updates(const graph *cut);

enum { LEAST_OFFLOADED = 64 << 10, HOST_ALIGNMENT = 256 }; /* bytes */

typedef struct {
    const map *variables; /* that live in host memory */
    size_t bytes;         /* of host memory for saved values */
    /* 0 moves no saved value, and 1 as many as can travel while forward runs. More moves that many
     * times as much, and kernels wait for it. */
    double haste;
} offloading;

/* Adds the transfers to a graph whose layouts are chosen. May give `shaped` itself. */
const graph *offload(const graph *shaped, const offloading *how);

/* One line for each saved value and each clone, in graph order. */
void partition_dump(const graph *partitioned, text *out);
