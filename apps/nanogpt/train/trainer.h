/* The compiled steps of a training run, and the batches that they are fed. */
#ifndef NANOGPT_TRAINER_H
#define NANOGPT_TRAINER_H

#include "train/plan.h"

typedef struct {
    reel_context *ctx;
    const settings *given;
    const training_plan *plan;
    reel_step *train; /* gives "loss" and "lr"; NULL when only evaluating */
    reel_step *eval;
    int64_t micro_steps; /* of this rank in an iteration */
    int32_t *inputs, *targets;
} trainer;

/* Compiles the steps, and loads what the plan starts from. */
bool trainer_start(pool *memory, trainer *run, const reel_compile_options *options);
/* Starts one micro-step, without waiting for it. */
bool trainer_step(trainer *run, int64_t iter, int64_t micro_step);
/* The mean loss of `batches` batches of each split, which the ranks share out. Given `abandoned`,
 * it stops at an interrupt, and says so to all ranks. */
bool trainer_evaluate(trainer *run, int64_t iter, int64_t batches, double losses[2],
                      bool *abandoned);

#endif
