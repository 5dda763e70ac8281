/* The steps of a random program that work along spatial axes: convolution, pooling and resampling.
 *
 * No call has two arguments that draw, because C leaves their order open. */
#include "tests/fuzz/program.h"

#include "core/convolution.h"

static int spatial_axes(const value *x)
{
    return rank_of(x) - FIRST_SPATIAL_AXIS;
}

/* x as [batch, channels] and spatial axes that are fixed and not empty, or NULL. */
static value *as_images(program *p, value *x, int64_t most)
{
    if (rank_of(x) < 2 || rank_of(x) > 5 || most_elements(x) > most)
        return NULL;
    x = at_most(p, as_real(p, x), 2);
    for (int rank = 3 + below(p, 3); x->tensor && rank_of(x) < rank;) {
        x = view(p, x, reel_unsqueeze(x->tensor, 0), true, true);
        x->used = true;
    }
    for (int axis = CHANNEL_AXIS; axis < rank_of(x); axis++)
        if (!is_fixed(x, axis))
            return NULL;
    return x->tensor && most_at(x, CHANNEL_AXIS) <= 64 ? x : NULL;
}

void step_convolve(program *p, value *x)
{
    const bool transposed = one_in(p, 3);
    x = as_images(p, x, transposed ? 500 : 4000);
    if (!x)
        return;
    const int64_t inputs = size_at(x, CHANNEL_AXIS), groups = inputs % 2 ? 1 : 1 + below(p, 2);
    const int64_t filters = groups * (1 + below(p, 3));
    reel_conv_options options = {.groups = groups};
    reel_shape shape =
        transposed ? REEL_SHAPE(inputs, filters / groups) : REEL_SHAPE(filters, inputs / groups);
    int64_t terms = inputs;
    for (int i = 0; i < spatial_axes(x); i++) {
        const int64_t taps = shape.sizes[shape.rank++] = 1 + below(p, 3);
        options.stride[i] = 1 + below(p, 2);
        options.dilation[i] = 1 + below(p, 2);
        const int64_t reach = (taps - 1) * options.dilation[i];
        options.padding[i] = transposed ? below(p, 1 + (reach / 2)) : (reach + 1 + below(p, 2)) / 2;
        options.output_padding[i] = transposed ? below(p, options.stride[i]) : 0;
        terms *= taps;
    }
    if (!transposed && one_in(p, 4))
        options.padding_mode = REEL_PAD_REPLICATE;
    value *weight = new_source(p, reel_dtype_of(x->tensor), shape);
    reel_tensor *y =
        (transposed ? reel_conv_transpose : reel_conv)(x->tensor, weight->tensor, &options);
    /* A vendor's algorithm may transform its operands, which rounds. */
    result(p, y,
           inexact(either(x, weight), x->known->bound * weight->known->bound * (double)terms));
}

static void pool(program *p, value *x, bool largest)
{
    reel_shape kernel = {.rank = 1 + below(p, spatial_axes(x))};
    reel_pool_options options = {.ceil_mode = one_in(p, 2)};
    options.padding_not_counted = one_in(p, 2);
    for (int i = 0; i < kernel.rank; i++) {
        kernel.sizes[i] = 2 + below(p, 2);
        options.stride[i] = 1 + below(p, 3);
        options.padding[i] = 1;
    }
    if (largest)
        result(p, reel_max_pool(x->tensor, kernel, &options), *x->known);
    else
        result(p, reel_avg_pool(x->tensor, kernel, &options), inexact(*x->known, x->known->bound));
}

void step_resample(program *p, value *x)
{
    x = as_images(p, x, 1000);
    if (!x)
        return;
    const bool largest = x->known->exact && one_in(p, 2);
    reel_shape sizes = {.rank = 1 + below(p, spatial_axes(x))};
    for (int i = 0; i < sizes.rank; i++)
        sizes.sizes[i] = 1 + below(p, 2 * size_at(x, rank_of(x) - sizes.rank + i));
    const precision averaged = inexact(*x->known, 2 * x->known->bound);
    reel_interpolate_options options = {.mode = below(p, REEL_CUBIC + 1)};
    const bool filters = options.mode >= REEL_LINEAR;
    options.align_corners = filters && one_in(p, 2);
    options.antialias = filters && one_in(p, 4);
    switch (below(p, 3)) {
    case 0:
        pool(p, x, largest);
        break;
    case 1:
        result(p, (largest ? reel_adaptive_max_pool : reel_adaptive_avg_pool)(x->tensor, sizes),
               largest ? *x->known : averaged);
        break;
    default:
        result(p, reel_interpolate(x->tensor, sizes, &options), filters ? averaged : *x->known);
    }
}
