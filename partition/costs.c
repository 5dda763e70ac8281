/* What it costs to save each forward value, and to compute it again.
 *
 * Fusion never stores most values, so saving one costs a write and a read, and recomputing it only
 * arithmetic. But opaque ops read and write memory: what they touch in forward is written anyway,
 * and what they read in backward must be written again if it is recomputed. */
#include "core/integers.h"
#include "partition/cut.h"

#include "core/convolution.h"

#include <math.h>

/* Roughly a current GPU's: only the order of the choices depends on them. */
static const double tensor_flops_per_byte = 200;
static const double element_costs[COST_COUNT] = {[COST_SIMPLE] = 0.04,
                                                 [COST_DIVISION] = 0.04,
                                                 [COST_QUICK] = 0.4,
                                                 [COST_SLOW] = 0.4,
                                                 [COST_RANDOM] = 1};

typedef struct {
    bool stored;         /* forward writes it to memory anyway */
    bool read_whole;     /* by an opaque op of backward, or by a gather that repeats it */
    bool outlives_stage; /* a fused op reads it after a later opaque op, as in a residual stream */
    bool read_at_once;   /* by a fused op of its own stage */
    bool read_early;     /* by anything but backward */
    int stage;           /* the opaque ops on the longest path to it */
    /* Since the last values that must be saved: the opaque ops, and the values that outlive one. */
    int run, skipped;
} usage;

static bool is_free(const node *op)
{
    return node_class(op) == CLASS_VIEW || op_table[op->op].cost == COST_FREE;
}

/* A sharded weight counts as a variable here: dist/ decides later whether it is kept. */
static bool is_source(const node *op)
{
    return node_class(op) == CLASS_SOURCE || gathers_weight(op);
}

static bool ends_stage(const node *op)
{
    return is_opaque(op) && !gathers_weight(op);
}

static usage *find_stages(const graph *whole)
{
    usage *uses = NEW_ARRAY(whole->memory, usage, whole->nodes.count);
    FOR_EACH (item, whole->nodes) {
        const node *op = *item;
        int before = 0;
        for (int i = 0; i < op->in_count; i++)
            before = larger(before, uses[op->in[i]->id].stage);
        uses[op->id].stage = before + (ends_stage(op) && op->phase == PHASE_FORWARD);
    }
    return uses;
}

int graph_depth(const graph *whole)
{
    const usage *uses = find_stages(whole);
    int depth = 0;
    for (int id = 0; id < whole->nodes.count; id++)
        depth = larger(depth, uses[id].stage);
    return depth;
}

/* Such a base is stored, unless it takes next to nothing to compute. */
static bool gather_repeats(const node *user, const node *base)
{
    return user->op == OP_GATHER && base == user->in[0] && base->op != OP_CAST &&
           node_elements(user) > node_elements(base);
}

static void note_use(const node *user, const node *input, usage *uses)
{
    const usage *by = &uses[user->id];
    usage *used = &uses[input->id];
    used->read_whole |= gather_repeats(user, input);
    used->read_early |= user->phase != PHASE_BACKWARD;
    if (node_class(user) == CLASS_VIEW) {
        used->stored |= by->stored;
        used->read_whole |= by->read_whole;
        used->outlives_stage |= by->outlives_stage;
        used->read_at_once |= by->read_at_once;
    } else if (user->phase == PHASE_BACKWARD) {
        used->read_whole |= is_opaque(user);
    } else if (user->phase == PHASE_UPDATE || is_opaque(user) || gather_repeats(user, input)) {
        used->stored = true;
    } else if (used->stage > 0 && by->stage > used->stage) {
        used->outlives_stage = true;
    } else {
        used->read_at_once = true;
    }
}

/* A value that only later stages read is computed there, and so outlives nothing. */
static void settle(const node *op, usage *use)
{
    const bool in_memory = is_opaque(op) || node_class(op) == CLASS_SOURCE || op->op == OP_RESULT;
    /* What is rounded for backward alone is written in place of a product; see slopes.c. */
    use->stored |= in_memory || (op->op == OP_CAST && op->dtype == REEL_BF16 && !use->read_early);
    if (node_class(op) == CLASS_VIEW)
        return;
    use->outlives_stage &= use->stored || use->read_at_once || node_class(op) == CLASS_REDUCTION;
    use->stored |= use->outlives_stage;
}

static usage *find_usage(const graph *whole)
{
    usage *uses = find_stages(whole);
    FOR_EACH (output, whole->outputs)
        uses[output->value->id].stored = true;
    for (int id = whole->nodes.count - 1; id >= 0; id--) {
        const node *op = whole->nodes.items[id];
        settle(op, &uses[id]);
        for (int i = 0; i < op->in_count; i++)
            note_use(op, op->in[i], uses);
    }
    return uses;
}

static double flops_of(const node *op)
{
    double results = (double)node_elements(op);
    const shape *second = op->in[1]->shape;
    if (node_attributes(op) == ATTRIBUTES_CONVOLUTION)
        return convolution_flops(op);
    /* Attention has two products, at about half a matmul's rate. */
    int products = node_attributes(op) != ATTRIBUTES_ATTENTION ? 1
                   : op->is.attention->causal                  ? 2
                                                               : 4;
    double depth = (double)size_most(second->sizes[second->rank - 2]);
    for (int term = 3; op->op == OP_MATMUL && term < op->in_count; term += 2)
        depth += (double)size_most(op->in[term]->shape->sizes[0]);
    return 2 * products * results * depth;
}

static double traffic_of(const node *op)
{
    double traffic = node_bytes(op);
    for (int i = 0; i < op->in_count; i++)
        traffic += node_bytes(op->in[i]);
    return traffic;
}

static double heavy_cost(const node *op)
{
    double traffic = traffic_of(op);
    if (node_class(op) == CLASS_REDUCTION)
        return traffic;
    if (op_table[op->op].cost != COST_PRODUCT)
        return INFINITY;
    const reel_dtype dtype = op->in[0]->dtype;
    const double slowdown = dtype_is_fp8(dtype) ? 0.5 : dtype_is_half(dtype) ? 1 : 8;
    return fmax(traffic, flops_of(op) / tensor_flops_per_byte * slowdown);
}

double least_time(const node *op)
{
    if (!is_opaque(op))
        return 0;
    return op_table[op->op].cost == COST_PRODUCT ? heavy_cost(op) : traffic_of(op);
}

static double recompute_cost(const node *op, const usage *use, const cut_policy *policy)
{
    if (is_free(op) || op->op == OP_RESULT)
        return 0;
    if (node_class(op) == CLASS_SOURCE || (policy->pinned && op->id >= policy->pinned))
        return INFINITY;
    if (is_opaque(op) || node_class(op) == CLASS_REDUCTION)
        return policy->heavy ? heavy_cost(op) : INFINITY;
    double arithmetic = (double)node_elements(op) * element_costs[op_table[op->op].cost];
    return arithmetic + (use->read_whole ? 2 * node_bytes(op) : 0);
}

static double save_cost(const node *op, const usage *use, double price)
{
    if (is_free(op) || node_is_tuple(op))
        return INFINITY;
    double passes = !use->stored + !use->read_whole;
    return node_bytes(op) * (passes + (is_source(op) ? 0 : price));
}

/* Not from a small operand, such as a gate for each sample; nor through an op that is never
 * recomputed. */
static bool continues_stream(const node *op, const node *input, const cut_policy *policy)
{
    enum { SMALL = 16 }; /* times fewer elements */
    return policy->heavy || (!is_opaque(op) && node_elements(input) * SMALL > node_elements(op));
}

/* A recomputed chain is in memory all at once, which a cut cannot see. So chains are broken: at the
 * residual stream if there is one, and otherwise every so many layers. */
static bool breaks_chain(const node *op, usage *uses, const cut_policy *policy, int longest)
{
    usage *use = &uses[op->id];
    for (int i = 0; i < op->in_count; i++) {
        const node *input = op->in[i];
        use->run = larger(use->run, uses[input->id].run);
        if (continues_stream(op, input, policy))
            use->skipped = larger(use->skipped, uses[input->id].skipped);
    }
    use->run += ends_stage(op);
    use->skipped += use->outlives_stage && !is_free(op);
    if (use->skipped <= policy->skips && use->run < longest)
        return false;
    use->run = use->skipped = 0;
    return true;
}

choice_costs *price_choices(const graph *joint, const cut_policy *policy)
{
    usage *uses = find_usage(joint);
    choice_costs *costs = NEW_ARRAY(joint->memory, choice_costs, joint->nodes.count);
    int depth = graph_depth(joint);
    int longest = larger(BRANCH_DEPTH * (policy->skips + 1), (int)sqrt(depth));
    FOR_EACH (item, joint->nodes) {
        const node *op = *item;
        if (op->phase != PHASE_FORWARD)
            continue;
        /* Early values are held longest. This also lets equal layers give way one at a time. */
        double earliness = 1 - ((double)uses[op->id].stage / (depth + 1));
        costs[op->id].save = save_cost(op, &uses[op->id], policy->price * (1 + (earliness / 2)));
        costs[op->id].recompute = breaks_chain(op, uses, policy, longest)
                                      ? INFINITY
                                      : recompute_cost(op, &uses[op->id], policy);
    }
    return costs;
}
