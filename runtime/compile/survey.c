/* Finding the ports and variables that a graph touches. */
#include "runtime/compile/survey.h"

#include "runtime/compile/compile.h"
#include "runtime/step/ports.h"
#include "runtime/variables/storage.h"

#include <string.h>

static port_type type_of(arena *memory, const char *name, const node *value)
{
    return (port_type){arena_string(memory, name), value->dtype, *value->shape};
}

void survey_ports(compiled_step *compiled, const graph *recorded)
{
    arena *memory = &compiled->memory;
    map seen = {.memory = recorded->memory};
    FOR_EACH (each, recorded->nodes) {
        const char *name = (*each)->op == OP_INPUT ? (*each)->is.name : NULL;
        if (name && !map_find(&seen, name, strlen(name))) {
            map_set(&seen, name, strlen(name), *each);
            LIST_PUSH(memory, compiled->inputs, type_of(memory, name, *each));
        }
    }
    FOR_EACH (output, recorded->outputs)
        if (!output->variable)
            LIST_PUSH(memory, compiled->outputs, type_of(memory, output->name, output->value));
}

typedef struct {
    reel_step *step;
    phase_effects *effects;
    map known;         /* the step's variables */
    unsigned *readers; /* by node id: the phases that are known to read it */
} survey;

static void note_variable(survey *self, variable *used)
{
    compiled_step *compiled = &self->step->compiled;
    if (map_find(&self->known, (const void *)&used, sizeof used))
        return;
    if (used->kind == VARIABLE_COPY)
        note_variable(self, used->original);
    LIST_PUSH(&compiled->memory, compiled->variables, used);
    used->holders++;
    if (used->storage && used->storage->on_host)
        map_set(&self->step->recipe->hosted, (const void *)&used, sizeof used, used);
    if (used->kind == VARIABLE_COPY)
        LIST_PUSH(&compiled->memory, compiled->copies, used);
    map_set(&self->known, (const void *)&used, sizeof used, used);
}

static void note_read(survey *self, const node *source, phase reader)
{
    arena *memory = &self->step->compiled.memory;
    if (self->readers[source->id] & (1U << reader))
        return;
    self->readers[source->id] |= 1U << reader;
    if (source->op == OP_VARIABLE) {
        note_variable(self, source->is.variable);
        LIST_PUSH(memory, self->effects[reader].reads, source->is.variable);
    } else if (source->op == OP_INPUT) {
        LIST_PUSH(memory, self->effects[reader].inputs,
                  port_named(&self->step->inputs, source->is.name)->number);
    }
}

static void note_output(survey *self, const graph_output *output)
{
    arena *memory = &self->step->compiled.memory;
    phase_effects *effects = &self->effects[output->value->phase];
    note_read(self, output->value, output->value->phase);
    if (output->variable) {
        note_variable(self, output->variable);
        LIST_PUSH(memory, effects->writes, output->variable);
    } else {
        LIST_PUSH(memory, effects->outputs, port_named(&self->step->outputs, output->name)->number);
    }
}

void survey_effects(reel_step *step, const graph *partitioned, compiled_variant *made)
{
    arena *scratch = arena_child(partitioned->memory);
    survey self = {step,
                   made->effects,
                   {.memory = scratch},
                   NEW_ARRAY(scratch, unsigned, partitioned->nodes.count)};
    FOR_EACH (each, step->compiled.variables)
        map_set(&self.known, (const void *)each, sizeof *each, *each);
    /* Also those that are empty here: their originals have left this rank all the same. */
    FOR_EACH (shard, step->recipe->dist.shards)
        if (!(*shard)->placement.run)
            note_variable(&self, *shard);
    FOR_EACH (each, partitioned->nodes)
        for (int i = 0; i < (*each)->in_count; i++)
            note_read(&self, (*each)->in[i], (*each)->phase);
    FOR_EACH (output, partitioned->outputs)
        note_output(&self, output);
    arena_release(scratch);
}
