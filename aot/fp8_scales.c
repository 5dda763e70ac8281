/* Scales are powers of two, so that scaling never rounds. */
#include "aot/fp8_scales.h"

#include "core/build.h"

#include <math.h>

/* A scale rises at most so many times in a run. One outlier is then clipped without costing the
 * next run its small values, and a lasting change is still followed within a few runs. */
static const double steepest_rise = 16, steepest_fall = 0.5;

/* The product of two scales is then a normal f32. */
static const double least_scale = 0x1p-60, greatest_scale = 0x1p60;

enum { MOST_PARTS = 4 };

/* The parts of a short cat are measured and rounded one by one, each where it is made. */
static bool has_parts(const node *x)
{
    return x->op == OP_CAT && x->in_count <= MOST_PARTS;
}

static node *maximum_of_part(node *part)
{
    part = node_convert(without_reshapes(part), REEL_F32);
    const unsigned all_axes = (1U << part->shape->rank) - 1;
    return node_reshape(node_reduce(OP_MAX, node_unary(OP_ABS, part), all_axes), &(shape){0});
}

node *fp8_maximum(node *x)
{
    if (!has_parts(x))
        return maximum_of_part(x);
    node *maxima[MOST_PARTS];
    for (int i = 0; i < x->in_count; i++)
        maxima[i] = node_reshape(maximum_of_part(x->in[i]), &(shape){1, {size_of(1)}});
    return node_reshape(node_reduce(OP_MAX, node_cat(maxima, x->in_count, 0), 1), &(shape){0});
}

static node *with_bits(op_kind op, int64_t bits, node *x)
{
    node *other = node_constant(x->graph, REEL_I32, &(shape){0}, (scalar){.integer = bits});
    return node_bitcast(node_binary(op, other, node_bitcast(x, REEL_I32)), REEL_F32);
}

static node *rounded_part(node *part, node *inverse, reel_dtype dtype)
{
    node *wide = node_convert(without_reshapes(part), REEL_F32);
    return node_reshape(node_cast(node_binary(OP_MUL, wide, inverse), dtype), part->shape);
}

node *fp8_rounded(node *x, node *scale, reel_dtype dtype)
{
    /* Negating the exponent is cheap enough for each thread to do, unlike a division. */
    node *inverse = with_bits(OP_SUB, 0x7f000000, scale);
    if (!has_parts(x))
        return rounded_part(x, inverse, dtype);
    node *parts[MOST_PARTS];
    for (int i = 0; i < x->in_count; i++)
        parts[i] = rounded_part(x->in[i], inverse, dtype);
    return node_cat(parts, x->in_count, x->is.axis);
}

static node *times(node *x, double factor)
{
    return node_binary(OP_MUL, x, node_real(x->graph, factor));
}

static node *clamped(node *x, node *least, node *most)
{
    return node_binary(OP_MINIMUM, node_binary(OP_MAXIMUM, x, least), most);
}

static node *is_positive(node *x)
{
    return node_binary(OP_LESS, node_real(x->graph, 0), x);
}

/* Zero, infinity and NaN say nothing about the scale. */
static node *is_telling(node *maximum)
{
    return node_binary(OP_AND, is_positive(maximum),
                       node_binary(OP_LESS, maximum, node_real(maximum->graph, INFINITY)));
}

/* Under it, values of up to `margin` times the maximum fit the dtype. */
static node *scale_for(node *maximum, reel_dtype dtype, double margin)
{
    graph *into = maximum->graph;
    node *doubled = times(maximum, 2 * margin / dtype_largest(dtype));
    return clamped(with_bits(OP_AND, 0x7f800000, doubled), node_real(into, least_scale),
                   node_real(into, greatest_scale));
}

node *fp8_exact_scale(node *maximum, reel_dtype dtype)
{
    return node_where(is_telling(maximum), scale_for(maximum, dtype, 1),
                      node_real(maximum->graph, 1));
}

/* Room for a first update of up to 0.1. */
const double fp8_scale_of_zero_weight = 0x1p-12;

/* From zero, a weight triples in the second update of a linear warm-up. */
node *fp8_weight_scale(node *maximum)
{
    return node_where(is_telling(maximum), scale_for(maximum, REEL_E4M3, 4),
                      node_real(maximum->graph, fp8_scale_of_zero_weight));
}

/* For a value that has been all zeros so far: room for activations up to 56, and gradients up to 1.
 */
double fp8_first_scale(reel_dtype dtype)
{
    return dtype == REEL_E4M3 ? 0x1p-3 : 0x1p-16;
}

fp8_history fp8_follow(fp8_history old, node *maximum, reel_dtype dtype, bool only_if_new)
{
    /* Gradients vary more from run to run, and e5m2 has range to spare. */
    node *wanted = scale_for(maximum, dtype, dtype == REEL_E4M3 ? 2 : 16);
    node *begun = is_positive(old.maximum), *moves = is_telling(maximum);
    if (only_if_new) {
        moves = node_where(begun, node_full(begun->graph, REEL_BOOL, &(shape){0}, 0), moves);
    } else {
        node *near =
            clamped(wanted, times(old.scale, steepest_fall), times(old.scale, steepest_rise));
        wanted = node_where(begun, near, wanted);
    }
    return (fp8_history){node_where(moves, wanted, old.scale),
                         node_where(moves, maximum, old.maximum)};
}
