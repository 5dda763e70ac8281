/* How the ranks of a job are arranged.
 *
 * Neighbours in runs of `tensor_ranks` work on the same batch, each with its part of the split
 * weights. Ranks at the same place in their runs are data parallel. Those may shard their weights
 * in groups, and each group is then one replica of the model. */
#pragma once

#include <stdbool.h>

/* `count` ranks that lie `stride` apart. Every rank is in one such group. Zeros mean all ranks. */
typedef struct {
    int stride, count;
} rank_group;

typedef struct {
    int rank, rank_count;
    int tensor_ranks;
} rank_mesh;

/* A rank's number within its group. */
static inline int group_place(rank_group group, int rank)
{
    return rank / group.stride % group.count;
}

static inline int group_leader(rank_group group, int rank)
{
    return rank - (group_place(group, rank) * group.stride);
}

static inline bool group_equal(rank_group a, rank_group b)
{
    return a.stride == b.stride && a.count == b.count;
}

static inline rank_group mesh_tensor_group(rank_mesh mesh)
{
    return (rank_group){1, mesh.tensor_ranks};
}

static inline rank_group mesh_data_group(rank_mesh mesh)
{
    return (rank_group){mesh.tensor_ranks, mesh.rank_count / mesh.tensor_ranks};
}

/* The ranks that hold the same shards, where each group of `sharers` holds all. */
static inline rank_group mesh_replica_group(rank_mesh mesh, rank_group sharers)
{
    int stride = sharers.stride * sharers.count;
    return (rank_group){stride, mesh.rank_count / stride};
}
