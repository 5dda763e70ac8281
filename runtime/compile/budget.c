/* How much memory a step takes, and how much its temporaries may. */
#include "runtime/compile/budget.h"

#include "device/shared.h"
#include "runtime/context/ranks.h"
#include "runtime/step/ports.h"
#include "runtime/variables/print.h"
#include "runtime/variables/storage.h"

#include <string.h>

enum { LARGEST_LISTED = 5 };

/* Left free on a GPU for vendor workspaces, kernels' code and captured graphs. */
static const size_t gpu_headroom = (size_t)512 << 20;

static size_t add_bytes(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static size_t table_bytes(const port_table *ports)
{
    size_t bytes = 0;
    FOR_EACH (each, ports->all)
        bytes = add_bytes(bytes, port_capacity(*each));
    return bytes;
}

footprint step_footprint(const reel_step *step)
{
    footprint total = {.ports = add_bytes(table_bytes(&step->inputs), table_bytes(&step->outputs))};
    FOR_EACH (each, step->compiled.variables) {
        total.variables = add_bytes(total.variables, variable_bytes(*each));
        if ((*each)->position)
            total.gradients = add_bytes(total.gradients, variable_bytes(*each));
        if (!variable_has_memory(*each))
            total.new_variables = add_bytes(total.new_variables, variable_bytes(*each));
    }
    const device_shared *shared = step->context->device->shared;
    if (shared && !step->planned_only)
        total.workspace = shared->workspace_bytes;
    if (step->compiled.refresh && step->compiled.refresh->program)
        total.temporaries = step->compiled.refresh->program->temporary_bytes;
    const compiled_variant *calibration = step->compiled.calibration;
    if (calibration && calibration->program &&
        calibration->program->temporary_bytes > total.temporaries)
        total.temporaries = calibration->program->temporary_bytes;
    FOR_EACH (each, step->compiled.variants) {
        const program *code = (*each)->program;
        if (!code)
            continue;
        if (code->temporary_bytes > total.temporaries)
            total.temporaries = code->temporary_bytes;
        FOR_EACH (held, code->buffers)
            total.constants += (*held)->kind == BUFFER_DATA ? (*held)->bytes : 0;
    }
    return total;
}

static const variable *largest_variable(const reel_step *step)
{
    const variable *largest = NULL;
    FOR_EACH (each, step->compiled.variables)
        if (!largest || variable_bytes(*each) > variable_bytes(largest))
            largest = *each;
    return largest;
}

static _Noreturn void refuse(reel_step *step, const footprint *needed, size_t free_bytes)
{
    text detail = {.memory = &step->memory};
    const variable *largest = largest_variable(step);
    if (largest)
        text_printf(&detail, "; the largest variable is \"%s\", %s", largest->name,
                    type_text(largest->dtype, &largest->shape).text);
    error_escape(step->memory.error, REEL_OUT_OF_MEMORY,
                 "out of memory on %s: the variables need %s and the inputs and outputs %s, but "
                 "only %s is free%s",
                 step->context->device->name, bytes_text(needed->new_variables).text,
                 bytes_text(needed->ports).text, bytes_text(free_bytes).text, text_string(&detail));
}

static size_t budget_less_gradients(reel_step *step, const footprint *needed)
{
    size_t budget =
        step->compiled.options.memory_budget ? step->compiled.options.memory_budget : SIZE_MAX;
    if (needed->gradients > budget)
        error_escape(step->memory.error, REEL_OUT_OF_MEMORY,
                     "the memory budget is %s, but the accumulated gradients alone need %s",
                     bytes_text(budget).text, bytes_text(needed->gradients).text);
    return budget - needed->gradients;
}

size_t temporary_budget(reel_step *step)
{
    footprint needed = step_footprint(step);
    size_t asked = budget_less_gradients(step, &needed);
    if (step->planned_only)
        return asked;
    device *on = step->context->device;
    bool allocated = step->temporaries.memory != NULL;
    size_t fixed = add_bytes(needed.new_variables, allocated ? 0 : needed.ports);
    size_t free_bytes = on->does->free_bytes(on) + step->temporaries.bytes;
    if (fixed > free_bytes)
        refuse(step, &needed, free_bytes);
    size_t left = free_bytes - fixed;
    if (on->target.cuda)
        left -= left / 2 < gpu_headroom ? left / 2 : gpu_headroom;
    if (step->with_ranks && !ranks_agree_on(step->context, "reel_compile", 0, &left))
        error_escape(step->memory.error, REEL_RANK_ERROR, "the ranks could not compare memory");
    return asked < left ? asked : left;
}

/* By size, and then by place. */
static bool ranks_before(const buffer *a, const buffer *b)
{
    return a->bytes != b->bytes ? a->bytes > b->bytes : a->id < b->id;
}

static void list_largest(const program *planned, memory_use *use)
{
    const buffer *previous = NULL;
    for (int listed = 0; listed < LARGEST_LISTED; listed++) {
        const buffer *next = NULL;
        FOR_EACH (each, planned->buffers)
            if ((*each)->kind == BUFFER_TEMPORARY && (!previous || ranks_before(previous, *each)) &&
                (!next || ranks_before(*each, next)))
                next = *each;
        if (!next)
            return;
        size_t length = strlen(use->names);
        snprintf(use->names + length, sizeof use->names - length, "%s%s (%s)", previous ? ", " : "",
                 next->name, bytes_text(next->bytes).text);
        use->largest = previous ? use->largest : next->bytes;
        previous = next;
    }
}

/* What backward leaves for the launches at the end, which do nothing but update. */
static size_t waiting_gradients(const program *planned)
{
    launch *const *launches = planned->launches.items;
    int end = planned->launches.count;
    while (end > 0 && launches[end - 1]->phase == PHASE_UPDATE)
        end--;
    size_t bytes = 0;
    FOR_EACH (each, planned->buffers) {
        const buffer *held = *each;
        if (held->kind == BUFFER_TEMPORARY && held->first_launch < end &&
            held->last_launch >= end && launches[held->first_launch]->phase != PHASE_FORWARD)
            bytes = add_bytes(bytes, held->bytes);
    }
    return bytes;
}

memory_use program_memory_use(const program *planned)
{
    memory_use use = {.bytes = planned->temporary_bytes, .gradients = waiting_gradients(planned)};
    list_largest(planned, &use);
    return use;
}
