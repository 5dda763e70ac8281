/* The steps of a random program that compute: pointwise ops, reductions and products.
 *
 * No call has two arguments that draw, because C leaves their order open. */
#include "tests/fuzz/program.h"

#include "core/dtype.h"

#include <math.h>

typedef reel_tensor *unary_op(reel_tensor *x);
typedef reel_tensor *binary_op(reel_tensor *a, reel_tensor *b);
typedef reel_tensor *axis_op(reel_tensor *x, int axis);

static precision product_of(const value *a, const value *b, int64_t terms)
{
    precision known = either(a, b);
    known.bound = a->known->bound * b->known->bound * (double)(terms ? terms : 1);
    known.fraction_bits = a->known->fraction_bits + b->known->fraction_bits;
    return known;
}

void step_arithmetic(program *p, value *x)
{
    x = as_number(p, x);
    value *y = as_number(p, partner(p, x, false));
    precision sum = either(x, y);
    sum.bound = x->known->bound + y->known->bound;
    switch (below(p, 8)) {
    case 0:
    case 1:
        result(p, reel_add(x->tensor, y->tensor), sum);
        break;
    case 2:
        result(p, reel_sub(y->tensor, x->tensor), sum);
        break;
    case 3:
    case 4:
    case 5:
        result(p, reel_mul(x->tensor, y->tensor), product_of(x, y, 1));
        break;
    case 6:
        result(p, reel_sub(reel_neg(x->tensor), reel_int(p->tape, 1)), sum);
        break;
    default:
        result(p, reel_div(x->tensor, reel_add_scalar(reel_square(y->tensor), 1.1)),
               inexact(sum, sum.bound));
    }
}

void step_discontinuous(program *p, value *x)
{
    static unary_op *const unary[] = {reel_abs,  reel_sign,  reel_floor, reel_ceil,
                                      reel_relu, reel_round, reel_trunc, reel_logical_not};
    static binary_op *const binary[] = {reel_maximum,     reel_minimum,    reel_eq,
                                        reel_ne,          reel_lt,         reel_ge,
                                        reel_logical_and, reel_logical_xor};
    static binary_op *const integer[] = {reel_bitwise_and, reel_bitwise_or, reel_bitwise_xor,
                                         reel_remainder, reel_floor_divide};
    x = as_number(p, x);
    value *y = as_number(p, partner(p, x, false));
    precision known = either(x, y);
    known.bound += 1;
    if (!x->known->exact)
        return;
    if (one_in(p, 3)) {
        result(p, reel_where(reel_gt(x->tensor, reel_int(p->tape, 0)), y->tensor, x->tensor),
               known);
    } else if (!known.exact || one_in(p, 3)) {
        result(p, ANY_OF(p, unary)(x->tensor), known);
    } else if (!is_real(x) && !is_real(y) && one_in(p, 2)) {
        known.bound *= 2;
        result(p, ANY_OF(p, integer)(x->tensor, y->tensor), known);
    } else {
        result(p, ANY_OF(p, binary)(x->tensor, y->tensor), known);
    }
}

void step_smooth(program *p, value *x)
{
    static unary_op *const anywhere[] = {reel_sin,  reel_cos,   reel_tanh,      reel_erf,
                                         reel_gelu, reel_silu,  reel_sigmoid,   reel_atan,
                                         reel_exp,  reel_expm1, reel_gelu_tanh, reel_softplus};
    static unary_op *const positive[] = {reel_log, reel_sqrt, reel_rsqrt, reel_log1p,
                                         reel_reciprocal};
    x = at_most(p, as_real(p, x), 2);
    reel_tensor *y = one_in(p, 3) ? ANY_OF(p, positive)(reel_add_scalar(reel_square(x->tensor), 1))
                                  : ANY_OF(p, anywhere)(x->tensor);
    result(p, y, inexact(*x->known, 8));
}

/* NaN and infinities come out of these, so nothing is computed from them. Adding 0 turns -0, which
 * depends on the order of a sum, into 0. */
void step_edge(program *p, value *x)
{
    static unary_op *const unary[] = {reel_log, reel_sqrt, reel_rsqrt, reel_log1p, reel_asin};
    static binary_op *const binary[] = {reel_div, reel_pow, reel_atan2, reel_remainder};
    x = at_most(p, as_real(p, x), 4);
    value *y = at_most(p, as_real(p, partner(p, x, false)), 4);
    if (!either(x, y).exact)
        return;
    reel_tensor *a = reel_add_scalar(x->tensor, 0);
    reel_tensor *edge =
        one_in(p, 2) ? ANY_OF(p, unary)(a) : ANY_OF(p, binary)(a, reel_add_scalar(y->tensor, 0));
    output(p, edge, inexact(either(x, y), 1));
    if (one_in(p, 2))
        output(p, reel_isnan(reel_maximum(edge, a)), *x->known);
}

void step_cast(program *p, value *x)
{
    reel_dtype to = any_dtype(p);
    if (x->known->exact || (to != REEL_I32 && to != REEL_I64 && to != REEL_BOOL))
        result(p, reel_cast(x->tensor, to), *x->known);
}

static reel_tensor *work_on_bytes(program *p, const value *x, reel_tensor *a, reel_tensor *b)
{
    static binary_op *const any[] = {reel_add, reel_sub, reel_mul, reel_maximum, reel_lt};
    static binary_op *const integer[] = {reel_shift_left, reel_shift_right, reel_bitwise_xor,
                                         reel_floor_divide};
    const bool real = dtype_is_real(reel_dtype_of(a)) || dtype_is_real(reel_dtype_of(b));
    const int last = rank_of(x) - 1;
    switch (below(p, last >= 0 && is_fixed(x, last) ? 8 : 3)) {
    case 0:
        return ANY_OF(p, any)(a, b);
    case 1:
        return real ? reel_neg(a) : ANY_OF(p, integer)(a, b);
    case 2:
        return reel_bitcast(real ? a : reel_abs(a), (reel_dtype)(REEL_E4M3 + below(p, 4)));
    case 3:
        return reel_max(a, last);
    case 4:
        return reel_sort(a, last, false).indices;
    case 5:
        return reel_scatter_add(a, last, reel_sort(a, last, false).indices, a);
    case 6:
        return reel_transpose(reel_pad(a, last, 1, 2, 3), 0, last);
    default:
        return real || last < 1 || most_at(x, last - 1) > 64
                   ? reel_index_select(a, last, new_indices(p, REEL_SHAPE(3), size_at(x, last)))
                   : reel_matmul(a, reel_transpose(a, -1, -2));
    }
}

/* Values of 8 bits wrap and saturate, so nothing is computed from these results. Adding 0 turns -0
 * into 0, whose bits are certain. */
void step_bytes(program *p, value *x)
{
    x = as_real(p, x);
    const reel_dtype dtype = (reel_dtype)(REEL_E4M3 + below(p, 4));
    const reel_dtype other = one_in(p, 4) ? (reel_dtype)(REEL_E4M3 + below(p, 4)) : dtype;
    if (!x->known->exact)
        return;
    const precision exact = {.bound = 1, .exact = true};
    reel_tensor *wide = reel_add_scalar(reel_cast(x->tensor, REEL_F32), 0);
    reel_tensor *a = reel_cast(reel_mul_scalar(wide, ldexp(1, below(p, 24) - 12)), dtype);
    reel_tensor *b = new_source(p, other, reel_shape_of(a))->tensor;
    p->values.count--; /* which keeps the other steps from it */
    output(p, a, exact);
    output(p, work_on_bytes(p, x, a, b), exact);
    if (one_in(p, 3))
        output(p, reel_shift_right(reel_bitcast(wide, REEL_I32), reel_int(p->tape, 7)), exact);
}

void step_generate(program *p, value *x)
{
    precision known = *x->known;
    int last = rank_of(x) - 1;
    if (last >= 0 && one_in(p, 2)) {
        known.bound += 2 * (double)most_at(x, last);
        reel_tensor *positions = reel_arange(p->tape, size_at(x, last));
        result(p, reel_add(x->tensor, reel_sub(positions, reel_int(p->tape, size_at(x, last)))),
               known);
    } else if (is_real(x)) {
        known.bound *= 2;
        result(p, reel_dropout(x->tensor, 0.5), known);
    } else {
        reel_tensor *draw = reel_rand(p->tape, REEL_F32, reel_shape_of(x->tensor));
        result(p, reel_logical_xor(x->tensor, reel_lt(draw, reel_scalar(p->tape, 0.3))), known);
    }
}

static void reduce_by_order(program *p, value *x, int axis)
{
    static axis_op *const ops[] = {reel_max,    reel_max,    reel_min,
                                   reel_argmax, reel_argmin, reel_any};
    precision known = *x->known;
    /* A dim may be 0, and an empty axis has no largest element. */
    bool is_dim = size_at(x, axis) != most_at(x, axis);
    reel_tensor *reduced =
        ANY_OF(p, ops)(is_dim ? reel_pad(x->tensor, axis, 0, 1, 0) : x->tensor, axis);
    if (reel_dtype_of(reduced) == REEL_I64)
        known.bound += (double)most_at(x, axis);
    result(p, reduced, known);
}

void step_reduce(program *p, value *x)
{
    precision sum = *x->known;
    int axis = below(p, rank_of(x));
    int other = below(p, rank_of(x));
    if (rank_of(x) == 0 || one_in(p, 8)) {
        sum.bound *= (double)most_elements(x);
        result(p, reel_sum_all(x->tensor), sum);
        return;
    }
    if (x->known->exact && is_real(x) && most_elements(x) > 1000 && one_in(p, 3)) {
        reel_tensor *flat = reel_pad(reel_flatten(x->tensor, 0, -1), 0, 0, 1, 0); /* never empty */
        result(p, reel_max(reel_abs(flat), 0), sum);
        return;
    }
    sum.bound *= (double)most_at(x, axis) + 1;
    if (x->known->exact && is_fixed(x, axis) && one_in(p, 3)) {
        reduce_by_order(p, as_number(p, x), axis);
    } else if (other != axis && one_in(p, 3)) {
        sum.bound *= (double)most_at(x, other) + 1;
        result(p, reel_sum_over(x->tensor, (reel_axes){2, {axis, other}}), sum);
    } else if (is_real(x) && is_fixed(x, axis) && one_in(p, 5)) {
        result(p, reel_mean(x->tensor, axis), inexact(sum, x->known->bound));
    } else if (most_at(x, axis) <= 8 && one_in(p, 6)) {
        x = at_most(p, x, 2);
        result(p, reel_prod(x->tensor, axis), inexact(*x->known, pow(2, (double)most_at(x, axis))));
    } else {
        result(p, one_in(p, 6) ? reel_cumsum(x->tensor, axis) : reel_sum(x->tensor, axis), sum);
    }
}

void step_normalise(program *p, value *x)
{
    static axis_op *const ops[] = {reel_softmax, reel_log_softmax, reel_logsumexp};
    int axis = one_in(p, 2) ? rank_of(x) - 1 : below(p, rank_of(x));
    if (rank_of(x) == 0 || most_at(x, axis) == 0)
        return;
    x = at_most(p, as_real(p, x), 4);
    precision known = inexact(*x->known, 16);
    if (axis == rank_of(x) - 1 && one_in(p, 2))
        result(p, (one_in(p, 2) ? reel_layer_norm : reel_rms_norm)(x->tensor, 0.5), known);
    else
        result(p, ops[below(p, is_fixed(x, axis) ? 3 : 2)](x->tensor, axis), known);
}

static void align_labels(program *p, value *x)
{
    const reel_shape batch = REEL_SHAPE(size_at(x, 1));
    const int64_t longest = below(p, one_in(p, 4) ? 40 : 4);
    reel_tensor *targets = new_indices(p, REEL_SHAPE(size_at(x, 1), longest), size_at(x, 2));
    reel_tensor *frames = new_indices(p, batch, reel_size_add(p->tape, size_at(x, 0), 1));
    reel_tensor *labels = new_indices(p, batch, longest + 1);
    const reel_ctc_options options = {.zero_infinity = true, .per_sequence = true};
    result(p, reel_ctc_loss(reel_log_softmax(x->tensor, 2), targets, frames, labels, &options),
           inexact(*x->known, 16 * (double)most_at(x, 0)));
    p->first_order_only = true;
}

void step_loss(program *p, value *x)
{
    const int last = rank_of(x) - 1;
    if (last < 0 || !is_fixed(x, last))
        return;
    x = at_most(p, as_real(p, x), 4);
    if (rank_of(x) == 3 && most_at(x, 0) <= 40 && most_at(x, 1) <= 40 && one_in(p, 2)) {
        align_labels(p, x);
        return;
    }
    reel_shape rows = reel_shape_of(x->tensor);
    reel_cross_entropy_options options = {.label_smoothing = 0.25 * below(p, 2)};
    options.per_target = one_in(p, 2);
    if (one_in(p, 2))
        options.class_weights =
            reel_sigmoid(new_source(p, REEL_F32, REEL_SHAPE(size_at(x, last)))->tensor);
    reel_tensor *targets;
    if (one_in(p, 2)) {
        targets = reel_softmax(new_source(p, REEL_F32, rows)->tensor, -1);
    } else {
        rows.rank--;
        targets = new_indices(p, rows, size_at(x, last));
    }
    result(p, reel_cross_entropy_with(x->tensor, targets, 1, &options), inexact(*x->known, 32));
}

/* A 16-bit product with whole bands of rows, which can sum its columns or its operand's. */
static void sum_product_columns(program *p)
{
    const int64_t rows = 16 * (9 + (int64_t)below(p, 12)), depth = 8 + 8 * (int64_t)below(p, 2);
    const reel_dtype dtype = one_in(p, 2) ? REEL_BF16 : REEL_F16;
    value *a = new_source(p, dtype, REEL_SHAPE(1 + below(p, 2), rows, depth));
    value *b = new_source(p, dtype, REEL_SHAPE(any_size(p, 80), depth));
    value *y = result(p, reel_linear(a->tensor, b->tensor), product_of(a, b, depth));
    y = one_in(p, 3) ? a : y;
    precision sum = *y->known;
    sum.bound *= 2 * (double)rows;
    const reel_axes axes = one_in(p, 2) ? REEL_AXES(1) : REEL_AXES(0, 1);
    result(p, reel_sum_over(reel_cast(y->tensor, REEL_F32), axes), sum);
}

void step_matmul(program *p, value *x)
{
    int last = rank_of(x) - 1;
    if (last < 0) {
        sum_product_columns(p);
        return;
    }
    x = at_most(p, one_in(p, 8) ? as_number(p, x) : as_real(p, x), 4);
    int64_t depth = most_at(x, last) ? most_at(x, last) : 1;
    int64_t rows = most_elements(x) / depth;
    int64_t columns = any_size(p, 1 + (p->most_elements / (depth > rows ? depth : rows)));
    if (last > 0 && rows * most_at(x, last - 1) <= p->most_elements && one_in(p, 4)) {
        result(p, reel_matmul(x->tensor, reel_transpose(x->tensor, -1, -2)),
               product_of(x, x, depth));
        return;
    }
    reel_shape shape = REEL_SHAPE(columns, size_at(x, last));
    if (last > 1 && most_elements(x) <= 2000 && one_in(p, 2))
        shape = REEL_SHAPE(size_at(x, last - 2), size_at(x, last), any_size(p, 40));
    value *weight = new_source(p, reel_dtype_of(x->tensor), shape);
    reel_tensor *y = one_in(p, 4)
                         ? reel_einsum(shape.rank == 2 ? "...i,oi->o..." : "...bri,bic->...crb",
                                       (reel_tensor *[]){x->tensor, weight->tensor}, 2)
                         : (shape.rank == 2 ? reel_linear : reel_matmul)(x->tensor, weight->tensor);
    result(p, y, product_of(x, weight, depth));
}

/* Sends each row of x to a few groups, and back; or sums each group's products of rows. */
void step_route(program *p, value *x)
{
    if (rank_of(x) != 2 || most_elements(x) > 4000)
        return;
    x = at_most(p, as_real(p, x), 4);
    const int64_t top = 1 + below(p, 3), groups = 1 + below(p, 5);
    reel_tensor *choices =
        reel_flatten(new_indices(p, REEL_SHAPE(size_at(x, 0), top), groups), 0, 1);
    const bool descending = one_in(p, 4);
    reel_tensor *order = reel_sort(choices, 0, descending).indices;
    reel_tensor *sizes = reel_squeeze(reel_sum(reel_one_hot(choices, groups), 0), 0);
    reel_tensor *token = reel_floor_divide(order, reel_int(p->tape, top));
    reel_tensor *rows = one_in(p, 3)
                            ? reel_index_select(reel_repeat_interleave(x->tensor, 0, top), 0, order)
                            : reel_index_select(x->tensor, 0, token);
    if (one_in(p, 4)) {
        if (most_at(x, 1) <= 40)
            result(p, reel_grouped_matmul(reel_transpose(rows, 0, 1), rows, sizes),
                   product_of(x, x, top * most_at(x, 0)));
        return;
    }
    const int64_t columns = any_size(p, 1 + (4000 / (1 + most_at(x, 0) + most_at(x, 1))));
    value *stack =
        new_source(p, reel_dtype_of(x->tensor), REEL_SHAPE(groups, size_at(x, 1), columns));
    reel_tensor *y = reel_grouped_matmul(rows, stack->tensor, sizes);
    const precision known = settled(p, y, product_of(x, stack, top * most_at(x, 1)));
    reel_tensor *zeros = reel_zeros(p->tape, REEL_F32, REEL_SHAPE(size_at(x, 0), columns));
    if (one_in(p, 2))
        y = reel_index_add(reel_cast_like(zeros, y), 0, token, y);
    else
        y = reel_index_select(y, 0, reel_sort(order, 0, false).indices);
    result(p, y, known);
}

/* x as [batch, heads, length, head size], if it has two axes at least. */
static value *with_four_axes(program *p, value *x)
{
    if (rank_of(x) < 2 || rank_of(x) > 4 || most_elements(x) > 4000)
        return NULL;
    x = at_most(p, as_real(p, x), 2);
    while (x->tensor && rank_of(x) < 4) {
        x = view(p, x, reel_unsqueeze(x->tensor, 0), true, true);
        x->used = true;
    }
    return is_fixed(x, 1) && is_fixed(x, 3) && most_at(x, 1) <= 64 ? x : NULL;
}

void step_attention(program *p, value *x)
{
    x = with_four_axes(p, x);
    if (!x || size_at(x, 3) > 129 || most_at(x, 2) > 300)
        return;
    reel_shape shape = reel_shape_of(x->tensor);
    shape.sizes[1] = one_in(p, 3) ? 1 : shape.sizes[1];
    shape.sizes[2] = any_size(p, 40);
    value *k = new_source(p, reel_dtype_of(x->tensor), shape);
    value *v = new_source(p, reel_dtype_of(x->tensor), shape);
    reel_attention_options options = {.causal = one_in(p, 2)};
    options.dropout = one_in(p, 4) ? 0.5 : 0;
    result(p, reel_attention(x->tensor, k->tensor, v->tensor, &options), inexact(*x->known, 8));
}
