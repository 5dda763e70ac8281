/* Dinic's algorithm, without recursion. Each augmentation empties one edge exactly, so real
 * capacities end as surely as whole ones. */
#include "partition/flow.h"

#include <string.h>

enum { NONE = -1 };

flow_network flow_start(arena *memory, int vertex_count)
{
    flow_network network = {memory, vertex_count, NEW_ARRAY(memory, int, vertex_count), {0}};
    for (int vertex = 0; vertex < vertex_count; vertex++)
        network.first_edge[vertex] = NONE;
    return network;
}

static void add_edge(flow_network *network, int from, int to, double room)
{
    LIST_PUSH(network->memory, network->edges, (flow_edge){to, network->first_edge[from], room});
    network->first_edge[from] = network->edges.count - 1;
}

void flow_connect(flow_network *network, int from, int to, double capacity)
{
    add_edge(network, from, to, capacity);
    add_edge(network, to, from, 0);
}

/* Breadth first over the edges with room. The source has level 1, and what it cannot reach 0. */
static void find_levels(const flow_network *network, int source, int *level, int *queue)
{
    const flow_edge *edges = network->edges.items;
    memset(level, 0, (size_t)network->vertex_count * sizeof *level);
    level[source] = 1;
    queue[0] = source;
    for (int head = 0, tail = 1; head < tail; head++)
        for (int edge = network->first_edge[queue[head]]; edge != NONE; edge = edges[edge].next)
            if (edges[edge].room > 0 && !level[edges[edge].to]) {
                level[edges[edge].to] = level[queue[head]] + 1;
                queue[tail++] = edges[edge].to;
            }
}

/* Returns the length of the part of the path that still has room. */
static int augment(flow_edge *edges, const int *path, int length)
{
    int narrowest = 0;
    for (int i = 1; i < length; i++)
        narrowest = edges[path[i]].room < edges[path[narrowest]].room ? i : narrowest;
    double amount = edges[path[narrowest]].room;
    for (int i = 0; i < length; i++) {
        edges[path[i]].room -= amount;
        edges[path[i] ^ 1].room += amount;
    }
    return narrowest;
}

/* Fills every shortest path. `untried` keeps each vertex's place among its edges. */
static void block(flow_network *network, int source, int sink, int *level, int *untried, int *path)
{
    flow_edge *edges = network->edges.items;
    memcpy(untried, network->first_edge, (size_t)network->vertex_count * sizeof *untried);
    for (int length = 0; level[source];) {
        int vertex = length ? edges[path[length - 1]].to : source;
        int edge = untried[vertex];
        if (vertex == sink) {
            length = augment(edges, path, length);
        } else if (edge == NONE) {
            level[vertex] = 0;
            length--;
        } else if (edges[edge].room > 0 && level[edges[edge].to] == level[vertex] + 1) {
            path[length++] = edge;
        } else {
            untried[vertex] = edges[edge].next;
        }
    }
}

bool *flow_cut(flow_network *network, int source, int sink)
{
    int count = network->vertex_count;
    int *level = NEW_ARRAY(network->memory, int, count);
    int *untried = NEW_ARRAY(network->memory, int, count);
    int *work = NEW_ARRAY(network->memory, int, count);
    for (find_levels(network, source, level, work); level[sink];
         find_levels(network, source, level, work))
        block(network, source, sink, level, untried, work);
    bool *reached = NEW_ARRAY(network->memory, bool, count);
    for (int vertex = 0; vertex < count; vertex++)
        reached[vertex] = level[vertex] != 0;
    return reached;
}
