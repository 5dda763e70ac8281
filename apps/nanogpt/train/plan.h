/* All that a training run needs from files, read and checked before any device is opened. */
#pragma once

#include "apps/lm/data/dataset.h"
#include "apps/lm/weights/saved.h"
#include "apps/nanogpt/settings.h"

typedef struct {
    dataset data;
    example_list examples, val_examples; /* as they were read; none with token files */
    const saved_model *origin;           /* NULL from scratch */
    bool resumes;
    model_facts facts; /* as the run starts */
    int64_t length;    /* of a sequence; a resumed model's block size may be larger */
    uint64_t seed;
    double beta1, beta2, weight_decay;
    const char *remarks;         /* nanoGPT's lines about all this */
    LIST(const char *) warnings; /* for the one rank that speaks */
} training_plan;

void plan_remark(pool *memory, training_plan *plan, const char *line);
#define WARN(memory, plan, ...)                                                                    \
    LIST_PUSH(&(memory)->arena, (plan)->warnings, pool_format(memory, __VA_ARGS__))

/* What can be checked without a file. It comes first. */
bool plan_check_settings(const settings *given, error_slot *error);
/* Also gives the settings the defaults that depend on the model and the data. */
bool plan_training(pool *memory, settings *given, training_plan *plan);
