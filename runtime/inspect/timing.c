/* Timing a step without changing what it has learned. */
#include "core/clock.h"
#include "runtime/step/ports.h"
#include "runtime/step/variant.h"
#include "runtime/variables/storage.h"

#include <math.h>
#include <stdlib.h>

enum { WARM_UP_RUNS = 3, BATCH = 32, PHASE_REPEATS = 3, MOST_REPEATS = 1000000 };

/* A step that is being measured, with a copy of every variable that it writes. */
typedef struct {
    reel_step *step;
    variant *timed;
    arena memory;
    char *kept; /* those variables, one after another; NULL until all are there */
    device_block on_device;
    bool overwrites; /* nothing is kept */
} trial;

static size_t written_bytes(const compiled_variant *compiled)
{
    size_t bytes = 0;
    for (int each = 0; each < PHASE_COUNT; each++)
        FOR_EACH (written, compiled->effects[each].writes)
            bytes += variable_bytes(*written);
    return bytes;
}

static bool copy_writes(const trial *self, char *kept, bool restore)
{
    device *on = self->step->context->device;
    for (int each = 0; each < PHASE_COUNT; each++) {
        FOR_EACH (written, self->timed->compiled->effects[each].writes) {
            char *memory = (*written)->storage->memory;
            size_t bytes = variable_bytes(*written);
            if (!on->does->copy(on, restore ? memory : kept, restore ? kept : memory, bytes,
                                on->stream))
                return false;
            kept += bytes;
        }
    }
    return on->does->finish(on, on->stream);
}

/* On the device if it has room to spare, since that is a hundred times faster. */
static bool keep_writes(trial *self)
{
    device *on = self->step->context->device;
    size_t bytes = written_bytes(self->timed->compiled);
    bool fits = on->does->free_bytes(on) / 2 > bytes;
    if (fits)
        self->on_device = (device_block){device_allocate(on, MEMORY_DEVICE, bytes), bytes};
    char *kept = fits ? self->on_device.memory : arena_array(&self->memory, bytes, 1);
    if (kept && copy_writes(self, kept, false))
        self->kept = kept;
    return self->kept != NULL;
}

/* trial_end must follow, even after a failure. */
static bool trial_begin(trial *self, reel_step *step, int repeats, const void *result,
                        const reel_timing_options *options, const char *call)
{
    *self = (trial){.step = step};
    if (!step_can_run(step, call) ||
        (options && !CHECK_RESERVED(step->memory.error, call, options)))
        return false;
    self->memory.error = step->memory.error;
    if (repeats < 1 || repeats > MOST_REPEATS || !result) {
        error_set(step->memory.error, REEL_INVALID,
                  "%s: needs from 1 to %d repeats, and a place for its result", call, MOST_REPEATS);
        return false;
    }
    for (int i = 0; i < step->compiled.cycles.count; i++)
        step->places[i] = step->compiled.variants.items[0]->places[i];
    self->timed = step_next_variant(step);
    if (!self->timed || !step_prepare(step, self->timed, ALL_PHASES, call) ||
        !context_wait(step->context))
        return false;
    self->overwrites = options && options->overwrite_variables;
    if (!self->overwrites && !keep_writes(self))
        return false;
    step->under_way = NULL;
    FOR_EACH (each, step->outputs.all)
        (*each)->holds_value = false;
    for (int i = 0; i < WARM_UP_RUNS; i++)
        if (!variant_run(self->timed, ALL_PHASES))
            return false;
    return context_wait(step->context);
}

/* Bytes that go back as they were need no new versions. */
static void trial_end(trial *self)
{
    for (int each = 0; self->overwrites && each < PHASE_COUNT; each++)
        note_writes(&self->timed->compiled->effects[each]);
    if (self->kept && copy_writes(self, self->kept, true))
        context_wait(self->step->context);
    if (self->on_device.memory)
        device_release(self->step->context->device, MEMORY_DEVICE, self->on_device.memory,
                       self->on_device.bytes);
    arena_release(&self->memory);
}

/* Runs follow each other with no wait between them, as they do in training. */
static bool time_batch(trial *self, device_event *const *marks, int count, double *samples)
{
    device *on = self->step->context->device;
    bool queued = on->does->record(on, marks[0], on->stream);
    for (int i = 0; queued && i < count; i++)
        queued =
            variant_run(self->timed, ALL_PHASES) && on->does->record(on, marks[i + 1], on->stream);
    if (!queued || !on->does->reached(on, marks[count], true))
        return false;
    for (int i = 0; i < count; i++)
        samples[i] = on->does->elapsed_ms(on, marks[i], marks[i + 1]);
    return true;
}

static bool time_runs(trial *self, int repeats, double *samples)
{
    device *on = self->step->context->device;
    device_event *marks[BATCH + 1] = {0};
    bool timed = true;
    for (int i = 0; timed && i <= BATCH; i++) {
        marks[i] = on->does->event_new(on, true);
        timed = marks[i] != NULL;
    }
    for (int done = 0; timed && done < repeats; done += BATCH)
        timed = time_batch(self, marks, repeats - done < BATCH ? repeats - done : BATCH,
                           samples + done);
    for (int i = 0; i <= BATCH && marks[i]; i++)
        on->does->event_free(on, marks[i]);
    return timed;
}

static int compare_samples(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static reel_timing summarise(double *samples, int count)
{
    qsort(samples, count, sizeof *samples, compare_samples);
    reel_timing timing = {.median_ms = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                          .min_ms = samples[0],
                          .max_ms = samples[count - 1]};
    for (int i = 0; i < count; i++)
        timing.mean_ms += samples[i] / count;
    double squares = 0;
    for (int i = 0; i < count; i++)
        squares += (samples[i] - timing.mean_ms) * (samples[i] - timing.mean_ms);
    timing.deviation_ms = count > 1 ? sqrt(squares / (count - 1)) : 0;
    return timing;
}

/* By launch id. NULL on failure. */
static const double *time_launches(trial *self, int repeats)
{
    double *times =
        NEW_ARRAY(&self->memory, double, self->timed->compiled->program->launches.count);
    const int64_t *dims = times ? variant_prepare(self->timed) : NULL;
    return dims && executor_time_launches(self->timed->executor, dims, repeats, times) ? times
                                                                                       : NULL;
}

static bool weigh_phases(trial *self, double *weights)
{
    if (self->timed->compiled->program) {
        const double *times = time_launches(self, PHASE_REPEATS);
        FOR_EACH (each, self->timed->compiled->program->launches)
            weights[(*each)->phase] += times ? times[(*each)->id] : 0;
        return times != NULL;
    }
    for (int each = 0; each < PHASE_COUNT; each++) {
        double began = clock_seconds();
        if (!variant_run(self->timed, 1U << each))
            return false;
        weights[each] = clock_seconds() - began;
    }
    return true;
}

static void measure(trial *self, int repeats, reel_timing *timing)
{
    double *samples = NEW_ARRAY(&self->memory, double, repeats);
    double weights[PHASE_COUNT] = {0};
    if (!samples || !time_runs(self, repeats, samples) || !weigh_phases(self, weights))
        return;
    *timing = summarise(samples, repeats);
    double total = weights[PHASE_FORWARD] + weights[PHASE_BACKWARD] + weights[PHASE_UPDATE];
    double scale = total > 0 ? timing->median_ms / total : 0;
    timing->forward_ms = weights[PHASE_FORWARD] * scale;
    timing->backward_ms = weights[PHASE_BACKWARD] * scale;
    timing->update_ms = weights[PHASE_UPDATE] * scale;
}

reel_status reel_time_with(reel_step *step, int repeats, reel_timing *timing,
                           const reel_timing_options *options)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    if (timing)
        *timing = (reel_timing){0};
    trial self;
    if (trial_begin(&self, step, repeats, timing, options, "reel_time") && timing)
        measure(&self, repeats, timing);
    trial_end(&self);
    return step_status(step);
}

reel_status reel_time(reel_step *step, int repeats, reel_timing *timing)
{
    return reel_time_with(step, repeats, timing, NULL);
}

static int profile(trial *self, int repeats)
{
    reel_step *step = self->step;
    const program *code = self->timed->compiled->program;
    if (!code)
        return error_set(step->memory.error, REEL_UNSUPPORTED,
                         "reel_profile: this step is interpreted, so it has no kernels to time");
    const double *times = time_launches(self, repeats);
    free(step->profile);
    step->profile = calloc(code->launches.count + 1, sizeof *step->profile);
    if (!times || !step->profile)
        return error_out_of_memory(step->memory.error);
    FOR_EACH (each, code->launches)
        step->profile[(*each)->id] = (reel_kernel_time){.name = launch_name(*each),
                                                        .origin = (*each)->origin,
                                                        .phase = (reel_phase)(*each)->phase,
                                                        .ms = times[(*each)->id],
                                                        .flops = (*each)->flops,
                                                        .bytes = (*each)->bytes};
    return code->launches.count;
}

const reel_kernel_time *reel_profile_with(reel_step *step, int repeats, int *count,
                                          const reel_timing_options *options)
{
    ENTER_OR_RETURN(step_context(step), NULL);
    trial self;
    int found = trial_begin(&self, step, repeats, count, options, "reel_profile")
                    ? profile(&self, repeats)
                    : 0;
    trial_end(&self);
    if (count)
        *count = step_ok(step) ? found : 0;
    return step_ok(step) ? step->profile : NULL;
}

const reel_kernel_time *reel_profile(reel_step *step, int repeats, int *count)
{
    return reel_profile_with(step, repeats, count, NULL);
}
