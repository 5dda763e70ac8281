/* Running a step: choosing its variant, and keeping the books of what each run wrote. */
#include "runtime/context/ranks.h"
#include "runtime/inspect/check.h"
#include "runtime/step/ports.h"
#include "runtime/step/untrained.h"
#include "runtime/step/variant.h"
#include "runtime/variables/storage.h"

#include <inttypes.h>
#include <string.h>

bool step_can_run(reel_step *step, const char *call)
{
    if (step_ok(step) && step->planned_only)
        error_set(step->memory.error, REEL_INVALID,
                  "%s: this step was only planned for a target; compile it without one", call);
    return step_ok(step);
}

const int64_t *step_dims(reel_step *step)
{
    /* A variant may have added dims of its own. There is an array even without dims. */
    if (!step->dims.items && LIST_PUSH(&step->memory, step->dims, 0))
        step->dims.count = 0;
    while (step->dims.count < size_dim_count(step->compiled.sizes)) {
        const int64_t most = size_dim_at(step->compiled.sizes, step->dims.count).most;
        if (!LIST_PUSH(&step->memory, step->dims, most))
            return NULL;
    }
    return step->dims.items;
}

static int find_dim(reel_step *step, const char *name)
{
    for (int dim = 0; name && dim < step->compiled.dim_count; dim++)
        if (strcmp(size_dim_at(step->compiled.sizes, dim).name, name) == 0)
            return dim;
    error_set(step->memory.error, REEL_INVALID, "reel_resize: the step has no dim \"%s\"",
              name ? name : "(NULL)");
    return -1;
}

/* Whether the port has another shape if `dim` is `value`. */
static bool changes_shape(const port *input, int64_t *dims, int dim, int64_t value)
{
    reel_tensor_info before = port_info(input, dims);
    int64_t kept = dims[dim];
    dims[dim] = value;
    reel_tensor_info after = port_info(input, dims);
    dims[dim] = kept;
    return memcmp(before.shape.sizes, after.shape.sizes, sizeof after.shape.sizes) != 0;
}

reel_status reel_resize(reel_step *step, const char *dim, int64_t size)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    int number = step_ok(step) ? find_dim(step, dim) : -1;
    if (number < 0 || step->dims.items[number] == size)
        return step_status(step);
    int64_t most = size_dim_at(step->compiled.sizes, number).most;
    if (size < 0 || size > most) {
        error_set(step->memory.error, REEL_INVALID,
                  "reel_resize: \"%s\" goes from 0 to %" PRId64 ", so it cannot be %" PRId64, dim,
                  most, size);
        return REEL_INVALID;
    }
    FOR_EACH (each, step->inputs.all)
        if (!(*each)->borrowed && changes_shape(*each, step->dims.items, number, size))
            (*each)->holds_value = false;
    step->dims.items[number] = size;
    step->under_way = NULL;
    return REEL_OK;
}

static bool check_fed(reel_step *step, const port *input, const char *call)
{
    if (input->holds_value || port_info(input, step->dims.items).bytes == 0)
        return true;
    return error_set(step->memory.error, REEL_INVALID, "%s: the input \"%s\" has not been fed%s",
                     call, input->name, step->compiled.dim_count ? " at its present size" : "");
}

static void mark_fresh(variable *copy)
{
    copy->storage->version = copy->original->storage->version;
}

static bool refresh_copies(reel_step *step)
{
    bool stale = false;
    FOR_EACH (each, step->compiled.copies)
        stale |= (*each)->storage->version != (*each)->original->storage->version;
    if (!stale)
        return true;
    if (!variant_run(step->refresh, ALL_PHASES))
        return false;
    FOR_EACH (each, step->compiled.copies)
        mark_fresh(*each);
    return true;
}

static bool calibrate(reel_step *step)
{
    if (!step->calibration || step->calibrated)
        return true;
    step->calibrated = variant_run(step->calibration, ALL_PHASES);
    return step->calibrated;
}

/* A variable has version 1 until something is written to it. */
static bool check_filled(reel_step *step, const char *call)
{
    const variable_list *all = &step->compiled.variables;
    for (; step->variables_filled < all->count; step->variables_filled++) {
        const variable *next = all->items[step->variables_filled];
        if (next->storage->starts_from_checkpoint && next->storage->version <= 1)
            return error_set(step->memory.error, REEL_INVALID,
                             "%s: \"%s\" came from a model's file, and a saved step does not hold "
                             "its values; load a checkpoint first",
                             call, next->name);
    }
    return true;
}

bool step_prepare(reel_step *step, const variant *about_to_run, unsigned phases, const char *call)
{
    if (phases == ALL_PHASES) {
        FOR_EACH (each, step->inputs.all)
            if (!check_fed(step, *each, call))
                return false;
    } else {
        FOR_EACH (each, about_to_run->compiled->effects[__builtin_ctz(phases)].inputs)
            if (!check_fed(step, step->inputs.all.items[*each], call))
                return false;
    }
    /* Later phases go on with the weights that forward saw. */
    return !(phases & (1U << PHASE_FORWARD)) ||
           (check_filled(step, call) && refresh_copies(step) && calibrate(step));
}

void note_writes(const phase_effects *done)
{
    FOR_EACH (each, done->writes)
        (*each)->storage->version += (*each)->kind != VARIABLE_COPY;
    FOR_EACH (each, done->writes)
        if ((*each)->kind == VARIABLE_COPY)
            mark_fresh(*each);
}

static void note_effects(reel_step *step, const phase_effects *done)
{
    FOR_EACH (each, done->outputs)
        step->outputs.all.items[*each]->holds_value = true;
    note_writes(done);
}

static bool read_position(reel_context *ctx, variable *position)
{
    if (!storage_provide(ctx, &position, 1))
        return false;
    variable_storage *kept = position->storage;
    if (kept->position_version != kept->version && !storage_read(ctx, position, &kept->position))
        return false;
    kept->position_version = kept->version;
    return true;
}

static bool find_places(reel_step *step, bool flush)
{
    for (int i = 0; i < step->compiled.cycles.count; i++) {
        const graph_cycle *cycle = &step->compiled.cycles.items[i];
        int64_t position = 0;
        if (cycle->length > 1) {
            if (!read_position(step->context, cycle->position))
                return false;
            position = cycle->position->storage->position;
        }
        step->places[i] =
            (cycle_place){.first = position <= 0, .last = flush || position >= cycle->length - 1};
    }
    return true;
}

/* A step reads and applies only its own sums of gradients, whoever began the accumulation. */
static void note_sums(const reel_step *step, const variable *position, bool first)
{
    variable_storage *kept = position->storage;
    if (kept->advanced_by == step && !first)
        return;
    uintptr_t sums = 0;
    FOR_EACH (each, step->compiled.variables)
        sums += (*each)->position == position ? (uintptr_t)*each : 0;
    if (!first && kept->advanced_by && sums != kept->sums && !kept->warned_of_sums) {
        kept->warned_of_sums = true;
        context_log(step->context, REEL_LOG_WARNING,
                    "this step goes on with an accumulation (\"%s\") that a step with other "
                    "parameters began, so the gradients of those that they do not share are lost "
                    "or stale; finish it with reel_run_and_flush, or give each its own name",
                    position->name);
    }
    kept->advanced_by = step;
    kept->sums = sums;
}

static bool advance_cycles(reel_step *step, const compiled_variant *done)
{
    device *on = step->context->device;
    for (int i = 0; i < step->compiled.cycles.count; i++) {
        const graph_cycle *cycle = &step->compiled.cycles.items[i];
        if (cycle->length == 1)
            continue;
        note_sums(step, cycle->position, done->places[i].first);
        variable_storage *kept = cycle->position->storage;
        kept->position = done->places[i].last ? 0 : done->places[i].first ? 1 : kept->position + 1;
        if (!on->does->copy(on, kept->memory, &kept->position, sizeof kept->position, on->stream))
            return false;
    }
    return true;
}

static bool queue_phases(reel_step *step, variant *chosen, unsigned phases, const char *call)
{
    if (!step_prepare(step, chosen, phases, call))
        return false;
    if (phases & (1U << PHASE_FORWARD)) {
        FOR_EACH (each, step->outputs.all)
            (*each)->holds_value = false;
        memcpy(step->output_dims, step->dims.items,
               step->compiled.dim_count * sizeof *step->output_dims);
    }
    step->under_way = NULL;
    if (!step->has_run)
        warn_of_untrained(step);
    step->has_run = true;
    if (!(step->compiled.options.checks ? run_checked(chosen, phases)
                                        : variant_run(chosen, phases)))
        return false;
    for (int done = 0; done < PHASE_COUNT; done++)
        if (phases & (1U << done))
            note_effects(step, &chosen->compiled->effects[done]);
    return !(phases & (1U << PHASE_UPDATE)) || advance_cycles(step, chosen->compiled);
}

static bool run_phases(reel_step *step, variant *chosen, unsigned phases, const char *call)
{
    if (!chosen)
        return false;
    communicator_begin_run(step->context->ranks);
    bool queued = queue_phases(step, chosen, phases, call);
    return communicator_end_run(step->context->ranks, step->with_ranks) && queued;
}

static reel_status run_whole(reel_step *step, bool flush, const char *call)
{
    if (step_can_run(step, call) && find_places(step, flush))
        run_phases(step, step_next_variant(step), ALL_PHASES, call);
    return step_status(step);
}

reel_status reel_run(reel_step *step)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    return run_whole(step, false, "reel_run");
}

reel_status reel_run_and_flush(reel_step *step)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    return run_whole(step, true, "reel_run_and_flush");
}

static void note_readers(reel_step *step, const compiled_variant *under_way)
{
    FOR_EACH (each, step->inputs.all)
        (*each)->read_in = 0;
    for (int reader = 0; reader < PHASE_COUNT; reader++)
        FOR_EACH (number, under_way->effects[reader].inputs)
            step->inputs.all.items[*number]->read_in |= 1U << reader;
}

void step_note_feed(reel_step *step, const port *input)
{
    unsigned done = (1U << step->next_phase) - 1;
    if (step->under_way && (input->read_in & done))
        step->fed_too_soon = input;
}

static uint64_t versions_for_backward(const variant *under_way)
{
    uint64_t sum = 0;
    FOR_EACH (each, under_way->shared_with_backward)
        sum += (*each)->storage->version;
    return sum;
}

static bool is_as_forward_left_it(const reel_step *step)
{
    if (step->fed_too_soon)
        return error_set(
            step->memory.error, REEL_INVALID,
            "reel_run_phase: \"%s\" was fed between two phases, and the first had read "
            "it; start again at forward",
            step->fed_too_soon->name);
    return step->next_phase != PHASE_BACKWARD ||
           versions_for_backward(step->under_way) == step->versions_after_forward ||
           error_set(step->memory.error, REEL_INVALID,
                     "reel_run_phase: a variable that backward reads was written after forward; "
                     "start again at forward");
}

static variant *variant_for_phase(reel_step *step, reel_phase wanted)
{
    error_slot *error = step->memory.error;
    if (!step->compiled.options.separate_phases)
        error_set(error, REEL_INVALID, "reel_run_phase: compile the step with separate_phases");
    else if (wanted == REEL_FORWARD)
        return find_places(step, false) ? step_next_variant(step) : NULL;
    else if (step->under_way && (phase)wanted == step->next_phase)
        return is_as_forward_left_it(step) ? step->under_way : NULL;
    else
        error_set(error, REEL_INVALID,
                  "reel_run_phase: the phases go forward, backward, update, with no resize or "
                  "whole run between them");
    return NULL;
}

reel_status reel_run_phase(reel_step *step, reel_phase phase)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    variant *chosen = step_can_run(step, "reel_run_phase") ? variant_for_phase(step, phase) : NULL;
    if (chosen && run_phases(step, chosen, 1U << phase, "reel_run_phase") && phase != REEL_UPDATE) {
        step->under_way = chosen;
        note_readers(step, chosen->compiled);
        step->fed_too_soon = NULL;
        step->versions_after_forward = versions_for_backward(chosen);
        step->next_phase = phase == REEL_FORWARD ? PHASE_BACKWARD : PHASE_UPDATE;
    }
    return step_status(step);
}

void step_check_faults(reel_step *step)
{
    FOR_EACH (each, step->variants)
        if ((*each)->executor)
            executor_check_faults((*each)->executor);
}
