/* Requests for gradients, and derivatives of one's own. aot/ expands both. */
#include "autograd/record.h"

/* The value of x that y can have read. */
static node *value_seen_by(const node *y, reel_tensor *x)
{
    if (x->source)
        return x->source;
    const reading *at = x->latest;
    while (at->value->id > y->id && at->earlier)
        at = at->earlier;
    return at->value->id <= y->id ? at->value : x->latest->value;
}

reel_tensor *tape_local_grad(reel_tensor *y, reel_tensor *upstream, reel_tensor *x)
{
    call op = CALL("grad", y, upstream, x);
    if (!call_real(&op, y) || !call_real(&op, x) || !call_fits(&op, upstream, tensor_shape(y)))
        return NULL;
    node *value = tensor_read(y);
    node *seen = value ? value_seen_by(value, x) : NULL;
    if (seen && map_find(&op.tape->inlined_in_masks, &seen->id, sizeof seen->id))
        return call_fail(&op,
                         "an attention computes x as part of its mask, so no gradient passes "
                         "through x; add x in a `score` callback, or ask by what it is made of");
    return call_result(&op, value ? node_grad(value, tensor_read(upstream), seen) : NULL);
}

reel_tensor *reel_grad_with(reel_tensor *y, reel_tensor *upstream, reel_tensor *x)
{
    reel_tensor *grad = tape_local_grad(y, upstream, x);
    bool shared = grad && x->source && x->source->op == OP_VARIABLE &&
                  x->source->is.variable->kind == VARIABLE_PARAMETER;
    int ranks = shared ? tape_rank_count(x->tape) : 1;
    return ranks > 1 ? reel_div_scalar(tape_sum_over_ranks(grad), ranks) : grad;
}

reel_tensor *reel_grad(reel_tensor *loss, reel_tensor *x)
{
    call op = CALL("grad", loss, x);
    if (!op.tape || !call_real(&op, loss) || !call_real(&op, x) ||
        !call_require(&op, tensor_has_one_element(loss),
                      "the loss must have one element; reduce it, or use reel_grad_with"))
        return NULL;
    return reel_grad_with(loss, reel_scalar(op.tape, 1), x);
}

reel_tensor *reel_detach(reel_tensor *x)
{
    call op = CALL("detach", x);
    return op.tape ? call_result(&op, node_detach(tensor_read(x))) : NULL;
}

static reel_tensor *placeholder_for(reel_tensor *y, int number)
{
    call op = CALL("custom_grad", y);
    if (!call_real(&op, y) || !tensor_read(y))
        return NULL;
    return call_result(&op,
                       node_argument(op.tape->graph, number, reel_dtype_of(y), tensor_shape(y)));
}

reel_tensor *tensor_upstream(reel_tensor *y)
{
    return placeholder_for(y, ARGUMENT_UPSTREAM);
}

reel_tensor *tensor_routed_upstream(reel_tensor *y)
{
    return placeholder_for(y, ARGUMENT_ROUTED_UPSTREAM);
}

reel_tensor *tensor_derive(reel_tensor *y, reel_tensor *upstream, reel_tensor *x, reel_tensor *dx)
{
    call op = CALL("custom_grad", y, upstream, x, dx);
    if (!op.tape)
        return NULL;
    node *pair[] = {tensor_read(x), tensor_read(dx)};
    return call_result(&op, node_custom_grad(tensor_read(y), tensor_read(upstream), pair, 1));
}

reel_tensor *reel_custom_grad(reel_tensor *y, reel_tensor *const *inputs, int count,
                              reel_derivative *derivative, void *user)
{
    call op = CALL("custom_grad", y);
    if (!y) {
        tape_require(inputs && count > 0 ? reel_tape_of(inputs[0]) : NULL, false, op.name,
                     "y is NULL");
        return NULL;
    }
    if (!call_require(&op, inputs && count > 0 && derivative, "it needs inputs and a derivative"))
        return NULL;
    node *value = tensor_read(y);
    node **pairs = NEW_ARRAY(&op.tape->memory, node *, 2 * (size_t)count);
    for (int i = 0; pairs && i < count; i++) {
        call with_input = CALL(op.name, y, inputs[i]);
        if (call_real(&with_input, inputs[i]))
            pairs[2 * (size_t)i] = tensor_read(inputs[i]);
    }
    node *upstream = tensor_read(tensor_upstream(y));
    for (int i = 0; i < count && tape_ready(op.tape); i++) {
        /* A tensor of its own each time, since the derivative may write to it. */
        reel_tensor *dx = derivative(call_result(&op, upstream), i, user);
        call with_result = CALL(op.name, inputs[i], dx);
        if (call_real(&with_result, dx) && call_fits(&with_result, inputs[i], tensor_shape(dx)))
            pairs[2 * (size_t)i + 1] = tensor_read(dx);
    }
    return tape_ready(op.tape) ? call_result(&op, node_custom_grad(value, upstream, pairs, count))
                               : NULL;
}

static bool passes_gradient(const node *op, int input)
{
    switch (op->op) {
    case OP_DETACH:
        return false;
    case OP_CAST_LIKE:
        return input == 0;
    case OP_CUSTOM_GRAD:
        return input >= 2 && input % 2 == 0;
    default:
        /* An op with several results has the dtype of the first alone. */
        return node_is_tuple(op->in[input]) || dtype_is_real(op->in[input]->dtype);
    }
}

const bool *tape_params_used_by(reel_tensor *y)
{
    const node *value = tensor_read(y);
    if (!value)
        return NULL;
    reel_tape *tape = y->tape;
    bool *reached = NEW_ARRAY(&tape->memory, bool, tape->graph->nodes.count);
    bool *used = NEW_ARRAY(&tape->memory, bool, tape->parameters.count);
    if (!tape_ready(tape))
        return NULL;
    reached[value->id] = true;
    for (int id = value->id; id >= 0; id--) {
        const node *op = tape->graph->nodes.items[id];
        for (int i = 0; reached[id] && i < op->in_count; i++)
            reached[op->in[i]->id] |= passes_gradient(op, i);
    }
    for (int i = 0; i < tape->parameters.count; i++)
        used[i] = reached[tape->parameters.items[i]->source->id];
    return used;
}
