/* Records and runs the training and evaluation steps. A batch depends only on the seed and its
 * place in the run, so any number of ranks sees the same data, and so does a resumed run. */
#include "apps/lm/train/trainer.h"

enum { TRAINING_STREAM, EVALUATION_STREAM };
enum { BATCHES_AHEAD = 16 }; /* of the losses that have been read */

static bool has_examples(const trainer *run)
{
    return run->data->train.packed != NULL;
}

/* The mean over the batch's targets. */
static reel_tensor *record_loss(const trainer *run, reel_tape *tape, reel_tensor **penalty)
{
    reel_shape shape = REEL_SHAPE(run->options.batch_size, run->options.length);
    model_input input = {.ids = reel_input(tape, "inputs", REEL_I32, shape), .penalty = penalty};
    reel_tensor *targets = reel_input(tape, "targets", REEL_I32, shape);
    if (has_examples(run)) {
        input.positions = reel_input(tape, "positions", REEL_I32, shape);
        input.examples = reel_input(tape, "examples", REEL_I32, shape);
    }
    return reel_cross_entropy(model_logits(run->model, &input), targets, NO_TARGET);
}

/* The mean over the ranks of each one's mean over the micro-steps so far. */
static reel_tensor *running_mean(const trainer *run, reel_tensor *loss)
{
    reel_tape *tape = reel_tape_of(loss);
    reel_tensor *sum =
        reel_transient(tape, "loss_sum", REEL_F32, REEL_SCALAR, reel_init_constant(0));
    reel_masked_fill_(sum, reel_input(tape, "is_first", REEL_BOOL, REEL_SCALAR), 0);
    reel_add_(sum, reel_detach(loss));
    return reel_all_reduce(reel_div_scalar(sum, (double)run->options.micro_steps), REEL_MEAN);
}

/* Batches of examples differ in their number of targets. Each one's loss is weighted by that number
 * over the mean of its iteration's batches, so the mean of the losses is that of all the targets.
 */
static reel_tape *record_training(const trainer *run)
{
    reel_tape *tape = reel_tape_new(run->ctx);
    reel_tensor *penalty = NULL;
    reel_tensor *loss = record_loss(run, tape, &penalty);
    if (has_examples(run))
        loss = reel_mul(loss, reel_input(tape, "weight", REEL_F32, REEL_SCALAR));
    reel_output(has_examples(run) ? running_mean(run, loss) : loss, "loss");
    record_update(&run->options.update, run->model, penalty ? reel_add(loss, penalty) : loss,
                  run->options.micro_steps);
    return tape;
}

static reel_tape *record_evaluation(const trainer *run)
{
    reel_tape *tape = reel_tape_new(run->ctx);
    reel_tape_set_training(tape, false);
    reel_output(record_loss(run, tape, NULL), "loss");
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
    int32_t *room = POOL_NEW(memory, int32_t, 4 * tokens);
    run->batch = (packed_batch){room, room + tokens, room + 2 * tokens, room + 3 * tokens};
    return true;
}

static bool draw_batch(const trainer *run, const split *data, batch_key key)
{
    int64_t rows = run->options.batch_size;
    if (!data->packed)
        return split_batch(data, key, rows, run->batch.inputs, run->batch.targets, run->error);
    packing_batch(data->packed, key, rows, &run->batch);
    return true;
}

static bool run_batch(const trainer *run, reel_step *step)
{
    size_t bytes = (size_t)(run->options.batch_size * run->options.length) * sizeof(int32_t);
    reel_feed(step, "inputs", run->batch.inputs, bytes);
    reel_feed(step, "targets", run->batch.targets, bytes);
    if (has_examples(run)) {
        reel_feed(step, "positions", run->batch.positions, bytes);
        reel_feed(step, "examples", run->batch.examples, bytes);
    }
    reel_run(step);
    return context_is_well(run->ctx, run->error);
}

/* The mean number of targets in `count` training batches, from the one with this index on. */
static double mean_targets(const trainer *run, int64_t first, int64_t count)
{
    int64_t targets = 0;
    for (int64_t index = first; index < first + count; index++)
        targets += packing_batch(run->data->train.packed,
                                 (batch_key){run->options.seed, TRAINING_STREAM, (uint64_t)index},
                                 run->options.batch_size, NULL);
    return (double)targets / (double)count;
}

bool trainer_step(trainer *run, int64_t iter, int64_t micro_step)
{
    int64_t ranks = reel_data_rank_count(run->ctx);
    int64_t batches = run->options.micro_steps * ranks;
    int64_t index = iter * batches + micro_step * ranks + reel_data_rank(run->ctx);
    if (has_examples(run)) {
        bool is_first = micro_step == 0;
        if (is_first)
            run->mean_targets = mean_targets(run, iter * batches, batches);
        float weight = (float)(mean_targets(run, index, 1) / run->mean_targets);
        reel_feed(run->train, "is_first", &is_first, sizeof is_first);
        reel_feed(run->train, "weight", &weight, sizeof weight);
    }
    return draw_batch(run, &run->data->train,
                      (batch_key){run->options.seed, TRAINING_STREAM, (uint64_t)index}) &&
           run_batch(run, run->train);
}

int64_t trainer_logged_micro_step(const trainer *run)
{
    return has_examples(run) ? run->options.micro_steps - 1 : 0;
}

/* The weight of the evaluation batch that was just drawn. The rows that a batch of examples takes
 * from a second epoch lose their targets, so that none counts twice. */
static double settle_targets(const trainer *run, const split *data, int64_t index)
{
    if (!data->packed)
        return 1;
    int64_t length = run->options.length;
    int64_t fresh_rows = split_epoch_rows(data, length) - index * run->options.batch_size;
    int64_t targets = 0;
    for (int64_t i = 0; i < run->options.batch_size * length; i++) {
        if (i >= fresh_rows * length)
            run->batch.targets[i] = NO_TARGET;
        targets += run->batch.targets[i] != NO_TARGET;
    }
    return (double)targets;
}

/* Adds this rank's weighted losses to sums[0], and their weights to sums[1]. */
static bool sum_losses(const trainer *run, const split *data, uint64_t stream, int64_t batches,
                       bool interruptible, double sums[2])
{
    double weights[BATCHES_AHEAD];
    int64_t started = 0;
    int64_t read = 0;
    /* Ranks that divide the weights run together, so some may run a batch that does not count. */
    bool together = run->options.divides_weights;
    int64_t ranks = together ? reel_data_rank_count(run->ctx) : 1;
    int64_t end = (batches + ranks - 1) / ranks * ranks;
    for (int64_t batch = reel_data_rank(run->ctx); batch < end || read < started;) {
        if (interruptible && !together && run->options.is_interrupted())
            batch = end;
        if (batch < end && started - read < BATCHES_AHEAD) {
            if (!draw_batch(run, data, (batch_key){run->options.seed, stream, (uint64_t)batch}))
                return false;
            weights[started++ % BATCHES_AHEAD] =
                batch < batches ? settle_targets(run, data, batch) : 0;
            if (!run_batch(run, run->eval))
                return false;
            reel_fetch_start(run->eval, "loss");
            batch += reel_data_rank_count(run->ctx);
        } else if (read < started) {
            float loss = 0;
            double weight = weights[read++ % BATCHES_AHEAD];
            reel_fetch_finish(run->eval, "loss", &loss, sizeof loss);
            sums[0] += weight * loss;
            sums[1] += weight;
        }
    }
    return context_is_well(run->ctx, run->error);
}

/* Examples are the same in every evaluation, and at most one epoch of them. */
static bool evaluate_split(const trainer *run, int which, int64_t iter, int64_t batches,
                           bool interruptible, double sums[2])
{
    const split *data = which ? &run->data->val : &run->data->train;
    if (data->packed) {
        int64_t rows = run->options.batch_size;
        int64_t epoch = (split_epoch_rows(data, run->options.length) + rows - 1) / rows;
        batches = batches < epoch ? batches : epoch;
        iter = 0;
    }
    return sum_losses(run, data, (uint64_t)(EVALUATION_STREAM + 2 * iter + which), batches,
                      interruptible, sums);
}

bool trainer_evaluate(trainer *run, int64_t iter, int64_t batches, double losses[2],
                      bool *abandoned)
{
    double sums[5] = {0}; /* two of each split, and of the ranks that were interrupted */
    bool is_one_split = has_examples(run) && run->data->val.packed == run->data->train.packed;
    if (!evaluate_split(run, 0, iter, batches, abandoned != NULL, &sums[0]) ||
        (!is_one_split && !evaluate_split(run, 1, iter, batches, abandoned != NULL, &sums[2])))
        return false;
    sums[4] = run->options.is_interrupted();
    reel_all_reduce_host(run->ctx, sums, COUNT_OF(sums), REEL_SUM);
    losses[0] = sums[0] / sums[1];
    losses[1] = is_one_split ? losses[0] : sums[2] / sums[3];
    if (abandoned)
        *abandoned = sums[4] > 0;
    return context_is_well(run->ctx, run->error);
}
