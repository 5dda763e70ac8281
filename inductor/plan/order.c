/* Pearce and Kelly's upkeep of a topological order: only the groups that lie between two others,
 * and are tied to one of them, have to move. */
#include "inductor/plan/order.h"

#include <stdlib.h>

/* Collects the groups between the two that follow `from`, or that lead to it. */
static adjacency search(ordering *order, group *from, const group *to, group_set *found)
{
    bool forward = from->position < to->position;
    int visit = ++order->searches, budget = SEARCH_BUDGET;
    found->count = 0;
    for (int next = -1; next < found->count; next++) {
        const group *at = next < 0 ? from : found->groups[next];
        const dependency *const *edges = forward ? at->outputs.items : at->inputs.items;
        int edge_count = forward ? at->outputs.count : at->inputs.count;
        for (int i = 0; i < edge_count; i++) {
            group *other =
                order->plan->values[(forward ? edges[i]->after : edges[i]->before)->id].group;
            if (--budget < 0)
                return TOO_FAR_APART;
            if (other == to && at != from)
                return PATH_BETWEEN;
            bool between =
                forward ? other->position < to->position : other->position > to->position;
            if (between && other != from && other->visit != visit) {
                other->visit = visit;
                found->groups[found->count++] = other;
            }
        }
    }
    return MADE_ADJACENT;
}

static int by_value(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static int by_position(const void *a, const void *b)
{
    return (*(group *const *)a)->position - (*(group *const *)b)->position;
}

void sort_by_position(group **groups, int count)
{
    qsort((void *)groups, (size_t)count, sizeof(group *), by_position);
}

/* The leaders take the lowest of the positions involved, and the followers the highest. */
static int reorder(ordering *order, int first, int last)
{
    group_set *leaders = &order->leaders, *followers = &order->followers;
    int *positions = order->positions, count = 0;
    positions[count++] = first;
    positions[count++] = last;
    for (int i = 0; i < leaders->count; i++)
        positions[count++] = leaders->groups[i]->position;
    for (int i = 0; i < followers->count; i++)
        positions[count++] = followers->groups[i]->position;
    qsort(positions, (size_t)count, sizeof *positions, by_value);
    sort_by_position(leaders->groups, leaders->count);
    sort_by_position(followers->groups, followers->count);
    for (int i = 0; i < leaders->count; i++)
        leaders->groups[i]->position = positions[i];
    for (int i = 0; i < followers->count; i++)
        followers->groups[i]->position = positions[count - followers->count + i];
    return positions[leaders->count];
}

adjacency make_adjacent(ordering *order, group *earlier, group *later)
{
    adjacency backward = search(order, later, earlier, &order->leaders);
    if (backward == PATH_BETWEEN)
        return backward;
    if (backward == MADE_ADJACENT && order->leaders.count == 0) {
        later->position = earlier->position;
        return backward;
    }
    adjacency forward = search(order, earlier, later, &order->followers);
    if (forward != MADE_ADJACENT)
        return forward;
    if (order->followers.count == 0) {
        earlier->position = later->position;
        return forward;
    }
    if (backward == MADE_ADJACENT)
        earlier->position = later->position = reorder(order, earlier->position, later->position);
    return backward;
}
