/* A step's life around its compiled half: made empty, declared, started, and freed. */
#include "runtime/compile/budget.h"
#include "runtime/compile/compile.h"
#include "runtime/step/ports.h"
#include "runtime/step/variant.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>

reel_step *step_new(reel_context *ctx)
{
    reel_step *step = calloc(1, sizeof *step);
    if (!step) {
        error_out_of_memory(&ctx->error);
        return NULL;
    }
    step->context = ctx;
    step->memory = step->compiled.memory = step->explanation = (arena){.error = &ctx->error};
    step->inputs.by_name = step->outputs.by_name = (map){.memory = &step->memory};
    return step;
}

void step_declare(reel_step *step)
{
    ports_declare(step);
    step_dims(step);
    step->output_dims = NEW_ARRAY(&step->memory, int64_t, step->compiled.dim_count);
    step->places = NEW_ARRAY(&step->memory, cycle_place, step->compiled.cycles.count);
}

static bool load_modules(reel_step *step)
{
    device *on = step->context->device;
    const machine_code *code = step->compiled.code;
    while (code && step->modules.count < code->binaries.count) {
        const kernel_binary *next = &code->binaries.items[step->modules.count];
        device_module *loaded = on->does->load(on, next->data, next->bytes, on->error);
        if (!loaded)
            return false;
        if (!LIST_PUSH(&step->memory, step->modules, loaded)) {
            on->does->unload(on, loaded);
            return false;
        }
    }
    return true;
}

static bool start_variants(reel_step *step)
{
    const compiled_step *compiled = &step->compiled;
    while (step->variants.count < compiled->variants.count) {
        variant *started = variant_start(step, compiled->variants.items[step->variants.count]);
        if (!started || !LIST_PUSH(&step->memory, step->variants, started)) {
            variant_stop(started);
            return false;
        }
    }
    if (compiled->calibration && !step->calibration &&
        !(step->calibration = variant_start(step, compiled->calibration)))
        return false;
    if (!compiled->refresh || (step->refresh && step->refresh->compiled == compiled->refresh))
        return true;
    variant_stop(step->refresh);
    step->refresh = variant_start(step, compiled->refresh);
    return step->refresh != NULL;
}

static bool provide_block(reel_step *step, device_block *block, memory_kind kind, size_t bytes)
{
    device *on = step->context->device;
    if (block->memory && bytes <= block->bytes)
        return true;
    device_release(on, kind, block->memory, block->bytes);
    step_note_moved_memory(step);
    void *memory = device_allocate(on, kind, bytes);
    *block = (device_block){memory, memory ? bytes : 0};
    return memory != NULL;
}

static bool provide_temporaries(reel_step *step)
{
    footprint needed = step_footprint(step);
    return provide_block(step, &step->temporaries, MEMORY_DEVICE, needed.temporaries) &&
           (!needed.host_temporaries ||
            provide_block(step, &step->host_temporaries, MEMORY_PINNED, needed.host_temporaries));
}

static bool provide_variables(reel_step *step)
{
    const variable_list *variables = &step->compiled.variables;
    FOR_EACH (each, *variables)
        if (is_hosted(step, *each) && !storage_provide_on_host(step->context, *each))
            return false;
    return storage_provide(step->context, variables->items, variables->count);
}

bool step_start(reel_step *step)
{
    step->runnable = load_modules(step) && start_variants(step) && provide_variables(step) &&
                     ports_allocate(step) && provide_temporaries(step);
    return step->runnable;
}

variant *step_next_variant(reel_step *step)
{
    int number = compiled_find_variant(&step->compiled, step->places);
    if (number >= 0 && step->runnable)
        return step->variants.items[number];
    step->runnable = false;
    /* The temporaries may move on some ranks only, and all must capture together. */
    if (step->with_ranks && context_wait(step->context))
        step_drop_graphs(step);
    if (!compile_for_places(step, step->places) || !step_start(step))
        return NULL;
    return step->variants.items[compiled_find_variant(&step->compiled, step->places)];
}

void step_note_moved_memory(reel_step *step)
{
    FOR_EACH (each, step->variants)
        (*each)->bound = false;
    if (step->refresh)
        step->refresh->bound = false;
    if (step->calibration)
        step->calibration->bound = false;
}

void step_drop_graphs(reel_step *step)
{
    FOR_EACH (each, step->variants)
        if ((*each)->executor)
            executor_drop_graphs((*each)->executor);
    if (step->calibration && step->calibration->executor)
        executor_drop_graphs(step->calibration->executor);
}

void reel_step_free(reel_step *step)
{
    ENTER_OR_RETURN(step_context(step), );
    if (!step)
        return;
    /* A fault that its last runs met must not vanish with it. */
    if (step->runnable || step->unchecked)
        context_wait(step->context);
    context_forget_runs(step->context, step);
    context_disown(step->context, step);
    FOR_EACH (each, step->variants)
        variant_stop(*each);
    variant_stop(step->refresh);
    variant_stop(step->calibration);
    FOR_EACH (each, step->modules)
        step->context->device->does->unload(step->context->device, *each);
    ports_release(step);
    device_release(step->context->device, MEMORY_DEVICE, step->temporaries.memory,
                   step->temporaries.bytes);
    device_release(step->context->device, MEMORY_PINNED, step->host_temporaries.memory,
                   step->host_temporaries.bytes);
    compiled_release(&step->compiled);
    free(step->profile);
    arena_release(&step->explanation);
    arena_release(&step->memory);
    free(step);
}
