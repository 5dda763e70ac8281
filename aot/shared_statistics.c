/* Takes the statistics of a cat from those of its parts, where other cats hold the same parts. A
 * densely connected network then measures each layer's result once, and not in every later layer.
 */
#include "aot/aot.h"
#include "core/build.h"
#include "core/integers.h"

enum { MOST_PARTS = 128, MOST_DEPTH = 32 };

/* A cat, with the cats within it taken apart. */
typedef struct {
    const node *cat;
    LIST(const node *) parts;
    bool reduced;
} joining;

typedef struct {
    joining *joined; /* the cat from which it follows, each part from that part alone; or NULL */
    int depth;       /* the ops on the longest path from that cat */
    int holders;     /* the reduced cats of which it is a part */
    node **parts;    /* its own in the new graph, as far as they are made */
} relation;

static joining *joining_of(const node *cat, const relation *all)
{
    arena *memory = cat->graph->memory;
    joining *made = NEW(memory, joining);
    made->cat = cat;
    for (int i = 0; i < cat->in_count && made->parts.count <= MOST_PARTS; i++) {
        const joining *inner = all[cat->in[i]->id].joined;
        if (inner && inner->cat == cat->in[i] && inner->cat->is.axis == cat->is.axis)
            FOR_EACH (part, inner->parts)
                LIST_PUSH(memory, made->parts, *part);
        else
            LIST_PUSH(memory, made->parts, cat->in[i]);
    }
    return made->parts.count <= MOST_PARTS ? made : NULL;
}

static bool is_scalar(const node *x)
{
    return x->shape->rank == 0;
}

static joining *joining_behind(const node *op, relation *all)
{
    joining *found = NULL;
    for (int i = 0; i < op->in_count; i++) {
        joining *its = all[op->in[i]->id].joined;
        if (!is_scalar(op->in[i]) && (!its || (found && its != found)))
            return NULL;
        if (its) {
            found = its;
            all[op->id].depth = (int)larger(all[op->id].depth, all[op->in[i]->id].depth + 1);
        }
    }
    if (!found || all[op->id].depth > MOST_DEPTH)
        return NULL;
    if (node_class(op) == CLASS_POINTWISE)
        return found;
    const int axis = found->cat->is.axis;
    if (op->op == OP_SLICE)
        return op->is.window.axis != axis ? found : NULL;
    return node_class(op) == CLASS_REDUCTION && !(op->is.axes >> axis & 1) ? found : NULL;
}

/* Whether it leaves one value for each position along the cat's axis. */
static bool is_statistic(const node *op, const joining *joined)
{
    return joined && node_class(op) == CLASS_REDUCTION &&
           size_equal(shape_elements(op->shape), op->shape->sizes[joined->cat->is.axis]);
}

static bool shares_parts(const joining *joined, const relation *all)
{
    bool shares = false;
    FOR_EACH (part, joined->parts)
        shares |= all[(*part)->id].holders > 1;
    return shares;
}

static node *part_of(graph *into, const node *op, int number, relation *all, node *const *now)
{
    relation *its = &all[op->id];
    if (!its->joined)
        return now[op->id];
    const node *part = its->joined->parts.items[number];
    if (op == its->joined->cat)
        return now[part->id];
    if (!its->parts)
        its->parts = NEW_ARRAY(into->memory, node *, its->joined->parts.count);
    if (its->parts[number])
        return its->parts[number];
    node **inputs = NEW_ARRAY(into->memory, node *, op->in_count);
    for (int i = 0; i < op->in_count; i++)
        inputs[i] = part_of(into, op->in[i], number, all, now);
    const int axis = its->joined->cat->is.axis;
    shape extents = *op->shape;
    extents.sizes[axis] = part->shape->sizes[axis];
    node narrower = *op;
    narrower.shape = &extents;
    return its->parts[number] = graph_copy(into, &narrower, inputs);
}

const graph *aot_share_statistics(const graph *joint)
{
    relation *all = NEW_ARRAY(joint->memory, relation, joint->nodes.count);
    bool shared = false;
    FOR_EACH (at, joint->nodes) {
        const node *op = *at;
        joining *joined = all[op->id].joined =
            op->op == OP_CAT ? joining_of(op, all) : joining_behind(op, all);
        if (!is_statistic(op, joined) || joined->reduced)
            continue;
        joined->reduced = true;
        FOR_EACH (part, joined->parts)
            shared |= all[(*part)->id].holders++ > 0;
    }
    if (!shared)
        return joint;
    graph *into = graph_like(joint);
    node **now = NEW_ARRAY(joint->memory, node *, joint->nodes.count);
    FOR_EACH (at, joint->nodes) {
        const node *op = *at;
        const joining *joined = all[op->id].joined;
        if (!is_statistic(op, joined) || !shares_parts(joined, all)) {
            now[op->id] = graph_copy_renamed(into, op, now);
            continue;
        }
        for (int number = 0; number < joined->parts.count; number++)
            part_of(into, op, number, all, now);
        graph_stamp_like(into, op);
        now[op->id] = node_cat(all[op->id].parts, joined->parts.count, joined->cat->is.axis);
    }
    graph_copy_outputs(into, joint, now);
    return aot_simplify(into);
}
