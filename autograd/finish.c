/* Copying what a tape's results need out of the tape, so that a step can outlive it. */
#include "autograd/record.h"
#include "core/attributes.h"

typedef struct {
    reel_tape *tape;
    arena *memory;
    map scopes; /* the copy of each scope's path, by its address */
    graph *result;
} finishing;

static const char *copy_scope(finishing *work, const char *path)
{
    char *copy = map_find(&work->scopes, (const void *)&path, sizeof path);
    if (!copy) {
        copy = arena_string(work->memory, path);
        map_set(&work->scopes, (const void *)&path, sizeof path, copy);
    }
    return copy;
}

static graph *copy_graph(finishing *work, const graph *old);

static const graph *copy_body(const graph *body, void *work)
{
    return copy_graph(work, body);
}

/* The nodes that the outputs need, and every input. */
static const bool *find_needed(arena *memory, const graph *recorded)
{
    bool *needed = NEW_ARRAY(memory, bool, recorded->nodes.count);
    FOR_EACH (output, recorded->outputs)
        needed[output->value->id] = true;
    FOR_EACH (each, recorded->nodes)
        needed[(*each)->id] |= (*each)->op == OP_INPUT;
    graph_mark_ancestors(recorded, needed);
    return needed;
}

static graph *copy_graph(finishing *work, const graph *old)
{
    arena *memory = work->memory;
    graph *copy = graph_new(memory, old->sizes);
    const bool *needed = find_needed(memory, old);
    node **copies = NEW_ARRAY(memory, node *, old->nodes.count);
    for (int id = 0; id < old->nodes.count; id++) {
        if (!needed[id])
            continue;
        node description = *old->nodes.items[id];
        node **inputs = NEW_ARRAY(memory, node *, description.in_count);
        for (int i = 0; i < description.in_count; i++)
            inputs[i] = copies[description.in[i]->id];
        attributes_move(&description, memory);
        attributes_replace_bodies(&description, memory, copy_body, work);
        description.scope = copy_scope(work, description.scope);
        copies[id] = graph_copy(copy, &description, inputs);
    }
    FOR_EACH (output, old->outputs)
        LIST_PUSH(memory, copy->outputs,
                  (graph_output){copies[output->value->id],
                                 output->name ? arena_string(memory, output->name) : NULL,
                                 output->variable});
    FOR_EACH (cycle, old->cycles)
        LIST_PUSH(memory, copy->cycles,
                  (graph_cycle){arena_string(memory, cycle->name), cycle->length, cycle->position});
    return copy;
}

static void finish(void *data)
{
    finishing *work = data;
    const reel_tape *tape = work->tape;
    graph whole = *tape->graph;
    whole.outputs.items = NULL;
    whole.outputs.count = whole.outputs.capacity = 0;
    FOR_EACH (output, tape->graph->outputs)
        LIST_PUSH(work->memory, whole.outputs, *output);
    FOR_EACH (each, tape->variables) {
        const reel_tensor *x = *each;
        if (x->latest->value != x->source)
            LIST_PUSH(
                work->memory, whole.outputs,
                (graph_output){.value = x->latest->value, .variable = x->source->is.variable});
    }
    if (!whole.outputs.count && thread_lost_an_output)
        error_escape(tape->setup.error, REEL_INVALID,
                     "compile: the tape has no output and writes no variable, and reel_output was "
                     "given NULL, such as reel_cat of no tensors gives");
    work->result = copy_graph(work, &whole);
    FOR_EACH (each, work->result->nodes)
        if ((*each)->op == OP_ARGUMENT && (*each)->is.number >= 0)
            error_escape(tape->setup.error, REEL_INVALID,
                         "compile: a tensor from inside an attention callback or a scan's body is "
                         "used outside it");
}

graph *tape_finish(reel_tape *tape, arena *memory)
{
    error_slot *error = tape->setup.error;
    if (tape->failed)
        error_set(error, REEL_INVALID,
                  "compile: recording failed on this tape, so it is incomplete; record a new one");
    finishing work = {.tape = tape, .memory = memory, .scopes = {.memory = memory}};
    return error_ok(error) && error_guard(error, finish, &work) ? work.result : NULL;
}
