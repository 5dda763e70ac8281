/* Adds the copies that the placing of stored values asked for. Readers share one where they can. */
#include "core/build.h"
#include "inductor/plan/placing.h"
#include "inductor/rewrite/rewrite.h"

static node *copy_beside(node *x, const node *neighbour)
{
    graph_stamp_like(x->graph, neighbour);
    return copy_of(x);
}

/* A copy of a view, in the list of those with the same base. */
typedef struct made_copy {
    node *copy;
    const struct made_copy *next;
} made_copy;

/* Backward has clones of forward's views. */
static bool is_same_view(const node *a, const node *b)
{
    for (; a != b; a = a->in[0], b = b->in[0]) {
        if (a->op != b->op || (a->op != OP_RESHAPE && a->op != OP_PERMUTE) ||
            !shape_equal(a->shape, b->shape))
            return false;
        for (int axis = 0; a->op == OP_PERMUTE && axis < a->shape->rank; axis++)
            if (a->is.order[axis] != b->is.order[axis])
                return false;
    }
    return true;
}

static node *find_copy(const node *x, const node *reader, phase earliest, const map *copies)
{
    const made_copy *each = map_find(copies, &view_base(x)->id, sizeof(int));
    for (; each; each = each->next)
        if (each->copy->phase >= earliest && each->copy->phase <= reader->phase &&
            is_same_view(each->copy->in[0], x))
            return each->copy;
    return NULL;
}

static node *shared_copy(node *x, const node *reader, phase earliest, map *copies)
{
    node *copy = find_copy(x, reader, earliest, copies);
    if (!copy) {
        made_copy *made = NEW(copies->memory, made_copy);
        copy = copy_beside(x, reader);
        *made = (made_copy){copy, map_find(copies, &view_base(x)->id, sizeof(int))};
        map_set(copies, &view_base(x)->id, sizeof(int), made);
    }
    graph_stamp_like(x->graph, reader);
    return copy;
}

/* The first phase whose copies an operand may share. Backward keeps forward's copy only in place of
 * the value itself, which is then read by nothing else. */
static phase first_shared_phase(const placing *work, const node *op, int input)
{
    const node *value = view_base(op->in[input]);
    if (node_class(value) == CLASS_SOURCE || facts(work, value)->shares_storage ||
        node_elements(value) != node_elements(op->in[input]))
        return op->phase;
    FOR_EACH (reader, facts(work, value)->readers) {
        const bool *copied = work->copied_inputs[(*reader)->id];
        for (int i = 0; (*reader)->phase != value->phase && i < (*reader)->in_count; i++)
            if (!copied || (view_base((*reader)->in[i]) == value && (*reader != op || i != input)))
                return op->phase;
    }
    return value->phase < op->phase ? value->phase : op->phase;
}

/* What is repeated is copied once. A tensor that arrived in parts is put together in its own order,
 * and so is a matrix that a transposition would take out of memory order, or that has been copied
 * already, or whose merged axes are split again. Most ops read these views as well, and any other
 * asks for a second copy. */
static node *copy_operand(const placing *work, node *x, const node *reader, int input, map *copies)
{
    const phase earliest = first_shared_phase(work, reader, input);
    if (x->op == OP_EXPAND && !view_has_strides(x->in[0]))
        return node_expand(copy_beside(x->in[0], reader), x->shape);
    if (x->op == OP_PERMUTE && gathers_weight(view_base(x)))
        return node_permute(copy_beside(x->in[0], reader), x->is.order);
    if (!takes_matrices(reader) || input == overwritten_input(work, reader) ||
        dtype_is_fp8(x->dtype) || gathers_weight(view_base(x)))
        return copy_beside(x, reader);
    if (x->op == OP_RESHAPE && x->in[0]->op == OP_RESHAPE && !view_has_strides(x->in[0]))
        return node_reshape(shared_copy(x->in[0], reader, earliest, copies), x->shape);
    if (x->op == OP_PERMUTE && x->in[0]->op == OP_RESHAPE && !is_copy(view_base(x)) &&
        ((view_step(x->in[0]) == 1 && view_step(x) != 1) ||
         find_copy(x->in[0], reader, earliest, copies)))
        return node_permute(shared_copy(x->in[0], reader, earliest, copies), x->is.order);
    return shared_copy(x, reader, earliest, copies);
}

/* An output's copy follows its value at once, before any variable that it reads is written. */
static void copy_outputs(const placing *work, const int *next, int first, node *value, graph *into)
{
    for (int i = first - 1; i >= 0; i = next[i] - 1) {
        bool in_memory = work->routes[i] == COPIED_LAST && is_opaque(maker_of(view_base(value)));
        into->outputs.items[i].value =
            work->routes[i] == DIRECT || in_memory ? value : copy_beside(value, value);
    }
}

graph *with_copies(const placing *work)
{
    const graph *old = work->plan->graph;
    graph *into = graph_like(old);
    int *first_output = NEW_ARRAY(old->memory, int, old->nodes.count);
    int *next_output = NEW_ARRAY(old->memory, int, old->outputs.count);
    FOR_EACH (output, old->outputs) {
        next_output[into->outputs.count] = first_output[output->value->id];
        LIST_PUSH(old->memory, into->outputs, *output);
        first_output[output->value->id] = into->outputs.count;
    }
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    map copies = {.memory = old->memory};
    FOR_EACH (at, old->nodes) {
        node **inputs = graph_renamed_inputs(into, *at, now);
        const bool *copied = work->copied_inputs[(*at)->id];
        for (int i = 0; copied && i < (*at)->in_count; i++)
            if (copied[i])
                inputs[i] = copy_operand(work, inputs[i], *at, i, &copies);
        now[(*at)->id] = graph_copy(into, *at, inputs);
        if (work->copied_sources[(*at)->id])
            now[(*at)->id] = copy_beside(now[(*at)->id], *at);
        copy_outputs(work, next_output, first_output[(*at)->id], now[(*at)->id], into);
    }
    for (int i = 0; i < old->outputs.count; i++) {
        if (work->routes[i] == COPIED_LAST) {
            node *last = copy_beside(into->outputs.items[i].value, into->outputs.items[i].value);
            last->phase = PHASE_UPDATE;
            into->outputs.items[i].value = last;
        }
    }
    return into;
}
