/* Records and runs the training and evaluation steps. A batch depends only on the seed and its
 * place in the run, so any number of ranks sees the same data, and so does a resumed run. */
#include "apps/lm/train/trainer.h"

enum { TRAINING_STREAM, EVALUATION_STREAM };
enum { BATCHES_AHEAD = 16 }; /* of the losses that have been read */

static reel_tensor *record_loss(const trainer *run, reel_tape *tape)
{
    reel_shape shape = REEL_SHAPE(run->options.batch_size, run->options.length);
    reel_tensor *inputs = reel_input(tape, "inputs", REEL_I32, shape);
    reel_tensor *targets = reel_input(tape, "targets", REEL_I32, shape);
    reel_tensor *loss =
        reel_cross_entropy(model_logits(run->model, &(model_input){.ids = inputs}), targets, -1);
    reel_output(loss, "loss");
    return loss;
}

static reel_tape *record_training(const trainer *run)
{
    reel_tape *tape = reel_tape_new(run->ctx);
    record_update(&run->options.update, run->model, record_loss(run, tape),
                  run->options.micro_steps);
    return tape;
}

static reel_tape *record_evaluation(const trainer *run)
{
    reel_tape *tape = reel_tape_new(run->ctx);
    reel_tape_set_training(tape, false);
    record_loss(run, tape);
    return tape;
}

static reel_step *compile(reel_tape *tape, const reel_compile_options *options)
{
    reel_step *step = reel_compile(tape, options);
    reel_tape_free(tape);
    return step;
}

bool trainer_start(pool *memory, trainer *run, const reel_compile_options *options)
{
    run->error = memory->error;
    /* Evaluation goes first: it cannot shrink, while training can fit itself into what is left. */
    run->eval = compile(record_evaluation(run), options);
    if (!run->options.only_evaluates)
        run->train = compile(record_training(run), options);
    if (!context_is_well(run->ctx, run->error))
        return false;
    size_t tokens = (size_t)(run->options.batch_size * run->options.length);
    run->inputs = POOL_NEW(memory, int32_t, tokens);
    run->targets = POOL_NEW(memory, int32_t, tokens);
    return true;
}

static bool run_batch(trainer *run, reel_step *step, const split *data, uint64_t stream,
                      uint64_t index)
{
    int64_t rows = run->options.batch_size;
    if (!split_batch(data, (batch_key){run->options.seed, stream, index}, rows, run->inputs,
                     run->targets, run->error))
        return false;
    size_t bytes = (size_t)(rows * run->options.length) * sizeof(int32_t);
    reel_feed(step, "inputs", run->inputs, bytes);
    reel_feed(step, "targets", run->targets, bytes);
    reel_run(step);
    return context_is_well(run->ctx, run->error);
}

bool trainer_step(trainer *run, int64_t iter, int64_t micro_step)
{
    uint64_t done = (uint64_t)iter * (uint64_t)run->options.micro_steps + (uint64_t)micro_step;
    uint64_t index = done * (uint64_t)reel_rank_count(run->ctx) + (uint64_t)reel_rank(run->ctx);
    return run_batch(run, run->train, &run->data->train, TRAINING_STREAM, index);
}

static bool sum_losses(trainer *run, const split *data, uint64_t stream, int64_t batches,
                       bool interruptible, double *sum)
{
    int64_t unread = 0;
    for (int64_t batch = reel_rank(run->ctx); batch < batches || unread > 0;) {
        if (interruptible && run->options.is_interrupted())
            batch = batches;
        if (batch < batches && unread < BATCHES_AHEAD) {
            if (!run_batch(run, run->eval, data, stream, (uint64_t)batch))
                return false;
            reel_fetch_start(run->eval, "loss");
            batch += reel_rank_count(run->ctx);
            unread++;
        } else if (unread > 0) {
            float loss = 0;
            reel_fetch_finish(run->eval, "loss", &loss, sizeof loss);
            *sum += loss;
            unread--;
        }
    }
    return context_is_well(run->ctx, run->error);
}

bool trainer_evaluate(trainer *run, int64_t iter, int64_t batches, double losses[2],
                      bool *abandoned)
{
    const split *splits[] = {&run->data->train, &run->data->val};
    double sums[3] = {0}; /* of each split, and of the ranks that were interrupted */
    for (int i = 0; i < 2; i++)
        if (!sum_losses(run, splits[i], (uint64_t)(EVALUATION_STREAM + 2 * iter + i), batches,
                        abandoned != NULL, &sums[i]))
            return false;
    sums[2] = run->options.is_interrupted();
    reel_all_reduce_host(run->ctx, sums, 3, REEL_SUM);
    for (int i = 0; i < 2; i++)
        losses[i] = sums[i] / (double)batches;
    if (abandoned)
        *abandoned = sums[2] > 0;
    return context_is_well(run->ctx, run->error);
}
