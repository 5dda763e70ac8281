/* nanogpt train: nanoGPT's loop of evaluating, saving, stepping and logging.
 *
 * The host runs ahead of the device. A logged iteration's loss is read once later work is queued,
 * and the clock is read when it arrives, so logging neither slows the run nor skews its times. */
#include "commands.h"

#include "apps/common/options.h"
#include "context.h"
#include "train/processes.h"
#include "train/report.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

typedef enum { GO_ON, INTERRUPTED, DIVERGED } verdict;

enum { NO_ITER = -1 };

typedef struct {
    pool *memory;
    trainer run;
    report *log;
    model_facts facts;  /* iter_num is the next iteration */
    int64_t saved_iter; /* what a resume would start from */
    bool has_checkpoint;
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
    if (!context_is_well(state->run.ctx))
        return false;
    double now = seconds_now();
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

/* The loss logged is the first micro-step's, which is rank 0's under any number of ranks. The rate
 * comes from the last, and so marks the iteration's end. */
static bool run_iteration(loop *state)
{
    trainer *run = &state->run;
    int64_t iter = state->facts.iter_num++;
    bool logs = iter % run->given->log_interval == 0;
    for (int64_t micro_step = 0; micro_step < run->micro_steps; micro_step++) {
        if (!trainer_step(run, iter, micro_step) || !read_loss_if_ready(state))
            return false;
        if (logs && micro_step == 0)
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
    double now = seconds_now();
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
    return refuse("the loss is NaN or infinite at iteration %" PRId64
                  "; %s. A lower learning_rate may help",
                  iter, kept);
}

static bool save(loop *state, const char *name)
{
    const char *folder = state->run.given->out_dir;
    bool is_main = strcmp(name, CHECKPOINT_NAME) == 0;
    pool memory = {0};
    const char *path = path_join(&memory, folder, name);
    report_line(state->log, "saving checkpoint to %s", is_main ? folder : path);
    bool saved = checkpoint_write(state->run.ctx, path, &state->facts);
    if (saved && is_main && reel_rank(state->run.ctx) == 0)
        unlink(path_join(&memory, folder, LATEST_NAME));
    pool_free(&memory);
    state->saved_iter = state->facts.iter_num;
    state->has_checkpoint |= is_main;
    return saved;
}

static bool evaluate_and_save(loop *state)
{
    const settings *given = state->run.given;
    int64_t iter = state->facts.iter_num;
    if (!read_loss(state))
        return false;
    reel_wait(state->run.ctx);
    double started = seconds_now();
    double losses[2];
    if (!trainer_evaluate(&state->run, iter, given->eval_iters, losses))
        return false;
    report_evaluation(state->log, iter, losses[0], losses[1], seconds_now() - started);
    if (!isfinite(losses[0] + losses[1]))
        return refuse_diverged(state);
    bool is_best = losses[1] < state->facts.best_val_loss;
    if (is_best || given->always_save_checkpoint)
        state->facts.best_val_loss = losses[1];
    bool saves = !given->eval_only && iter > 0 &&
                 (is_best || (given->always_save_checkpoint && iter > state->saved_iter));
    if (saves && !save(state, CHECKPOINT_NAME))
        return false;
    state->clock += seconds_now() - started;
    return true;
}

static bool save_interrupted(loop *state)
{
    int64_t iter = state->facts.iter_num;
    if (!read_loss(state))
        return false;
    if (iter > state->saved_iter) {
        double losses[2]; /* the last update may be the one that broke the weights */
        if (!trainer_evaluate(&state->run, iter, 1, losses))
            return false;
        if (!isfinite(losses[0] + losses[1]))
            return refuse_diverged(state);
        bool keeps_best = state->has_checkpoint && !state->run.given->always_save_checkpoint;
        if (!save(state, keeps_best ? LATEST_NAME : CHECKPOINT_NAME))
            return false;
    }
    report_line(state->log, "interrupted at iteration %" PRId64 "%s", iter,
                iter ? "; go on with --init_from=resume" : "");
    return true;
}

static bool run_loop(loop *state)
{
    const settings *given = state->run.given;
    if (given->eval_only)
        return evaluate_and_save(state);
    if (state->facts.iter_num > given->max_iters)
        report_line(state->log,
                    "nothing to do: the checkpoint is at iteration %" PRId64
                    " and max_iters is %" PRId64,
                    state->facts.iter_num, given->max_iters);
    catch_interrupts();
    state->clock = state->vote_clock = seconds_now();
    while (state->facts.iter_num <= given->max_iters) {
        int64_t iter = state->facts.iter_num;
        if ((iter % given->eval_interval == 0 || iter == given->max_iters) &&
            !evaluate_and_save(state))
            return false;
        verdict agreed = vote(state);
        if (agreed != GO_ON)
            return agreed == DIVERGED ? refuse_diverged(state) : save_interrupted(state);
        if (!run_iteration(state))
            return false;
    }
    if (!read_loss(state))
        return false;
    reel_wait(state->run.ctx);
    return context_is_well(state->run.ctx) &&
           (state->diverged_iter == NO_ITER || refuse_diverged(state));
}

typedef struct {
    int64_t tensors[2], elements[2]; /* of vectors, and of matrices */
    int64_t without_positions;
} parameter_counts;

static parameter_counts count_parameters(const trainer *run)
{
    const gpt_config *config = &run->plan->facts.config;
    parameter_counts counts = {.without_positions = -config->block_size * config->n_embd};
    for (int i = 0; i < reel_variable_count(run->ctx); i++) {
        reel_tensor_info info;
        if (reel_describe_variable(run->ctx, reel_variable_name(run->ctx, i), &info) != REEL_OK ||
            !info.parameter)
            continue;
        int64_t elements = (int64_t)(info.bytes / sizeof(float));
        counts.tensors[info.shape.rank > 1]++;
        counts.elements[info.shape.rank > 1] += elements;
        counts.without_positions += elements;
    }
    return counts;
}

/* nanoGPT's count of operations, against this device's peak in this precision. */
static double ideal_seconds(const trainer *run, const reel_device_info *device,
                            reel_dtype precision, double tokens)
{
    const gpt_config *config = &run->plan->facts.config;
    double attention = 12 * (double)(config->n_layer * config->n_embd * run->plan->length);
    double flops = tokens * (6 * (double)count_parameters(run).without_positions + attention);
    double peak = device->peak_flops;
    if (precision == REEL_F32) /* TF32, where there is any, runs at half the 16-bit rate */
        peak = device->cuda && device->sm >= 80 ? peak / 2 : device->peak_flops_f32;
    return peak > 0 ? flops / (peak * reel_rank_count(run->ctx)) : 0;
}

static report *open_report(pool *memory, const trainer *run, reel_dtype precision,
                           double compile_seconds)
{
    const settings *given = run->given;
    reel_device_info device;
    reel_describe_device(run->ctx, &device);
    parameter_counts counts = count_parameters(run);
    printf("number of parameters: %.2fM\n", (double)counts.without_positions / 1e6);
    for (int decayed = 1; decayed >= 0; decayed--)
        printf("num %sdecayed parameter tensors: %" PRId64 ", with %s parameters\n",
               decayed ? "" : "non-", counts.tensors[decayed],
               pool_grouped(memory, counts.elements[decayed]));
    printf("compiled in %.1f s for %d x %s, in %s\n", compile_seconds, reel_rank_count(run->ctx),
           device.name, precision_name(precision));
    if (given->wandb_log && !given->eval_only)
        printf("wandb_log: the figures go to log.jsonl and loss.svg in %s instead\n",
               given->out_dir);
    double tokens = (double)given->gradient_accumulation_steps *
                    (double)(given->batch_size * run->plan->length);
    return report_open(memory, &(report_options){given->eval_only ? NULL : given->out_dir,
                                                 run->plan->facts.iter_num, given->max_iters,
                                                 given->eval_interval, tokens,
                                                 ideal_seconds(run, &device, precision, tokens)});
}

static bool train_as_rank(pool *memory, const settings *given, const training_plan *plan)
{
    reel_compile_options options;
    reel_context *ctx = context_open(memory, given, plan->seed, &options);
    if (!ctx)
        return false;
    int ranks = reel_rank_count(ctx);
    bool speaks = reel_rank(ctx) == 0;
    if (given->gradient_accumulation_steps % ranks)
        return speaks && refuse("gradient_accumulation_steps is %" PRId64
                                ", but must be a multiple of the %d ranks",
                                given->gradient_accumulation_steps, ranks);
    double tokens =
        (double)given->gradient_accumulation_steps * (double)(given->batch_size * plan->length);
    if (speaks)
        printf("%stokens per iteration will be: %s\n%scompiling the model...\n", given->overrides,
               pool_grouped(memory, (int64_t)fmin(tokens, 1e18)), plan->remarks);
    int64_t first = plan->facts.iter_num;
    loop state = {
        .memory = memory,
        .run = {ctx, given, plan, .micro_steps = given->gradient_accumulation_steps / ranks},
        .facts = plan->facts,
        .saved_iter = first,
        .has_checkpoint = plan->resumes,
        .unread_iter = NO_ITER,
        .diverged_iter = NO_ITER,
        .clock_iter = first,
        .vote_iter = first};
    double started = seconds_now();
    if (!trainer_start(memory, &state.run, &options))
        return false;
    if (speaks)
        state.log = open_report(memory, &state.run, options.precision, seconds_now() - started);
    return run_loop(&state);
}

bool command_train(pool *memory, const settings *given)
{
    training_plan plan;
    if (!plan_training(memory, given, &plan))
        return false;
    if (given->gpus > 1 && !is_launched())
        return launch_ranks(memory, given->command_line, (int)given->gpus);
    return train_as_rank(memory, given, &plan);
}
