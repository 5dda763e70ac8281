/* How much memory a step takes, and how much its temporaries may. */
#include "runtime/compile/budget.h"

#include "device/shared.h"
#include "runtime/compile/compile.h"
#include "runtime/context/ranks.h"
#include "runtime/step/ports.h"
#include "runtime/variables/print.h"
#include "runtime/variables/storage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_LISTED = 5 };

/* Copies of hosted state that are on the device at once: two moments, old and new, of two updates.
 */
enum { STAGED_COPIES = 8 };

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

bool is_hosted(const reel_step *step, const variable *which)
{
    return step->recipe &&
           map_find(&step->recipe->hosted, (const void *)&which, sizeof(variable *)) != NULL;
}

footprint step_footprint(const reel_step *step)
{
    footprint total = {.ports = add_bytes(table_bytes(&step->inputs), table_bytes(&step->outputs))};
    FOR_EACH (each, step->compiled.variables) {
        if (is_hosted(step, *each)) {
            total.host_variables = add_bytes(total.host_variables, variable_bytes(*each));
            continue;
        }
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
        if (code->host_bytes > total.host_temporaries)
            total.host_temporaries = code->host_bytes;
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

static size_t asked_for_temporaries(reel_step *step, const footprint *needed)
{
    size_t asked = budget_less_gradients(step, needed);
    size_t peak = step->compiled.options.peak_budget;
    size_t fixed = add_bytes(needed->variables, needed->ports);
    if (peak && fixed > peak)
        error_escape(step->memory.error, REEL_OUT_OF_MEMORY,
                     "the peak budget is %s, but the variables, inputs and outputs alone need %s",
                     bytes_text(peak).text, bytes_text(fixed).text);
    return peak && peak - fixed < asked ? peak - fixed : asked;
}

size_t temporary_budget(reel_step *step)
{
    footprint needed = step_footprint(step);
    size_t asked = asked_for_temporaries(step, &needed);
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

size_t host_room(const reel_step *step)
{
    size_t budget = step->compiled.options.host_budget;
    size_t taken = budget ? step_footprint(step).host_variables : 0;
    return budget > taken ? budget - taken : 0;
}

/* What the device and the peak budget leave for the first variant's temporaries; may be negative.
 */
static double device_room(const reel_step *step)
{
    footprint needed = step_footprint(step);
    size_t peak = step->compiled.options.peak_budget;
    double room = peak ? (double)peak - (double)needed.variables : INFINITY;
    device *on = step->context->device;
    if (!step->planned_only)
        room = fmin(room, (double)on->does->free_bytes(on) - (double)needed.new_variables -
                              (on->target.cuda ? (double)gpu_headroom : 0));
    return room - (double)needed.ports;
}

static int compare_sizes(const void *left, const void *right)
{
    const variable *a = *(variable *const *)left, *b = *(variable *const *)right;
    if (variable_bytes(a) == variable_bytes(b))
        return strcmp(a->name, b->name);
    return variable_bytes(a) < variable_bytes(b) ? -1 : 1;
}

/* The smallest go first, since they take least room while they are on the device. Ranks would have
 * to agree on the choice, and can shard their state instead. */
bool move_state_to_host(reel_step *step, const compiled_variant *made, size_t temporaries)
{
    const reel_compile_options *options = &step->compiled.options;
    if (!options->host_budget || step->compiled.variants.count > 0 || step->with_ranks ||
        (options->memory_budget && temporaries > options->memory_budget))
        return false;
    variable_list movable = {0};
    FOR_EACH (each, made->effects[PHASE_UPDATE].writes)
        if ((*each)->kind == VARIABLE_STATE && (*each)->bookkeeping && !(*each)->position &&
            variable_bytes(*each) >= LEAST_OFFLOADED && !variable_has_memory(*each) &&
            !is_hosted(step, *each))
            LIST_PUSH(&step->compiled.memory, movable, *each);
    if (movable.count > 1)
        qsort((void *)movable.items, movable.count, sizeof(variable *), compare_sizes);
    double lacking = (double)temporaries - device_room(step);
    size_t room = host_room(step), staged = 0;
    FOR_EACH (each, movable) {
        size_t bytes = variable_bytes(*each);
        if (lacking + (double)staged <= 0 || bytes > room)
            break;
        map_set(&step->recipe->hosted, (const void *)each, sizeof(variable *), *each);
        lacking -= (double)bytes;
        room -= bytes;
        staged = STAGED_COPIES * bytes;
    }
    return staged > 0;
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
