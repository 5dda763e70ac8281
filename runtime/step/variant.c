/* Running a compiled variant, on the executor or on the interpreter. */
#include "runtime/step/variant.h"

#include "runtime/inspect/check.h"
#include "runtime/step/ports.h"
#include "runtime/variables/storage.h"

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
                     .sizes = {size_evaluate(shape_elements(value->shape), dims)},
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

/* By kernel id; NULL on failure. */
static device_function **find_functions(reel_step *step, const program *code)
{
    device *on = step->context->device;
    device_function **functions = NEW_ARRAY(&step->memory, device_function *, code->kernels.count);
    for (int id = 0; functions && id < code->kernels.count; id++) {
        const kernel *wanted = code->kernels.items[id];
        int binary = machine_code_find(step->compiled.code, wanted->name);
        functions[id] =
            on->does->find(on, step->modules.items[binary], wanted->name, wanted->shared_bytes);
        if (!functions[id])
            return NULL;
    }
    return functions;
}

static bool start_engine(variant *self)
{
    reel_step *step = self->step;
    const reel_compile_options *options = &step->compiled.options;
    if (!self->compiled->program) {
        self->interpreter = interpreter_new(
            self->compiled->graph,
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
    if (step->compiled.code && !(how.functions = find_functions(step, self->compiled->program)))
        return false;
    self->executor =
        dims ? executor_new(step->context->device, self->compiled->program, &how, dims) : NULL;
    return self->executor != NULL;
}

static bool find_shared_with_backward(variant *self)
{
    const phase_effects *effects = self->compiled->effects;
    arena scratch = {.error = self->step->memory.error};
    map written = {.memory = &scratch};
    FOR_EACH (each, effects[PHASE_FORWARD].writes)
        map_set(&written, (const void *)each, sizeof *each, *each);
    FOR_EACH (each, effects[PHASE_BACKWARD].reads)
        if (!map_find(&written, (const void *)each, sizeof *each))
            LIST_PUSH(&self->step->memory, self->shared_with_backward, *each);
    arena_release(&scratch);
    return error_ok(scratch.error);
}

variant *variant_start(reel_step *step, const compiled_variant *compiled)
{
    variant *self = NEW(&step->memory, variant);
    if (!self)
        return NULL;
    *self = (variant){.step = step, .compiled = compiled};
    if (step->compiled.options.separate_phases && !find_shared_with_backward(self))
        return NULL;
    return start_engine(self) ? self : NULL;
}

static void bind_memory(variant *self)
{
    const reel_step *step = self->step;
    executor_bind_temporaries(self->executor, step->temporaries.memory);
    executor_bind_host(self->executor, step->host_temporaries.memory);
    FOR_EACH (each, self->compiled->program->buffers) {
        const buffer *bound = *each;
        if (bound->kind == BUFFER_INPUT)
            executor_bind(self->executor, bound, port_named(&step->inputs, bound->name)->memory);
        else if (bound->kind == BUFFER_OUTPUT)
            executor_bind(self->executor, bound, port_named(&step->outputs, bound->name)->memory);
        else if (bound->kind == BUFFER_VARIABLE)
            executor_bind(self->executor, bound, bound->variable->storage->memory);
    }
}

const int64_t *variant_prepare(variant *self)
{
    if (self->executor && !self->bound)
        bind_memory(self);
    self->bound = true;
    context_note_run(self->step->context, self->step);
    return step_dims(self->step);
}

bool variant_run(variant *self, unsigned phases)
{
    const int64_t *dims = variant_prepare(self);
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
}
