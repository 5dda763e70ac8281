/* Tensor ops. They carry PyTorch's names, broadcasting, promotion and results, and each has its
 * derivative. Axes may be negative. tape.h says who owns the results and how a call fails.
 *
 * An index tensor is i32 or i64. A value in it that is out of range is an error at the next wait,
 * never a stray access. */
#ifndef REEL_OPS_H
#define REEL_OPS_H

#include <reel/tape.h>

REEL_BEGIN_API

/* Numbers, which promote as a Python float and a Python int do. reel_int takes a size token. */
reel_tensor *reel_scalar(reel_tape *tape, double value);
reel_tensor *reel_int(reel_tape *tape, int64_t value);

/* New tensors. */
reel_tensor *reel_full(reel_tape *tape, reel_dtype dtype, reel_shape shape, double value);
reel_tensor *reel_zeros(reel_tape *tape, reel_dtype dtype, reel_shape shape);
reel_tensor *reel_full_like(reel_tensor *x, double value);
reel_tensor *reel_arange(reel_tape *tape, int64_t count); /* 0, 1, ..., count - 1, as i64 */
/* A copy of dense host data; `bytes` must match the dtype and shape. */
reel_tensor *reel_constant(reel_tape *tape, reel_dtype dtype, reel_shape shape, const void *data,
                           size_t bytes);
reel_tensor *reel_one_hot(reel_tensor *indices, int64_t classes); /* i64, with a new last axis */

/* Random draws differ in every run, op and rank, and repeat with the context's seed. Running one
 * tape never shifts another's. */
reel_tensor *reel_rand(reel_tape *tape, reel_dtype dtype, reel_shape shape);  /* in [0, 1) */
reel_tensor *reel_randn(reel_tape *tape, reel_dtype dtype, reel_shape shape); /* standard normal */
/* i64 from 0 to limit - 1. The limit may be a token, and is at most 2^32. */
reel_tensor *reel_randint(reel_tape *tape, reel_shape shape, int64_t limit);
/* In training, zeroes each element with this probability and scales the rest to keep the mean. */
reel_tensor *reel_dropout(reel_tensor *x, double probability);
/* `count` i64 indices along the last axis, drawn in proportion to the weights. */
reel_tensor *reel_multinomial(reel_tensor *weights, int64_t count, bool replacement);

/* Conversions. A cast always rounds. Each gives a copy, whatever the dtype of x. */
reel_tensor *reel_cast(reel_tensor *x, reel_dtype dtype);
/* To the dtype that `other` has when the step runs, which mixed precision may have changed. */
reel_tensor *reel_cast_like(reel_tensor *x, reel_tensor *other);
/* The same bits, read as a dtype of the same width. It has no gradient, and of a NaN it keeps only
 * that it is one. */
reel_tensor *reel_bitcast(reel_tensor *x, reel_dtype dtype);
reel_tensor *reel_clone(reel_tensor *x);

/* Arithmetic. Integer division and remainder by zero give 0. */
reel_tensor *reel_add(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_sub(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_mul(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_div(reel_tensor *a, reel_tensor *b); /* integers give f32 */
reel_tensor *reel_floor_divide(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_remainder(reel_tensor *a, reel_tensor *b); /* has the sign of b */
reel_tensor *reel_pow(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_atan2(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_maximum(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_minimum(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_logaddexp(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_lerp(reel_tensor *a, reel_tensor *b,
                       reel_tensor *weight); /* a + weight (b - a) */
/* Short for the same op with reel_scalar(tape, b). */
reel_tensor *reel_add_scalar(reel_tensor *a, double b);
reel_tensor *reel_sub_scalar(reel_tensor *a, double b);
reel_tensor *reel_mul_scalar(reel_tensor *a, double b);
reel_tensor *reel_div_scalar(reel_tensor *a, double b);
reel_tensor *reel_pow_scalar(reel_tensor *a, double b);

/* Functions of each element that keep the dtype. */
reel_tensor *reel_neg(reel_tensor *x);
reel_tensor *reel_abs(reel_tensor *x);
reel_tensor *reel_sign(reel_tensor *x);
reel_tensor *reel_square(reel_tensor *x);
reel_tensor *reel_floor(reel_tensor *x);
reel_tensor *reel_ceil(reel_tensor *x);
reel_tensor *reel_trunc(reel_tensor *x);
reel_tensor *reel_round(reel_tensor *x); /* halves go to the even neighbour */
reel_tensor *reel_clamp(reel_tensor *x, double low, double high); /* INFINITY for no bound */

/* Functions of each element that turn integers into f32. */
reel_tensor *reel_reciprocal(reel_tensor *x);
reel_tensor *reel_sqrt(reel_tensor *x);
reel_tensor *reel_rsqrt(reel_tensor *x);
reel_tensor *reel_exp(reel_tensor *x);
reel_tensor *reel_exp2(reel_tensor *x);
reel_tensor *reel_expm1(reel_tensor *x);
reel_tensor *reel_log(reel_tensor *x);
reel_tensor *reel_log2(reel_tensor *x);
reel_tensor *reel_log10(reel_tensor *x);
reel_tensor *reel_log1p(reel_tensor *x);
reel_tensor *reel_sin(reel_tensor *x);
reel_tensor *reel_cos(reel_tensor *x);
reel_tensor *reel_tan(reel_tensor *x);
reel_tensor *reel_asin(reel_tensor *x);
reel_tensor *reel_acos(reel_tensor *x);
reel_tensor *reel_atan(reel_tensor *x);
reel_tensor *reel_sinh(reel_tensor *x);
reel_tensor *reel_cosh(reel_tensor *x);
reel_tensor *reel_tanh(reel_tensor *x);
reel_tensor *reel_asinh(reel_tensor *x);
reel_tensor *reel_acosh(reel_tensor *x);
reel_tensor *reel_atanh(reel_tensor *x);
reel_tensor *reel_logit(reel_tensor *x);
reel_tensor *reel_erf(reel_tensor *x);

/* Activations. */
reel_tensor *reel_relu(reel_tensor *x);
reel_tensor *reel_leaky_relu(reel_tensor *x, double negative_slope);
reel_tensor *reel_elu(reel_tensor *x, double alpha);
reel_tensor *reel_sigmoid(reel_tensor *x);
reel_tensor *reel_log_sigmoid(reel_tensor *x);
reel_tensor *reel_silu(reel_tensor *x);
reel_tensor *reel_gelu(reel_tensor *x);      /* the erf form */
reel_tensor *reel_gelu_tanh(reel_tensor *x); /* the tanh approximation */
reel_tensor *reel_softplus(reel_tensor *x);
reel_tensor *reel_mish(reel_tensor *x);
reel_tensor *reel_hardswish(reel_tensor *x);
reel_tensor *reel_softmax(reel_tensor *x, int axis);
reel_tensor *reel_log_softmax(reel_tensor *x, int axis);

/* Comparisons, which like the tests and logic below give bool. */
reel_tensor *reel_eq(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_ne(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_lt(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_le(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_gt(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_ge(reel_tensor *a, reel_tensor *b);
/* Short for the same with a number. */
reel_tensor *reel_eq_scalar(reel_tensor *a, double b);
reel_tensor *reel_ne_scalar(reel_tensor *a, double b);
reel_tensor *reel_lt_scalar(reel_tensor *a, double b);
reel_tensor *reel_le_scalar(reel_tensor *a, double b);
reel_tensor *reel_gt_scalar(reel_tensor *a, double b);
reel_tensor *reel_ge_scalar(reel_tensor *a, double b);
/* Tests of each element, and logic, to which anything but zero is true. */
reel_tensor *reel_isnan(reel_tensor *x);
reel_tensor *reel_isinf(reel_tensor *x);
reel_tensor *reel_isfinite(reel_tensor *x);
reel_tensor *reel_logical_and(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_logical_or(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_logical_xor(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_logical_not(reel_tensor *x);
/* Bit by bit, on integers and bools. */
reel_tensor *reel_bitwise_and(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_bitwise_or(reel_tensor *a, reel_tensor *b);
reel_tensor *reel_bitwise_xor(reel_tensor *a, reel_tensor *b);
/* A right shift keeps the sign. A negative count, like one beyond the width, shifts all out. */
reel_tensor *reel_shift_left(reel_tensor *a, reel_tensor *count);
reel_tensor *reel_shift_right(reel_tensor *a, reel_tensor *count);
/* a where the condition holds, and b elsewhere. */
reel_tensor *reel_where(reel_tensor *condition, reel_tensor *a, reel_tensor *b);
/* `value` where the mask holds, and x elsewhere. */
reel_tensor *reel_masked_fill(reel_tensor *x, reel_tensor *mask, double value);

/* Reductions keep the reduced axes, with size 1; reel_squeeze drops one. Those that end in _all
 * give a scalar. Ties in a max or min share the gradient evenly, as in torch.amax. A max or min
 * of no elements is an error, which for a dim comes at the next wait. */
reel_tensor *reel_sum(reel_tensor *x, int axis);
reel_tensor *reel_sum_over(reel_tensor *x, reel_axes axes);
reel_tensor *reel_sum_all(reel_tensor *x);
reel_tensor *reel_mean(reel_tensor *x, int axis);
reel_tensor *reel_mean_over(reel_tensor *x, reel_axes axes);
reel_tensor *reel_mean_all(reel_tensor *x);
reel_tensor *reel_max(reel_tensor *x, int axis);
reel_tensor *reel_max_over(reel_tensor *x, reel_axes axes);
reel_tensor *reel_max_all(reel_tensor *x);
reel_tensor *reel_min(reel_tensor *x, int axis);
reel_tensor *reel_min_over(reel_tensor *x, reel_axes axes);
reel_tensor *reel_min_all(reel_tensor *x);
reel_tensor *reel_prod(reel_tensor *x, int axis);
reel_tensor *reel_any(reel_tensor *x, int axis);
reel_tensor *reel_all(reel_tensor *x, int axis);
/* The divisor is the count less `correction`, which in PyTorch defaults to 1. */
reel_tensor *reel_var(reel_tensor *x, int axis, int correction);
reel_tensor *reel_std(reel_tensor *x, int axis, int correction);
reel_tensor *reel_norm(reel_tensor *x, int axis); /* Euclidean */
reel_tensor *reel_logsumexp(reel_tensor *x, int axis);
reel_tensor *reel_argmax(reel_tensor *x, int axis); /* i64; the first of equals */
reel_tensor *reel_argmin(reel_tensor *x, int axis);
reel_tensor *reel_cumsum(reel_tensor *x, int axis); /* running sums, in the shape of x */

/* Sorting is stable, and counts NaN as the largest. */
typedef struct {
    reel_tensor *values, *indices;
} reel_sorted;
reel_sorted reel_sort(reel_tensor *x, int axis, bool descending);
reel_sorted reel_topk(reel_tensor *x, int axis, int64_t count); /* the largest first */

/* The matrix product over the last two axes. The others broadcast, and vectors are allowed. */
reel_tensor *reel_matmul(reel_tensor *a, reel_tensor *b);
/* Products over groups whose sizes only the device knows. For a [rows, k] and b [groups, k, n], the
 * first sizes[0] rows meet b[0], the next sizes[1] meet b[1], and so on, which gives [rows, n]. For
 * a [m, k] and b [k, n] the groups divide k, and each gives its own product: [groups, m, n]. Sizes
 * that are negative or do not add up are an error at the next wait. */
reel_tensor *reel_grouped_matmul(reel_tensor *a, reel_tensor *b, reel_tensor *sizes);
/* Sums of products in Einstein's notation, such as "bhqd,bhkd->bhqk", of up to 64 operands. */
reel_tensor *reel_einsum(const char *equation, reel_tensor *const *operands, int count);

/* Views share storage with their base, and the calls that end in `_` write through them. A reshape
 * that PyTorch would have to copy is a copy here too, and writing to that is an error. */
reel_tensor *reel_reshape(reel_tensor *x, reel_shape shape);              /* one size may be -1 */
reel_tensor *reel_flatten(reel_tensor *x, int first_axis, int last_axis); /* both included */
reel_tensor *reel_unflatten(reel_tensor *x, int axis, reel_shape sizes);  /* one size may be -1 */
reel_tensor *reel_squeeze(reel_tensor *x, int axis);                      /* whose size must be 1 */
reel_tensor *reel_unsqueeze(reel_tensor *x, int axis);
reel_tensor *reel_transpose(reel_tensor *x, int axis, int other_axis);
reel_tensor *reel_permute(reel_tensor *x, reel_axes order);
/* Repeats axes of size 1 and adds leading ones; -1 keeps a size. Repeats cannot be written. */
reel_tensor *reel_expand(reel_tensor *x, reel_shape shape);
reel_tensor *reel_select(reel_tensor *x, int axis, int64_t index); /* drops the axis */
/* x[start:stop:stride], wrapped and clamped as Python does. The stride is positive. A token
 * counts from the end only if it can never be positive. */
#define REEL_END INT64_MAX
reel_tensor *reel_slice(reel_tensor *x, int axis, int64_t start, int64_t stop, int64_t stride);
/* x[start:start + length] at an offset that only the device knows, as a KV cache needs. `start`
 * broadcasts against x, so each row may have its own. Leaving the axis is an index error. */
reel_tensor *reel_narrow(reel_tensor *x, int axis, reel_tensor *start, int64_t length);
/* x[start:stop] with bounds that only the device knows, wrapped and clamped as Python does. The
 * view keeps x's shape: outside the bounds it ignores writes and reads as zero (zeros that a mean,
 * max or softmax counts). The bounds are integer tensors that broadcast against x, so each row
 * may have its own. */
reel_tensor *reel_window(reel_tensor *x, int axis, reel_tensor *start, reel_tensor *stop);
/* Fill `parts` with `count` views, or with NULL on failure. Chunks are equal; the sizes of a split
 * add up to the axis. */
reel_status reel_chunk(reel_tensor *x, int axis, int count, reel_tensor **parts);
reel_status reel_split(reel_tensor *x, int axis, const int64_t *sizes, int count,
                       reel_tensor **parts);

/* Copies in another arrangement. Joining no parts gives NULL; having no tape, it leaves the error
 * to the call that meets that NULL. */
reel_tensor *reel_cat(reel_tensor *const *parts, int count, int axis);
reel_tensor *reel_stack(reel_tensor *const *parts, int count, int axis); /* along a new axis */
/* Adds `value` before and after along one axis; a negative amount crops. */
reel_tensor *reel_pad(reel_tensor *x, int axis, int64_t before, int64_t after, double value);
/* The same with zeros, or with x's own elements. For 1 2 3 and two more after it, the others give
 * 1 2 3 2 1, then 1 2 3 3 3, and 1 2 3 1 2. */
typedef enum {
    REEL_PAD_ZEROS,
    REEL_PAD_REFLECT,
    REEL_PAD_REPLICATE,
    REEL_PAD_CIRCULAR
} reel_pad_mode;
reel_tensor *reel_pad_with(reel_tensor *x, int axis, int64_t before, int64_t after,
                           reel_pad_mode mode);
reel_tensor *reel_flip(reel_tensor *x, int axis);
reel_tensor *reel_roll(reel_tensor *x, int axis, int64_t shift);
reel_tensor *reel_repeat_interleave(reel_tensor *x, int axis, int64_t repeats);
/* Zero above (tril) or below (triu) a diagonal of the last two axes; 0 is the main one. */
reel_tensor *reel_tril(reel_tensor *x, int64_t diagonal);
reel_tensor *reel_triu(reel_tensor *x, int64_t diagonal);

/* Indexing by tensors. For axis 0, gather reads x[index[i][j]][j], and scatter writes source[i][j]
 * there, in a copy of x. If scatter's indices repeat, any one of their values is kept. */
reel_tensor *reel_gather(reel_tensor *x, int axis, reel_tensor *index);
reel_tensor *reel_scatter(reel_tensor *x, int axis, reel_tensor *index, reel_tensor *source);
reel_tensor *reel_scatter_add(reel_tensor *x, int axis, reel_tensor *index, reel_tensor *source);
/* x[..., index, ...]: the index's axes, of any number, take the place of `axis`. */
reel_tensor *reel_index_select(reel_tensor *x, int axis, reel_tensor *index);
/* x with source's slices added at a vector of indices. */
reel_tensor *reel_index_add(reel_tensor *x, int axis, reel_tensor *index, reel_tensor *source);
/* x[i][j]...: `count` index tensors, which broadcast together, for the leading axes. */
reel_tensor *reel_index(reel_tensor *x, reel_tensor *const *indices, int count);

/* In-place writes. Each returns x, which keeps its dtype and shape; the other operands broadcast,
 * and are read before anything is written. A write to a parameter is as under torch.no_grad: the
 * parameter gets the gradient by its new value, and the operands get none. */
reel_tensor *reel_fill_(reel_tensor *x, double value);
reel_tensor *reel_copy_(reel_tensor *x, reel_tensor *source);
reel_tensor *reel_add_(reel_tensor *x, reel_tensor *other);
reel_tensor *reel_sub_(reel_tensor *x, reel_tensor *other);
reel_tensor *reel_mul_(reel_tensor *x, reel_tensor *other);
reel_tensor *reel_div_(reel_tensor *x, reel_tensor *other);
reel_tensor *reel_lerp_(reel_tensor *x, reel_tensor *other, reel_tensor *weight);
reel_tensor *reel_masked_fill_(reel_tensor *x, reel_tensor *mask, double value);

/* Across the data-parallel ranks, which must all record the same calls with the same sizes. With
 * one rank each gives a copy of x. The derivatives are those of the sum of all ranks' losses;
 * maxima, minima and broadcasts have none. */
typedef enum { REEL_SUM, REEL_MEAN, REEL_MAX, REEL_MIN } reel_combine;
reel_tensor *reel_all_reduce(reel_tensor *x, reel_combine combine);
reel_tensor *reel_broadcast(reel_tensor *x, int from_rank);
/* All ranks' x, joined along the axis in the order of the ranks. */
reel_tensor *reel_all_gather(reel_tensor *x, int axis);
/* As reel_all_reduce, but the axis is cut into equal parts, and rank r gets only part r. */
reel_tensor *reel_reduce_scatter(reel_tensor *x, int axis, reel_combine combine);
/* Cuts one axis into equal parts. Rank r gets every rank's part r, joined along the other. */
reel_tensor *reel_all_to_all(reel_tensor *x, int split_axis, int join_axis);

REEL_END_API

#endif
