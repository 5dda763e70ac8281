/* The tape's side of an optimizer step: cycles of micro-steps, and gated writes. */
#include "autograd/record.h"

#include <string.h>

micro_step_flags tape_add_cycle(reel_tensor *position, int length)
{
    call op = CALL("minimize", position);
    if (!op.tape)
        return (micro_step_flags){0};
    graph *into = op.tape->graph;
    variable *kept = position->source->is.variable;
    int cycle = into->cycles.count;
    if (!LIST_PUSH(into->memory, into->cycles, (graph_cycle){kept->name, length, kept}))
        return (micro_step_flags){0};
    reel_tensor *first = call_result(&op, node_micro_step(into, cycle, false));
    return (micro_step_flags){first, call_result(&op, node_micro_step(into, cycle, true))};
}

reel_tensor *tape_next_cycle_begins(reel_tape *tape)
{
    call op = call_on(tape, "minimize");
    return op.tape
               ? call_result(&op, node_micro_step(tape->graph, tape->graph->cycles.count, false))
               : NULL;
}

void tensor_note_update(reel_tensor *param, const micro_step_flags *when)
{
    param->update = when;
}

const micro_step_flags *tensor_update(const reel_tensor *param)
{
    return param ? param->update : NULL;
}

/* What is computed from gradients is the state of an optimizer that the user wrote out. The trace
 * ends at a custom derivative, which every write to a parameter has. */
tensor_list tape_model_buffers(reel_tape *tape)
{
    tensor_list buffers = {0};
    bool *from_gradients = NEW_ARRAY(&tape->memory, bool, tape->graph->nodes.count);
    if (!tape_ready(tape))
        return buffers;
    FOR_EACH (each, tape->graph->nodes) {
        const node *op = *each;
        from_gradients[op->id] = op->op == OP_GRAD;
        for (int i = 0; op->op != OP_CUSTOM_GRAD && i < op->in_count; i++)
            from_gradients[op->id] |= from_gradients[op->in[i]->id];
    }
    FOR_EACH (each, tape->variables) {
        const variable *stored = tensor_variable(*each);
        if (stored->kind == VARIABLE_STATE && !stored->bookkeeping &&
            !from_gradients[(*each)->latest->value->id])
            LIST_PUSH(&tape->memory, buffers, *each);
    }
    return buffers;
}

bool tape_has_written(const reel_tape *tape, const char *variable_name)
{
    variable *stored = variable_find(tape->setup.variables, variable_name);
    const reel_tensor *x =
        map_find(&tape->tensor_by_variable, (const void *)&stored, sizeof(variable *));
    return x && x->latest->value != x->source;
}

void tape_mark_gradient_sum(reel_tensor *state)
{
    call op = CALL("minimize", state);
    if (!op.tape)
        return;
    const graph *into = op.tape->graph;
    tensor_variable(state)->position = into->cycles.items[into->cycles.count - 1].position;
}

reel_tensor *tape_if_f16(reel_tensor *in_f16, reel_tensor *otherwise)
{
    call op = CALL("minimize", in_f16, otherwise);
    if (!op.tape)
        return NULL;
    node *choices[] = {tensor_read(in_f16), tensor_read(otherwise)};
    return call_result(
        &op, node_make(op.tape->graph, (node){.op = OP_IF_F16, .in = choices, .in_count = 2}));
}

reel_tensor *tensor_element(reel_tensor *vector, int64_t index)
{
    call op = CALL("minimize", vector);
    node *one = node_slice(op.tape ? tensor_read(vector) : NULL, 0, size_of(index), size_of(1), 1);
    return call_result(&op, node_reshape(one, &no_axes));
}

void *tape_claim_update(reel_tape *tape, const char *name, void *owner)
{
    void *before = map_find(&tape->update_owners, name, strlen(name));
    map_set(&tape->update_owners, name, strlen(name), owner);
    return before;
}

void tape_begin_update(reel_tensor *gate)
{
    if (gate)
        gate->tape->update_gate = tensor_read(gate);
}

void tape_end_update(reel_tape *tape)
{
    if (tape)
        tape->update_gate = NULL;
}

void tape_store_state(reel_tape *tape, reel_storage storage)
{
    tape->state_storage = storage;
}

void tape_update_early(reel_tape *tape)
{
    tape->updates_early = true;
}

bool tape_updates_early(const reel_tape *tape)
{
    return tape->updates_early;
}
