/* Normalisation. Statistics are taken in f32 at least, since 16 bits lose a variance. */
#include "autograd/layers.h"

#include <math.h>

static const double usual_eps = 1e-5;
static const double usual_momentum = 0.1;

/* Either may be NULL. */
typedef struct {
    reel_tensor *weight, *bias;
} affine;

static reel_tensor *scale_and_shift(reel_tensor *x, affine by)
{
    x = by.weight ? reel_mul(x, by.weight) : x;
    return by.bias ? reel_add(x, by.bias) : x;
}

/* What is needed to normalise x. The weight and the bias broadcast to it. */
typedef struct {
    reel_tensor *offsets; /* x less its mean */
    reel_tensor *variance;
    reel_axes axes; /* of the statistics, along which the weight stays the same */
    reel_axes also; /* their other axes */
    affine by;
} standard;

static reel_tensor *weighted_mean(reel_tensor *x, const standard *to)
{
    x = reel_mean_over(x, to->axes);
    x = to->by.weight ? reel_mul(x, to->by.weight) : x;
    return to->also.count ? reel_mean_over(x, to->also) : x;
}

/* Backward has two independent sums, which serve the weight and the bias too. The derived one would
 * have four, and in a chain, each with a pass over memory unless a row fits on chip. */
static reel_tensor *standardise(reel_tensor *x, const standard *to, double eps)
{
    reel_tensor *weight = to->by.weight, *bias = to->by.bias;
    reel_tensor *scale = reel_rsqrt(reel_add_scalar(to->variance, eps));
    reel_tensor *unit = reel_mul(to->offsets, scale);
    reel_tensor *y = scale_and_shift(unit, to->by);

    reel_tensor *upstream = tensor_upstream(y);
    reel_tensor *level = weighted_mean(upstream, to);
    reel_tensor *products = reel_mul(upstream, unit);
    reel_tensor *slope = weighted_mean(products, to);
    reel_tensor *residual = reel_sub(weight ? reel_mul(upstream, weight) : upstream, level);
    reel_tensor *dx = reel_mul(reel_sub(residual, reel_mul(unit, slope)), scale);
    node *pairs[6] = {tensor_read(x), tensor_read(dx)};
    int count = 2;
    if (weight) {
        pairs[count++] = tensor_read(weight);
        pairs[count++] = tensor_read(reel_sum_over(products, to->axes));
    }
    if (bias) {
        pairs[count++] = tensor_read(bias);
        pairs[count++] = tensor_read(reel_sum_over(upstream, to->axes));
    }
    call op = CALL("norm", dx);
    return call_result(&op,
                       node_custom_grad(tensor_read(y), tensor_read(upstream), pairs, count / 2));
}

/* Over the last axis, and still wide. */
static reel_tensor *normalise(const call *op, reel_tensor *x, bool centre, double eps)
{
    if (!call_real(op, x) || !call_require(op, tensor_rank(x) > 0, "it takes no scalars") ||
        !call_require(op, eps >= 0, "eps is %g, and must not be negative", eps))
        return NULL;
    reel_tensor *wide = tensor_widen(x);
    if (!centre)
        return reel_mul(wide, reel_rsqrt(reel_add_scalar(reel_mean(reel_square(wide), -1), eps)));
    const centred row = tensor_centre(wide, -1);
    reel_tensor *variance = reel_div(row.sum_of_squares, reel_int(op->tape, reel_size(x, -1)));
    return standardise(
        wide, &(standard){.offsets = row.offsets, .variance = variance, .axes = REEL_AXES(-1)},
        eps);
}

reel_tensor *reel_layer_norm(reel_tensor *x, double eps)
{
    call op = CALL("layer_norm", x);
    return tensor_restore(normalise(&op, x, true, eps), x);
}

reel_tensor *reel_rms_norm(reel_tensor *x, double eps)
{
    call op = CALL("rms_norm", x);
    return tensor_restore(normalise(&op, x, false, eps), x);
}

static affine declare_affine(const call *op, int axis, const reel_norm_options *options)
{
    const reel_shape channels = REEL_SHAPE(reel_size(op->operands[0], axis));
    const reel_dtype dtype = layer_dtype(op, options->dtype);
    affine made = {0};
    if (!options->no_weight)
        made.weight = reel_param(op->tape, "weight", dtype, channels,
                                 layer_init(options->weight_init, reel_init_constant(1)));
    if (!options->no_bias)
        made.bias = reel_param(op->tape, "bias", dtype, channels, options->bias_init);
    return made;
}

static affine along(affine by, const reel_tensor *x, int axis)
{
    return (affine){by.weight ? tensor_along(by.weight, x, axis) : NULL,
                    by.bias ? tensor_along(by.bias, x, axis) : NULL};
}

static reel_tensor *last_axis_norm(const char *kind, reel_tensor *x, const char *name, bool centre,
                                   reel_norm_options options)
{
    call op = layer_begin(kind, name, &x);
    options.no_bias |= !centre;
    reel_tensor *y = normalise(&op, x, centre, option_or(options.eps, usual_eps));
    const int axis = tensor_rank(x) - 1;
    y = y ? scale_and_shift(y, declare_affine(&op, axis, &options)) : NULL;
    return layer_end(&op, tensor_restore(y, x));
}

reel_tensor *reel_nn_layer_norm(reel_tensor *x, const char *name, const reel_norm_options *options)
{
    return last_axis_norm("layer_norm", x, name, true, OPTIONS(reel_norm_options, options));
}

reel_tensor *reel_nn_rms_norm(reel_tensor *x, const char *name, const reel_norm_options *options)
{
    return last_axis_norm("rms_norm", x, name, false, OPTIONS(reel_norm_options, options));
}

static bool has_channels(const call *op, const reel_tensor *x)
{
    return call_real(op, x) &&
           call_require(op, tensor_rank(x) >= 2, "it needs [batch, channels, ...]");
}

static bool fits_channels(const call *op, reel_tensor *x, const reel_tensor *vector)
{
    return call_require(op,
                        !vector || (tensor_rank(vector) == 1 && tensor_is_real(vector) &&
                                    reel_size(vector, 0) == reel_size(x, 1)),
                        "%s must have one real element for each channel",
                        vector ? reel_describe(vector) : "");
}

/* A vector for each channel, in a shape that broadcasts. NULL stays NULL. */
static affine reshaped(affine by, reel_shape to)
{
    return (affine){by.weight ? reel_reshape(by.weight, to) : NULL,
                    by.bias ? reel_reshape(by.bias, to) : NULL};
}

typedef struct {
    reel_tensor *origin, *mean_offset; /* which add up to the mean */
    reel_tensor *variance;
} moments;

/* A channel is too large to stay on chip, so each dependent reduction is another pass over memory.
 * Measuring from any value near the mean makes the mean and the variance independent without the
 * cancellation of E[x^2] - E[x]^2; the first few elements give one. */
static reel_tensor *rough_mean(reel_tensor *x, reel_axes axes)
{
    const int64_t enough = 8;
    for (int i = 0; i < axes.count; i++)
        x = reel_slice(x, axes.axes[i], 0, i == 0 ? enough : 1, 1);
    return reel_detach(reel_mean_over(x, axes));
}

/* Rounding to bf16 has already moved the variance by more than that cancellation can. Measured from
 * zero, its sums need nothing but x, so the kernel that makes x can take them. */
static reel_tensor *origin_for(reel_tensor *x, reel_axes axes)
{
    reel_tensor *just_over_one = reel_full(x->tape, REEL_F32, REEL_SCALAR, 1 + 0x1p-9);
    reel_tensor *is_coarse = reel_eq_scalar(reel_cast_like(just_over_one, x), 1);
    return reel_masked_fill(rough_mean(tensor_widen(x), axes), is_coarse, 0);
}

static moments measure(reel_tensor *x, reel_axes axes)
{
    reel_tensor *origin = origin_for(x, axes);
    reel_tensor *offsets = reel_sub(tensor_widen(x), origin);
    reel_tensor *mean_offset = reel_mean_over(offsets, axes);
    reel_tensor *mean_square = reel_mean_over(reel_square(offsets), axes);
    return (moments){origin, mean_offset,
                     reel_clamp(reel_sub(mean_square, reel_square(mean_offset)), 0, INFINITY)};
}

reel_tensor *reel_group_norm(reel_tensor *x, int64_t groups, const reel_group_norm_options *options)
{
    call op = CALL("group_norm", x);
    const reel_group_norm_options chosen = OPTIONS(reel_group_norm_options, options);
    const double eps = option_or(chosen.eps, usual_eps);
    if (!has_channels(&op, x) || !fits_channels(&op, x, chosen.weight) ||
        !fits_channels(&op, x, chosen.bias) ||
        !call_require(&op, eps >= 0, "eps is %g, and must not be negative", eps) ||
        !call_require(&op,
                      groups > 0 && size_divides(size_of(groups), tensor_shape(x)->sizes[1], NULL),
                      "the channels do not divide into %lld groups", (long long)groups))
        return NULL;
    reel_tensor *pixels = reel_flatten(reel_unsqueeze(x, -1), 2, -1);
    reel_tensor *grouped = reel_unflatten(pixels, 1, REEL_SHAPE(groups, -1));
    reel_tensor *wide = tensor_widen(grouped);
    const moments found = measure(grouped, REEL_AXES(3, 2));
    const standard to = {
        .offsets = reel_sub(reel_sub(wide, found.origin), found.mean_offset),
        .variance = found.variance,
        .axes = REEL_AXES(3),
        .also = REEL_AXES(2),
        .by = reshaped((affine){chosen.weight, chosen.bias}, REEL_SHAPE(groups, -1, 1))};
    reel_tensor *y = reel_reshape(standardise(wide, &to, eps), reel_shape_of(x));
    return tensor_own(tensor_restore(y, x));
}

reel_tensor *reel_nn_group_norm(reel_tensor *x, const char *name, int64_t groups,
                                const reel_norm_options *options)
{
    call op = layer_begin("group_norm", name, &x);
    const reel_norm_options chosen = OPTIONS(reel_norm_options, options);
    if (!has_channels(&op, x))
        return layer_end(&op, NULL);
    const affine by = declare_affine(&op, 1, &chosen);
    const reel_group_norm_options own = {.weight = by.weight, .bias = by.bias, .eps = chosen.eps};
    return layer_end(&op, reel_group_norm(x, groups, &own));
}

typedef struct {
    reel_axes axes; /* all but the channels */
    size count;     /* of the elements in one channel */
    reel_tensor *mean, *variance;
} batch_statistics;

static batch_statistics measure_batch(reel_tensor *x)
{
    batch_statistics found = {.count = size_of(1)};
    for (int axis = 0; axis < tensor_rank(x); axis++) {
        if (axis == 1)
            continue;
        found.axes.axes[found.axes.count++] = axis;
        found.count = size_mul(found.count, tensor_shape(x)->sizes[axis]);
    }
    const moments measured = measure(x, found.axes);
    found.mean = reel_add(measured.origin, measured.mean_offset);
    found.variance = measured.variance;
    return found;
}

/* A run-time batch of fewer than two values has no variance, and leaves the statistics alone. */
static void follow(reel_tensor *running, reel_tensor *seen, reel_tensor *count, double momentum)
{
    reel_tensor *moved =
        reel_lerp(running, reel_flatten(seen, 0, -1), tensor_number(running, momentum));
    reel_copy_(running, reel_detach(reel_where(reel_gt_scalar(count, 1), moved, running)));
}

static void follow_batch(reel_tensor *mean, reel_tensor *variance, const batch_statistics *batch,
                         double momentum)
{
    reel_tape *tape = mean->tape;
    reel_tensor *count = reel_int(tape, tape_token(tape, batch->count));
    reel_tensor *unbiased =
        reel_div(reel_mul(batch->variance, count), reel_sub(count, reel_int(tape, 1)));
    follow(mean, batch->mean, count, momentum);
    follow(variance, unbiased, count, momentum);
}

static bool fits_batch_norm(const call *op, reel_tensor *x, const reel_batch_norm_options *options)
{
    if (!has_channels(op, x) ||
        !call_require(op, !options->running_mean == !options->running_var,
                      "it takes both of the running statistics, or neither"))
        return false;
    return fits_channels(op, x, options->weight) && fits_channels(op, x, options->bias) &&
           fits_channels(op, x, options->running_mean) &&
           fits_channels(op, x, options->running_var);
}

reel_tensor *reel_batch_norm(reel_tensor *x, const reel_batch_norm_options *options)
{
    call op = CALL("batch_norm", x);
    const reel_batch_norm_options chosen = OPTIONS(reel_batch_norm_options, options);
    double eps = option_or(chosen.eps, usual_eps);
    double momentum = option_or(chosen.momentum, usual_momentum);
    if (!fits_batch_norm(&op, x, &chosen) ||
        !call_require(&op, eps >= 0, "eps is %g, and must not be negative", eps) ||
        !call_require(&op, momentum >= 0 && momentum <= 1, "the momentum %g is not between 0 and 1",
                      momentum))
        return NULL;
    reel_tensor *mean = chosen.running_mean, *variance = chosen.running_var;
    reel_tensor *wide = tensor_widen(x);
    const affine by = along((affine){chosen.weight, chosen.bias}, x, 1);
    if (mean && (!op.tape->training || chosen.frozen)) {
        reel_tensor *scale = reel_rsqrt(reel_add_scalar(tensor_widen(variance), eps));
        reel_tensor *y =
            reel_mul(reel_sub(wide, tensor_along(mean, x, 1)), tensor_along(scale, x, 1));
        return tensor_narrow(scale_and_shift(y, by), x);
    }
    const batch_statistics batch = measure_batch(x);
    if (!call_require(&op, size_most(batch.count) != 1,
                      "training needs more than one value in each channel"))
        return NULL;
    const standard to = {.offsets = reel_sub(wide, batch.mean),
                         .variance = batch.variance,
                         .axes = batch.axes,
                         .by = by};
    reel_tensor *y = standardise(wide, &to, eps);
    if (mean)
        follow_batch(mean, variance, &batch, momentum);
    return tensor_narrow(y, x);
}

static reel_tensor *batch_norm(const call *op, reel_tensor *x, reel_norm_options options)
{
    if (!has_channels(op, x))
        return NULL;
    const reel_shape channels = REEL_SHAPE(reel_size(x, 1));
    const reel_dtype dtype = layer_dtype(op, options.dtype);
    reel_batch_norm_options own = {.eps = options.eps, .momentum = options.momentum};
    own.running_mean = reel_state(op->tape, "running_mean", dtype, channels, reel_init_constant(0));
    own.running_var = reel_state(op->tape, "running_var", dtype, channels, reel_init_constant(1));
    const affine by = declare_affine(op, 1, &options);
    own.weight = by.weight;
    own.bias = by.bias;
    return reel_batch_norm(x, &own);
}

reel_tensor *reel_nn_batch_norm(reel_tensor *x, const char *name, const reel_norm_options *options)
{
    call op = layer_begin("batch_norm", name, &x);
    return layer_end(&op, batch_norm(&op, x, OPTIONS(reel_norm_options, options)));
}
