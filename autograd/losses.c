/* Losses. Each is computed and returned in f32 at least. */
#include "autograd/record.h"

#include <math.h>

static bool same_shapes(const char *name, reel_tensor *prediction, reel_tensor *target)
{
    call op = CALL(name, prediction, target);
    /* Broadcasting [n] against [n, 1] would train on the wrong thing without a word. */
    return op.tape && call_real(&op, prediction) &&
           call_require(&op, shape_equal(tensor_shape(prediction), tensor_shape(target)),
                        "the target must have the prediction's shape");
}

static reel_tensor *difference(const char *name, reel_tensor *prediction, reel_tensor *target)
{
    return same_shapes(name, prediction, target)
               ? reel_sub(tensor_widen(prediction), tensor_widen(target))
               : NULL;
}

reel_tensor *reel_mse(reel_tensor *prediction, reel_tensor *target)
{
    return reel_mean_all(reel_square(difference("mse", prediction, target)));
}

reel_tensor *reel_l1(reel_tensor *prediction, reel_tensor *target)
{
    return reel_mean_all(reel_abs(difference("l1", prediction, target)));
}

reel_tensor *reel_huber(reel_tensor *prediction, reel_tensor *target, double delta)
{
    call op = CALL("huber", prediction, target);
    if (!call_require(&op, delta > 0, "delta is %g, and must be positive", delta))
        return NULL;
    reel_tensor *error = difference(op.name, prediction, target);
    reel_tensor *near = reel_clamp(error, -delta, delta);
    return reel_mean_all(reel_mul(near, reel_sub(error, reel_mul_scalar(near, 0.5))));
}

static reel_tensor *complement(reel_tensor *x)
{
    return reel_sub(tensor_number(x, 1), x);
}

/* With PyTorch's floors, which keep a probability of 0 or 1 from making anything infinite. */
reel_tensor *reel_binary_cross_entropy(reel_tensor *probability, reel_tensor *target)
{
    if (!same_shapes("binary_cross_entropy", probability, target))
        return NULL;
    reel_tensor *p = tensor_widen(probability);
    reel_tensor *t = tensor_widen(target);
    reel_tensor *log_yes = reel_clamp(reel_log(p), -100, INFINITY);
    reel_tensor *log_no = reel_clamp(reel_log1p(reel_neg(p)), -100, INFINITY);
    reel_tensor *by_target = reel_sub(log_no, log_yes);
    reel_tensor *each = reel_neg(reel_add(reel_mul(t, log_yes), reel_mul(complement(t), log_no)));

    reel_tensor *upstream = tensor_upstream(each);
    reel_tensor *spread = reel_clamp(reel_mul(p, complement(p)), 1e-12, INFINITY);
    node *dp = tensor_read(reel_div(reel_mul(upstream, reel_sub(p, t)), spread));
    node *pairs[] = {tensor_read(p), dp, tensor_read(t),
                     tensor_read(reel_mul(upstream, by_target))};
    call op = CALL("binary_cross_entropy", each);
    return reel_mean_all(
        call_result(&op, node_custom_grad(tensor_read(each), tensor_read(upstream), pairs, 2)));
}

reel_tensor *reel_binary_cross_entropy_with_logits(reel_tensor *logits, reel_tensor *target)
{
    if (!same_shapes("binary_cross_entropy_with_logits", logits, target))
        return NULL;
    reel_tensor *x = tensor_widen(logits);
    return reel_mean_all(
        reel_sub(reel_mul(complement(tensor_widen(target)), x), reel_log_sigmoid(x)));
}

/* One loss a row. The derivative is written out so that it is one pointwise pass over the logits,
 * where the derived one would scatter, and so that an ignored row gets zeros whatever it holds. */
static reel_tensor *row_losses(const call *op, reel_tensor *logits, reel_tensor *targets,
                               reel_tensor *ignored, double smoothing)
{
    int axis = tensor_rank(logits) - 1;
    node *index = node_check(tensor_read(reel_masked_fill(targets, ignored, 0)),
                             tensor_shape(logits)->sizes[axis], op->name);
    reel_tensor *wide = tensor_widen(logits);
    reel_tensor *largest = reel_detach(reel_max(wide, axis));
    reel_tensor *shifted = reel_sub(wide, largest);
    reel_tensor *log_sum = reel_log(reel_sum(reel_exp(shifted), axis));
    reel_tensor *picked = reel_sub(
        tensor_widen(call_result(op, node_gather(tensor_read(logits), axis, index))), largest);
    if (smoothing > 0)
        picked = reel_lerp(picked, reel_mean(shifted, axis), reel_scalar(op->tape, smoothing));
    reel_tensor *losses = reel_masked_fill(reel_sub(log_sum, picked), ignored, 0);

    reel_tensor *upstream = tensor_upstream(losses);
    reel_tensor *excess = reel_exp(reel_sub(shifted, log_sum));
    if (smoothing > 0) {
        reel_tensor *classes = reel_cast_like(reel_int(op->tape, reel_size(logits, axis)), wide);
        excess = reel_sub(excess, reel_div(reel_scalar(op->tape, smoothing), classes));
    }
    reel_tensor *is_target = reel_eq(tensor_positions(logits, axis), call_result(op, index));
    excess = reel_where(is_target, reel_sub_scalar(excess, 1 - smoothing), excess);
    return tensor_derive(losses, upstream, wide,
                         reel_masked_fill(reel_mul(excess, upstream), ignored, 0));
}

reel_tensor *reel_cross_entropy_with(reel_tensor *logits, reel_tensor *targets,
                                     int64_t ignore_index,
                                     const reel_cross_entropy_options *options)
{
    call op = CALL("cross_entropy", logits, targets);
    reel_cross_entropy_options chosen = OPTIONS(reel_cross_entropy_options, options);
    double smoothing = option_or(chosen.label_smoothing, 0);
    if (!call_real(&op, logits) || !call_integer(&op, targets) ||
        !call_require(&op, smoothing >= 0 && smoothing <= 1,
                      "the label smoothing %g is not between 0 and 1", smoothing))
        return NULL;
    shape rows = *tensor_shape(logits);
    rows.rank--;
    if (rows.rank < 0 || !shape_equal(&rows, tensor_shape(targets)))
        return call_fail(&op, "the targets must have the shape of the logits without their last "
                              "axis, which holds the classes");
    reel_tensor *column = reel_unsqueeze(reel_cast(targets, REEL_I64), -1);
    reel_tensor *ignored = reel_eq(column, reel_int(op.tape, ignore_index));
    reel_tensor *losses = row_losses(&op, logits, column, ignored, smoothing);
    if (chosen.per_target)
        return tensor_own(reel_squeeze(losses, -1));
    reel_tensor *counted = reel_sum_all(reel_logical_not(ignored));
    return reel_div(reel_sum_all(losses), reel_maximum(counted, reel_int(op.tape, 1)));
}

reel_tensor *reel_cross_entropy(reel_tensor *logits, reel_tensor *targets, int64_t ignore_index)
{
    return reel_cross_entropy_with(logits, targets, ignore_index, NULL);
}
