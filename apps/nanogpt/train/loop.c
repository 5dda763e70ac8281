/* nanoGPT's loop of evaluating, saving, stepping and logging.
 *
 * The host runs ahead of the device. A logged iteration's loss is read once later work is queued,
 * and the clock is read when it arrives, so logging neither slows the run nor skews its times. */
#include "apps/nanogpt/train/loop.h"

#include "apps/lm/weights/checkpoint.h"
#include "apps/nanogpt/sources.h"
#include "apps/nanogpt/train/out_dir.h"
#include "apps/nanogpt/train/processes.h"
#include "apps/nanogpt/train/resume.h"
#include "core/clock.h"
#include "formats/sharded_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

typedef enum { GO_ON, INTERRUPTED, DIVERGED } verdict;

enum { NO_ITER = -1 };

typedef struct {
    pool *memory;
    const settings *given;
    trainer run;
    report *log;
    model_facts facts;  /* iter_num is the next iteration */
    int64_t saved_iter; /* what a resume would start from */
    bool has_checkpoint;
    bool abandoned;        /* an evaluation, which a resumed run will repeat */
    int64_t unread_iter;   /* whose loss is on its way */
    int64_t diverged_iter; /* whose loss was not finite */
    double clock;          /* when the iterations before `clock_iter` had finished */
    int64_t clock_iter;
    double vote_clock; /* when the ranks last agreed whether to go on, and when they next do */
    int64_t vote_iter, next_vote_iter;
} loop;

static bool read_loss(loop *state)
{
    int64_t iter = state->unread_iter;
    float loss = 0;
    float rate = 0;
    if (iter == NO_ITER)
        return true;
    reel_fetch_finish(state->run.train, "loss", &loss, sizeof loss);
    reel_fetch_finish(state->run.train, "lr", &rate, sizeof rate);
    if (!context_is_well(state->run.ctx, state->memory->error))
        return false;
    double now = clock_seconds();
    report_iteration(state->log, iter, loss, rate,
                     (now - state->clock) / (double)(iter + 1 - state->clock_iter));
    state->clock = now;
    state->clock_iter = iter + 1;
    state->unread_iter = NO_ITER;
    if (!isfinite(loss) && state->diverged_iter == NO_ITER)
        state->diverged_iter = iter;
    return true;
}

static bool read_loss_if_ready(loop *state)
{
    return state->unread_iter == NO_ITER || !reel_fetch_ready(state->run.train, "lr") ||
           read_loss(state);
}

/* The rate comes from the last micro-step, and so marks the iteration's end. */
static bool run_iteration(loop *state)
{
    trainer *run = &state->run;
    int64_t iter = state->facts.iter_num++;
    bool logs = iter % state->given->log_interval == 0;
    for (int64_t micro_step = 0; micro_step < run->options.micro_steps; micro_step++) {
        if (!trainer_step(run, iter, micro_step) || !read_loss_if_ready(state))
            return false;
        if (logs && micro_step == trainer_logged_micro_step(run))
            reel_fetch_start(run->train, "loss");
    }
    if (!logs)
        return true;
    reel_fetch_start(run->train, "lr");
    if (!read_loss(state))
        return false;
    state->unread_iter = iter;
    return read_loss_if_ready(state);
}

/* All ranks must stop at the same iteration. Agreeing drains the device, so several ranks do it
 * about once a second. */
static verdict vote(loop *state)
{
    verdict own = is_interrupted() ? INTERRUPTED : GO_ON;
    own = state->diverged_iter != NO_ITER ? DIVERGED : own;
    int64_t iter = state->facts.iter_num;
    if (reel_rank_count(state->run.ctx) == 1)
        return own;
    if (iter < state->next_vote_iter)
        return GO_ON;
    reel_wait(state->run.ctx);
    double now = clock_seconds();
    double ballot[] = {own, (now - state->vote_clock) / fmax(1, (double)(iter - state->vote_iter))};
    reel_all_reduce_host(state->run.ctx, ballot, 2, REEL_MAX);
    state->vote_clock = now;
    state->vote_iter = iter;
    state->next_vote_iter = iter + 1 + (int64_t)(1 / fmax(ballot[1], 1e-3));
    return (verdict)ballot[0];
}

static bool refuse_diverged(const loop *state)
{
    if (reel_rank(state->run.ctx) != 0)
        return false;
    int64_t iter = state->diverged_iter != NO_ITER ? state->diverged_iter : state->facts.iter_num;
    const char *kept =
        state->saved_iter > 0
            ? pool_format(state->memory, "the checkpoint of iteration %" PRId64 " is kept",
                          state->saved_iter)
            : "nothing was saved";
    return refuse(state->memory->error,
                  "the loss is NaN or infinite at iteration %" PRId64
                  "; %s. A lower learning_rate may help",
                  iter, kept);
}

static bool save(loop *state, const char *name)
{
    const char *folder = state->given->out_dir;
    bool is_main = strcmp(name, CHECKPOINT_NAME) == 0;
    pool memory = pool_beside(state->memory);
    const char *path = path_join(&memory, folder, name);
    report_line(state->log, "saving checkpoint to %s", is_main ? folder : path);
    bool saved = checkpoint_write(state->run.ctx, path, &state->facts,
                                  state->run.options.divides_weights, memory.error);
    if (saved && is_main && reel_rank(state->run.ctx) == 0) {
        const char *outdated = path_join(&memory, folder, LATEST_NAME);
        unlink(outdated);
        sharded_remove(outdated, 0, true);
    }
    pool_free(&memory);
    state->saved_iter = state->facts.iter_num;
    state->has_checkpoint |= is_main;
    return saved;
}

static bool evaluate_and_save(loop *state)
{
    const settings *given = state->given;
    int64_t iter = state->facts.iter_num;
    if (!read_loss(state))
        return false;
    reel_wait(state->run.ctx);
    double started = clock_seconds();
    double losses[2];
    if (!trainer_evaluate(&state->run, iter, given->eval_iters, losses, &state->abandoned))
        return false;
    if (state->abandoned)
        return true;
    report_evaluation(state->log, iter, losses[0], losses[1], clock_seconds() - started);
    if (!isfinite(losses[0] + losses[1]))
        return refuse_diverged(state);
    bool is_best = losses[1] < state->facts.best_val_loss;
    if (is_best || given->always_save_checkpoint)
        state->facts.best_val_loss = losses[1];
    bool saves = !given->eval_only && iter > 0 &&
                 (is_best || (given->always_save_checkpoint && iter > state->saved_iter));
    if (saves && !save(state, CHECKPOINT_NAME))
        return false;
    state->clock += clock_seconds() - started;
    return true;
}

/* Saves weights that no evaluation chose to save. That must cost neither this run's best checkpoint
 * nor an earlier run's: Ctrl-C is what one presses on seeing that --init_from=resume was forgotten.
 */
static bool save_last_weights(loop *state)
{
    const settings *given = state->given;
    if (!state->has_checkpoint && reel_rank(state->run.ctx) == 0 &&
        !out_dir_set_aside(state->memory, given->out_dir, given->command_line[0], state->log))
        return false;
    bool keeps_best = state->has_checkpoint && !given->always_save_checkpoint;
    const char *name = keeps_best ? LATEST_NAME : CHECKPOINT_NAME;
    if (!save(state, name))
        return false;
    report_line(state->log, "the last weights are in %s%s",
                path_join(state->memory, given->out_dir, name),
                keeps_best ? ", and the best in " CHECKPOINT_NAME : "");
    return true;
}

static bool report_interrupt(const loop *state)
{
    const settings *given = state->given;
    int64_t iter = state->facts.iter_num;
    const char *line = pool_format(state->memory, "interrupted at iteration %" PRId64, iter);
    if (iter > 0)
        line = pool_format(state->memory, "%s; go on with: %s", line,
                           resume_command(state->memory, given->command_line[0],
                                          state->facts.settings, given->out_dir));
    if (only_a_pipe_closed())
        return refuse(state->memory->error, "standard output was closed, so the run was %s", line);
    report_line(state->log, "%s", line);
    if (ferror(stdout)) /* as when Ctrl-C has also ended a `tee` */
        notice(state->memory, "%s", line);
    return true;
}

static bool save_interrupted(loop *state)
{
    int64_t iter = state->facts.iter_num;
    if (!read_loss(state))
        return false;
    if (iter > state->saved_iter) {
        double losses[2]; /* the last update may be the one that broke the weights */
        if (!trainer_evaluate(&state->run, iter, 1, losses, NULL))
            return false;
        if (!isfinite(losses[0] + losses[1]))
            return refuse_diverged(state);
        if (!save_last_weights(state))
            return false;
    }
    const char *out_dir = state->given->out_dir;
    if (iter == 0 && state->log) /* any earlier run stays in place */
        rename(path_join(state->memory, out_dir, EARLIER_LOG_NAME),
               path_join(state->memory, out_dir, LOG_NAME));
    return !state->log || report_interrupt(state);
}

static bool run_loop(loop *state)
{
    const settings *given = state->given;
    if (given->eval_only)
        return evaluate_and_save(state);
    if (state->facts.iter_num > given->max_iters)
        report_line(state->log,
                    "nothing to do: the checkpoint is at iteration %" PRId64
                    " and max_iters is %" PRId64,
                    state->facts.iter_num, given->max_iters);
    state->clock = state->vote_clock = clock_seconds();
    while (state->facts.iter_num <= given->max_iters) {
        int64_t iter = state->facts.iter_num;
        if ((iter % given->eval_interval == 0 || iter == given->max_iters) &&
            !evaluate_and_save(state))
            return false;
        if (iter == given->max_iters && iter > state->saved_iter && !state->abandoned &&
            !save_last_weights(state))
            return false;
        verdict agreed = state->abandoned ? INTERRUPTED : vote(state);
        if (agreed != GO_ON)
            return agreed == DIVERGED ? refuse_diverged(state) : save_interrupted(state);
        if (!run_iteration(state))
            return false;
    }
    if (!read_loss(state))
        return false;
    reel_wait(state->run.ctx);
    return context_is_well(state->run.ctx, state->memory->error) &&
           (state->diverged_iter == NO_ITER || refuse_diverged(state));
}

bool training_loop(pool *memory, const settings *given, const training_plan *plan,
                   const trainer *run, report *log)
{
    int64_t first = plan->facts.iter_num;
    return run_loop(&(loop){.memory = memory,
                            .given = given,
                            .run = *run,
                            .log = log,
                            .facts = plan->facts,
                            .saved_iter = first,
                            .has_checkpoint = plan->resumes,
                            .unread_iter = NO_ITER,
                            .diverged_iter = NO_ITER,
                            .clock_iter = first,
                            .vote_iter = first});
}
