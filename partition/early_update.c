/* Moves each piece of the update to the first place at which it can run. Its gradient then dies at
 * once, so the gradients never all exist together. Only the order changes, and no value. */
#include "core/integers.h"
#include "partition/partition.h"

enum { ANY_TIME = -1 };

/* For each node, the last one before the update that may still read its value. Fused work is done
 * inside its readers, so it reads as late as they do. */
static int *find_last_reads(const graph *cut)
{
    int *last = NEW_ARRAY(cut->memory, int, cut->nodes.count);
    for (int id = cut->nodes.count - 1; id >= 0; id--) {
        const node *op = cut->nodes.items[id];
        bool runs_here = is_opaque(op) || node_class(op) == CLASS_REDUCTION;
        int reads = runs_here ? id : larger(id, last[id]);
        for (int i = 0; op->phase != PHASE_UPDATE && i < op->in_count; i++)
            last[op->in[i]->id] = larger(last[op->in[i]->id], reads);
    }
    return last;
}

/* For each value that is written to a variable, the last read of the old value; otherwise 0. */
static int *find_earliest_writes(const graph *cut)
{
    int *last = find_last_reads(cut);
    map last_of = {.memory = cut->memory};
    FOR_EACH (item, cut->nodes) {
        if ((*item)->op != OP_VARIABLE)
            continue;
        const void *key = (const void *)&(*item)->is.variable;
        const int *known = map_find(&last_of, key, sizeof(variable *));
        if (!known || *known < last[(*item)->id])
            map_set(&last_of, key, sizeof(variable *), &last[(*item)->id]);
    }
    int *earliest = NEW_ARRAY(cut->memory, int, cut->nodes.count);
    FOR_EACH (output, cut->outputs) {
        const int *read = map_find(&last_of, (const void *)&output->variable, sizeof(variable *));
        earliest[output->value->id] = larger(earliest[output->value->id], read ? *read : 0);
    }
    return earliest;
}

/* For each collective, the next one; otherwise 0. Backward goes on while gradients travel, so
 * their update waits until the next ones set off. */
static int *find_next_collectives(const graph *cut)
{
    int *next = NEW_ARRAY(cut->memory, int, cut->nodes.count);
    for (int id = cut->nodes.count - 1, later = 0; id >= 0; id--) {
        const node *op = cut->nodes.items[id];
        if (node_class(op) == CLASS_COLLECTIVE && op->is.purpose == FOR_GRADIENT) {
            next[id] = later;
            later = id;
        }
    }
    return next;
}

/* For each node of the update, the node that it can follow. ANY_TIME if it needs no gradient, and
 * its own id if it has to stay: all ranks must meet their collectives in one order. */
static int *find_places(const graph *cut)
{
    const int *earliest = find_earliest_writes(cut), *next = find_next_collectives(cut);
    int *after = NEW_ARRAY(cut->memory, int, cut->nodes.count);
    FOR_EACH (item, cut->nodes) {
        const node *op = *item;
        int *place = &after[op->id];
        *place =
            op->phase == PHASE_BACKWARD || node_class(op) == CLASS_COLLECTIVE ? op->id : ANY_TIME;
        if (op->phase == PHASE_BACKWARD)
            *place = larger(*place, next[op->id]);
        for (int i = 0; op->phase != PHASE_FORWARD && i < op->in_count; i++)
            *place = larger(*place, after[op->in[i]->id]);
        if (op->phase == PHASE_UPDATE && *place != ANY_TIME)
            *place = larger(*place, earliest[op->id]);
    }
    return after;
}

graph *hoist_updates(const graph *cut)
{
    graph *own = graph_prune(cut);
    const int count = own->nodes.count, *after = find_places(own);
    LIST(node *) *followers = arena_array(own->memory, count, sizeof *followers);
    FOR_EACH (item, own->nodes) {
        int place = (*item)->phase == PHASE_UPDATE ? after[(*item)->id] : (*item)->id;
        if (place != ANY_TIME)
            LIST_PUSH(own->memory, followers[place], *item);
    }
    /* What is left out, such as the learning rate, comes just before its first reader. */
    LIST(node *) order = {0};
    for (int id = 0; id < count; id++)
        FOR_EACH (item, followers[id])
            LIST_PUSH(own->memory, order, *item);
    return graph_reorder(own, order.items, order.count);
}
