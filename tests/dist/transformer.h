/* A tiny transformer that ranks divide in tests, against one context that stays alone. */
#pragma once

#include "tests/support/support.h"

typedef struct {
    const char *name;
    reel_options mesh;
    reel_compile_options compile;
    int micro_batches; /* of an update, over all ranks; default 4 */
    bool muon, frozen, experts, without_attention;
    double memory_share; /* of what it would take, which must have weights gathered again */
    double tolerance;    /* default 2e-5 */
    bool lean;           /* bf16 weights and moments, updated early if nothing accumulates */
} training;

#define ALL_SPLITS                                                                                 \
    "*.qkv.weight:0/3, *.gate.weight|*.up.weight : 0, *.out.weight|*.down.weight:-1, embed:0"

typedef struct {
    reel_context *ctx;
    reel_step *step;
    int micro_batches;
} trainer;

/* A context and no step yet. The ranks have different seeds, of which rank 0's must win. */
trainer trainer_open(const training *how, bool alone);
void trainer_compile(trainer *run, const training *how);
trainer trainer_start(const training *how, bool alone); /* both */

reel_tape *record_evaluation(reel_context *ctx);

/* Both give the mean loss of all ranks' batches. */
double trainer_update(const trainer *run, int update);
double trainer_evaluate(const trainer *run, reel_step *evaluation);

/* Every f32 variable but each rank's own sums of gradients and fp8 scales. All ranks call it. */
void assert_same_variables(reel_context *ranks, reel_context *alone, double tolerance);
