/* Recording a graph node by node, with PyTorch's rules for views, writes and gradients.
 *
 * A view is a reel view, so a write through it reaches its base. A view that was detached, or made
 * under no_grad, is the same reel view with a mark: rules read a detached copy of it, and writes
 * still go to the storage.
 *
 * What is then written to such a view passes gradients again, as in `sum = torch.tensor(0.)`, which
 * exports as a detach, and `sum += loss`. So the view has a history: a tensor of its own that gets
 * the same writes, and whose values are never read. It only carries the gradient. */
#include "import/operator.h"

#include <string.h>

static fx_value resolve(const recorder *into, const fx_value *slots, fx_value value)
{
    if (value.kind == FX_SLOT)
        return slots[value.slot->number];
    if (value.kind == FX_LIST) {
        const fx_value *named = value.items;
        value.items = NEW_ARRAY(into->memory, fx_value, value.count);
        for (int i = 0; i < value.count; i++)
            value.items[i] = resolve(into, slots, named[i]);
    }
    return value;
}

/* Most say where a tensor lives, or which kernel PyTorch should pick. The results give `dtype`. */
static bool changes_nothing(const char *name)
{
    static const char *const names[] = {
        "dtype",         "pin_memory", "non_blocking", "cudnn_enabled", "cudnn_enable",
        "half_to_float", "implicit",   "sparse",       "sparse_grad",   "output_size"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static void check_all_read(const aten_call *op)
{
    for (int i = 0; i < op->node->arguments.count; i++) {
        const char *name = op->node->arguments.items[i].name;
        if (!op->read[i] && op->arguments[i].kind != FX_NONE && !changes_nothing(name))
            call_refuse(op, "reel lacks the form with the argument `%.50s`", name);
    }
}

static reel_tensor *conform(const aten_call *op, reel_tensor *x, const fx_type *type)
{
    if (type->shape.rank == 0 && rank_of(x) > 0)
        x = reel_reshape(x, REEL_SCALAR);
    if (reel_dtype_of(x) != type->dtype)
        x = reel_cast(x, type->dtype);
    if (!op->node->row->view)
        x = wrapped_to(x, type);
    reel_shape shape = reel_shape_of(x);
    bool same = shape.rank == type->shape.rank;
    for (int axis = 0; same && axis < shape.rank; axis++)
        same = type->symbols[axis] || shape.sizes[axis] == type->shape.sizes[axis] ||
               size_is_token(op->tape, shape.sizes[axis]);
    if (!same && !op->recorder->file_has_wrong_shapes)
        call_refuse(op, "it gives %s, but the file has another shape", reel_describe(x));
    return x;
}

static reel_tensor *same_gradient(reel_tensor *upstream, int input, void *user)
{
    (void)input;
    (void)user;
    return upstream;
}

/* The values of x, whose gradient goes to `receiver`. */
static reel_tensor *with_gradient_to(reel_tensor *x, reel_tensor *receiver)
{
    return reel_custom_grad(reel_detach(x), &receiver, 1, same_gradient, NULL);
}

reel_tensor *value_for_reading(const fx_value *value)
{
    if (value->history)
        return with_gradient_to(value->tensor, value->history);
    return value->detached ? reel_detach(value->tensor) : value->tensor;
}

/* A write that autograd does not see leaves the gradient to the tensor's earlier value. */
static fx_value write_in_place(const aten_call *op, reel_tensor *result)
{
    fx_value target = op->arguments[op->node->destination];
    if (target.kind != FX_TENSOR)
        call_refuse(op, "it writes to something that is not a tensor");
    if (target.history && !op->recorder->no_grad)
        reel_copy_(target.history, result);
    if ((target.detached || op->recorder->no_grad) && dtype_is_real(reel_dtype_of(result)))
        result = with_gradient_to(result, target.tensor);
    reel_copy_(target.tensor, result);
    return target;
}

static fx_value finish_result(const aten_call *op, fx_value result, const fx_slot *slot)
{
    const fx_node *node = op->node;
    if (result.kind == FX_NONE && slot->uses > 0)
        call_refuse(op, "its result \"%.50s\" is one that reel does not compute", slot->name);
    if (result.kind != FX_TENSOR || !slot->type || node->row->rule == aten_region)
        return result;
    result.tensor = conform(op, result.tensor, slot->type);
    if (node->in_place)
        return write_in_place(op, result.tensor);
    if (fx_makes_view(node))
        result.detached |= op->arguments[0].detached ||
                           (op->recorder->no_grad && result.tensor != op->arguments[0].tensor);
    else /* A rule may return a view of an operand, which must not see later writes. */
        result.tensor = reel_clone(result.tensor);
    return result;
}

/* Gives one value for each of the node's results. */
static fx_value *apply_rule(recorder *into, const fx_node *node, fx_value *arguments)
{
    aten_call op = {.recorder = into,
                    .tape = into->tape,
                    .node = node,
                    .detail = node->row->detail,
                    .arguments = arguments,
                    .read = NEW_ARRAY(into->memory, bool, node->arguments.count)};
    reel_tensor *only = node->row->rule(&op);
    if (op.results.count == 0)
        give(&op, only);
    into->node = node; /* a region has recorded others since */
    if (node->in_place)
        (void)argument_at(&op, node->destination);
    check_all_read(&op);
    fx_value *results = NEW_ARRAY(into->memory, fx_value, node->results.count);
    for (int i = 0; i < node->results.count; i++) {
        const fx_slot *slot = node->results.items[i].slot;
        fx_value result = i < op.results.count ? op.results.items[i] : (fx_value){0};
        if (slot)
            results[i] = finish_result(&op, result, slot);
    }
    return results;
}

/* A view has the same view of its operand's history, unless it is detached anew. */
static void give_histories(recorder *into, const fx_node *node, fx_value *arguments,
                           fx_value *views)
{
    const fx_value *inherited = NULL;
    if (arguments[0].history) {
        arguments[0] = (fx_value){.kind = FX_TENSOR, .tensor = arguments[0].history};
        inherited = apply_rule(into, node, arguments);
    }
    for (int i = 0; i < node->results.count; i++) {
        const fx_slot *slot = node->results.items[i].slot;
        if (!slot || !views[i].detached || !dtype_is_real(reel_dtype_of(views[i].tensor)))
            continue;
        if (inherited && !inherited[i].detached)
            views[i].history = inherited[i].tensor;
        else if (slot->written)
            views[i].history = reel_detach(views[i].tensor);
    }
}

static void record_node(recorder *into, const fx_node *node, fx_value *slots)
{
    fx_value *arguments = NEW_ARRAY(into->memory, fx_value, node->arguments.count + 1);
    for (int i = 0; i < node->arguments.count; i++)
        arguments[i] = resolve(into, slots, node->arguments.items[i].value);
    into->node = node;
    /* The nodes in a region name their modules in full. */
    bool scoped = node->row->rule != aten_region &&
                  reel_scope_begin(into->tape, "%s", node->module) == REEL_OK;
    into->open_scopes += scoped;

    fx_value *results = apply_rule(into, node, arguments);
    if (fx_makes_view(node))
        give_histories(into, node, arguments, results);
    for (int i = 0; i < node->results.count; i++)
        if (node->results.items[i].slot)
            slots[node->results.items[i].slot->number] = results[i];
    if (!error_ok(into->memory->error))
        error_unwind(into->memory->error);
    if (scoped)
        reel_scope_end(into->tape);
    into->open_scopes -= scoped;
    into->node = NULL;
}

fx_values record_graph(recorder *into, const fx_graph *graph, const fx_value *inputs)
{
    fx_value *slots = NEW_ARRAY(into->memory, fx_value, graph->slot_count);
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i].slot)
            slots[graph->inputs.items[i].slot->number] = inputs[i];
    FOR_EACH (node, graph->nodes)
        record_node(into, node, slots);
    fx_values outputs = {0};
    FOR_EACH (output, graph->outputs)
        LIST_PUSH(into->memory, outputs, resolve(into, slots, *output));
    return outputs;
}

/* wrap_with_set_grad_enabled(enabled, graph, operands...), and
 * wrap_with_autocast(device, dtype, enabled, cache, graph, operands...). Inside the second, the
 * results' dtypes already say what autocast did. */
reel_tensor *aten_region(aten_call *op)
{
    recorder *into = op->recorder;
    int first = op->detail + 1;
    const fx_graph *graph = argument_at(op, op->detail)->graph;
    if (!graph || graph->inputs.count != op->node->arguments.count - first)
        call_refuse(op, "its operands do not match its graph");
    memset(op->read, true, op->node->arguments.count * sizeof *op->read);
    bool no_grad = into->no_grad;
    bool autocast = reel_tape_is_autocast(op->tape);
    if (op->detail == REGION_OF_GRAD)
        into->no_grad = !value_int(op, argument_at(op, 0));
    else
        reel_tape_set_autocast(op->tape, value_int(op, argument_at(op, 2)));
    op->results = record_graph(into, graph, op->arguments + first);
    into->no_grad = no_grad;
    reel_tape_set_autocast(op->tape, autocast);
    return NULL;
}
