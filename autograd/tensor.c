/* Tensors over a pure graph: reading through a chain of views, and writing back up it. */
#include "autograd/record.h"

#include <inttypes.h>

static bool set_latest(reel_tensor *x, node *value)
{
    reading next = {value, x->latest};
    const reading *kept = value ? arena_copy(&x->tape->memory, &next, sizeof next) : NULL;
    if (!tape_ready(x->tape) || !kept)
        return false;
    x->latest = kept;
    return true;
}

static bool within_limits(const call *op, const node *value)
{
    double elements = 1;
    for (int axis = 0; axis < value->shape->rank; axis++) {
        int64_t most = size_most(value->shape->sizes[axis]);
        elements *= most > 1 ? (double)most : 1;
    }
    return call_require(op, elements <= (double)REEL_MAX_ELEMENTS,
                        "the result has %.3g elements, and the limit is %" PRId64, elements,
                        REEL_MAX_ELEMENTS) &&
           call_require(op, value->id < REEL_MAX_NODES,
                        "the tape has reached its limit of %d primitive ops", REEL_MAX_NODES);
}

reel_tensor *call_result(const call *op, node *value)
{
    if (!tape_ready(op->tape) || !value || !within_limits(op, value))
        return NULL;
    reel_tensor *x = NEW(&op->tape->memory, reel_tensor);
    if (!tape_ready(op->tape))
        return NULL;
    *x = (reel_tensor){.tape = op->tape, .base = x, .made_in = op->tape->scan};
    return set_latest(x, value) ? x : NULL;
}

static node *zero_for(const node *x)
{
    if (x->dtype == REEL_BOOL)
        return node_full(x->graph, REEL_BOOL, &(shape){0}, 0);
    return node_integer(x->graph, 0);
}

static node *read_view(const view_step *view, node *parent)
{
    switch (view->kind) {
    case VIEW_RESHAPE:
        return node_reshape(parent, &view->shape);
    case VIEW_PERMUTE:
        return node_permute(parent, view->order);
    case VIEW_EXPAND:
        return node_expand(parent, &view->shape);
    case VIEW_SLICE:
        return node_slice(parent, view->axis, view->start, view->shape.sizes[view->axis],
                          view->step);
    case VIEW_INDEX:
        return node_gather(parent, view->axis, view->selector);
    case VIEW_MASK:
        return parent ? node_where(view->selector, parent, zero_for(parent)) : NULL;
    }
    return NULL;
}

node *tensor_read(reel_tensor *x)
{
    if (!x)
        return NULL;
    /* Chains can be as long as a user's loop, so walk them without recursion. */
    reel_tensor *at = x;
    for (; at->parent && at->base_seen != x->base->latest; at = at->parent)
        at->parent->child = at;
    while (at != x) {
        at = at->child;
        if (!set_latest(at, read_view(at->view, at->parent->latest->value)))
            return NULL;
        at->base_seen = x->base->latest;
    }
    return x->latest->value;
}

reel_tensor *tensor_view(const call *op, reel_tensor *parent, const view_step *step)
{
    if (!tape_ready(op->tape))
        return NULL;
    reel_tensor *x = call_result(op, read_view(step, tensor_read(parent)));
    const view_step *kept = x ? arena_copy(&op->tape->memory, step, sizeof *step) : NULL;
    if (!tape_ready(op->tape) || !kept)
        return NULL;
    x->base = parent->base;
    x->base_seen = parent->base->latest;
    x->parent = parent;
    x->view = kept;
    return x;
}

static node *undo_permute(node *value, const view_step *view)
{
    int8_t inverse[REEL_MAX_RANK];
    for (int axis = 0; axis < view->shape.rank; axis++)
        inverse[view->order[axis]] = (int8_t)axis;
    return node_permute(value, inverse);
}

static node *write_slice(node *parent, const view_step *view, node *value)
{
    if (shape_equal(parent->shape, &view->shape))
        return value;
    graph *into = parent->graph;
    node *steps = node_binary(OP_MUL, node_iota(into, &view->shape, view->axis),
                              node_integer(into, view->step));
    node *index = node_binary(OP_ADD, steps, node_size(into, view->start));
    return node_scatter(OP_SCATTER, parent, view->axis, index, value);
}

/* The parent's new value, once the view holds `value`. */
static node *write_view(const call *op, const view_step *view, node *parent, node *value)
{
    switch (view->kind) {
    case VIEW_EXPAND:
        if (!call_require(
                op, size_equal(shape_elements(&view->shape), shape_elements(parent->shape)),
                "it would write to an expanded view, whose elements repeat; write to a reel_clone"))
            return NULL;
        return node_reshape(value, parent->shape);
    case VIEW_RESHAPE:
        return node_reshape(value, parent->shape);
    case VIEW_PERMUTE:
        return undo_permute(value, view);
    case VIEW_SLICE:
        return write_slice(parent, view, value);
    case VIEW_INDEX:
        return node_scatter(OP_SCATTER, parent, view->axis, view->selector, value);
    case VIEW_MASK:
        return node_where(view->selector, value, parent);
    }
    return NULL;
}

/* As under torch.no_grad: the new value takes the old one's place, and with it its gradient. */
static node *replace_leaf(node *old, node *value)
{
    value = node_detach(value);
    if (!dtype_is_real(old->dtype))
        return value;
    node *upstream = node_argument(old->graph, ARGUMENT_UPSTREAM, old->dtype, old->shape);
    return node_custom_grad(value, upstream, (node *[]){old, upstream}, 1);
}

reel_tensor *tensor_write(const call *op, reel_tensor *x, node *value)
{
    if (!op->tape ||
        !call_require(op, !x->base->read_only,
                      "it would write to a reshape that had to copy, and so not to the tensor that "
                      "was reshaped") ||
        !call_require(op, !op->tape->in_callback, "an attention callback cannot write in place") ||
        !call_require(op,
                      !op->tape->scan || (x->base->made_in == op->tape->scan && !x->base->source),
                      "a scan's body cannot write to a variable or to a tensor from outside it; "
                      "pass that as a carry") ||
        !value || !tensor_read(x))
        return NULL;
    reel_tensor *base = x->base;
    node *old = base->latest->value;
    value = node_cast_like(value, old);
    if (value && !shape_equal(value->shape, tensor_shape(x)))
        value = node_expand(value, tensor_shape(x));
    for (reel_tensor *at = x; value && at->parent; at = at->parent)
        value = write_view(op, at->view, at->parent->latest->value, value);
    const variable *kept =
        base->source && base->source->op == OP_VARIABLE ? base->source->is.variable : NULL;
    if (kept && op->tape->update_gate)
        value = replace_leaf(old, node_where(op->tape->update_gate, value, old));
    else if (kept && kept->kind == VARIABLE_PARAMETER)
        value = replace_leaf(old, value);
    return tape_ready(op->tape) && value && within_limits(op, value) && set_latest(base, value)
               ? x
               : NULL;
}

void tensor_detach_in_place(reel_tensor *x)
{
    if (x)
        set_latest(x->base, node_detach(x->base->latest->value));
}

reel_tensor *tensor_own(reel_tensor *x)
{
    return x && (x->parent || x->read_only) ? reel_clone(x) : x;
}

bool tensor_has_one_element(const reel_tensor *x)
{
    return x && size_is(shape_elements(tensor_shape(x)), 1);
}

reel_dtype reel_dtype_of(const reel_tensor *x)
{
    return x ? x->latest->value->dtype : REEL_F32;
}

reel_tape *reel_tape_of(const reel_tensor *x)
{
    return x ? x->tape : NULL;
}

const char *reel_name_of(const reel_tensor *x)
{
    if (!x || !x->source)
        return "";
    return x->source->op == OP_INPUT ? x->source->is.name : x->source->is.variable->name;
}

const char *reel_describe(const reel_tensor *x)
{
    if (!x)
        return "NULL";
    text out = {.memory = &x->tape->memory};
    node_dump_type(x->latest->value, &out);
    return text_string(&out);
}
