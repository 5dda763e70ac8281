/* Mixed precision, as torch.autocast means it. The tape is replayed: each op's rule in core/ops.def
 * narrows or widens its operands, and the builder promotes whatever their results meet. */
#include "aot/aot.h"
#include "core/attributes.h"
#include "core/build.h"

typedef struct {
    graph *into;
    reel_dtype precision;
    node **renamed;
    const bool *in_optimizer; /* by old id: follows a gradient and feeds no loss */
    const node **stands_for;  /* by old id: the value whose gradient a placeholder is */
    node *const *operands;    /* of the scan whose body this is, or NULL */
} replay;

/* Never shared between uses, so that each use's gradient is widened before they are added. */
static node *autocast(node *x, reel_dtype dtype)
{
    node cast = {.op = OP_CAST, .dtype = dtype, .in = &x, .in_count = 1, .is.cast = CAST_AUTOCAST};
    return x->dtype == dtype ? x : node_make(x->graph, cast);
}

static bool is_mixed(const replay *state, const node *old)
{
    return state->precision != REEL_F32 && !old->without_autocast && !state->in_optimizer[old->id];
}

static autocast_rule rule_for(const replay *state, const node *old)
{
    autocast_rule rule = op_table[old->op].autocast;
    bool eligible = is_mixed(state, old) && dtype_is_real(old->dtype) && old->dtype != REEL_F64;
    return eligible || rule == AUTOCAST_FOLLOWS ? rule : AUTOCAST_KEEPS;
}

/* The operand as the op was given it, if the op is one whose builder will promote it anew. */
static const node *before_promotion(const node *old, int input)
{
    const node *x = old->in[input];
    bool promotes = old->op == OP_CAT ||
                    (node_class(old) == CLASS_POINTWISE && old->in_count > 1) ||
                    (op_table[old->op].autocast == AUTOCAST_PROMOTES && dtype_is_real(x->dtype));
    return promotes && x->op == OP_CAST && x->is.cast == CAST_PROMOTION ? x->in[0] : x;
}

/* A number takes its dtype from what it meets. */
static node *widened(node *x)
{
    bool number = x->op == OP_CONSTANT && x->is.constant.weak;
    return dtype_is_narrow(x->dtype) && !number ? node_convert(x, REEL_F32) : x;
}

/* Fills `in` with the operands that the rule asks for. False if they have the dtypes that the op
 * was given when it was recorded, so that it stays as it is. */
static bool convert_operands(const replay *state, const node *old, node **in)
{
    autocast_rule rule = rule_for(state, old);
    int narrowed = rule == AUTOCAST_NARROWS_3 ? 3 : rule == AUTOCAST_NARROWS_2 ? 2 : 0;
    bool changed = false, mismatched = false;
    for (int i = 0; i < old->in_count; i++) {
        const node *given = rule == AUTOCAST_KEEPS ? old->in[i] : before_promotion(old, i);
        in[i] = state->renamed[given->id];
        if (i < narrowed)
            in[i] = autocast(in[i], state->precision);
        else if (narrowed || rule == AUTOCAST_KEEPS)
            in[i] = node_convert(in[i], given->dtype);
        else if (rule == AUTOCAST_WIDENS)
            in[i] = widened(in[i]);
        changed |= in[i]->dtype != given->dtype;
        mismatched |= dtype_is_real(in[i]->dtype) && in[i]->dtype != in[0]->dtype;
    }
    if (rule == AUTOCAST_PROMOTES && mismatched && dtype_is_narrow(in[0]->dtype)) {
        in[0] = widened(in[0]);
        return true;
    }
    for (int i = 0; !changed && i < old->in_count; i++)
        if (before_promotion(old, i) != old->in[i])
            in[i] = node_convert(state->renamed[old->in[i]->id], old->in[i]->dtype);
    return changed;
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
    case OP_SCATTER_ADD:
        return node_scatter(old->op, in[0], old->is.axis, in[1], in[2]);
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

typedef struct {
    reel_dtype precision;
    node *const *operands;
    int carries;
} scan_context;

static graph *replay_graph(const graph *tape, const scan_context *within);

static const graph *replay_body(const graph *body, void *within)
{
    return replay_graph(body, within);
}

/* The carries keep the dtypes that were recorded, and all else follows the body. */
static node *replay_scan(const replay *state, const node *old, node **in)
{
    scan_context within = {state->in_optimizer[old->id] ? REEL_F32 : state->precision, in,
                           old->is.scan->carries};
    for (int i = 0; i < within.carries; i++)
        in[i] = node_convert(in[i], old->in[i]->dtype);
    node scan = *old;
    scan.in = in;
    attributes_replace_bodies(&scan, state->into->memory, replay_body, &within);
    return node_make(state->into, scan);
}

static node *replay_node(const replay *state, const node *old)
{
    graph *into = state->into;
    node **in = graph_renamed_inputs(into, old, state->renamed);
    const node *value = state->stands_for[old->id];
    if (value && value->id < old->id)
        return node_argument(into, old->is.number, state->renamed[value->id]->dtype, old->shape);
    if (old->op == OP_ARGUMENT && old->is.number >= 0 && state->operands)
        return node_argument(into, old->is.number, state->operands[old->is.number]->dtype,
                             old->shape);
    if (old->op == OP_SCAN)
        return replay_scan(state, old, in);
    if (old->op == OP_RESULT)
        return node_result_of(in[0], old->is.number);
    if (old->op == OP_IF_F16)
        return in[state->precision == REEL_F16 ? 0 : 1];
    if (old->op == OP_CAST_LIKE) {
        node *cast = node_cast(in[0], in[1]->dtype);
        if (cast->op == OP_CAST && cast->dtype != old->dtype)
            cast->is.cast = CAST_AUTOCAST;
        return cast;
    }
    if (old->op == OP_CAST && old->is.cast == CAST_MAY_WIDEN && is_mixed(state, old))
        return node_cast(in[0], REEL_F32);
    if (old->op == OP_CAST && old->is.cast == CAST_MAY_NARROW && is_mixed(state, old))
        return node_cast(in[0], state->precision);
    bool changed = convert_operands(state, old, in);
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

static graph *replay_graph(const graph *tape, const scan_context *within)
{
    const reel_dtype precision = within->precision;
    replay state = {
        .into = graph_like(tape),
        .precision = dtype_is_half(precision) ? precision : REEL_F32,
        .renamed = NEW_ARRAY(tape->memory, node *, tape->nodes.count),
        .operands = within->operands,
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
    for (int i = 0; i < (within->operands ? within->carries : tape->outputs.count); i++) {
        node **value = &state.into->outputs.items[i].value;
        state.into->scope = (*value)->scope;
        *value = node_convert(*value, tape->outputs.items[i].value->dtype);
    }
    return state.into;
}

graph *aot_autocast(const graph *tape, reel_dtype precision)
{
    return replay_graph(tape, &(scan_context){.precision = precision});
}
