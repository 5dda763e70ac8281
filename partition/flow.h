/* Maximum flow and minimum cut, by Dinic's algorithm. Runs under error_guard. */
#pragma once

#include "core/arena.h"

typedef struct {
    int to, next;
    double room;
} flow_edge;

/* Start one with flow_start. An edge and its reverse are neighbours in `edges`. */
typedef struct {
    arena *memory;
    int vertex_count;
    int *first_edge;
    LIST(flow_edge) edges;
} flow_network;

flow_network flow_start(arena *memory, int vertex_count);

/* A capacity may be infinite, but not all along a path from the source to the sink. */
void flow_connect(flow_network *network, int from, int to, double capacity);

/* Returns for each vertex whether it lies on the source's side of a minimum cut. */
bool *flow_cut(flow_network *network, int source, int sink);
