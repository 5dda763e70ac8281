/* The built-in update rules, written as a user would write one. What a rule computes from scalars
 * and counts alone is the same for every parameter, so the compiler keeps one copy. */
#include "optim/optimizer.h"

#include <math.h>

typedef struct {
    reel_tensor *learning_rate;
    double weight_decay;
    bool decay_matrices_only, decay_in_gradient, nesterov;
    double momentum, beta2, eps;
    int steps;
    /* Adam's factors for the latest pack of counts, which its parameters share. */
    const reel_tensor *counts;
    reel_dtype dtype;
    reel_tensor *corrections, *step_sizes;
} settings;

static reel_tensor *moment(const reel_update *update, const char *name)
{
    return reel_state(reel_tape_of(update->grad), name, reel_dtype_of(update->grad),
                      reel_shape_of(update->grad), reel_init_constant(0));
}

static reel_tensor *number(const reel_update *update, double value)
{
    return reel_scalar(reel_tape_of(update->grad), value);
}

static double decay_of(const reel_update *update, const settings *with)
{
    return with->decay_matrices_only && reel_shape_of(update->param).rank < 2 ? 0
                                                                              : with->weight_decay;
}

static reel_tensor *gradient_of(const reel_update *update, const settings *with)
{
    double decay = with->decay_in_gradient ? decay_of(update, with) : 0;
    return decay ? reel_add(update->grad, reel_mul_scalar(tensor_widen(update->param), decay))
                 : update->grad;
}

/* One write, so that a 16-bit parameter is rounded once. */
static void descend(const reel_update *update, const settings *with, reel_tensor *direction,
                    reel_tensor *step_size)
{
    double decay = with->decay_in_gradient ? 0 : decay_of(update, with);
    reel_tensor *kept = tensor_widen(update->param);
    if (decay)
        kept = reel_mul(kept,
                        reel_sub(number(update, 1), reel_mul_scalar(with->learning_rate, decay)));
    reel_copy_(update->param, reel_sub(kept, reel_mul(direction, step_size)));
}

static void sgd(const reel_update *update, void *user)
{
    const settings *with = user;
    reel_tensor *direction = gradient_of(update, with);
    if (with->momentum) {
        reel_tensor *velocity = moment(update, "momentum_buffer");
        reel_copy_(velocity, reel_add(reel_mul_scalar(velocity, with->momentum), direction));
        direction = with->nesterov ? reel_add(direction, reel_mul_scalar(velocity, with->momentum))
                                   : velocity;
    }
    descend(update, with, direction, with->learning_rate);
}

/* 1 - beta^count for each count of the parameter's pack, without the cancellation that would cost
 * f32 three digits at beta = 0.999. */
static reel_tensor *bias_corrections(const reel_update *update, double beta)
{
    reel_tensor *counts = ((const trainee_update *)update)->one->counts;
    return reel_neg(
        reel_expm1(reel_mul_scalar(reel_cast(counts, reel_dtype_of(update->grad)), log(beta))));
}

static reel_tensor *own_element(const reel_update *update, reel_tensor *for_pack)
{
    return tensor_element(for_pack, ((const trainee_update *)update)->one->own_count->first);
}

static void find_factors(const reel_update *update, settings *with)
{
    const reel_tensor *counts = ((const trainee_update *)update)->one->counts;
    if (with->counts == counts && with->dtype == reel_dtype_of(update->grad))
        return;
    with->counts = counts;
    with->dtype = reel_dtype_of(update->grad);
    with->corrections = reel_rsqrt(bias_corrections(update, with->beta2));
    reel_tensor *divisors = bias_corrections(update, with->momentum);
    /* Beside a vector, a rate in f64 would be rounded to the vector's dtype. */
    bool wide_rate = reel_dtype_of(with->learning_rate) == REEL_F64;
    with->step_sizes =
        reel_div(with->learning_rate, wide_rate ? reel_cast(divisors, REEL_F64) : divisors);
}

static void adam(const reel_update *update, void *user)
{
    settings *with = user;
    reel_tensor *grad = gradient_of(update, with);
    reel_tensor *mean =
        reel_lerp_(moment(update, "exp_avg"), grad, number(update, 1 - with->momentum));
    reel_tensor *square = moment(update, "exp_avg_sq");
    reel_tensor *kept = reel_mul_scalar(square, with->beta2);
    reel_copy_(square, reel_add(kept, reel_mul_scalar(reel_mul(grad, grad), 1 - with->beta2)));
    find_factors(update, with);
    reel_tensor *correction = own_element(update, with->corrections);
    reel_tensor *spread = reel_add_scalar(reel_mul(reel_sqrt(square), correction), with->eps);
    descend(update, with, reel_div(mean, spread), own_element(update, with->step_sizes));
}

/* The quintic of Muon's authors, divided by its argument and written in that one's Gram matrix. */
static reel_tensor *quintic_factor(reel_tensor *gram)
{
    reel_tensor *columns = reel_arange(reel_tape_of(gram), reel_size(gram, 0));
    reel_tensor *factor = reel_add(reel_mul_scalar(tensor_widen(gram), -4.7750),
                                   reel_mul_scalar(tensor_widen(reel_matmul(gram, gram)), 2.0315));
    return reel_where(reel_eq(reel_unsqueeze(columns, 1), columns), reel_add_scalar(factor, 3.4445),
                      factor);
}

/* Newton-Schulz steps, which bring every singular value near 1. They take the smaller Gram matrix,
 * which is symmetric, so a tall matrix need not be turned. Only matrices of that size meet
 * pointwise work: even the division by the norm is left to those of the first step. */
static reel_tensor *orthogonalise(reel_tensor *matrix, bool tall, int steps)
{
    reel_tensor *x = reel_cast(matrix, REEL_BF16);
    reel_tensor *norm = reel_sqrt(reel_sum_all(reel_square(tensor_widen(x))));
    reel_tensor *scale = reel_reciprocal(reel_clamp(norm, 1e-7, INFINITY));
    for (int step = 0; x && step < steps; step++) {
        reel_tensor *gram = tall ? reel_matmul(reel_transpose(x, 0, 1), x) : reel_linear(x, x);
        if (step == 0)
            gram = reel_cast(reel_mul(reel_mul(tensor_widen(gram), scale), scale), REEL_BF16);
        reel_tensor *factor = quintic_factor(gram);
        factor = reel_cast(step == 0 ? reel_mul(factor, scale) : factor, REEL_BF16);
        x = tall ? reel_linear(x, factor) : reel_matmul(factor, x);
    }
    return x;
}

static void muon(const reel_update *update, void *user)
{
    const settings *with = user;
    reel_tensor *mean = reel_lerp_(moment(update, "momentum_buffer"), update->grad,
                                   number(update, 1 - with->momentum));
    reel_tensor *matrix = reel_flatten(
        with->nesterov ? reel_lerp(update->grad, mean, number(update, with->momentum)) : mean, 1,
        -1);
    double aspect = (double)reel_size(matrix, 0) / fmax(1, (double)reel_size(matrix, 1));
    matrix = orthogonalise(matrix, aspect > 1, with->steps);
    reel_tensor *direction =
        reel_cast_like(reel_reshape(matrix, reel_shape_of(update->grad)), update->grad);
    descend(update, with, direction, reel_mul_scalar(with->learning_rate, sqrt(fmax(1, aspect))));
}

static bool below(reel_tape *tape, const char *kind, const char *option, double value, double limit)
{
    return tape_require(tape, value >= 0 && value < limit, kind,
                        "%s is %g, and must be at least 0 and below %g", option, value, limit);
}

static reel_optimizer *built_in(parameter_group group, settings with)
{
    reel_tape *tape = reel_tape_of(with.learning_rate);
    tape_require(tape, tensor_has_one_element(with.learning_rate), group.kind,
                 "the learning rate is %s, and must have one element",
                 reel_describe(with.learning_rate));
    if (!below(tape, group.kind, "weight_decay", with.weight_decay, INFINITY) ||
        !below(tape, group.kind, "eps", with.eps, INFINITY) ||
        !below(tape, group.kind, group.rule == adam ? "beta1" : "momentum", with.momentum,
               group.rule == sgd ? INFINITY : 1) ||
        !below(tape, group.kind, "beta2", with.beta2, 1))
        return NULL;
    if (reel_shape_of(with.learning_rate).rank > 0)
        with.learning_rate = reel_reshape(with.learning_rate, REEL_SCALAR);
    group.user = arena_copy(tape_memory(tape), &with, sizeof with);
    return optimizer_new(tape, group);
}

reel_optimizer *reel_sgd(reel_tensor *learning_rate, const reel_sgd_options *options)
{
    reel_sgd_options chosen = OPTIONS(reel_sgd_options, options);
    settings with = {
        .learning_rate = learning_rate,
        .weight_decay = option_or(chosen.weight_decay, 0),
        .decay_in_gradient = true,
        .momentum = option_or(chosen.momentum, 0),
        .nesterov = chosen.nesterov,
    };
    tape_require(reel_tape_of(learning_rate), !with.nesterov || with.momentum > 0, "sgd",
                 "nesterov needs a momentum");
    return built_in((parameter_group){.kind = "sgd", .pattern = chosen.params, .rule = sgd}, with);
}

static reel_optimizer *any_adam(const char *kind, bool decay_in_gradient,
                                reel_tensor *learning_rate, reel_adamw_options options)
{
    settings with = {
        .learning_rate = learning_rate,
        .weight_decay = option_or(options.weight_decay, 0),
        .decay_matrices_only = options.decay_matrices_only,
        .decay_in_gradient = decay_in_gradient,
        .momentum = option_or(options.beta1, 0.9),
        .beta2 = option_or(options.beta2, 0.999),
        .eps = option_or(options.eps, 1e-8),
    };
    parameter_group group = {
        .kind = kind, .pattern = options.params, .rule = adam, .counts_updates = true};
    return built_in(group, with);
}

reel_optimizer *reel_adamw(reel_tensor *learning_rate, const reel_adamw_options *options)
{
    return any_adam("adamw", false, learning_rate, OPTIONS(reel_adamw_options, options));
}

reel_optimizer *reel_adam(reel_tensor *learning_rate, const reel_adam_options *options)
{
    return any_adam("adam", true, learning_rate, OPTIONS(reel_adam_options, options));
}

reel_optimizer *reel_muon(reel_tensor *learning_rate, const reel_muon_options *options)
{
    reel_muon_options chosen = OPTIONS(reel_muon_options, options);
    settings with = {
        .learning_rate = learning_rate,
        .weight_decay = option_or(chosen.weight_decay, 0),
        .momentum = option_or(chosen.momentum, 0.95),
        .nesterov = !chosen.no_nesterov,
        .steps = chosen.steps ? chosen.steps : 5,
    };
    below(reel_tape_of(learning_rate), "muon", "steps", with.steps, 100);
    return built_in(
        (parameter_group){.kind = "muon", .pattern = chosen.params, .least_rank = 2, .rule = muon},
        with);
}
