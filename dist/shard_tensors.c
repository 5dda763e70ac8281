/* Deals out whole parameters among the ranks, for updates that need a whole tensor.
 *
 * Every rank has the all-reduced gradient. One of them, the owner, keeps the state that serves this
 * parameter alone, computes the new value and broadcasts it. */
#include "dist/rewrite.h"

/* What a node is needed for: the parameter of one graph output, counted from 1, or one of these. */
enum { NOTHING = 0, SEVERAL = -1 };

typedef struct {
    const graph *old;
    dist_plan *plan;
    int *updates; /* by id: the parameter whose new value it is, if that follows a gradient */
    int *serves;  /* by id */
    int *keeps;   /* by output: the parameter that this state is private to */
    map reads;    /* each variable's node */
} dealing;

static int joined(int a, int b)
{
    return a == NOTHING || a == b ? b : b == NOTHING ? a : SEVERAL;
}

static void find_updates(dealing *pass)
{
    const graph *old = pass->old;
    bool *follows = NEW_ARRAY(old->memory, bool, old->nodes.count);
    FOR_EACH (each, old->nodes) {
        node *op = *each;
        for (int i = 0; i < op->in_count; i++)
            follows[op->id] |= follows[op->in[i]->id] || averages_gradient(op->in[i]);
        if (op->op == OP_VARIABLE)
            map_set(&pass->reads, (const void *)&op->is.variable, sizeof(variable *), op);
    }
    for (int i = 0; i < old->outputs.count; i++) {
        const graph_output *output = &old->outputs.items[i];
        int id = output->value->id;
        if (is_parameter(output->variable) && follows[id])
            pass->updates[id] = joined(pass->updates[id], i + 1);
    }
}

/* Those who read a new value get the broadcast one, so they make no demand on what led to it. */
static void trace_needs(const dealing *pass)
{
    const graph *old = pass->old;
    for (int id = 0; id < old->nodes.count; id++)
        pass->serves[id] = NOTHING;
    for (int i = 0; i < old->outputs.count; i++) {
        int *need = &pass->serves[old->outputs.items[i].value->id];
        *need = joined(*need, pass->keeps[i]);
    }
    for (int id = old->nodes.count - 1; id >= 0; id--) {
        const node *op = old->nodes.items[id];
        if (pass->updates[id] || node_class(op) == CLASS_COLLECTIVE)
            pass->serves[id] = pass->updates[id] ? pass->updates[id] : SEVERAL;
        for (int i = 0; i < op->in_count; i++)
            pass->serves[op->in[i]->id] = joined(pass->serves[op->in[i]->id], pass->serves[id]);
    }
}

static int private_to(const dealing *pass, const graph_output *output)
{
    const variable *state = output->variable;
    if (!state || (state->kind != VARIABLE_STATE && state->kind != VARIABLE_TRANSIENT))
        return SEVERAL;
    const node *read = map_find(&pass->reads, (const void *)&state, sizeof state);
    int parameter = read ? pass->serves[read->id] : SEVERAL;
    return parameter > 0 && node_elements(read) > 1 ? parameter : SEVERAL;
}

/* State that all ranks turn out to keep may in turn need more of it. */
static void find_private_state(const dealing *pass)
{
    const graph *old = pass->old;
    for (int i = 0; i < old->outputs.count; i++)
        pass->keeps[i] = old->outputs.items[i].variable ? NOTHING : SEVERAL;
    for (bool changed = true; changed;) {
        changed = false;
        trace_needs(pass);
        for (int i = 0; i < old->outputs.count; i++) {
            int found = joined(pass->keeps[i], private_to(pass, &old->outputs.items[i]));
            changed |= found != pass->keeps[i];
            pass->keeps[i] = found;
        }
    }
}

/* By parameter: its owner, or -1 if it has neither state nor heavy work to save. */
static int *choose_owners(const dealing *pass)
{
    const graph *old = pass->old;
    bool *worth_it = NEW_ARRAY(old->memory, bool, old->outputs.count + 1);
    for (int i = 0; i < old->outputs.count; i++)
        if (pass->keeps[i] > 0)
            worth_it[pass->keeps[i]] = true;
    FOR_EACH (each, old->nodes)
        if (node_class(*each) == CLASS_OPAQUE && pass->serves[(*each)->id] > 0)
            worth_it[pass->serves[(*each)->id]] = true;

    int *owners = NEW_ARRAY(old->memory, int, old->outputs.count + 1);
    int64_t *loads = NEW_ARRAY(old->memory, int64_t, pass->plan->sharers.count);
    for (int parameter = 1; parameter <= old->outputs.count; parameter++) {
        int lightest = 0;
        for (int rank = 1; worth_it[parameter] && rank < pass->plan->sharers.count; rank++)
            lightest = loads[rank] < loads[lightest] ? rank : lightest;
        owners[parameter] = worth_it[parameter] ? lightest : -1;
        if (worth_it[parameter])
            loads[lightest] += node_elements(old->outputs.items[parameter - 1].value);
    }
    return owners;
}

/* By id: the shard that a variable's node reads instead. Only its owner's has elements. */
static variable **declare_shards(const dealing *pass, const int *owners)
{
    const graph *old = pass->old;
    variable **shards = NEW_ARRAY(old->memory, variable *, old->nodes.count);
    for (int i = 0; i < old->outputs.count; i++) {
        variable *state = old->outputs.items[i].variable;
        if (pass->keeps[i] <= 0)
            continue;
        const node *read = map_find(&pass->reads, (const void *)&state, sizeof state);
        int64_t length =
            owners[pass->keeps[i]] == sharer_place(pass->plan) ? node_elements(read) : 0;
        shards[read->id] = declare_stretch(pass->plan, state, 0, length);
    }
    return shards;
}

static node *read_shard(graph *into, const node *read, variable *shard)
{
    if (!shard->shape.sizes[0])
        return node_full(into, read->dtype, read->shape, 0);
    return node_reshape(node_variable(into, shard), read->shape);
}

static const graph *rewrite(const dealing *pass, const int *owners)
{
    const graph *old = pass->old;
    graph *into = graph_like(old);
    node **renamed = NEW_ARRAY(old->memory, node *, old->nodes.count);
    variable **shards = declare_shards(pass, owners);
    FOR_EACH (each, old->nodes) {
        int id = (*each)->id, parameter = pass->updates[id];
        graph_stamp_like(into, *each);
        renamed[id] = shards[id] ? read_shard(into, *each, shards[id])
                                 : graph_copy_renamed(into, *each, renamed);
        if (parameter > 0 && owners[parameter] >= 0)
            renamed[id] = node_among(node_broadcast(renamed[id], owners[parameter]),
                                     pass->plan->sharers, FOR_UPDATE);
    }
    graph_copy_outputs(into, old, renamed);
    for (int i = 0; i < old->outputs.count; i++) {
        graph_output *output = &into->outputs.items[i];
        if (pass->keeps[i] <= 0)
            continue;
        const node *read =
            map_find(&pass->reads, (const void *)&output->variable, sizeof(variable *));
        graph_stamp_like(into, output->value);
        output->variable = shards[read->id];
        output->value = node_slice(flattened(output->value), 0, size_of(0),
                                   size_of(output->variable->shape.sizes[0]), 1);
    }
    return into;
}

const graph *dist_shard_tensors(const graph *joint, dist_plan *plan)
{
    if (plan->sharers.count == 1 || plan->shard_weights)
        return joint;
    dealing pass = {.old = joint,
                    .plan = plan,
                    .updates = NEW_ARRAY(joint->memory, int, joint->nodes.count),
                    .serves = NEW_ARRAY(joint->memory, int, joint->nodes.count),
                    .keeps = NEW_ARRAY(joint->memory, int, joint->outputs.count),
                    .reads = {.memory = joint->memory}};
    find_updates(&pass);
    find_private_state(&pass);
    return rewrite(&pass, choose_owners(&pass));
}
