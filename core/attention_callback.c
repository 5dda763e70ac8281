/* A callback records on the tape like any other code, on scalar arguments. This picks out the nodes
 * that depend on those, and rebuilds them as a graph of one-element values. */
#include "core/attention_callback.h"

#include "core/build.h"

typedef struct {
    node *result;
    int first;
    capture_list *captures;
    graph *body;
    bool *varies, *needed; /* by id, from `first` */
    node **copies;         /* likewise */
    map arguments;         /* in the body, by the address of the captured node */
} lifting;

static const shape one = {1, {{.constant = 1}}};

static bool varies(const lifting *work, const node *op)
{
    return op->id >= work->first && work->varies[op->id - work->first];
}

static void mark_varying(const lifting *work)
{
    node **nodes = work->result->graph->nodes.items;
    for (int id = work->first; id <= work->result->id; id++) {
        const node *op = nodes[id];
        bool by_first_alone = op->op == OP_CUSTOM_GRAD || op->op == OP_CAST_LIKE;
        bool *flag = &work->varies[id - work->first];
        *flag = op->op == OP_ARGUMENT;
        for (int i = 0; i < (by_first_alone ? 1 : op->in_count); i++)
            *flag |= varies(work, op->in[i]);
    }
}

static void mark_needed(const lifting *work)
{
    node **nodes = work->result->graph->nodes.items;
    if (varies(work, work->result))
        work->needed[work->result->id - work->first] = true;
    for (int id = work->result->id; id >= work->first; id--)
        for (int i = 0; work->needed[id - work->first] && i < nodes[id]->in_count; i++)
            if (varies(work, nodes[id]->in[i]))
                work->needed[nodes[id]->in[i]->id - work->first] = true;
}

/* The flat argument through which the body reads a tensor on the tape. */
static node *capture(lifting *work, node *outside)
{
    outside = without_reshapes(outside);
    node *argument = map_find(&work->arguments, (const void *)&outside, sizeof(node *));
    if (argument)
        return argument;
    int number = 0;
    while (number < work->captures->count && work->captures->items[number] != outside)
        number++;
    if (number == work->captures->count)
        LIST_PUSH(work->body->memory, *work->captures, outside);
    shape flat = {1, {shape_elements(outside->shape)}};
    argument = node_argument(work->body, ARGUMENT_FIRST_CAPTURE + number, outside->dtype, &flat);
    map_set(&work->arguments, (const void *)&outside, sizeof(node *), argument);
    return argument;
}

static node *copy_as_one(const lifting *work, const node *old, node **inputs)
{
    node description = *old;
    description.shape = &one;
    description.in = inputs;
    if (old->op == OP_CAST_LIKE) {
        description.op = OP_CAST;
        description.in_count = 1;
    }
    return graph_add(work->body, &description);
}

static bool is_number(const node *op)
{
    return op->op == OP_CONSTANT || op->op == OP_SIZE;
}

static node *operand(lifting *work, node *old)
{
    if (varies(work, old))
        return work->copies[old->id - work->first];
    if (is_number(old))
        return copy_as_one(work, old, NULL);
    if (old->op == OP_CAST && is_number(old->in[0]))
        return copy_as_one(work, old, (node *[]){copy_as_one(work, old->in[0], NULL)});
    node *tensor = capture(work, old);
    return node_gather(tensor, 0, node_full(work->body, REEL_I64, &one, 0));
}

static bool fits_in_kernel(const lifting *work, const node *op)
{
    bool allowed = node_class(op) == CLASS_POINTWISE || op->op == OP_ARGUMENT ||
                   op->op == OP_RESHAPE || op->op == OP_EXPAND || op->op == OP_DETACH ||
                   op->op == OP_CAST_LIKE || op->op == OP_CUSTOM_GRAD ||
                   (op->op == OP_GATHER && !varies(work, op->in[0]));
    if (!allowed)
        return op_fail(op, "it cannot go into an attention kernel");
    return size_is(shape_elements(op->shape), 1) ||
           op_fail(op, "in an attention callback, what depends on the score or the position must "
                       "have one element; read tensors with reel_index");
}

static node *lift_node(lifting *work, const node *old)
{
    if (old->op == OP_RESHAPE || old->op == OP_EXPAND)
        return operand(work, old->in[0]);
    int count = old->op == OP_CAST_LIKE ? 1 : old->in_count;
    node **inputs = NEW_ARRAY(work->body->memory, node *, count);
    for (int i = 0; i < count; i++)
        inputs[i] =
            old->op == OP_GATHER && i == 0 ? capture(work, old->in[0]) : operand(work, old->in[i]);
    work->body->scope = old->scope;
    return copy_as_one(work, old, inputs);
}

static void lift(void *data)
{
    lifting *work = data;
    const graph *tape = work->result->graph;
    int count = tape->nodes.count - work->first;
    work->body = graph_new(tape->memory, tape->sizes);
    work->varies = NEW_ARRAY(tape->memory, bool, count);
    work->needed = NEW_ARRAY(tape->memory, bool, count);
    work->copies = NEW_ARRAY(tape->memory, node *, count);
    mark_varying(work);
    mark_needed(work);
    for (int i = 0; i < count; i++) {
        const node *old = tape->nodes.items[work->first + i];
        if (!work->needed[i])
            continue;
        if (!fits_in_kernel(work, old))
            return;
        work->copies[i] = lift_node(work, old);
    }
    node *result = operand(work, work->result);
    LIST_PUSH(tape->memory, work->body->outputs, (graph_output){.value = result, .name = "result"});
}

const graph *callback_lift(node *result, int first, capture_list *captures)
{
    if (!result)
        return NULL;
    arena *memory = result->graph->memory;
    lifting work = {
        .result = result, .first = first, .captures = captures, .arguments = {.memory = memory}};
    return error_guard(memory->error, lift, &work) ? work.body : NULL;
}
