/* Cuts a scan's body out of a larger graph, and opens it again. */
#include "core/scan.h"

#include <stdlib.h>

shape shape_of_steps(size length, const shape *step)
{
    shape steps = {step->rank + 1, {length}};
    for (int axis = 0; axis < step->rank && axis + 1 < REEL_MAX_RANK; axis++)
        steps.sizes[axis + 1] = step->sizes[axis];
    return steps;
}

shape shape_of_one_step(const shape *steps)
{
    shape step = {.rank = steps->rank - 1};
    for (int axis = 0; axis < step.rank; axis++)
        step.sizes[axis] = steps->sizes[axis + 1];
    return step;
}

bool is_elementwise(const node *op)
{
    return (node_class(op) == CLASS_POINTWISE && op->op != OP_CHECK) ||
           node_class(op) == CLASS_GENERATOR || op->op == OP_ARGUMENT || op->op == OP_EXPAND;
}

bool graph_has_op(const graph *whole, op_kind wanted)
{
    FOR_EACH (each, whole->nodes)
        if ((*each)->op == wanted ||
            ((*each)->op == OP_SCAN && graph_has_op((*each)->is.scan->body, wanted)))
            return true;
    return false;
}

static int count_operands(const scan_parts *parts)
{
    return parts->carries.count + parts->slices.count + parts->captures.count;
}

scan_operand *scan_operand_at(const scan_parts *parts, int input)
{
    const int slice = input - parts->carries.count, capture = slice - parts->slices.count;
    return slice < 0     ? &parts->carries.items[input]
           : capture < 0 ? &parts->slices.items[slice]
                         : &parts->captures.items[capture];
}

scan_parts scan_open(const node *op, node *const *inputs)
{
    const scan_attributes *is = op->is.scan;
    arena *memory = op->graph->memory;
    scan_parts parts = {.within = graph_new(memory, is->body->sizes),
                        .length = is->length,
                        .reverse = is->reverse,
                        .recomputes = is->recomputes};
    parts.within->scope = op->scope;
    for (int i = 0; i < op->in_count; i++) {
        const bool sliced = i >= is->carries && i < is->carries + is->slices;
        const shape extents = sliced ? shape_of_one_step(inputs[i]->shape) : *inputs[i]->shape;
        scan_operands *kind = i < is->carries ? &parts.carries
                              : sliced        ? &parts.slices
                                              : &parts.captures;
        node *argument = node_argument(parts.within, i, inputs[i]->dtype, &extents);
        LIST_PUSH(memory, *kind, (scan_operand){inputs[i], argument, NULL});
    }
    node **copies = NEW_ARRAY(memory, node *, is->body->nodes.count);
    FOR_EACH (each, is->body->nodes) {
        const node *old = *each;
        copies[old->id] = old->op == OP_ARGUMENT && old->is.number >= 0
                              ? parts.within->nodes.items[old->is.number]
                              : graph_copy_renamed(parts.within, old, copies);
    }
    for (int i = 0; i < is->body->outputs.count; i++) {
        node *value = copies[is->body->outputs.items[i].value->id];
        if (i < parts.carries.count)
            parts.carries.items[i].next = value;
        else
            LIST_PUSH(memory, parts.outputs, value);
    }
    return parts;
}

/* It knows only the body's nodes, so that a scan costs no more on a long tape. */
typedef struct {
    arena *memory;
    map places; /* a `place` for each id */
    LIST(node *) members;
} cutting;

typedef struct {
    bool is_operand, needed;
    node *copy;
} place;

static place *place_of(cutting *work, const node *op)
{
    place *found = map_find(&work->places, &op->id, sizeof op->id);
    if (!found)
        map_set(&work->places, &op->id, sizeof op->id, found = NEW(work->memory, place));
    return found;
}

static void need(cutting *work, node *op)
{
    place *its = place_of(work, op);
    if (!its->needed && !its->is_operand)
        LIST_PUSH(work->memory, work->members, op);
    its->needed = true;
}

/* The order stays, which the derivative of a custom_grad relies on. */
static cutting find_members(const scan_parts *parts)
{
    cutting work = {.memory = parts->within->memory, .places.memory = parts->within->memory};
    for (int i = 0; i < count_operands(parts); i++)
        place_of(&work, scan_operand_at(parts, i)->inside)->is_operand = true;
    FOR_EACH (carry, parts->carries)
        need(&work, carry->next);
    FOR_EACH (output, parts->outputs)
        need(&work, *output);
    for (int i = 0; i < work.members.count; i++)
        for (int input = 0; input < work.members.items[i]->in_count; input++)
            need(&work, work.members.items[i]->in[input]);
    if (work.members.count)
        qsort((void *)work.members.items, (size_t)work.members.count, sizeof(node *),
              node_compare_ids);
    return work;
}

static void add_output(graph *body, node *value, const char *name)
{
    LIST_PUSH(body->memory, body->outputs, (graph_output){.value = value, .name = name});
}

const scan_attributes *scan_describe(const scan_parts *parts)
{
    cutting work = find_members(parts);
    graph *body = graph_new(work.memory, parts->within->sizes);
    for (int i = 0; i < count_operands(parts); i++) {
        const node *inside = scan_operand_at(parts, i)->inside;
        body->scope = inside->scope;
        place_of(&work, inside)->copy = node_argument(body, i, inside->dtype, inside->shape);
    }
    FOR_EACH (member, work.members) {
        node *copy = place_of(&work, *member)->copy = graph_copy(body, *member, (*member)->in);
        copy->phase = PHASE_FORWARD;
        for (int i = 0; i < copy->in_count; i++)
            copy->in[i] = place_of(&work, copy->in[i])->copy;
    }
    FOR_EACH (carry, parts->carries)
        add_output(body, place_of(&work, carry->next)->copy, "carry");
    FOR_EACH (output, parts->outputs)
        add_output(body, place_of(&work, *output)->copy, "stacked");
    const scan_attributes is = {.body = body,
                                .length = parts->length,
                                .carries = parts->carries.count,
                                .slices = parts->slices.count,
                                .reverse = parts->reverse,
                                .recomputes = parts->recomputes};
    return arena_copy(work.memory, &is, sizeof is);
}

static scan_operands those_needed(cutting *work, scan_operands all)
{
    scan_operands kept = {0};
    FOR_EACH (each, all)
        if (place_of(work, each->inside)->needed)
            LIST_PUSH(work->memory, kept, *each);
    return kept;
}

node *scan_close(graph *into, const scan_parts *parts)
{
    cutting work = find_members(parts);
    scan_parts read = *parts;
    read.slices = those_needed(&work, parts->slices);
    read.captures = those_needed(&work, parts->captures);
    node scan = {.op = OP_SCAN, .in_count = count_operands(&read), .is.scan = scan_describe(&read)};
    scan.in = NEW_ARRAY(work.memory, node *, scan.in_count);
    for (int i = 0; i < scan.in_count; i++)
        scan.in[i] = scan_operand_at(&read, i)->outside;
    return node_make(into, scan);
}

const graph *graph_rewrite_scans(const graph *old, scan_rewrite *rewrite, const void *user)
{
    if (!graph_has_op(old, OP_SCAN))
        return old;
    arena *memory = old->memory;
    const bool *live = graph_live_nodes(old);
    bool **used = NEW_ARRAY(memory, bool *, old->nodes.count);
    FOR_EACH (each, old->nodes) {
        const node *op = *each;
        if (op->op == OP_SCAN)
            used[op->id] = NEW_ARRAY(memory, bool, node_result_count(op));
        else if (op->op == OP_RESULT && used[op->in[0]->id] && live[op->id])
            used[op->in[0]->id][op->is.number] = true;
    }
    graph *into = graph_like(old);
    node **renamed = NEW_ARRAY(memory, node *, old->nodes.count);
    node ***results = NEW_ARRAY(memory, node **, old->nodes.count);
    FOR_EACH (each, old->nodes) {
        node op = **each;
        op.graph = into; /* for its arena */
        graph_stamp_like(into, &op);
        if (!live[op.id] && op.op != OP_INPUT)
            continue;
        if (op.op == OP_SCAN) {
            results[op.id] = NEW_ARRAY(memory, node *, node_result_count(&op));
            rewrite(into, &op, graph_renamed_inputs(into, &op, renamed), used[op.id],
                    results[op.id], user);
        } else if (op.op == OP_RESULT && results[op.in[0]->id]) {
            renamed[op.id] = results[op.in[0]->id][op.is.number];
        } else {
            renamed[op.id] = graph_copy_renamed(into, &op, renamed);
        }
    }
    graph_copy_outputs(into, old, renamed);
    return into;
}
