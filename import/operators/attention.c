/* Scaled dot-product attention, in all its forms, as one op. */
#include "import/operator.h"

static reel_tensor *with_rank(reel_tensor *x, int rank)
{
    for (int has = rank_of(x); has < rank; has++)
        x = reel_unsqueeze(x, 0);
    return x;
}

/* All axes before the heads become one, after they are broadcast to those of `leading`. */
static reel_tensor *with_one_batch_axis(reel_tensor *x, reel_shape leading)
{
    x = with_rank(x, leading.rank);
    for (int axis = leading.rank - 3; axis < leading.rank; axis++)
        leading.sizes[axis] = -1;
    return reel_flatten(reel_expand(x, leading), 0, leading.rank - 4);
}

reel_tensor *aten_attention(aten_call *op)
{
    reel_tensor *given[] = {tensor_at(op, 0), tensor_at(op, 1), tensor_at(op, 2)};
    ignore_argument(op, "enable_gqa");
    ignore_argument(op, "compute_log_sumexp");
    ignore_argument(op, "return_debug_mask");
    reel_attention_options options = {.causal = bool_arg(op, "is_causal", false),
                                      .dropout = real_arg(op, "dropout_p", 0)};
    if (argument_named(op, "scale"))
        options.scale = REEL_EXACTLY(real_arg(op, "scale", 1));
    options.mask = optional_arg(op, argument_named(op, "attn_bias") ? "attn_bias" : "attn_mask");

    reel_shape all = REEL_SHAPE(1, 1, 1, 1);
    int rank = 0;
    for (int i = 0; i < 3; i++) {
        all = broadcast_shape(all, reel_shape_of(given[i]));
        rank = rank_of(given[i]) > rank ? rank_of(given[i]) : rank;
    }
    reel_tensor *q = with_one_batch_axis(given[0], all);
    reel_tensor *k = with_one_batch_axis(given[1], all);
    reel_tensor *v = with_one_batch_axis(given[2], all);
    if (reel_size(q, 1) == 1)
        q = reel_expand(q, REEL_SHAPE(-1, reel_size(k, 1), -1, -1));
    if (options.mask && all.rank > 4)
        options.mask = with_one_batch_axis(options.mask, all);
    reel_tensor *y = reel_attention(q, k, v, &options);
    all.rank -= 3;
    y = rank > 4 ? reel_unflatten(y, 0, all) : y;
    for (; rank < 4; rank++)
        y = reel_squeeze(y, 0);
    return y;
}
