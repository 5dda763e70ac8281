/* The passes that divide a step among ranks. They run on the simplified joint graph, in which each
 * gradient has an all-reduce, in the order below and under error_guard. Each returns the graph
 * itself if it has nothing to do. */
#pragma once

#include "core/glob.h"
#include "core/graph.h"

/* Parameters to divide among the tensor ranks. The axis is `blocks` blocks, and each is divided. */
typedef struct {
    const char *pattern;
    name_glob names;
    int axis, blocks;
} split_rule;

/* The memory that gathered weights may take beyond those in use. */
typedef struct {
    size_t ahead_bytes; /* gathered early; the next bucket always is */
    size_t kept_bytes;  /* held from forward to backward; the others are gathered again */
} gather_allowance;

/* Shared by all the graphs of one step. */
typedef struct {
    rank_mesh mesh;
    rank_group sharers;  /* that divide the optimizer's state; a group of one if none do */
    bool shard_weights;  /* and the weights and gradients too */
    size_t bucket_bytes; /* 0 for the default */
    bool reduce_in_bf16;
    bool keep_phases; /* no work may move from update to backward */
    bool inspected;   /* checks read every element, so none may be left unwritten */
    LIST(split_rule) splits;
    gather_allowance gathers;
    variable_table *variables;
    arena *memory; /* for what outlives a pass */
    /* Each VARIABLE_SHARD that stands in a variable's place: all of them, and by that variable. */
    LIST(variable *) shards;
    map shard_for;
} dist_plan;

/* Reads reel_compile_options.split_weights into the plan. It may be NULL. */
void dist_read_splits(dist_plan *plan, const char *spelt);

/* For a shard that an earlier step made. */
void dist_adopt_shard(dist_plan *plan, variable *shard);

bool dist_has_collectives(const graph *step_graph);

/* Equal on ranks that have recorded the same model, whatever their batch sizes and constants. */
uint64_t dist_fingerprint(const graph *recorded, const dist_plan *plan);
uint64_t dist_mix_node(uint64_t hash, const node *op); /* one step of that */

/* Tensor parallelism: divides the weights that the rules name, and all that follows from them. */
const graph *dist_split(const graph *joint, dist_plan *plan);

/* With sharded weights: sums each micro-step's gradients among the sharers before they accumulate,
 * and only the update's among the replicas. */
const graph *dist_reduce_early(const graph *joint, const dist_plan *plan);

/* Reduce-scatters gradients, and updates a slice of each tensor. Weights are gathered after that
 * (ZeRO-1), or if they are sharded too, before they are used (ZeRO-3). */
const graph *dist_shard_elements(const graph *joint, dist_plan *plan);

/* ZeRO-1 for the other updates, as Muon's: one rank keeps a parameter's state, and broadcasts the
 * result. */
const graph *dist_shard_tensors(const graph *joint, dist_plan *plan);

/* Joins the collectives of gradients and updates into flat buckets, each placed where its inputs
 * are ready. */
const graph *dist_bucket(const graph *joint, const dist_plan *plan);

/* Drops the updates that other ranks do. Until here, all ranks have graphs of one structure. */
const graph *dist_keep_own_share(const graph *joint, const dist_plan *plan);

/* After the partitioner: joins the gathers of weights into buckets, moves them ahead of their use,
 * and repeats in backward those that cannot be kept. */
const graph *dist_schedule_gathers(const graph *partitioned, const dist_plan *plan);
