/* Keeps the 16-bit copy of each weight between runs, so that the update writes it on its way
 * instead of forward reading the f32 weight again. */
#include "aot/aot.h"
#include "core/build.h"

/* Tensor cores want rows that start on 16 bytes. Other weights are cast within each run, where the
 * code generator is free to pad their rows. */
enum { ROW_MULTIPLE = 8 };

static variable *copy_for(const node *cast, const weight_facts *weights)
{
    if (cast->op != OP_CAST || cast->is.cast != CAST_AUTOCAST || !dtype_is_half(cast->dtype) ||
        cast->in[0]->op != OP_VARIABLE)
        return NULL;
    variable *weight = cast->in[0]->is.variable;
    int rank = weight->shape.rank;
    if (weight->kind == VARIABLE_TRANSIENT || weight->dtype != REEL_F32 || rank == 0 ||
        weight->shape.sizes[rank - 1] % ROW_MULTIPLE)
        return NULL;
    variable wanted = {
        .name = arena_printf(cast->graph->memory, "%s (%s copy)", weight->name,
                             dtype_name(cast->dtype)),
        .kind = VARIABLE_COPY,
        .dtype = cast->dtype,
        .shape = weight->shape,
        .original = weight,
    };
    variable *copy = variable_find(weights->variables, wanted.name);
    if (!copy && !weight_is_frozen(weights, weight))
        copy = variable_declare(weights->variables, &wanted);
    return copy && copy->original == weight ? copy : NULL;
}

/* The copy that is refreshed from a node's value. */
typedef struct refresh {
    variable *copy;
    struct refresh *next;
} refresh;

graph *aot_copy_weights(const graph *joint, const weight_facts *weights)
{
    arena *memory = joint->memory;
    graph *into = graph_like(joint);
    node **renamed = NEW_ARRAY(memory, node *, joint->nodes.count);
    variable **copies = NEW_ARRAY(memory, variable *, joint->nodes.count);
    refresh **refreshes = NEW_ARRAY(memory, refresh *, joint->nodes.count);
    map written = {.memory = memory};
    FOR_EACH (output, joint->outputs)
        map_set(&written, (void *)&output->variable, sizeof(variable *), output->value);
    FOR_EACH (item, joint->nodes) {
        variable *copy = copies[(*item)->id] = copy_for(*item, weights);
        node *value = copy ? map_find(&written, (void *)&copy->original, sizeof(variable *)) : NULL;
        if (value)
            refreshes[value->id] =
                arena_copy(memory, &(refresh){copy, refreshes[value->id]}, sizeof(refresh));
    }

    LIST(graph_output) writes = {0};
    FOR_EACH (item, joint->nodes) {
        int id = (*item)->id;
        graph_stamp_like(into, *item);
        renamed[id] =
            copies[id] ? node_variable(into, copies[id]) : graph_copy_renamed(into, *item, renamed);
        for (const refresh *due = refreshes[id]; due; due = due->next)
            LIST_PUSH(memory, writes,
                      (graph_output){node_convert(renamed[id], due->copy->dtype), NULL, due->copy});
    }
    graph_copy_outputs(into, joint, renamed);
    FOR_EACH (write, writes)
        LIST_PUSH(memory, into->outputs, *write);
    return graph_trim(into);
}
