/* The optimizer and the learning rate of a training step. */
#pragma once

#include "apps/lm/models/family.h"

typedef enum {
    SCHEDULE_CONSTANT,
    SCHEDULE_COSINE, /* after warming up */
    SCHEDULE_STEADY, /* after warming up, until it cools down along a line */
} schedule_kind;

typedef struct {
    double learning_rate, least_learning_rate;
    schedule_kind schedule;
    int64_t warmup_iters, decay_iters;
    double cooldown;   /* the last part of `decay_iters`, in which a steady rate falls */
    double muon_ratio; /* of Muon's rate to AdamW's; 0 for AdamW alone */
    double beta1, beta2, weight_decay;
    double clip_norm; /* 0 for no clipping */
    reel_storage moments;
    bool early; /* as reel_minimize's update_early */
} update_options;

/* Trains the model's adapters, or all of it if it has none, and outputs the rate as "lr". */
void record_update(const update_options *options, const model_config *model, reel_tensor *loss,
                   int64_t micro_steps);
