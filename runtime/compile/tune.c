/* Holds the contests of a planned step, and plans it again with their winners. */
#include "core/clock.h"
#include "inductor/tune/costs.h"
#include "runtime/compile/generate.h"
#include "runtime/tune/autotune.h"

/* After which no candidate is started. The last one may take two seconds more. */
enum { THOROUGH_SECONDS = 120, BRIEF_SECONDS = 8 };

static void log_progress(void *context, const char *message)
{
    context_log(context, REEL_LOG_PROGRESS, "%s", message);
}

static bool hold_contests(reel_step *step)
{
    const reel_compile_options *asked = &step->compiled.options;
    const int usual = step->recipe->contests.brief ? BRIEF_SECONDS : THOROUGH_SECONDS;
    double allowed = asked->tune_seconds > 0 ? asked->tune_seconds : usual;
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

/* The rules do not know such a card. But timings vary, so they may not decide where bits must
 * repeat: between processes, or between tensor ranks, which each compute the unsplit layers. */
static bool needs_brief_tuning(const reel_step *step)
{
    const reel_compile_options *asked = &step->compiled.options;
    return !costs_of_card(&step->compiled.target).fitted && asked->mode != REEL_EAGER &&
           !asked->deterministic && step->recipe->dist.mesh.tensor_ranks <= 1;
}

/* Planning with the tuner collects the contests, and uses the winners that are known. So it plans
 * again only if a new contest goes against the rules. */
void tune_program(passage *self, size_t budget_bytes, bool frugal)
{
    reel_step *step = self->step;
    const bool thorough = step->compiled.options.mode == REEL_MAX_AUTOTUNE;
    if (!step->compiled.target.cuda || step->planned_only ||
        !(thorough || needs_brief_tuning(step)))
        return;
    inductor_options options = code_options(step, frugal);
    options.tuner = &step->recipe->contests;
    options.tuner->known.memory = &step->compiled.memory;
    options.tuner->brief = !thorough;
    options.untuned = self->program;
    int upsets = tuner_count_upsets(options.tuner);
    arena *planning = arena_child(self->work);
    const program *tuned = inductor_compile(passage_copy(self, planning), &options);
    if (!hold_contests(step))
        error_unwind(step->memory.error);
    if (!thorough && !tuner_count_upsets(options.tuner))
        return;
    if (tuner_count_upsets(options.tuner) > upsets) {
        arena_release(planning);
        tuned = inductor_compile(passage_copy(self, planning), &options);
    }
    if (tuned->temporary_bytes <= budget_bytes)
        self->program = tuned;
    else
        context_log(step->context, thorough ? REEL_LOG_WARNING : REEL_LOG_PROGRESS,
                    "the tuned kernels do not fit in memory, so the usual ones run");
}
