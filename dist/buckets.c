/* Joins many small collectives into a few flat ones.
 *
 * A collective's depth is the most collectives on any path that ends in it, so those of one depth
 * cannot need each other. It is ready after the last node of forward or backward that it needs.
 * Buckets are filled in that order, and each goes right after that node: then the first is under
 * way while backward goes on. */
#include "core/integers.h"
#include "dist/rewrite.h"

#include <stdlib.h>

typedef struct {
    const node *op;
    int depth, ready;
    int late_depth; /* without those of forward, such as for a sharded weight's maximum */
} member;

typedef struct bucket {
    LIST(const node *) members;
    member last;
    size_t bytes;
    node *collective;
    struct bucket *next_ready; /* after the same node */
} bucket;

typedef struct {
    const graph *old;
    const dist_plan *plan;
    graph *into;
    node **renamed;
    LIST(bucket *) buckets;
    map open; /* the bucket of each kind that is being filled */
} bucketing;

static int compare_members(const void *left, const void *right)
{
    const member *a = left, *b = right;
    if (a->depth != b->depth)
        return a->depth - b->depth;
    if (is_implied(a->op) != is_implied(b->op))
        return is_implied(a->op) ? -1 : 1;
    return is_implied(a->op) && a->ready != b->ready ? a->ready - b->ready : a->op->id - b->op->id;
}

/* Every node, in order of depth. The collectives of a depth come before its other nodes. */
static member *survey(const graph *old)
{
    member *facts = NEW_ARRAY(old->memory, member, old->nodes.count);
    FOR_EACH (each, old->nodes) {
        const node *op = *each;
        bool stays = op->in_count && (op->phase < PHASE_UPDATE || node_class(op) == CLASS_OPAQUE);
        member *own = &facts[op->id];
        *own = (member){op, .ready = stays && !is_implied(op) ? op->id : 0};
        for (int i = 0; i < op->in_count; i++) {
            const member *input = &facts[op->in[i]->id];
            own->depth = (int)larger(own->depth, input->depth);
            own->late_depth = (int)larger(own->late_depth, input->late_depth);
            own->ready = (int)larger(own->ready, input->ready);
        }
        own->depth += is_implied(op);
        own->late_depth += is_implied(op) && op->phase > PHASE_FORWARD;
    }
    qsort(facts, (size_t)old->nodes.count, sizeof *facts, compare_members);
    return facts;
}

static void add_to_bucket(bucketing *pass, const member *next)
{
    arena *memory = pass->old->memory;
    const node *op = next->op;
    const int kind[] = {next->depth,         (int)op->op,        (int)op->dtype,
                        (int)op->is.combine, op->is.sender,      (int)op->is.purpose,
                        op->is.group.stride, op->is.group.count, next->late_depth};
    size_t bytes =
        (size_t)node_elements(op->op == OP_ALL_GATHER ? op : op->in[0]) * dtype_bytes(op->dtype);
    bucket *fits = map_find(&pass->open, kind, sizeof kind);
    if (!fits || fits->bytes + bytes > bucket_limit(pass->plan)) {
        fits = NEW(memory, bucket);
        map_set(&pass->open, kind, sizeof kind, fits);
        LIST_PUSH(memory, pass->buckets, fits);
    }
    LIST_PUSH(memory, fits->members, op);
    fits->last = *next;
    fits->bytes += bytes;
}

/* A side of a collective as rows: one for each rank where it is divided among them. */
static shape as_rows(const node *like, const node *side, bool divided)
{
    int rows = divided ? like->is.group.count : 1;
    return (shape){2, {size_of(rows), size_of(node_elements(side) / rows)}};
}

/* Odd sizes go last, so that the others stay aligned for vector accesses. */
static const node **in_storage_order(const bucketing *pass, const bucket *filled)
{
    const node **sorted = NEW_ARRAY(pass->old->memory, const node *, filled->members.count);
    int count = 0;
    for (int odd = 0; odd < 2; odd++)
        FOR_EACH (each, filled->members)
            if ((node_elements(*each) % ALIGNED_ELEMENTS != 0) == odd)
                sorted[count++] = *each;
    return sorted;
}

static node *exchange_joined(const node *like, node *joined)
{
    int ranks = like->is.group.count;
    node *result = like->op == OP_ALL_REDUCE  ? node_all_reduce(joined, like->is.combine)
                   : like->op == OP_BROADCAST ? node_broadcast(joined, like->is.sender)
                   : like->op == OP_ALL_GATHER
                       ? node_all_gather(joined, ranks)
                       : node_reduce_scatter(joined, like->is.combine, ranks);
    return node_among(result, like->is.group, like->is.purpose);
}

/* The first gradients to travel belong to backward, with what little leads to them. */
static phase phase_of(const bucketing *pass, const bucket *filled)
{
    if (averages_gradient(filled->last.op) && filled->last.late_depth == 1 &&
        !pass->plan->keep_phases &&
        pass->old->nodes.items[filled->last.ready]->phase < PHASE_UPDATE)
        return PHASE_BACKWARD;
    phase latest = PHASE_FORWARD;
    FOR_EACH (each, filled->members)
        latest = (*each)->phase > latest ? (*each)->phase : latest;
    return latest;
}

static void build_bucket(bucketing *pass, bucket *filled)
{
    const node **members = in_storage_order(pass, filled), *like = members[0];
    node **parts = NEW_ARRAY(pass->old->memory, node *, filled->members.count);
    bool narrows = averages_gradient(like) && like->dtype == REEL_F32 && pass->plan->reduce_in_bf16;
    phase now = pass->into->phase = phase_of(pass, filled);
    for (int i = 0; i < filled->members.count; i++) {
        node *part = pass->renamed[members[i]->in[0]->id];
        shape rows = as_rows(like, part, like->op == OP_REDUCE_SCATTER);
        pass->into->scope = members[i]->scope;
        parts[i] = node_reshape(narrows ? node_cast(part, REEL_BF16) : part, &rows);
    }
    node *joined = filled->members.count > 1 ? node_cat(parts, filled->members.count, 1) : parts[0];
    filled->collective = exchange_joined(like, joined);
    size first = size_of(0);
    for (int i = 0; i < filled->members.count; i++) {
        size count = as_rows(like, members[i], like->op == OP_ALL_GATHER).sizes[1];
        pass->into->scope = members[i]->scope;
        pass->into->phase = members[i]->phase > now ? members[i]->phase : now;
        node *own =
            node_reshape(node_slice(filled->collective, 1, first, count, 1), members[i]->shape);
        pass->renamed[members[i]->id] = narrows ? node_cast(own, like->dtype) : own;
        first = size_add(first, count);
    }
}

static void build_graph(bucketing *pass, const member *sorted)
{
    int built = 0;
    for (const member *next = sorted; next < sorted + pass->old->nodes.count; next++) {
        while (built < pass->buckets.count && pass->buckets.items[built]->last.depth <= next->depth)
            build_bucket(pass, pass->buckets.items[built++]);
        if (!is_implied(next->op))
            pass->renamed[next->op->id] = graph_copy_renamed(pass->into, next->op, pass->renamed);
    }
    graph_copy_outputs(pass->into, pass->old, pass->renamed);
}

/* No node may have an earlier phase than its inputs. */
static void settle_phases(const bucketing *pass)
{
    const graph *own = pass->into;
    bool *early = NEW_ARRAY(own->memory, bool, own->nodes.count);
    FOR_EACH (each, pass->buckets)
        early[(*each)->collective->id] = (*each)->collective->phase < PHASE_UPDATE;
    graph_mark_ancestors(own, early);
    FOR_EACH (each, own->nodes) {
        node *op = *each;
        if (early[op->id] && op->phase == PHASE_UPDATE)
            op->phase = PHASE_BACKWARD;
        for (int i = 0; i < op->in_count; i++)
            op->phase = op->in[i]->phase > op->phase ? op->in[i]->phase : op->phase;
    }
}

/* The old order, with each bucket of gradients where it is ready. The others come when needed. */
static const graph *in_order_of_readiness(const bucketing *pass)
{
    arena *memory = pass->old->memory;
    bucket **after = NEW_ARRAY(memory, bucket *, pass->old->nodes.count);
    for (int i = pass->buckets.count - 1; i >= 0 && !pass->plan->keep_phases; i--) {
        bucket *each = pass->buckets.items[i];
        if (averages_gradient(each->last.op) && each->last.ready) {
            each->next_ready = after[each->last.ready];
            after[each->last.ready] = each;
        }
    }
    LIST(node *) order = {0};
    FOR_EACH (each, pass->old->nodes) {
        if (!is_implied(*each))
            LIST_PUSH(memory, order, pass->renamed[(*each)->id]);
        for (const bucket *ready = after[(*each)->id]; ready; ready = ready->next_ready)
            LIST_PUSH(memory, order, ready->collective);
    }
    return graph_reorder(pass->into, order.items, order.count);
}

const graph *dist_bucket(const graph *joint, const dist_plan *plan)
{
    if (!dist_has_collectives(joint))
        return joint;
    bucketing pass = {.old = joint,
                      .plan = plan,
                      .into = graph_like(joint),
                      .renamed = NEW_ARRAY(joint->memory, node *, joint->nodes.count),
                      .open = {.memory = joint->memory}};
    const member *sorted = survey(joint);
    for (int i = 0; i < joint->nodes.count; i++)
        if (is_implied(sorted[i].op))
            add_to_bucket(&pass, &sorted[i]);
    build_graph(&pass, sorted);
    settle_phases(&pass);
    return in_order_of_readiness(&pass);
}
