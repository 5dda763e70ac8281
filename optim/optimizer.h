/* An optimizer: update rules, each for the parameters that its glob takes. */
#pragma once

#include "autograd/training.h"
#include "core/glob.h"

#include <reel/nn.h>
#include <reel/optim.h>

typedef struct {
    const char *kind;    /* "adamw", for messages */
    const char *pattern; /* NULL takes all */
    name_glob params;
    int least_rank; /* of the parameters that it takes */
    reel_update_rule *rule;
    void *user;
} parameter_group;

struct reel_optimizer {
    reel_tape *tape;
    const parameter_group *groups; /* a parameter goes to the first that takes it */
    int group_count;
    reel_tensor *grad_norm; /* of the latest reel_minimize */
};

/* An optimizer of one group, whose `params` this fills in. */
reel_optimizer *optimizer_new(reel_tape *tape, parameter_group group);

/* Dynamic loss scaling. It is all folded away unless the step is compiled for f16. */
typedef struct {
    reel_tensor *scale;  /* 1 unless in f16 */
    reel_tensor *stored; /* the variable */
    reel_tensor *streak; /* of updates since it last changed */
} loss_scaler;

loss_scaler loss_scaler_declare(reel_tape *tape); /* in the current scope */
/* Adapts the scale in runs where `last` holds, and returns whether the update may go ahead. */
reel_tensor *loss_scaler_update(const loss_scaler *scaler, reel_tensor *grad_norm,
                                reel_tensor *last);
