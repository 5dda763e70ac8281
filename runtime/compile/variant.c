/* Making a compiled graph runnable. */
#include "runtime/compile/variant.h"

#include "runtime/inspect/check.h"
#include "runtime/step/ports.h"
#include "runtime/variables/storage.h"

static void note_variable(reel_step *step, variable *used)
{
    if (map_find(&step->known_variables, &used, sizeof used))
        return;
    if (used->kind == VARIABLE_COPY) {
        note_variable(step, used->original);
        LIST_PUSH(&step->memory, step->copies, used);
    }
    LIST_PUSH(&step->memory, step->variables, used);
    map_set(&step->known_variables, &used, sizeof used, used);
}

/* `readers` has, for each node, the phases that are known to read it. */
static void note_read(variant *self, const node *source, phase reader, unsigned *readers)
{
    if (readers[source->id] & (1U << reader))
        return;
    readers[source->id] |= 1U << reader;
    if (source->op == OP_VARIABLE) {
        note_variable(self->step, source->is.variable);
        LIST_PUSH(&self->step->memory, self->effects[reader].reads, source->is.variable);
    } else if (source->op == OP_INPUT) {
        LIST_PUSH(&self->step->memory, self->effects[reader].inputs,
                  port_named(&self->step->inputs, source->is.name));
    }
}

void variant_survey(variant *self)
{
    arena *memory = &self->step->memory;
    unsigned *readers = NEW_ARRAY(memory, unsigned, self->graph->nodes.count);
    /* Also those that are empty here: their originals have left this rank all the same. */
    FOR_EACH (shard, self->step->dist.shards)
        note_variable(self->step, *shard);
    FOR_EACH (each, self->graph->nodes)
        for (int i = 0; i < (*each)->in_count; i++)
            note_read(self, (*each)->in[i], (*each)->phase, readers);
    FOR_EACH (output, self->graph->outputs) {
        phase_effects *effects = &self->effects[output->value->phase];
        note_read(self, output->value, output->value->phase, readers);
        if (output->variable) {
            note_variable(self->step, output->variable);
            LIST_PUSH(memory, effects->writes, output->variable);
        } else {
            LIST_PUSH(memory, effects->outputs, port_named(&self->step->outputs, output->name));
        }
    }
}

const void *step_source_memory(void *user, const node *op)
{
    const reel_step *step = user;
    return op->op == OP_INPUT ? port_named(&step->inputs, op->is.name)->memory
                              : op->is.variable->storage->memory;
}

static void *destination_memory(void *user, const graph_output *output)
{
    const reel_step *step = user;
    return output->variable ? output->variable->storage->memory
                            : port_named(&step->outputs, output->name)->memory;
}

static operand flat_operand(const node *value, void *data, const int64_t *dims)
{
    return (operand){.data = data,
                     .alignment = (int)dtype_bytes(value->dtype),
                     .dtype = value->dtype,
                     .rank = 1,
                     .sizes = {size_evaluate(shape_elements(&value->shape), dims)},
                     .strides = {1}};
}

static bool run_foreign(void *user, const node *op, void *const *operands)
{
    reel_step *step = user;
    device *on = step->context->device;
    if (op->op == OP_KERNEL)
        return error_set(on->error, REEL_UNSUPPORTED,
                         "the kernel \"%s\" needs a C compiler; install gcc or clang",
                         op->is.kernel->name);
    vendor_call call = {.op = op,
                        .operands = {flat_operand(op->in[0], operands[0], step->dims.items),
                                     flat_operand(op, operands[1], step->dims.items)},
                        .count = 2};
    return on->peers.collective(on->peers.state, &call, on->stream);
}

bool variant_start(variant *self)
{
    reel_step *step = self->step;
    const reel_compile_options *options = &step->options;
    if (!self->program) {
        self->interpreter = interpreter_new(
            self->graph,
            &(interpreter_options){.stop_at_nan = options->checks & REEL_CHECK_NAN,
                                   .user = step,
                                   .source = step_source_memory,
                                   .destination = destination_memory,
                                   .foreign = step->context->ranks ? run_foreign : NULL});
        return self->interpreter != NULL;
    }
    const int64_t *dims = step_dims(step);
    executor_options how = {
        .replay = (options->mode == REEL_DEFAULT || options->mode == REEL_MAX_AUTOTUNE) &&
                  !options->checks,
        .tf32 = options->tf32,
        .deterministic = options->deterministic,
        .synchronous = options->checks != 0,
    };
    self->executor = dims ? executor_new(step->context->device, self->program, &how, dims) : NULL;
    return self->executor != NULL;
}

void variant_bind(variant *self)
{
    if (!self || !self->executor)
        return;
    const reel_step *step = self->step;
    executor_bind_temporaries(self->executor, step->temporaries.memory);
    FOR_EACH (each, self->program->buffers) {
        const buffer *bound = *each;
        if (bound->kind == BUFFER_INPUT)
            executor_bind(self->executor, bound, port_named(&step->inputs, bound->name)->memory);
        else if (bound->kind == BUFFER_OUTPUT)
            executor_bind(self->executor, bound, port_named(&step->outputs, bound->name)->memory);
        else if (bound->kind == BUFFER_VARIABLE)
            executor_bind(self->executor, bound, bound->variable->storage->memory);
    }
}

bool variant_run(variant *self, unsigned phases)
{
    const int64_t *dims = step_dims(self->step);
    if (!dims)
        return false;
    if (self->executor)
        return executor_run(self->executor, phases, dims);
    phase first = (phase)__builtin_ctz(phases);
    return interpreter_run(self->interpreter, dims, first,
                           phases == ALL_PHASES ? PHASE_UPDATE : first);
}

void variant_stop(variant *self)
{
    if (!self)
        return;
    inspection_clear(self->inspection);
    executor_free(self->executor);
    if (self->interpreter)
        interpreter_free(self->interpreter);
    self->executor = NULL;
    self->interpreter = NULL;
}
