/* Holds the contests of a planned step, and plans it again with their winners. */
#include "core/clock.h"
#include "runtime/compile/generate.h"
#include "runtime/tune/autotune.h"

enum { DEFAULT_TUNE_SECONDS = 120 };

static void log_progress(void *context, const char *message)
{
    context_log(context, REEL_LOG_PROGRESS, "%s", message);
}

static bool hold_contests(reel_step *step)
{
    const reel_compile_options *asked = &step->compiled.options;
    double allowed = asked->tune_seconds > 0 ? asked->tune_seconds : DEFAULT_TUNE_SECONDS;
    autotune_options how = {
        .running = {.replay = true, .tf32 = asked->tf32, .deterministic = asked->deterministic},
        .seconds = allowed - step->recipe->tuning_seconds,
        .progress = {log_progress, step->context},
    };
    double start = clock_seconds();
    bool held = autotune(step->context->device, &step->recipe->contests, &how);
    step->recipe->tuning_seconds += clock_seconds() - start;
    return held;
}

/* Planning with the tuner collects the contests, and uses the winners that are known. So it plans
 * again only if a new contest goes against the rules. */
void tune_program(passage *self, size_t budget_bytes, bool frugal)
{
    reel_step *step = self->step;
    if (step->compiled.options.mode != REEL_MAX_AUTOTUNE || !step->compiled.target.cuda ||
        step->planned_only)
        return;
    inductor_options options = code_options(step, frugal);
    options.tuner = &step->recipe->contests;
    options.tuner->known.memory = &step->compiled.memory;
    options.untuned = self->program;
    int upsets = tuner_count_upsets(options.tuner);
    arena *planning = arena_child(self->work);
    const program *tuned = inductor_compile(passage_copy(self, planning), &options);
    if (!hold_contests(step))
        error_unwind(step->memory.error);
    if (tuner_count_upsets(options.tuner) > upsets) {
        arena_release(planning);
        tuned = inductor_compile(passage_copy(self, planning), &options);
    }
    if (tuned->temporary_bytes <= budget_bytes)
        self->program = tuned;
    else
        context_log(step->context, REEL_LOG_WARNING,
                    "the tuned kernels do not fit in memory, so the usual ones run");
}
