/* The passes that turn a tape's all-reduces, one for each gradient, into a data-parallel step. They
 * run on the simplified joint graph, in the order below and under error_guard. Each returns `joint`
 * itself if it has nothing to do. */
#pragma once

#include "core/graph.h"

/* Shared by all the graphs of one step. */
typedef struct {
    int rank, rank_count;
    size_t bucket_bytes; /* 0 for the default */
    bool reduce_in_bf16, shard_optimizer;
    bool keep_phases; /* no work may move from update to backward */
    variable_table *variables;
    arena *memory; /* for `shards`, which outlive a pass */
    LIST(variable *)
    shards; /* each VARIABLE_SHARD that the passes have put in a variable's place */
} dist_plan;

bool dist_has_collectives(const graph *step_graph);

/* Equal on ranks that have recorded the same model, whatever their batch sizes and constants. */
uint64_t dist_fingerprint(const graph *recorded, const dist_plan *plan);
uint64_t dist_mix_node(uint64_t hash, const node *op); /* one step of that */

/* ZeRO-1 for pointwise updates: reduce-scatter, update a slice of each tensor, all-gather. */
const graph *dist_shard_elements(const graph *joint, dist_plan *plan);

/* For the other updates, as Muon's: one rank keeps a parameter's state, and broadcasts the result.
 */
const graph *dist_shard_tensors(const graph *joint, dist_plan *plan);

/* Joins the compiler's collectives into flat buckets, each placed where its inputs are ready. */
const graph *dist_bucket(const graph *joint, const dist_plan *plan);

/* Drops the updates that other ranks do. Until here, all ranks have graphs of one structure. */
const graph *dist_keep_own_share(const graph *joint, const dist_plan *plan);
