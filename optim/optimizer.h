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
    bool counts_updates; /* the rule may read a parameter's count */
} parameter_group;

struct reel_optimizer {
    reel_tape *tape;
    const parameter_group *groups; /* a parameter goes to the first that takes it */
    int group_count;
    reel_tensor *grad_norm; /* of the latest reel_minimize */
};

/* An optimizer of one group, whose `params` this fills in. */
reel_optimizer *optimizer_new(reel_tape *tape, parameter_group group);

/* A parameter that one reel_minimize updates. */
typedef struct {
    reel_tensor *param;
    const parameter_group *group;
    reel_tensor *sum;    /* of its gradients, over micro-steps and ranks */
    variable *own_count; /* NULL unless its group counts updates */
    reel_tensor *counts; /* the pack that holds that count, this update included */
} trainee;

/* Every rule gets the first field of one of these, so a built-in rule can reach the rest. */
typedef struct {
    reel_update update;
    const trainee *one;
} trainee_update;

/* Declares the trainees' own counts, in the current scope, and adds 1 to each. */
bool advance_counts(reel_tape *tape, trainee *trainees, int count, variable *whole);

/* What stands before the names of the state that these trainees have together, within the scope of
 * `name`: nothing for its first optimizer. NULL if memory ran out. */
const char *choose_state_prefix(reel_tape *tape, const char *name, const trainee *trainees,
                                int count);
reel_tensor *optimizer_scalar(reel_tape *tape, const char *prefix, const char *name,
                              reel_dtype dtype, double start);
void note_count_is_read(reel_tape *tape, const char *name);

/* Dynamic loss scaling. It is all folded away unless the step is compiled for f16. */
typedef struct {
    reel_tensor *scale;  /* 1 unless in f16 */
    reel_tensor *stored; /* the variable */
    reel_tensor *streak; /* of updates since it last changed */
} loss_scaler;

loss_scaler loss_scaler_declare(reel_tape *tape, const char *prefix); /* in the current scope */
/* Adapts the scale in runs where `last` holds, and returns whether the update may go ahead. */
reel_tensor *loss_scaler_update(const loss_scaler *scaler, reel_tensor *grad_norm,
                                reel_tensor *last);
