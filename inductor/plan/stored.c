/* Chooses the values that get storage. Every other node is inlined into each of its readers, so the
 * rules here also bound the size of an expression. */
#include "core/integers.h"
#include "inductor/plan/plan.h"
#include "inductor/rewrite/rewrite.h"

enum {
    MOST_LEAVES = 12,
    MOST_OPS = 96,
    MOST_SHARED_OPS = 24,   /* that several readers may each compute */
    MOST_BROADCAST_OPS = 4, /* that may be computed again for each element of a larger reader */
    MOST_INLINED_PARTS = 8,
};

/* How a node is read, looking through views. */
typedef struct {
    int readers;
    phase last_phase;
    bool broadcast, needs_memory;
    bool whole;  /* by some reader, and not only through slices */
    bool merged; /* into a reduction or a cat, which waits for other values too */
} usage;

typedef struct {
    int ops, leaf_count;
    const node *leaves[MOST_LEAVES]; /* the stored values that it reads */
    bool too_wide, gathers;
} expression;

bool is_generated(const plan *self, const node *op)
{
    return !is_opaque(op) && node_class(op) != CLASS_SOURCE && op->op != OP_RESULT &&
           !self->values[op->id].assembled;
}

bool is_stored_by_columns(const plan *self, const node *value)
{
    const view *storage = self->values[value->id].storage;
    return is_copy(value) && dtype_is_fp8(value->dtype) && value->shape->rank == 2 &&
           size_is(storage->strides[0], 1) &&
           size_equal(storage->strides[1], value->shape->sizes[0]);
}

domain domain_of(const node *stored)
{
    if (node_class(stored) != CLASS_REDUCTION)
        return (domain){.elements = shape_elements(stored->shape)};
    const shape *input = stored->in[0]->shape;
    if (stored->op == OP_PEAK)
        return (domain){.elements = shape_elements(input)};
    bool partial = is_partial_reduction(stored);
    return (domain){.elements = shape_elements(input),
                    .rows = partial ? input->sizes[0] : shape_elements(stored->shape),
                    .width = input->sizes[1],
                    .step = partial ? size_of(1) : input->sizes[2],
                    .reduces_rows = !partial,
                    .sums_columns = partial};
}

static void find_users(plan *self)
{
    FOR_EACH (at, self->graph->nodes) {
        for (int i = 0; i < (*at)->in_count; i++) {
            value_plan *input = &self->values[(*at)->in[i]->id];
            if (!input->users.count || input->users.items[input->users.count - 1] != *at)
                LIST_PUSH(self->memory, input->users, *at);
        }
    }
}

/* Masked loads are the better way for a few pointwise parts with a pointwise reader. */
static bool is_assembled(const node *cat, const usage *use)
{
    bool assembled = use->needs_memory || cat->in_count > MOST_INLINED_PARTS;
    for (int i = 0; i < cat->in_count; i++)
        assembled |= is_opaque(maker_of(view_base(cat->in[i])));
    return assembled;
}

static usage use_by(const plan *self, const node *user, const node *op, const usage *all)
{
    bool view = node_class(user) == CLASS_VIEW;
    usage use = view ? all[user->id] : (usage){.readers = 1, .last_phase = user->phase};
    use.whole = view ? use.whole && user->op != OP_SLICE : true;
    use.broadcast |= node_elements(user) > node_elements(op) &&
                     (node_class(user) != CLASS_MOVE || user->op == OP_GATHER);
    use.merged |= node_class(user) == CLASS_REDUCTION || user->op == OP_CAT;
    /* As a stored value, what is measured draws its peak into the kernel that makes it. */
    use.needs_memory |= is_opaque(user) || user->op == OP_PEAK || self->values[user->id].assembled;
    return use;
}

static usage *find_usage(plan *self, arena *scratch)
{
    usage *all = NEW_ARRAY(scratch, usage, self->graph->nodes.count);
    FOR_EACH (output, self->graph->outputs)
        all[view_base(output->value)->id].needs_memory = true;
    for (int id = self->graph->nodes.count - 1; id >= 0; id--) {
        const node *op = self->graph->nodes.items[id];
        usage *sum = &all[id];
        FOR_EACH (user, self->values[id].users) {
            usage use = use_by(self, *user, op, all);
            sum->readers += use.readers;
            sum->last_phase = use.last_phase > sum->last_phase ? use.last_phase : sum->last_phase;
            sum->broadcast |= use.broadcast;
            sum->whole |= use.whole;
            sum->merged |= use.merged;
            sum->needs_memory |= use.needs_memory;
        }
        self->values[id].assembled = op->op == OP_CAT && is_assembled(op, sum);
    }
    return all;
}

static void add_leaf(expression *to, const node *leaf)
{
    for (int i = 0; i < to->leaf_count; i++)
        if (to->leaves[i] == leaf)
            return;
    if (to->leaf_count == MOST_LEAVES)
        to->too_wide = true;
    else
        to->leaves[to->leaf_count++] = leaf;
}

/* In simple ops. A slow one is too much for a broadcast reader to repeat. */
static int cost_of(const node *op)
{
    op_cost cost = op_table[op->op].cost;
    if (cost == COST_DIVISION || cost == COST_SLOW || cost == COST_RANDOM)
        return MOST_BROADCAST_OPS + 1;
    return op->op == OP_CHECK ? 2 : cost != COST_FREE;
}

static expression expression_of(const plan *self, const node *op, const expression *all)
{
    const bool picks = op->op == OP_GATHER && node_elements(op) <= node_elements(op->in[0]);
    expression whole = {.ops = cost_of(op), .gathers = picks};
    for (int i = 0; i < op->in_count; i++) {
        const node *input = view_base(op->in[i]);
        if (i > 0 && op->in[i] == op->in[i - 1])
            continue;
        if (self->values[input->id].stored && cost_of(input) > 0) {
            add_leaf(&whole, input);
            continue;
        }
        const expression *part = &all[input->id];
        whole.ops += part->ops;
        whole.gathers |= part->gathers;
        for (int leaf = 0; leaf < part->leaf_count; leaf++)
            add_leaf(&whole, part->leaves[leaf]);
    }
    return whole;
}

static double bytes_read(const expression *by, const node *op)
{
    double bytes = 0;
    for (int i = 0; i < by->leaf_count; i++) {
        int64_t elements = smaller(node_elements(by->leaves[i]), node_elements(op));
        bytes += (double)elements * (double)dtype_bytes(by->leaves[i]->dtype);
    }
    return bytes;
}

static bool is_worth_storing(const plan *self, const node *op, const usage *use,
                             const expression *work)
{
    if (work->too_wide || work->ops > MOST_OPS)
        return true;
    if (work->leaf_count > 0 && op->phase == PHASE_FORWARD && use->last_phase > PHASE_FORWARD)
        return true; /* the partitioner chose to save it */
    if (use->broadcast && work->ops > MOST_BROADCAST_OPS)
        return true;
    /* Picked from a larger tensor: done beside that tensor's other readers, it lets it die early.
     */
    if (use->merged && work->gathers)
        return true;
    /* Readers of slices could not share its kernel, and in a scan's body a launch costs the most.
     */
    if (self->options->arguments && !use->whole)
        return false;
    /* Storing costs a write and a read; computing it again costs the reads of its operands. */
    return use->readers > 1 &&
           (work->ops > MOST_SHARED_OPS || bytes_read(work, op) > 1.75 * node_bytes(op));
}

void choose_stored_values(plan *self)
{
    find_users(self);
    arena *scratch = arena_child(self->memory);
    const usage *uses = find_usage(self, scratch);
    expression *work = NEW_ARRAY(scratch, expression, self->graph->nodes.count);
    FOR_EACH (at, self->graph->nodes) {
        const node *op = *at;
        value_plan *its = &self->values[op->id];
        if (node_class(op) == CLASS_VIEW)
            continue;
        its->stored = !is_generated(self, op);
        if (its->stored)
            continue;
        work[op->id] = expression_of(self, op, work);
        its->ops = work[op->id].ops;
        its->stored = uses[op->id].needs_memory || node_class(op) == CLASS_REDUCTION ||
                      is_copy(op) || (self->options->eager && cost_of(op) > 0) ||
                      is_worth_storing(self, op, &uses[op->id], &work[op->id]);
    }
    arena_release(scratch);
    for (int id = 0; id < self->graph->nodes.count; id++)
        self->values[id].storage = self->values[id].stored ? NEW(self->memory, view) : NULL;
}
