/* A module as a layer: its inputs, variables and outputs around the recording of its graph. */
#include "core/text.h"
#include "core/visit.h"
#include "import/module.h"
#include "import/operator.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    recorder into;
    const reel_module *module;
    const char *name;
    reel_tensor *const *inputs;
    reel_tensor **outputs;
    int input_count, output_count;
    map size_by_symbol;
} layer;

static _Noreturn void refuse_input(const layer *job, const module_source *source,
                                   const reel_tensor *x, const char *reason)
{
    error_escape(job->into.memory->error, REEL_INVALID, "reel_nn_module: \"%s\" is %s, but %s %s",
                 source->name, reel_describe(x), job->into.path, reason);
}

static void check_size(layer *job, const module_source *source, const fx_type *type,
                       const reel_tensor *x, int axis)
{
    arena *memory = job->into.memory;
    const char *symbol = type->symbols[axis];
    int64_t size = reel_size(x, axis);
    if (!symbol) {
        if (size != type->shape.sizes[axis])
            refuse_input(job, source, x,
                         arena_printf(memory,
                                      "fixes axis %d at %lld; export it with dynamic_shapes", axis,
                                      (long long)type->shape.sizes[axis]));
        return;
    }
    int64_t most = reel_size_most(job->into.tape, size);
    bool too_small = most < source->least[axis];
    if (too_small || most > source->most[axis])
        refuse_input(job, source, x,
                     arena_printf(memory, "needs axis %d to be at %s %lld", axis,
                                  too_small ? "least" : "most",
                                  (long long)(too_small ? source->least : source->most)[axis]));
    const int64_t *earlier = map_find(&job->size_by_symbol, symbol, strlen(symbol));
    if (earlier && *earlier != size)
        refuse_input(job, source, x,
                     arena_printf(memory, "needs axis %d to equal an earlier axis", axis));
    map_set(&job->size_by_symbol, symbol, strlen(symbol), arena_copy(memory, &size, sizeof size));
}

static reel_tensor *take_input(layer *job, const module_source *source, const fx_type *type,
                               reel_tensor *x)
{
    if (reel_tape_of(x) != job->into.tape)
        error_escape(job->into.memory->error, REEL_INVALID,
                     "reel_nn_module: \"%s\" is NULL, or on another tape", source->name);
    if (reel_dtype_of(x) != type->dtype || rank_of(x) != type->shape.rank)
        refuse_input(job, source, x,
                     arena_printf(job->into.memory, "takes %s with %d axes",
                                  dtype_name(type->dtype), type->shape.rank));
    for (int axis = 0; axis < type->shape.rank; axis++)
        check_size(job, source, type, x, axis);
    return x;
}

/* A single number goes into the kernels that read it. */
static reel_tensor *take_constant(const layer *job, const module_source *source)
{
    const reel_tensor_info *info = &source->stored.info;
    arena *memory = job->into.memory;
    void *values = source->has_values ? arena_array(memory, info->bytes, 1) : NULL;
    if (!module_read(source, values, memory->error))
        return NULL;
    if (info->bytes == dtype_bytes(info->dtype) && dtype_is_real(info->dtype))
        return reel_full(job->into.tape, info->dtype, info->shape,
                         scalar_load(values, info->dtype, 0).real);
    return reel_constant(job->into.tape, info->dtype, info->shape, values, info->bytes);
}

static reel_tensor *take_variable(const layer *job, const module_source *source)
{
    static reel_tensor *(*const declare[])(reel_tape *, const char *, reel_dtype, reel_shape,
                                           reel_init) = {[SOURCE_PARAMETER] = reel_param,
                                                         [SOURCE_STATE] = reel_state,
                                                         [SOURCE_TRANSIENT] = reel_transient,
                                                         [SOURCE_CONSTANT] = reel_transient};
    const reel_tensor_info *info = &source->stored.info;
    reel_tensor *x = declare[source->kind](job->into.tape, source->name, info->dtype, info->shape,
                                           (reel_init){0});
    variable *declared = x ? variable_find(job->module->variables, reel_name_of(x)) : NULL;
    if (x && !declared)
        error_escape(job->into.memory->error, REEL_INVALID,
                     "reel_nn_module: the module and the tape are of different contexts");
    if (declared && !declared->first_values)
        declared->first_values = &source->reader;
    return x;
}

/* The second name has the same scopes before it as the first. */
static reel_tensor *take_tied(const layer *job, const module_source *source, reel_tensor *first)
{
    const char *full = reel_name_of(first);
    size_t own = strlen(source->tied_to->name);
    if (!first || strlen(full) < own)
        return first;
    variable_table *variables = job->module->variables;
    variable_tie(
        variables, variable_find(variables, full),
        arena_printf(job->into.memory, "%.*s%s", (int)(strlen(full) - own), full, source->name));
    return first;
}

static bool counts_batches(const module_source *source)
{
    const char *last = strrchr(source->name, '.');
    return strcmp(last ? last + 1 : source->name, "num_batches_tracked") == 0;
}

static fx_value *take_sources(layer *job)
{
    const reel_module *module = job->module;
    const fx_values *slots = &module->graph->inputs;
    fx_value *values = NEW_ARRAY(job->into.memory, fx_value, slots->count);
    for (int i = 0, input = 0; i < slots->count; i++) {
        const module_source *source = &module->sources[i];
        const fx_slot *slot = slots->items[i].slot;
        reel_tensor *x;
        if (source->kind == SOURCE_FIXED)
            continue;
        if (source->kind == SOURCE_INPUT)
            x = take_input(job, source, slot->type, job->inputs[input++]);
        else if (source->tied_to)
            x = take_tied(job, source, values[source->tied_to - module->sources].tensor);
        else if (source->kind == SOURCE_CONSTANT && !slot->written)
            x = take_constant(job, source);
        else
            x = take_variable(job, source);
        /* Out of training, batch norm keeps its statistics, and so its count too. */
        if (!reel_tape_is_training(job->into.tape) && counts_batches(source))
            x = reel_clone(x);
        values[i] = (fx_value){.kind = FX_TENSOR, .tensor = x};
    }
    return values;
}

static void record_layer(void *data)
{
    layer *job = data;
    const reel_module *module = job->module;
    error_slot *error = job->into.memory->error;
    if (job->input_count != module->inputs.count || (job->input_count && !job->inputs) ||
        job->output_count < 0 || job->output_count > module->outputs.count ||
        (job->output_count && !job->outputs))
        error_escape(error, REEL_INVALID,
                     "reel_nn_module: %s takes %d tensors and gives %d, but the call has %d and %d",
                     job->into.path, module->inputs.count, module->outputs.count,
                     job->inputs ? job->input_count : 0, job->outputs ? job->output_count : 0);
    if (!job->name)
        error_escape(error, REEL_INVALID, "reel_nn_module: the name is NULL; \"\" means no scope");
    job->into.open_scopes += reel_scope_begin(job->into.tape, "%s", job->name) == REEL_OK;
    const fx_value *sources = take_sources(job);
    if (!error_ok(error))
        return;
    fx_values results = record_graph(&job->into, module->graph, sources);
    /* Any result may be a view of something that is about to be written. */
    FOR_EACH (result, results)
        result->tensor = result->kind == FX_TENSOR ? reel_clone(value_for_reading(result)) : NULL;
    FOR_EACH (write, module->writes)
        reel_copy_(sources[write->input].tensor, results.items[write->output].tensor);
    for (int i = 0; i < job->output_count; i++) {
        job->outputs[i] = results.items[module->outputs.items[i]].tensor;
        if (!job->outputs[i])
            fx_damaged(job->into.path, error, "its output %d is not a tensor", i);
    }
}

static void name_the_operator(error_slot *error, const recorder *into)
{
    size_t length = strlen(error->message);
    (void)snprintf(error->message + length, sizeof error->message - length, " (%.100s in %s)",
                   into->node->target, into->path);
}

static reel_status clear_outputs(reel_tensor **outputs, int count)
{
    for (int i = 0; outputs && i < count; i++)
        outputs[i] = NULL;
    return REEL_INVALID;
}

reel_status reel_nn_module(reel_tape *tape, reel_module *module, const char *name,
                           reel_tensor *const *inputs, int input_count, reel_tensor **outputs,
                           int output_count)
{
    if (!tape || !module) {
        /* A NULL operand fails the tape, and leaves any earlier error in place. */
        reel_add(reel_int(tape, 0), NULL);
        return clear_outputs(outputs, output_count);
    }
    error_slot *error = module->memory.error;
    VISIT_OR_RETURN(error, clear_outputs(outputs, output_count));
    arena scratch = {.error = error};
    layer job = {.into = {.tape = tape, .memory = &scratch, .path = module->file.path},
                 .module = module,
                 .name = name,
                 .inputs = inputs,
                 .outputs = outputs,
                 .input_count = input_count,
                 .output_count = output_count,
                 .size_by_symbol.memory = &scratch};
    bool autocast = reel_tape_is_autocast(tape);
    if (error_ok(error) && !error_guard(error, record_layer, &job) && job.into.node)
        name_the_operator(error, &job.into);
    reel_tape_set_autocast(tape, autocast);
    arena_release(&scratch);
    /* Opening one more scope lets the tape see an error that no op of its own has met. */
    job.into.open_scopes += reel_scope_begin(tape, "%s", "") == REEL_OK;
    while (job.into.open_scopes-- > 0)
        reel_scope_end(tape);
    if (!error_ok(error))
        clear_outputs(outputs, output_count);
    return error->status;
}
