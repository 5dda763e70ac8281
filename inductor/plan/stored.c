/* Chooses the values that get storage. Every other node is inlined into each of its readers, so the
 * rules here also bound the size of an expression. */
#include "core/integers.h"
#include "inductor/plan/plan.h"
#include "inductor/rewrite/rewrite.h"

enum {
    MOST_LEAVES = 12,
    MOST_OPS = 96,
    MOST_SHARED_OPS = 24,   /* that several readers may each compute */
    MOST_REPEATED_OPS = 48, /* that hide behind the loads of a kernel that is bound by memory */
    MOST_BROADCAST_OPS = 4, /* that may be computed again for each element of a larger reader */
    MOST_INLINED_PARTS = 8,
};

/* How a node is read, looking through views. */
typedef struct {
    int readers;
    phase last_phase;
    bool broadcast, needs_memory;
    bool read_in_place; /* what needs its memory does not have to copy it first */
    bool whole;         /* by some reader, and not only through slices */
    bool merged;        /* into a reduction or a cat, which waits for other values too */
    /* What pointwise work makes of it: whether its columns are summed, and the first and the last
     * round of such sums that any of it has to wait for, or 0. */
    bool summed;
    int first_wait, last_wait;
} usage;

typedef struct {
    int ops, leaf_count;
    const node *leaves[MOST_LEAVES]; /* the stored values that it reads */
    bool too_wide, gathers;
    bool mixes_orders; /* some large operands are transposed, and some are not */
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
                    .rows = partial ? shape_product(input, 0, 2) : shape_elements(stored->shape),
                    .width = input->sizes[partial ? 2 : 1],
                    .step = partial ? size_of(1) : input->sizes[2],
                    .reduces_rows = !partial,
                    .sums_columns = partial,
                    .segments = partial ? input->sizes[0].constant : 0,
                    .blocks = partial ? stored->shape->sizes[1].constant : 0};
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
    bool assembled = use->read_in_place || cat->in_count > MOST_INLINED_PARTS;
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
    const bool in_memory =
        is_opaque(user) || user->op == OP_PEAK || self->values[user->id].assembled;
    use.needs_memory |= in_memory;
    use.read_in_place = in_memory || (use.read_in_place && view_has_strides(user));
    return use;
}

static void find_band_sums(plan *self)
{
    const node **summed = find_summed_ops(self->graph);
    FOR_EACH (at, self->graph->nodes) {
        const node *op = summed[(*at)->id];
        if (op && !is_partial_reduction(*at) &&
            can_sum_bands(&self->options->target, op, domain_of(*at).width, domain_of(*at).step))
            self->values[(*at)->id].sums_bands_of = op;
    }
}

static bool starts_column_sum(const plan *self, const node *op)
{
    return is_partial_reduction(op) || self->values[op->id].sums_bands_of;
}

/* For each node, the partial reductions on the longest path to it. */
static const int *find_rounds(const plan *self, arena *scratch)
{
    int *rounds = NEW_ARRAY(scratch, int, self->graph->nodes.count);
    FOR_EACH (at, self->graph->nodes) {
        int *own = &rounds[(*at)->id];
        for (int i = 0; i < (*at)->in_count; i++)
            *own = (int)larger(*own, rounds[(*at)->in[i]->id]);
        *own += starts_column_sum(self, *at);
    }
    return rounds;
}

static bool keeps_positions(const node *user, const node *op)
{
    return (node_class(user) == CLASS_POINTWISE || user->op == OP_RESHAPE) &&
           node_elements(user) == node_elements(op);
}

static void note_wait(usage *use, int round)
{
    use->first_wait = use->first_wait && use->first_wait < round ? use->first_wait : round;
    use->last_wait = (int)larger(use->last_wait, round);
}

static void note_rounds(const plan *self, const node *user, const node *op, const int *rounds,
                        usage *all)
{
    usage *use = &all[op->id];
    const usage *further = &all[user->id];
    use->summed |= starts_column_sum(self, user);
    if (!keeps_positions(user, op) || user->phase != op->phase)
        return;
    if (rounds[user->id] > rounds[op->id]) {
        note_wait(use, rounds[user->id]);
    } else if (further->first_wait) {
        note_wait(use, further->first_wait);
        note_wait(use, further->last_wait);
    }
    use->summed |= further->summed && rounds[user->id] == rounds[op->id];
}

static usage *find_usage(plan *self, arena *scratch)
{
    const int *rounds = find_rounds(self, scratch);
    usage *all = NEW_ARRAY(scratch, usage, self->graph->nodes.count);
    FOR_EACH (output, self->graph->outputs)
        all[view_base(output->value)->id] = (usage){.needs_memory = true, .read_in_place = true};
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
            sum->read_in_place |= use.read_in_place;
            note_rounds(self, *user, op, rounds, all);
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
    if (op->op == OP_MUL && op->dtype == REEL_I64 && op->in[1]->op != OP_CONSTANT)
        return 3; /* of halves */
    return op->op == OP_CHECK ? 2 : cost != COST_FREE;
}

static bool mixes_orders(const node *op)
{
    bool transposed = false, straight = false;
    for (int i = 0; i < op->in_count; i++) {
        if (!keeps_positions(op, op->in[i]) || !keeps_positions(op, view_base(op->in[i])))
            continue;
        transposed |= is_transposed_view(op->in[i]);
        straight |= view_step(op->in[i]) == 1;
    }
    return transposed && straight;
}

static expression expression_of(const plan *self, const node *op, const expression *all)
{
    const bool picks = op->op == OP_GATHER && (node_elements(op) <= node_elements(op->in[0]) ||
                                               op->in[0]->op == OP_VARIABLE);
    expression whole = {.ops = cost_of(op), .gathers = picks, .mixes_orders = mixes_orders(op)};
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
        whole.mixes_orders |= part->mixes_orders;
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

/* Whether one kernel sums its columns and a later one uses it again, as in a batch norm's backward.
 * Storing any other value is often free, since its readers join its kernel. */
static bool outlasts_sums(const usage *use)
{
    return use->summed && use->first_wait;
}

/* Counts once what several operands share at the same position. `seen` is by node id. */
static int distinct_ops(const plan *self, const node *op, const expression *all, const node **seen,
                        const node *root)
{
    if (seen[op->id] == root || self->values[op->id].stored)
        return 0;
    seen[op->id] = root;
    int ops = node_class(op) == CLASS_VIEW ? 0 : cost_of(op);
    ops += op->op == OP_GATHER; /* for its address */
    for (int i = 0; i < op->in_count; i++) {
        const node *input = op->in[i], *base = view_base(input);
        if (keeps_positions(op, input) &&
            (node_class(input) == CLASS_POINTWISE || input->op == OP_RESHAPE))
            ops += distinct_ops(self, input, all, seen, root);
        else if (!self->values[base->id].stored)
            ops += all[base->id].ops;
    }
    return ops;
}

static bool widens(const node *op)
{
    return op->op == OP_CAST && node_bytes(op) > node_bytes(op->in[0]);
}

/* A cast to a wider type is no reason to store it so. */
static int readers_beyond_widening(const plan *self, const node *op)
{
    int readers = 0;
    FOR_EACH (user, self->values[op->id].users)
        readers += widens(*user) || node_class(*user) == CLASS_VIEW
                       ? readers_beyond_widening(self, *user)
                       : 1;
    return readers;
}

/* Storing costs a write and a read by each later kernel, which otherwise reads the operands. Those
 * for each channel hardly count. */
static bool is_cheaper_to_reread(const node *op, const usage *use, const expression *work)
{
    const double kernels = use->first_wait < use->last_wait ? 2 : 1;
    return kernels * bytes_read(work, op) > (kernels + 1.25) * node_bytes(op) ||
           (work->ops > MOST_REPEATED_OPS && dtype_is_narrow(op->dtype));
}

/* The convolution that `op` adds to an earlier term, if the sum then waits for a later op. As its
 * epilogue the sum moves no more bytes, and its terms die at once. Matmuls are joined instead. */
static const node *last_term_so_far(const plan *self, const node *op, const expression *work)
{
    const value_plan *its = &self->values[op->id];
    if (op->op != OP_ADD || its->users.count != 1 || its->users.items[0]->op != OP_ADD)
        return NULL;
    const node *total = its->users.items[0], *next = view_base(total->in[total->in[0] == op]);
    const node *last = op->in[op->in[1]->id > op->in[0]->id];
    int dying = 0;
    for (int i = 0; i < work->leaf_count; i++)
        dying += node_bytes(work->leaves[i]) >= node_bytes(op) &&
                 self->values[work->leaves[i]->id].users.count == 1;
    const bool waits = dying > 1 && is_opaque(next) && next->id > op->id;
    return waits && node_attributes(last) == ATTRIBUTES_CONVOLUTION &&
                   shape_equal(last->shape, op->shape) &&
                   provider_of(last)->takes_epilogue(self->options, last)
               ? last
               : NULL;
}

static bool is_worth_storing(const plan *self, const node *op, const usage *all,
                             const expression *work)
{
    const usage *use = &all[op->id];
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
    if (outlasts_sums(use))
        return readers_beyond_widening(self, op) > 1 && is_cheaper_to_reread(op, use, work);
    /* Storing costs a write and a read; computing it again costs the reads of its operands. */
    return use->readers > 1 && (work->ops > MOST_SHARED_OPS || work->mixes_orders ||
                                bytes_read(work, op) > 1.75 * node_bytes(op));
}

void choose_stored_values(plan *self)
{
    find_users(self);
    find_band_sums(self);
    arena *scratch = arena_child(self->memory);
    const usage *uses = find_usage(self, scratch);
    expression *work = NEW_ARRAY(scratch, expression, self->graph->nodes.count);
    const node **seen = NEW_ARRAY(scratch, const node *, self->graph->nodes.count);
    FOR_EACH (at, self->graph->nodes) {
        const node *op = *at;
        value_plan *its = &self->values[op->id];
        if (node_class(op) == CLASS_VIEW)
            continue;
        its->stored = !is_generated(self, op);
        if (its->stored)
            continue;
        work[op->id] = expression_of(self, op, work);
        /* What is worth storing is stored before it is widened. */
        if (widens(op) && node_class(op->in[0]) == CLASS_POINTWISE && !uses[op->id].needs_memory &&
            !outlasts_sums(&uses[op->id]) && uses[op->id].last_phase == op->in[0]->phase &&
            is_worth_storing(self, op, uses, &work[op->id])) {
            self->values[op->in[0]->id].stored = true;
            work[op->id] = expression_of(self, op, work);
        }
        if (outlasts_sums(&uses[op->id]))
            work[op->id].ops = distinct_ops(self, op, work, seen, op);
        its->ops = work[op->id].ops;
        its->adds_up = last_term_so_far(self, op, &work[op->id]);
        its->stored = its->adds_up || uses[op->id].needs_memory ||
                      node_class(op) == CLASS_REDUCTION || is_copy(op) ||
                      (self->options->eager && cost_of(op) > 0) ||
                      is_worth_storing(self, op, uses, &work[op->id]);
    }
    arena_release(scratch);
    for (int id = 0; id < self->graph->nodes.count; id++)
        self->values[id].storage = self->values[id].stored ? NEW(self->memory, view) : NULL;
}
