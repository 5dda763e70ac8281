/* Shards pointwise updates among the ranks, whichever optimizer recorded them, and weights too.
 *
 * A gradient is reduce-scattered instead of all-reduced, so each rank has one part of it, flat and
 * padded to an equal length. Whatever follows pointwise is divided in the same way, up to the
 * parameter's new value, and so is the state that is written on the way. A reduction of everything,
 * such as a norm, is finished across ranks. Any other use gathers the parts.
 *
 * A sharded weight is divided from the start, and so is what is made of it alone, such as its cast
 * to 16 bits. That is then what travels. */
#include "dist/rewrite.h"

typedef struct {
    const graph *old;
    dist_plan *plan;
    graph *into;
    /* By id. */
    bool *final;          /* a parameter's new value, whose readers need it whole */
    bool *averaged;       /* follows from a gradient's sum over the ranks */
    bool *common;         /* follows from variables that all ranks have alike, and nothing else */
    bool *divided;        /* exists only in parts */
    bool *needed_divided; /* is whole, but cheaper to compute in parts than to cut up */
    const node **cast;    /* of a weight: its first cast that travels */
    node **whole, **part;
} sharding;

static int64_t part_length(const sharding *pass, const node *value)
{
    return stretch_length(pass->plan, node_elements(value));
}

static bool is_scattered(const sharding *pass, const node *op)
{
    return averages_gradient(op) && group_equal(op->is.group, pass->plan->sharers) &&
           part_length(pass, op);
}

static bool keeps_places(const node *op, const node *input)
{
    return (node_class(op) == CLASS_POINTWISE || op->op == OP_RESHAPE || averages_gradient(op)) &&
           op->op != OP_CHECK &&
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

/* A gradient that would only be gathered again, as for a matmul, is better all-reduced,
 * unless no rank may hold all gradients. */
static void choose_gradients(const sharding *pass)
{
    const node **origin = NEW_ARRAY(pass->old->memory, const node *, pass->old->nodes.count);
    FOR_EACH (each, pass->old->nodes) {
        const node *op = *each;
        if (is_scattered(pass, op)) {
            origin[op->id] = op;
            pass->divided[op->id] = true;
        }
        for (int i = 0; i < op->in_count && !pass->plan->shard_weights; i++) {
            const node *gradient = pass->final[op->in[i]->id] ? NULL : origin[op->in[i]->id];
            if (gradient && keeps_places(op, op->in[i]))
                origin[op->id] = gradient;
            else if (gradient && !reduces_all(op))
                pass->divided[gradient->id] = false;
        }
    }
}

static variable *stretch_of(const sharding *pass, const variable *whole)
{
    variable *shard = shard_of(pass->plan, whole);
    return shard && !is_kept_whole(shard) ? shard : NULL;
}

static void divide_variable(const sharding *pass, variable *whole, const node *value)
{
    int64_t length = part_length(pass, value);
    if (length)
        declare_stretch(pass->plan, whole, length * sharer_place(pass->plan), length);
}

static void choose_weight(const sharding *pass, variable *used, const node *value)
{
    if (pass->plan->shard_weights && used && (is_parameter(used) || used->position))
        divide_variable(pass, used, value);
}

static bool is_common(const sharding *pass, const variable *read)
{
    return is_parameter(read) || stretch_of(pass, read) ||
           (read->bookkeeping && !read->position && !is_random_counter(read));
}

/* Before the update a weight must not meet a rank's own batch in parts, nor grow before it travels.
 */
static bool follows_division(const sharding *pass, const node *op)
{
    bool follows = false, early = op->phase < PHASE_UPDATE;
    for (int i = 0; i < op->in_count; i++) {
        const node *input = op->in[i];
        bool divided = comes_divided(pass, input) && keeps_places(op, input);
        if (early && (divided ? dtype_bytes(op->dtype) > dtype_bytes(input->dtype)
                              : node_elements(input) > 1 && input->op != OP_CONSTANT))
            return false;
        follows |= divided;
    }
    if (averages_gradient(op))
        return follows && !group_equal(op->is.group, pass->plan->sharers) &&
               pass->averaged[op->in[0]->id];
    return follows && (pass->averaged[op->id] || pass->common[op->id]);
}

static void spread_division(const sharding *pass)
{
    FOR_EACH (each, pass->old->nodes) {
        const node *op = *each;
        bool common = op->op == OP_VARIABLE ? is_common(pass, op->is.variable)
                                            : op->op != OP_INPUT && op->op != OP_SIZE;
        pass->averaged[op->id] = averages_gradient(op);
        for (int i = 0; i < op->in_count; i++) {
            common &= pass->common[op->in[i]->id];
            pass->averaged[op->id] |= pass->averaged[op->in[i]->id];
        }
        pass->common[op->id] = common;
        pass->divided[op->id] |= op->op == OP_VARIABLE ? stretch_of(pass, op->is.variable) != NULL
                                                       : follows_division(pass, op);
    }
}

static void choose_state(const sharding *pass)
{
    FOR_EACH (output, pass->old->outputs)
        if (output->variable && !is_parameter(output->variable) &&
            comes_divided(pass, output->value) && pass->averaged[output->value->id])
            divide_variable(pass, output->variable, output->value);
}

static void spread_need(const sharding *pass)
{
    FOR_EACH (output, pass->old->outputs)
        pass->needed_divided[output->value->id] |=
            output->variable && stretch_of(pass, output->variable) &&
            node_class(output->value) == CLASS_POINTWISE && output->value->phase == PHASE_UPDATE;
    for (int id = pass->old->nodes.count - 1; id >= 0; id--) {
        const node *op = pass->old->nodes.items[id];
        bool in_update = op->phase == PHASE_UPDATE && !averages_gradient(op);
        bool in_parts = pass->divided[id] ? in_update : pass->needed_divided[id];
        for (int i = 0; in_parts && i < op->in_count; i++) {
            const node *input = op->in[i];
            pass->needed_divided[input->id] |=
                keeps_places(op, input) && node_class(input) == CLASS_POINTWISE &&
                input->op != OP_CHECK && (input->phase == PHASE_UPDATE || pass->common[input->id]);
        }
    }
}

static node *flat_and_padded(const sharding *pass, node *x)
{
    int64_t padded = part_length(pass, x) * pass->plan->sharers.count;
    node *flat = flattened(x);
    return padded == node_elements(x)
               ? flat
               : node_pad(flat, 0, size_of(0), size_of(padded), 1, (scalar){0});
}

/* This rank's part of `input`, once that is broadcast to the shape of `user`. */
static node *part_of(const sharding *pass, const node *input, const node *user)
{
    bool single = node_elements(input) == 1;
    node *part = pass->part[input->id];
    if (part && part->phase <= pass->into->phase && node_elements(input) == node_elements(user))
        return part;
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
    return node_slice(flat_and_padded(pass, whole), 0, size_of(length * sharer_place(pass->plan)),
                      size_of(length), 1);
}

static node *compute_part(const sharding *pass, const node *op)
{
    if (op->op == OP_VARIABLE)
        return node_variable(pass->into, stretch_of(pass, op->is.variable));
    if (is_scattered(pass, op)) {
        rank_group sharers = pass->plan->sharers;
        node *padded = flat_and_padded(pass, pass->whole[op->in[0]->id]);
        return node_among(node_reduce_scatter(padded, OP_SUM, sharers.count), sharers,
                          FOR_GRADIENT);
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

static node *gather(const sharding *pass, node *part, collective_purpose purpose)
{
    rank_group sharers = pass->plan->sharers;
    return node_among(node_all_gather(part, sharers.count), sharers, purpose);
}

/* Puts what changes no reduction in place of the padding. Every rank does, so that all plan their
 * memory alike. */
static node *without_padding(const sharding *pass, const node *reduction)
{
    const node *input = reduction->in[0];
    node *own = pass->part[input->id];
    int64_t length = part_length(pass, input), elements = node_elements(input);
    if (length * pass->plan->sharers.count == elements)
        return own;
    node *left = node_integer(pass->into, elements - (length * sharer_place(pass->plan)));
    node *neutral = reduction->op == OP_MAX || reduction->op == OP_MIN
                        ? node_slice(own, 0, size_of(0), size_of(1), 1)
                        : node_full(pass->into, own->dtype, &no_axes, reduction->op == OP_PRODUCT);
    return node_where(node_binary(OP_LESS, node_iota(pass->into, own->shape, 0), left), own,
                      neutral);
}

static node *reduce_across_ranks(const sharding *pass, const node *op)
{
    node *own = node_reduce(op->op, without_padding(pass, op), 1);
    /* The libraries' maxima and minima can lose a NaN. */
    node *all = op->op == OP_SUM
                    ? node_among(node_all_reduce(own, OP_SUM), pass->plan->sharers, FOR_UPDATE)
                    : node_reduce(op->op, gather(pass, own, FOR_UPDATE), 1);
    return node_reshape(all, op->shape);
}

/* The value whose gather serves this form of a weight too: what it reshapes, or an equal cast,
 * since each reader of a frozen weight has its own. */
static const node *first_with_elements_of(const sharding *pass, const node *op)
{
    if (op->op == OP_RESHAPE)
        return op->in[0];
    if (op->op != OP_CAST)
        return op;
    const node **first = &pass->cast[op->in[0]->id];
    *first = *first ? *first : op;
    return (*first)->dtype == op->dtype ? *first : op;
}

static void rewrite_divided(const sharding *pass, const node *op)
{
    bool is_weight = pass->plan->shard_weights && op->phase < PHASE_UPDATE;
    const node *first = is_weight ? first_with_elements_of(pass, op) : op;
    node *elements = pass->whole[first->id];
    pass->part[op->id] = compute_part(pass, op);
    if (first == op) {
        node *padded = gather(pass, pass->part[op->id], is_weight ? FOR_WEIGHT : FOR_UPDATE);
        elements = node_slice(padded, 0, size_of(0), shape_elements(op->shape), 1);
    }
    pass->whole[op->id] = node_reshape(elements, op->shape);
}

/* Makes both forms of a value; pruning drops the one that nothing reads. */
static void rewrite(const sharding *pass, const node *op)
{
    graph_stamp_like(pass->into, op);
    if (pass->divided[op->id]) {
        rewrite_divided(pass, op);
        return;
    }
    pass->whole[op->id] = reduces_all(op) && comes_divided(pass, op->in[0])
                              ? reduce_across_ranks(pass, op)
                              : graph_copy_renamed(pass->into, op, pass->whole);
    if (pass->needed_divided[op->id]) {
        pass->into->phase = PHASE_UPDATE;
        pass->part[op->id] = compute_part(pass, op);
    }
}

static void analyse(const sharding *pass)
{
    FOR_EACH (each, pass->old->nodes)
        if ((*each)->op == OP_VARIABLE)
            choose_weight(pass, (*each)->is.variable, *each);
    FOR_EACH (output, pass->old->outputs) {
        choose_weight(pass, output->variable, output->value);
        pass->final[output->value->id] |= is_parameter(output->variable);
    }
    choose_gradients(pass);
    spread_division(pass);
    choose_state(pass);
    spread_division(pass);
    spread_need(pass);
}

const graph *dist_shard_elements(const graph *joint, dist_plan *plan)
{
    if (plan->sharers.count == 1)
        return joint;
    arena *memory = joint->memory;
    int count = joint->nodes.count;
    sharding pass = {.old = joint,
                     .plan = plan,
                     .into = graph_like(joint),
                     .final = NEW_ARRAY(memory, bool, count),
                     .averaged = NEW_ARRAY(memory, bool, count),
                     .common = NEW_ARRAY(memory, bool, count),
                     .divided = NEW_ARRAY(memory, bool, count),
                     .needed_divided = NEW_ARRAY(memory, bool, count),
                     .cast = NEW_ARRAY(memory, const node *, count),
                     .whole = NEW_ARRAY(memory, node *, count),
                     .part = NEW_ARRAY(memory, node *, count)};
    analyse(&pass);
    FOR_EACH (each, joint->nodes)
        rewrite(&pass, *each);
    FOR_EACH (output, joint->outputs) {
        graph_output moved = {pass.whole[output->value->id], output->name, output->variable};
        if (output->variable && stretch_of(&pass, output->variable)) {
            graph_stamp_like(pass.into, output->value);
            moved.value = part_of(&pass, output->value, output->value);
            moved.variable = stretch_of(&pass, output->variable);
        }
        LIST_PUSH(memory, pass.into->outputs, moved);
    }
    return graph_trim(pass.into);
}
