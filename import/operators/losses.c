/* Losses, with PyTorch's weights and reductions. */
#include "import/operator.h"

enum { REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM };

static int64_t reduction(aten_call *op)
{
    return fixed_arg(op, "reduction", REDUCE_MEAN);
}

static reel_tensor *reduced_losses(aten_call *op, reel_tensor *each)
{
    if (reduction(op) == REDUCE_NONE)
        return each;
    return reduction(op) == REDUCE_SUM ? reel_sum_all(each) : reel_mean_all(each);
}

static reel_tensor *target_arg(aten_call *op)
{
    return widened(tensor_arg(op, "target"));
}

static reel_tensor *error_of(aten_call *op)
{
    reel_tensor *prediction = widened(self_arg(op));
    return reel_sub(prediction, target_arg(op));
}

/* The row's function of each error. */
reel_tensor *aten_loss_of_error(aten_call *op)
{
    return reduced_losses(op, op->node->row->unary(error_of(op)));
}

static reel_tensor *huber(reel_tensor *error, double delta)
{
    reel_tensor *near = reel_clamp(error, -delta, delta);
    return reel_mul(near, reel_sub(error, reel_mul_scalar(near, 0.5)));
}

reel_tensor *aten_huber_loss(aten_call *op)
{
    return reduced_losses(op, huber(error_of(op), real_arg(op, "delta", 1)));
}

reel_tensor *aten_smooth_l1_loss(aten_call *op)
{
    reel_tensor *error = error_of(op);
    double beta = real_arg(op, "beta", 1);
    return reduced_losses(op,
                          beta == 0 ? reel_abs(error) : reel_div_scalar(huber(error, beta), beta));
}

/* PyTorch floors each logarithm at -100. Flooring its operand keeps the gradient finite too. */
static reel_tensor *floored_log(reel_tensor *x)
{
    reel_tensor *vanishes = reel_lt_scalar(x, 0x1p-126);
    return reel_masked_fill(reel_log(reel_masked_fill(x, vanishes, 1)), vanishes, -100);
}

reel_tensor *aten_binary_cross_entropy(aten_call *op)
{
    reel_tensor *chance = widened(self_arg(op));
    reel_tensor *log_no = floored_log(one_minus(chance));
    reel_tensor *log_yes = floored_log(chance);
    reel_tensor *each = reel_neg(reel_lerp(log_no, log_yes, target_arg(op)));
    return reduced_losses(op, scaled_by_arg(op, each, "weight"));
}

reel_tensor *aten_binary_cross_entropy_with_logits(aten_call *op)
{
    reel_tensor *x = widened(self_arg(op));
    reel_tensor *target = target_arg(op);
    reel_tensor *yes = scaled_by_arg(op, reel_mul(target, reel_log_sigmoid(x)), "pos_weight");
    reel_tensor *log_no = reel_log_sigmoid(reel_neg(x));
    reel_tensor *each = reel_neg(reel_add(yes, reel_mul(one_minus(target), log_no)));
    return reduced_losses(op, scaled_by_arg(op, each, "weight"));
}

reel_tensor *aten_soft_margin_loss(aten_call *op)
{
    reel_tensor *x = widened(self_arg(op));
    return reduced_losses(op, reel_neg(reel_log_sigmoid(reel_mul(x, target_arg(op)))));
}

static reel_tensor *hinge(reel_tensor *x, double margin)
{
    return reel_clamp(reel_add_scalar(x, margin), 0, INFINITY);
}

reel_tensor *aten_margin_ranking_loss(aten_call *op)
{
    reel_tensor *first = widened(self_arg(op));
    reel_tensor *shortfall = reel_sub(tensor_at(op, 1), first);
    shortfall = reel_mul(shortfall, target_arg(op));
    return reduced_losses(op, hinge(shortfall, real_arg(op, "margin", 0)));
}

static reel_tensor *distance_between(aten_call *op, int first, int second)
{
    reel_tensor *from = tensor_at(op, first);
    reel_tensor *gaps = reel_sub(from, tensor_at(op, second));
    gaps = reel_add_scalar(gaps, real_arg(op, "eps", 1e-6));
    return reel_squeeze(vector_norm(gaps, real_arg(op, "p", 2), REEL_AXES(-1)), -1);
}

reel_tensor *aten_triplet_margin_loss(aten_call *op)
{
    enum { ANCHOR, POSITIVE, NEGATIVE };
    reel_tensor *near = distance_between(op, ANCHOR, POSITIVE);
    reel_tensor *far = distance_between(op, ANCHOR, NEGATIVE);
    if (bool_arg(op, "swap", false))
        far = reel_minimum(far, distance_between(op, POSITIVE, NEGATIVE));
    return reduced_losses(op, hinge(reel_sub(near, far), real_arg(op, "margin", 1)));
}

/* A target of 1 asks for a pair to be alike, and one of -1 for it to differ. */
reel_tensor *aten_cosine_embedding_loss(aten_call *op)
{
    reel_tensor *first = self_arg(op);
    reel_tensor *cosine = cosine_of(first, tensor_at(op, 1), -1, 1e-6);
    reel_tensor *target = target_arg(op);
    reel_tensor *unlike = hinge(cosine, -real_arg(op, "margin", 0));
    unlike = reel_masked_fill(unlike, reel_ne_scalar(target, -1), 0);
    return reduced_losses(op, reel_where(reel_eq_scalar(target, 1), one_minus(cosine), unlike));
}

reel_tensor *aten_kl_div(aten_call *op)
{
    reel_tensor *x = widened(self_arg(op));
    reel_tensor *target = target_arg(op);
    if (bool_arg(op, "log_target", false)) {
        reel_tensor *chance = reel_exp(target);
        return reduced_losses(op, reel_mul(chance, reel_sub(target, x)));
    }
    reel_tensor *own = x_log_y(target, target);
    return reduced_losses(op, reel_sub(own, reel_mul(target, x)));
}

/* PyTorch has the classes on the second axis. */
static reel_tensor *classes_last(reel_tensor *x)
{
    return rank_of(x) > 2 ? move_axis(x, 1, -1) : x;
}

reel_tensor *aten_cross_entropy(aten_call *op)
{
    reel_tensor *logits = classes_last(self_arg(op));
    reel_tensor *target = tensor_arg(op, "target");
    reel_cross_entropy_options options = {.label_smoothing = real_arg(op, "label_smoothing", 0),
                                          .per_target = reduction(op) != REDUCE_MEAN,
                                          .class_weights = optional_arg(op, "weight")};
    target = dtype_is_real(reel_dtype_of(target)) ? classes_last(target) : target;
    reel_tensor *loss =
        reel_cross_entropy_with(logits, target, int_arg(op, "ignore_index", -100), &options);
    return options.per_target ? reduced_losses(op, loss) : loss;
}

reel_tensor *aten_nll_loss(aten_call *op)
{
    reel_tensor *logs = widened(classes_last(self_arg(op)));
    reel_tensor *target = tensor_arg(op, "target");
    reel_tensor *ignored = reel_eq(target, reel_int(op->tape, int_arg(op, "ignore_index", -100)));
    target = reel_masked_fill(target, ignored, 0);
    reel_tensor *table = optional_arg(op, "weight");
    reel_tensor *weights = table ? reel_index_select(table, 0, target) : reel_scalar(op->tape, 1);
    reel_tensor *picked = reel_squeeze(reel_gather(logs, -1, reel_unsqueeze(target, -1)), -1);
    reel_tensor *each = reel_masked_fill(reel_neg(reel_mul(picked, weights)), ignored, 0);
    reel_tensor *total = reel_sum_all(reel_masked_fill(weights, ignored, 0));
    give(op, reduction(op) == REDUCE_MEAN ? reel_div(reel_sum_all(each), total)
                                          : reduced_losses(op, each));
    return give(op, total);
}
