/* The compiled steps of a training run, and the batches that they are fed. */
#pragma once

#include "apps/lm/data/dataset.h"
#include "apps/lm/train/update.h"

typedef struct {
    int64_t batch_size, length; /* of a micro-step */
    int64_t micro_steps;        /* of this rank in an iteration */
    uint64_t seed;              /* of the order of the data */
    update_options update;
    bool divides_weights; /* among the ranks */
    bool only_evaluates;
    bool (*is_interrupted)(void);
} trainer_options;

/* Fill in the first four fields. */
typedef struct {
    reel_context *ctx;
    const model_config *model;
    const dataset *data;
    trainer_options options;
    error_slot *error;
    reel_step *train; /* gives "loss" and "lr"; NULL when only evaluating */
    reel_step *eval;
    packed_batch batch;
    double mean_targets; /* in the batches of this iteration, with examples */
} trainer;

/* Compiles the steps, which declares the parameters. */
bool trainer_start(pool *memory, trainer *run, const reel_compile_options *options);
/* Starts one micro-step, without waiting for it. */
bool trainer_step(trainer *run, int64_t iter, int64_t micro_step);
/* The micro-step whose "loss" stands for an iteration. With examples that is the last, which gives
 * the mean over all the iteration's targets. Otherwise it is the first, which gives its own. */
int64_t trainer_logged_micro_step(const trainer *run);
/* The mean loss of `batches` batches of each split, which the ranks share out. Given `abandoned`,
 * it stops at an interrupt, and says so to all ranks. */
bool trainer_evaluate(trainer *run, int64_t iter, int64_t batches, double losses[2],
                      bool *abandoned);
