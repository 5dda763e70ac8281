/* Mixed precision, as torch.autocast means it. The tape is replayed: products get 16-bit operands,
 * and the builder promotes whatever their results meet. */
#include "aot/aot.h"
#include "core/attributes.h"
#include "core/build.h"

typedef struct {
    graph *into;
    reel_dtype precision;
    node **renamed;
    const bool *in_optimizer; /* by old id: follows a gradient and feeds no loss */
    const node **stands_for;  /* by old id: the value whose gradient a placeholder is */
} replay;

/* Never shared between uses, so that each use's gradient is widened before they are added. */
static node *autocast(node *x, reel_dtype dtype)
{
    node cast = {.op = OP_CAST, .dtype = dtype, .in = &x, .in_count = 1, .is.cast = CAST_AUTOCAST};
    return x->dtype == dtype ? x : node_make(x->graph, cast);
}

static int narrowed_operands(const replay *state, const node *old)
{
    if (state->precision == REEL_F32 || old->dtype != REEL_F32 || state->in_optimizer[old->id])
        return 0;
    autocast_rule rule = op_table[old->op].autocast;
    return rule == AUTOCAST_NARROWS_3 ? 3 : rule == AUTOCAST_NARROWS_2 ? 2 : 0;
}

/* A body keeps its precision, but its tape ops must be resolved too. */
static const graph *resolve_body(const graph *body, void *unused)
{
    (void)unused;
    return aot_autocast(body, REEL_F32);
}

static node *infer_again(graph *into, const node *old, node **in)
{
    node description = *old;
    description.in = in;
    switch (old->op) {
    case OP_WHERE:
        return node_where(in[0], in[1], in[2]);
    case OP_CAT:
        return node_cat(in, old->in_count, old->is.axis);
    case OP_SCATTER:
        return node_scatter(OP_SCATTER, in[0], old->is.axis, in[1], in[2]);
    case OP_RESULT:
        return node_result_of(in[0], old->is.number);
    case OP_GRAD:
        return node_convert(node_make(into, description), old->dtype);
    case OP_PAD:
        description.is.window.fill = scalar_cast(old->is.window.fill, old->dtype, in[0]->dtype);
        break;
    default:
        if (op_table[old->op].autocast >= AUTOCAST_NARROWS_2)
            description.dtype = in[0]->dtype;
        if (node_class(old) == CLASS_POINTWISE && old->in_count == 2)
            return node_binary(old->op, in[0], in[1]);
    }
    return node_make(into, description);
}

static node *replay_node(const replay *state, const node *old)
{
    graph *into = state->into;
    node **in = graph_renamed_inputs(into, old, state->renamed);
    const node *value = state->stands_for[old->id];
    if (value && value->id < old->id)
        return node_argument(into, old->is.number, state->renamed[value->id]->dtype, &old->shape);
    if (old->op == OP_IF_F16)
        return in[state->precision == REEL_F16 ? 0 : 1];
    if (old->op == OP_CAST_LIKE) {
        node *cast = node_cast(in[0], in[1]->dtype);
        if (cast->op == OP_CAST && cast->dtype != old->dtype)
            cast->is.cast = CAST_AUTOCAST;
        return cast;
    }
    int narrowed = narrowed_operands(state, old);
    bool changed = false;
    for (int i = 0; i < old->in_count; i++) {
        if (i < narrowed)
            in[i] = autocast(in[i], state->precision);
        else if (op_table[old->op].autocast != AUTOCAST_FOLLOWS)
            in[i] = node_convert(in[i], old->in[i]->dtype);
        changed |= in[i]->dtype != old->in[i]->dtype;
    }
    node *made = changed ? infer_again(into, old, in) : graph_copy(into, old, in);
    attributes_replace_bodies(made, into->memory, resolve_body, NULL);
    return made;
}

/* An optimizer's own products stay as recorded, as they do outside a torch.autocast block. */
static const bool *find_optimizer(const graph *tape)
{
    bool *feeds_loss = NEW_ARRAY(tape->memory, bool, tape->nodes.count);
    bool *follows = NEW_ARRAY(tape->memory, bool, tape->nodes.count);
    FOR_EACH (item, tape->nodes) {
        const node *op = *item;
        if (op->op == OP_GRAD)
            feeds_loss[op->in[0]->id] = follows[op->id] = true;
        for (int i = 0; i < op->in_count; i++)
            follows[op->id] |= follows[op->in[i]->id];
    }
    graph_mark_ancestors(tape, feeds_loss);
    for (int id = 0; id < tape->nodes.count; id++)
        follows[id] &= !feeds_loss[id];
    return follows;
}

graph *aot_autocast(const graph *tape, reel_dtype precision)
{
    replay state = {
        .into = graph_like(tape),
        .precision = dtype_is_half(precision) ? precision : REEL_F32,
        .renamed = NEW_ARRAY(tape->memory, node *, tape->nodes.count),
        .in_optimizer = find_optimizer(tape),
        .stands_for = NEW_ARRAY(tape->memory, const node *, tape->nodes.count),
    };
    FOR_EACH (item, tape->nodes)
        if ((*item)->op == OP_CUSTOM_GRAD)
            state.stands_for[(*item)->in[1]->id] = (*item)->in[0];
    FOR_EACH (item, tape->nodes) {
        state.into->scope = (*item)->scope;
        state.renamed[(*item)->id] = replay_node(&state, *item);
    }
    graph_copy_outputs(state.into, tape, state.renamed);
    for (int i = 0; i < tape->outputs.count; i++) {
        node **value = &state.into->outputs.items[i].value;
        state.into->scope = (*value)->scope;
        *value = node_convert(*value, tape->outputs.items[i].value->dtype);
    }
    return state.into;
}
