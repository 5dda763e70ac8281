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
    /* At the bounds it is straight already, as in PyTorch. */
    reel_tensor *near = reel_where(reel_lt_scalar(reel_abs(error), delta), error,
                                   reel_detach(reel_clamp(error, -delta, delta)));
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

/* What label smoothing gives to each class. */
static reel_tensor *smoothing_share(reel_tensor *logits, double smoothing)
{
    reel_tensor *classes = reel_int(logits->tape, reel_size(logits, -1));
    return reel_div(reel_scalar(logits->tape, smoothing),
                    reel_cast_like(classes, tensor_widen(logits)));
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
        picked = reel_add(reel_mul_scalar(picked, 1 - smoothing),
                          reel_mul_scalar(reel_mean(shifted, axis), smoothing));
    reel_tensor *losses = reel_masked_fill(reel_sub(log_sum, picked), ignored, 0);

    reel_tensor *upstream = tensor_upstream(losses);
    reel_tensor *excess = reel_exp(reel_sub(shifted, log_sum));
    if (smoothing > 0)
        excess = reel_sub(excess, smoothing_share(logits, smoothing));
    reel_tensor *is_target = reel_eq(tensor_positions(logits, axis), call_result(op, index));
    excess = reel_where(is_target, reel_sub_scalar(excess, 1 - smoothing), excess);
    return tensor_derive(losses, upstream, wide,
                         reel_masked_fill(reel_mul(excess, upstream), ignored, 0));
}

/* One loss a row, for targets that give each class a share. */
static reel_tensor *soft_losses(reel_tensor *logits, reel_tensor *shares)
{
    return reel_neg(reel_sum(reel_mul(shares, reel_log_softmax(tensor_widen(logits), -1)), -1));
}

/* The loss of each row, and what their sum is divided by to give the mean. */
typedef struct {
    reel_tensor *each, *count;
} row_loss;

static row_loss against_shares(reel_tensor *logits, reel_tensor *targets, reel_tensor *weights,
                               double smoothing)
{
    reel_tensor *shares = tensor_widen(targets);
    if (smoothing > 0)
        shares =
            reel_add(reel_mul_scalar(shares, 1 - smoothing), smoothing_share(logits, smoothing));
    const size rows = shape_product(tensor_shape(logits), 0, tensor_rank(logits) - 1);
    return (row_loss){soft_losses(logits, weights ? reel_mul(shares, weights) : shares),
                      reel_int(logits->tape, tape_token(logits->tape, size_max(rows, size_of(1))))};
}

static row_loss against_classes(const call *op, reel_tensor *logits, reel_tensor *targets,
                                int64_t ignore_index, reel_tensor *weights, double smoothing)
{
    reel_tensor *column = reel_unsqueeze(reel_cast(targets, REEL_I64), -1);
    reel_tensor *ignored = reel_eq(column, reel_int(op->tape, ignore_index));
    reel_tensor *losses = row_losses(op, logits, column, ignored, weights ? 0 : smoothing);
    if (!weights) {
        reel_tensor *counted = reel_sum_all(reel_logical_not(ignored));
        return (row_loss){losses, reel_maximum(counted, reel_int(op->tape, 1))};
    }
    reel_tensor *own = reel_index_select(weights, 0, reel_masked_fill(column, ignored, 0));
    own = reel_masked_fill(own, ignored, 0);
    losses = reel_mul(losses, own);
    if (smoothing > 0) {
        reel_tensor *spread = soft_losses(reel_masked_fill(logits, ignored, 0),
                                          reel_mul(weights, smoothing_share(logits, smoothing)));
        losses =
            reel_add(reel_mul_scalar(losses, 1 - smoothing), reel_masked_fill(spread, ignored, 0));
    }
    reel_tensor *total = reel_sum_all(own);
    return (row_loss){losses, reel_masked_fill(total, reel_eq_scalar(total, 0), 1)};
}

static bool targets_fit(const call *op, const reel_tensor *logits, const reel_tensor *targets)
{
    shape wanted = *tensor_shape(logits);
    if (wanted.rank > 0 && tensor_is_real(targets) && shape_equal(&wanted, tensor_shape(targets)))
        return true;
    wanted.rank--;
    return call_require(op, wanted.rank >= 0 && shape_equal(&wanted, tensor_shape(targets)),
                        "the targets must have the shape of the logits without their last axis, "
                        "which holds the classes, or be probabilities of the logits' shape") &&
           call_integer(op, targets);
}

reel_tensor *reel_cross_entropy_with(reel_tensor *logits, reel_tensor *targets,
                                     int64_t ignore_index,
                                     const reel_cross_entropy_options *options)
{
    call op = CALL("cross_entropy", logits, targets);
    reel_cross_entropy_options chosen = OPTIONS(reel_cross_entropy_options, options);
    double smoothing = option_or(chosen.label_smoothing, 0);
    reel_tensor *weights = chosen.class_weights;
    if (!call_real(&op, logits) || !targets_fit(&op, logits, targets) ||
        !call_require(&op, smoothing >= 0 && smoothing <= 1,
                      "the label smoothing %g is not between 0 and 1", smoothing))
        return NULL;
    if (weights && (tensor_rank(weights) != 1 || reel_size(weights, 0) != reel_size(logits, -1)))
        return call_fail(&op, "the class weights, %s, must have one element for each class",
                         reel_describe(weights));
    weights = weights ? tensor_widen(weights) : NULL;
    row_loss loss = tensor_is_real(targets)
                        ? against_shares(logits, targets, weights, smoothing)
                        : against_classes(&op, logits, targets, ignore_index, weights, smoothing);
    return chosen.per_target ? tensor_own(reel_squeeze(loss.each, -1))
                             : reel_div(reel_sum_all(loss.each), loss.count);
}

reel_tensor *reel_cross_entropy(reel_tensor *logits, reel_tensor *targets, int64_t ignore_index)
{
    return reel_cross_entropy_with(logits, targets, ignore_index, NULL);
}
