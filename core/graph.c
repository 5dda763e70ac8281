/* The op table, and making, copying and reordering graphs. */
#include "core/scan.h"

/* A code column as a string, or NULL where it says NONE: only that word expands to two arguments.
 */
#define NONE , NULL
#define SECOND(first, second, ...) second
#define CODE(string, ...) SECOND(__VA_ARGS__, string, )

#define FROM(count) count, .takes_more = true

const op_info op_table[OP_COUNT] = {
#define OP(id, name, class, count, rule, attributes, autocast, cost, real_code, integer_code)      \
    [OP_##id] = {name,                                                                             \
                 CLASS_##class,                                                                    \
                 ATTRIBUTES_##attributes,                                                          \
                 AUTOCAST_##autocast,                                                              \
                 COST_##cost,                                                                      \
                 CODE(#real_code, real_code),                                                      \
                 CODE(#integer_code, integer_code),                                                \
                 .inputs = count},
#include "core/ops.def"
#undef OP
};

graph *graph_new(arena *memory, size_table *sizes)
{
    graph empty = {.memory = memory, .sizes = sizes, .scope = ""};
    return arena_copy(memory, &empty, sizeof empty);
}

graph *graph_like(const graph *old)
{
    graph *made = graph_new(old->memory, old->sizes);
    /* A pass makes about as many nodes as it was given, and a list that doubles leaves waste. */
    if (made && !LIST_RESERVE(made->memory, made->nodes, old->nodes.count + (old->nodes.count / 4)))
        return NULL;
    for (int i = 0; made && i < old->cycles.count; i++)
        if (!LIST_PUSH(made->memory, made->cycles, old->cycles.items[i]))
            return NULL;
    return made;
}

const shape *graph_shape(const graph *within, shape extents)
{
    if (within->sizes)
        return size_table_share(within->sizes, &extents);
    const shape *copy = arena_copy(within->memory, &extents, sizeof extents);
    return copy ? copy : &no_axes;
}

node *graph_add(graph *into, const node *description)
{
    node *added = arena_copy(into->memory, description, sizeof *description);
    node **inputs = (node **)arena_copy(into->memory, (const void *)description->in,
                                        (size_t)description->in_count * sizeof(node *));
    if (!added || !inputs)
        return NULL;
    if (!added->in_count || added->shape != inputs[0]->shape)
        added->shape = graph_shape(into, *added->shape);
    added->id = into->nodes.count;
    added->in = inputs;
    added->phase = into->phase;
    added->without_autocast = into->without_autocast;
    added->recomputed = into->recomputed;
    added->scope = into->scope;
    added->graph = into;
    return LIST_PUSH(into->memory, into->nodes, added) ? added : NULL;
}

node *graph_copy(graph *into, const node *old, node *const *inputs)
{
    node description = *old;
    description.in = (node **)inputs;
    node *copy = graph_add(into, &description);
    if (copy) {
        copy->phase = old->phase;
        copy->without_autocast = old->without_autocast;
        copy->recomputed = old->recomputed;
        copy->scope = old->scope;
    }
    return copy;
}

void graph_stamp_like(graph *into, const node *old)
{
    into->scope = old->scope;
    into->phase = old->phase;
    into->without_autocast = old->without_autocast;
    into->recomputed = old->recomputed;
}

node **graph_renamed_inputs(graph *into, const node *old, node *const *renamed)
{
    node **inputs = NEW_ARRAY(into->memory, node *, old->in_count);
    for (int i = 0; inputs && i < old->in_count; i++)
        inputs[i] = renamed[old->in[i]->id];
    return inputs;
}

node *graph_copy_renamed(graph *into, const node *old, node *const *renamed)
{
    node *copy = graph_copy(into, old, old->in);
    for (int i = 0; copy && i < old->in_count; i++)
        copy->in[i] = renamed[old->in[i]->id];
    return copy;
}

void graph_copy_outputs(graph *into, const graph *old, node *const *renamed)
{
    FOR_EACH (output, old->outputs)
        LIST_PUSH(into->memory, into->outputs,
                  (graph_output){renamed[output->value->id], output->name, output->variable});
}

const graph *graph_expand(const graph *old, bool (*matches)(const node *op, const void *user),
                          node *(*expand)(const node *op, node *const *inputs, const void *user),
                          const void *user)
{
    bool any = false;
    FOR_EACH (each, old->nodes)
        any |= matches(*each, user);
    if (!any)
        return old;
    graph *into = graph_like(old);
    node **renamed = NEW_ARRAY(old->memory, node *, old->nodes.count);
    FOR_EACH (each, old->nodes) {
        const node *op = *each;
        graph_stamp_like(into, op);
        node **inputs = graph_renamed_inputs(into, op, renamed);
        renamed[op->id] =
            matches(op, user) ? expand(op, inputs, user) : graph_copy(into, op, inputs);
    }
    graph_copy_outputs(into, old, renamed);
    return into;
}

void graph_mark_ancestors(const graph *whole, bool *marked)
{
    for (int id = whole->nodes.count - 1; id >= 0; id--)
        for (int i = 0; marked[id] && i < whole->nodes.items[id]->in_count; i++)
            marked[whole->nodes.items[id]->in[i]->id] = true;
}

bool *graph_live_nodes(const graph *whole)
{
    bool *live = NEW_ARRAY(whole->memory, bool, whole->nodes.count);
    if (!live)
        return NULL;
    FOR_EACH (output, whole->outputs)
        live[output->value->id] = true;
    graph_mark_ancestors(whole, live);
    return live;
}

int *graph_count_uses(const graph *whole, const bool *among)
{
    int *uses = NEW_ARRAY(whole->memory, int, whole->nodes.count);
    if (!uses)
        return NULL;
    FOR_EACH (at, whole->nodes)
        for (int i = 0; (!among || among[(*at)->id]) && i < (*at)->in_count; i++)
            uses[(*at)->in[i]->id]++;
    FOR_EACH (output, whole->outputs)
        uses[output->value->id]++;
    return uses;
}

/* Makes these the graph's only nodes, in this order. */
static graph *renumber(graph *own, node **order, int count)
{
    own->nodes.items = order;
    own->nodes.count = own->nodes.capacity = count;
    for (int id = 0; id < count; id++)
        order[id]->id = id;
    return own;
}

graph *graph_trim(graph *own)
{
    const bool *live = graph_live_nodes(own);
    if (!live)
        return NULL;
    int kept = 0;
    FOR_EACH (each, own->nodes)
        if (live[(*each)->id])
            own->nodes.items[kept++] = *each;
    return renumber(own, own->nodes.items, kept);
}

graph *graph_prune(const graph *old)
{
    graph *copy = graph_like(old);
    for (int id = 0; copy && id < old->nodes.count; id++)
        if (!graph_copy_renamed(copy, old->nodes.items[id], copy->nodes.items))
            return NULL;
    if (copy)
        graph_copy_outputs(copy, old, copy->nodes.items);
    return copy && copy->outputs.count == old->outputs.count ? graph_trim(copy) : NULL;
}

typedef struct {
    node *op;
    int next_input;
} visit;

typedef struct {
    node **order;
    int count;
    bool *placed; /* by id */
    visit *stack;
} sorting;

/* Depth first, on a stack of its own because graphs are deep. */
static void place(sorting *work, node *root)
{
    int depth = 0;
    if (!work->placed[root->id])
        work->stack[depth++] = (visit){root, 0};
    while (depth) {
        visit *top = &work->stack[depth - 1];
        if (top->next_input < top->op->in_count) {
            node *input = top->op->in[top->next_input++];
            if (!work->placed[input->id])
                work->stack[depth++] = (visit){input, 0};
            continue;
        }
        work->placed[top->op->id] = true;
        work->order[work->count++] = top->op;
        depth--;
    }
}

graph *graph_reorder(graph *own, node *const *first, int count)
{
    sorting work = {.order = NEW_ARRAY(own->memory, node *, own->nodes.count),
                    .placed = NEW_ARRAY(own->memory, bool, own->nodes.count),
                    .stack = NEW_ARRAY(own->memory, visit, own->nodes.count)};
    if (!work.order || !work.placed || !work.stack)
        return NULL;
    for (int i = 0; i < count + own->outputs.count; i++)
        place(&work, i < count ? first[i] : own->outputs.items[i - count].value);
    return renumber(own, work.order, work.count);
}

int64_t node_elements(const node *value)
{
    return size_most(shape_elements(value->shape));
}

double node_bytes(const node *value)
{
    return (double)node_elements(value) * (double)dtype_bytes(value->dtype);
}

int node_compare_ids(const void *left, const void *right)
{
    return (*(const node *const *)left)->id - (*(const node *const *)right)->id;
}

bool node_is_tuple(const node *op)
{
    return node_attributes(op) == ATTRIBUTES_ATTENTION ||
           node_attributes(op) == ATTRIBUTES_KERNEL || op->op == OP_SCAN;
}

int node_result_count(const node *op)
{
    switch (op->op) {
    case OP_ATTENTION:
        return 3;
    case OP_ATTENTION_BACKWARD:
        return 3 + op->is.attention->learned_count;
    case OP_KERNEL:
        return op->is.kernel->result_count;
    case OP_SCAN:
        return op->is.scan->body->outputs.count;
    default:
        return 1;
    }
}

tensor_type node_result_type(const node *op, int number)
{
    tensor_type type = {op->dtype, *op->shape};
    if (op->op == OP_KERNEL)
        return op->is.kernel->results[number];
    if (op->op == OP_SCAN) {
        const scan_attributes *is = op->is.scan;
        const node *step = is->body->outputs.items[number].value;
        return (tensor_type){step->dtype, number < is->carries
                                              ? *step->shape
                                              : shape_of_steps(is->length, step->shape)};
    }
    if (op->op == OP_ATTENTION && number > 0) {
        type.dtype = dtype_computed(op->dtype);
        type.shape.sizes[3] = size_of(1);
    } else if (op->op == OP_ATTENTION_BACKWARD && number < 3) {
        type.shape = *op->in[number]->shape;
    } else if (op->op == OP_ATTENTION_BACKWARD) {
        type.dtype = dtype_computed(op->dtype);
        type.shape =
            *op->in[ATTENTION_BACKWARD_CAPTURES + op->is.attention->learned[number - 3]]->shape;
    }
    return type;
}
