/* Optimizers and learning-rate schedules, which run on the device as part of the step.
 *
 * An optimizer is an update rule for some parameters, owned by the tape. The learning rate is a
 * one-element tensor: a constant, an input, or a schedule computed from reel_update_count. `params`
 * is a glob over full names, with `|` between alternatives; it must match, and by default takes
 * all that the loss uses. tape.h says how a call fails. */
#ifndef REEL_OPTIM_H
#define REEL_OPTIM_H

#include <reel/tape.h>

REEL_BEGIN_API

typedef struct reel_optimizer reel_optimizer;

/* Stochastic gradient descent, as torch.optim.SGD. */
typedef struct {
    const char *params;
    double momentum, weight_decay;
    bool nesterov;
    uint64_t reserved[8];
} reel_sgd_options;
reel_optimizer *reel_sgd(reel_tensor *learning_rate, const reel_sgd_options *options);

/* AdamW shrinks the weights by their decay; Adam adds it to the gradient. */
typedef struct {
    const char *params;
    double beta1, beta2, eps, weight_decay; /* defaults: 0.9, 0.999, 1e-8, 0 */
    bool decay_matrices_only;               /* spare parameters with fewer than two axes */
    uint64_t reserved[8];
} reel_adamw_options;
typedef reel_adamw_options reel_adam_options;
reel_optimizer *reel_adamw(reel_tensor *learning_rate, const reel_adamw_options *options);
reel_optimizer *reel_adam(reel_tensor *learning_rate, const reel_adam_options *options);

/* Momentum orthogonalised by Newton-Schulz steps in bf16, as torch.optim.Muon. It takes only
 * parameters with two axes or more; join it to AdamW for the others. */
typedef struct {
    const char *params;
    double momentum, weight_decay; /* defaults: 0.95, 0 */
    bool no_nesterov;
    int steps; /* default 5 */
    uint64_t reserved[8];
} reel_muon_options;
reel_optimizer *reel_muon(reel_tensor *learning_rate, const reel_muon_options *options);

/* An optimizer of your own. `rule` runs inside reel_minimize, once for each parameter and in a
 * scope of its own, so that reel_state(tape, "momentum", ...) is that parameter's. It writes the
 * parameter and its state in place; the writes take effect only in a run that updates. */
typedef struct {
    reel_tensor *param;
    reel_tensor *grad;  /* averaged over micro-steps and ranks, and clipped */
    reel_tensor *count; /* i64: the number of this parameter's update, from 1 */
} reel_update;
typedef void reel_update_rule(const reel_update *update, void *user);
typedef struct {
    const char *params;
    void *user;
    uint64_t reserved[8];
} reel_custom_optimizer_options;
reel_optimizer *reel_custom_optimizer(reel_tape *tape, reel_update_rule *rule,
                                      const reel_custom_optimizer_options *options);

/* Parameter groups: a parameter goes to `first` if that takes it, else to `rest`. One that no
 * optimizer takes stays as it is. */
reel_optimizer *reel_optimizer_join(reel_optimizer *first, reel_optimizer *rest);

/* Updates parameters in place at this point of the tape. With `accumulate` = N a run is one
 * micro-step, and every Nth applies the mean gradient. In f16 the loss is scaled dynamically.
 * Returns a bool scalar: whether this run updated (not on other micro-steps, nor after an f16
 * overflow). */
typedef struct {
    /* The prefix of its state, so that two losses can train side by side; default "optimizer". */
    const char *name;
    int accumulate;
    double clip_norm;   /* the most that the norm of all gradients together may be */
    const char *frozen; /* a glob over parameters to leave alone */
    /* REEL_IN_BF16 or REEL_IN_8_BITS: how the rules' state with two axes or more is kept. It is
     * rounded stochastically. */
    reel_storage moments;
    /* Updates each parameter as soon as its gradient exists, which saves the gradients' memory and
     * changes no number. Not with clip_norm, accumulate, f16 or separate_phases. */
    bool update_early;
    uint64_t reserved[7];
} reel_minimize_options;
reel_tensor *reel_minimize(reel_tensor *loss, reel_optimizer *optimizer,
                           const reel_minimize_options *options);
/* The same for any y, given the caller's own gradient by y. */
reel_tensor *reel_minimize_with(reel_tensor *y, reel_tensor *upstream, reel_optimizer *optimizer,
                                const reel_minimize_options *options);

/* After reel_minimize: the norm of all its gradients before clipping, or 0 on a micro-step that
 * only accumulates. */
reel_tensor *reel_grad_norm(reel_optimizer *optimizer);

/* An i64 scalar: the updates done, at this point of the tape, by the reel_minimize of this name
 * (NULL for the default). */
reel_tensor *reel_update_count(reel_tape *tape, const char *name);

/* Learning rates as functions of that count. They rise to `peak` over `warmup` updates, as
 * peak (count + 1) / (warmup + 1), then fall to `floor` at `total` updates and stay there. */
typedef struct {
    int64_t warmup;
    double floor;
    uint64_t reserved[8];
} reel_schedule_options;
reel_tensor *reel_schedule_cosine(reel_tensor *count, double peak, int64_t total,
                                  const reel_schedule_options *options);
reel_tensor *reel_schedule_linear(reel_tensor *count, double peak, int64_t total,
                                  const reel_schedule_options *options);
/* This one falls by `factor` after every `period` updates, down to `floor`. */
reel_tensor *reel_schedule_step(reel_tensor *count, double peak, int64_t period, double factor,
                                const reel_schedule_options *options);

/* Keeps "PREFIX.NAME" as a moving average of every parameter NAME that the tape has used so far,
 * starting as a copy in the first run and moving once for each update of NAME. Running statistics
 * and the model's other state are copied, unless the tape has written their "PREFIX.NAME" already.
 * Layers called inside the scope PREFIX read that set, as an averaged teacher does; freeze it with
 * "PREFIX.*", or detach what it gives. */
reel_status reel_average_params(reel_tape *tape, const char *prefix, reel_tensor *decay);

REEL_END_API

#endif
