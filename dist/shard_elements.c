/* Shards pointwise updates among the ranks, whichever optimizer recorded them.
 *
 * A gradient is reduce-scattered instead of all-reduced, so each rank has one part of it, flat and
 * padded to an equal length. Whatever follows pointwise is divided in the same way, up to the
 * parameter's new value, and so is the state that is written on the way. A reduction of everything,
 * such as a norm, is finished across ranks. Any other use gathers the parts. */
#include "core/integers.h"
#include "dist/rewrite.h"

enum { ALIGNED_ELEMENTS = 8 };

typedef struct {
    const graph *old;
    dist_plan *plan;
    graph *into;
    /* By id. */
    bool *final;          /* a parameter's new value, which every rank needs whole */
    bool *divided;        /* exists only in parts */
    bool *needed_divided; /* is whole, but cheaper to compute in parts than to cut up */
    node **whole, **part;
    map shards; /* by the variable that they stand for */
} sharding;

/* Of each rank's part; 0 if that would leave a rank with nothing. */
static int64_t part_length(const sharding *pass, const node *value)
{
    int64_t count = node_elements(value), ranks = pass->plan->rank_count;
    int64_t least = (count + ranks - 1) / ranks;
    int64_t aligned = round_up(least, ALIGNED_ELEMENTS);
    if (aligned * (ranks - 1) < count)
        return aligned;
    return least * (ranks - 1) < count ? least : 0;
}

static bool keeps_places(const node *op, const node *input)
{
    return (node_class(op) == CLASS_POINTWISE || op->op == OP_RESHAPE) && op->op != OP_CHECK &&
           size_equal(shape_elements(op->shape), shape_elements(input->shape));
}

static bool reduces_all(const node *op)
{
    return node_class(op) == CLASS_REDUCTION && node_elements(op) == 1;
}

static bool comes_divided(const sharding *pass, const node *input)
{
    return pass->divided[input->id] && !pass->final[input->id];
}

/* A gradient that would only be gathered again, as for a matmul, is better all-reduced. */
static void choose_gradients(const sharding *pass)
{
    const node **origin = NEW_ARRAY(pass->old->memory, const node *, pass->old->nodes.count);
    FOR_EACH (each, pass->old->nodes) {
        const node *op = *each;
        if (averages_gradient(op) && part_length(pass, op)) {
            origin[op->id] = op;
            pass->divided[op->id] = true;
        }
        for (int i = 0; i < op->in_count; i++) {
            const node *gradient = pass->final[op->in[i]->id] ? NULL : origin[op->in[i]->id];
            if (gradient && keeps_places(op, op->in[i]))
                origin[op->id] = gradient;
            else if (gradient && !reduces_all(op))
                pass->divided[gradient->id] = false;
        }
    }
}

static variable *shard_of(const sharding *pass, const variable *whole)
{
    return map_find(&pass->shards, (const void *)&whole, sizeof whole);
}

static void spread_division(const sharding *pass)
{
    FOR_EACH (each, pass->old->nodes) {
        const node *op = *each;
        if (op->op == OP_VARIABLE && shard_of(pass, op->is.variable))
            pass->divided[op->id] = true;
        for (int i = 0; i < op->in_count; i++)
            pass->divided[op->id] |= comes_divided(pass, op->in[i]) && keeps_places(op, op->in[i]);
    }
}

static void choose_state(sharding *pass)
{
    FOR_EACH (output, pass->old->outputs) {
        variable *state = output->variable;
        if (!state || state->kind == VARIABLE_PARAMETER || !comes_divided(pass, output->value))
            continue;
        int64_t length = part_length(pass, output->value);
        variable *shard =
            declare_shard(pass->plan, pass->old, state, length * pass->plan->rank, length);
        map_set(&pass->shards, (const void *)&state, sizeof state, shard);
    }
}

static void spread_need(const sharding *pass)
{
    for (int id = pass->old->nodes.count - 1; id >= 0; id--) {
        const node *op = pass->old->nodes.items[id];
        for (int i = 0; (pass->divided[id] || pass->needed_divided[id]) && i < op->in_count; i++) {
            const node *input = op->in[i];
            pass->needed_divided[input->id] |=
                keeps_places(op, input) && node_class(input) == CLASS_POINTWISE &&
                input->op != OP_CHECK && input->phase == PHASE_UPDATE;
        }
    }
}

static node *flat_and_padded(const sharding *pass, node *x)
{
    int64_t padded = part_length(pass, x) * pass->plan->rank_count;
    node *flat = flattened(x);
    return padded == node_elements(x)
               ? flat
               : node_pad(flat, 0, size_of(0), size_of(padded), 1, (scalar){0});
}

/* This rank's part of `input`, once that is broadcast to the shape of `user`. */
static node *part_of(const sharding *pass, const node *input, const node *user)
{
    bool single = node_elements(input) == 1;
    if (pass->part[input->id] && node_elements(input) == node_elements(user))
        return pass->part[input->id];
    int64_t length = part_length(pass, user);
    node *whole = pass->whole[input->id];
    if (input->op == OP_CONSTANT) { /* a view of it would no longer be weak */
        node constant = *input;
        constant.shape = &(shape){!single, {size_of(length)}};
        return graph_add(pass->into, &constant);
    }
    if (single)
        return input->shape->rank ? node_reshape(whole, &(shape){0}) : whole;
    if (node_elements(input) != node_elements(user))
        whole = node_expand(whole, user->shape);
    return node_slice(flat_and_padded(pass, whole), 0, size_of(length * pass->plan->rank),
                      size_of(length), 1);
}

static node *compute_part(const sharding *pass, const node *op)
{
    if (op->op == OP_VARIABLE)
        return node_variable(pass->into, shard_of(pass, op->is.variable));
    if (op->op == OP_ALL_REDUCE) {
        node *padded = flat_and_padded(pass, pass->whole[op->in[0]->id]);
        return marked_as(node_reduce_scatter(padded, OP_SUM, pass->plan->rank_count), FOR_GRADIENT);
    }
    if (op->op == OP_RESHAPE)
        return part_of(pass, op->in[0], op);
    node description = *op;
    description.shape = &(shape){1, {size_of(part_length(pass, op))}};
    description.in = NEW_ARRAY(pass->old->memory, node *, op->in_count);
    for (int i = 0; i < op->in_count; i++)
        description.in[i] = part_of(pass, op->in[i], op);
    return graph_add(pass->into, &description);
}

static node *gather(const sharding *pass, node *part)
{
    return marked_as(node_all_gather(part, pass->plan->rank_count), FOR_UPDATE);
}

static node *reduce_across_ranks(const sharding *pass, const node *op)
{
    const node *input = op->in[0];
    int64_t length = part_length(pass, input);
    int64_t left = node_elements(input) - length * pass->plan->rank;
    node *own = pass->part[input->id];
    if (left < length)
        own = node_slice(own, 0, size_of(0), size_of(left), 1);
    own = node_reduce(op->op, own, 1);
    /* The libraries' maxima and minima can lose a NaN. */
    node *all = op->op == OP_SUM ? marked_as(node_all_reduce(own, OP_SUM), FOR_UPDATE)
                                 : node_reduce(op->op, gather(pass, own), 1);
    return node_reshape(all, op->shape);
}

/* Makes both forms of a value; pruning drops the one that nothing reads. */
static void rewrite(const sharding *pass, const node *op)
{
    graph_stamp_like(pass->into, op);
    if (pass->divided[op->id] || pass->needed_divided[op->id])
        pass->part[op->id] = compute_part(pass, op);
    node *whole;
    if (pass->divided[op->id]) {
        node *padded = gather(pass, pass->part[op->id]);
        whole = node_reshape(node_slice(padded, 0, size_of(0), shape_elements(op->shape), 1),
                             op->shape);
    } else if (reduces_all(op) && comes_divided(pass, op->in[0])) {
        whole = reduce_across_ranks(pass, op);
    } else {
        whole = graph_copy_renamed(pass->into, op, pass->whole);
    }
    pass->whole[op->id] = whole;
}

static void analyse(sharding *pass)
{
    FOR_EACH (output, pass->old->outputs)
        pass->final[output->value->id] |=
            output->variable && output->variable->kind == VARIABLE_PARAMETER;
    FOR_EACH (shard, pass->plan->shards)
        if (!is_kept_whole(*shard))
            map_set(&pass->shards, (const void *)&(*shard)->original, sizeof(variable *), *shard);
    choose_gradients(pass);
    spread_division(pass);
    choose_state(pass);
    spread_division(pass);
    spread_need(pass);
}

const graph *dist_shard_elements(const graph *joint, dist_plan *plan)
{
    if (!plan->shard_optimizer || plan->rank_count == 1)
        return joint;
    arena *memory = joint->memory;
    int count = joint->nodes.count;
    sharding pass = {.old = joint,
                     .plan = plan,
                     .into = graph_like(joint),
                     .final = NEW_ARRAY(memory, bool, count),
                     .divided = NEW_ARRAY(memory, bool, count),
                     .needed_divided = NEW_ARRAY(memory, bool, count),
                     .whole = NEW_ARRAY(memory, node *, count),
                     .part = NEW_ARRAY(memory, node *, count),
                     .shards = {.memory = memory}};
    analyse(&pass);
    FOR_EACH (each, joint->nodes)
        rewrite(&pass, *each);
    FOR_EACH (output, joint->outputs) {
        graph_output moved = {pass.whole[output->value->id], output->name, output->variable};
        if (output->variable && shard_of(&pass, output->variable)) {
            graph_stamp_like(pass.into, output->value);
            moved.value = part_of(&pass, output->value, output->value);
            moved.variable = shard_of(&pass, output->variable);
        }
        LIST_PUSH(memory, pass.into->outputs, moved);
    }
    return graph_trim(pass.into);
}
