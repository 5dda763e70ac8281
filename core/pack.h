/* A graph at rest, as a few bytes a node. The bytes hold addresses, so they never leave the
 * process.
 *
 * Packing is what lets a pass's arena be freed: nothing in a packed graph points into it. Both
 * functions run under error_guard. */
#pragma once

#include "core/graph.h"

typedef struct {
    const unsigned char *bytes;
    size_t length;
    int node_count;
    size_table *sizes;
} packed_graph;

/* The bytes are in the graph's own arena; see packed_graph_keep. Names, data and whatever else the
 * nodes point to are copied into `lasting`, unless they are there already. */
packed_graph graph_pack(const graph *whole, arena *lasting);
packed_graph packed_graph_keep(packed_graph packed, arena *memory);

graph *graph_unpack(const packed_graph *packed, arena *memory);
