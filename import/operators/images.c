/* Convolution, pooling and resampling, in one to three dimensions. */
#include "import/operator.h"

/* The detail is 1 if the name says that it is transposed. */
reel_tensor *aten_convolution(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_tensor *weight = tensor_arg(op, "weight");
    int count = rank_of(weight) - 2;
    reel_conv_options options = {.groups = fixed_arg(op, "groups", 1),
                                 .bias = optional_arg(op, "bias"),
                                 .same_padding = string_is(op, "padding", "same")};
    spatial_arg(op, "stride", count, 1, options.stride);
    spatial_arg(op, "dilation", count, 1, options.dilation);
    if (!options.same_padding && !string_is(op, "padding", "valid"))
        spatial_arg(op, "padding", count, 0, options.padding);
    spatial_arg(op, "output_padding", count, 0, options.output_padding);
    bool batched = rank_of(x) == rank_of(weight);
    x = batched ? x : reel_unsqueeze(x, 0);
    x = (bool_arg(op, "transposed", op->detail) ? reel_conv_transpose : reel_conv)(x, weight,
                                                                                   &options);
    return batched ? x : reel_squeeze(x, 0);
}

/* For all pools, the detail is the number of spatial axes. */
static reel_pool_options pool_options(aten_call *op, reel_shape *kernel)
{
    reel_pool_options options = {.ceil_mode = bool_arg(op, "ceil_mode", false),
                                 .padding_not_counted = !bool_arg(op, "count_include_pad", true),
                                 .divisor = fixed_arg(op, "divisor_override", 0)};
    *kernel = (reel_shape){.rank = op->detail};
    spatial_arg(op, "kernel_size", op->detail, 1, kernel->sizes);
    spatial_arg(op, ints_arg(op, "stride").count ? "stride" : "kernel_size", op->detail, 1,
                options.stride);
    spatial_arg(op, "padding", op->detail, 0, options.padding);
    spatial_arg(op, "dilation", op->detail, 1, options.dilation);
    return options;
}

reel_tensor *aten_avg_pool(aten_call *op)
{
    reel_shape kernel;
    reel_pool_options options = pool_options(op, &kernel);
    return reel_avg_pool(self_arg(op), kernel, &options);
}

/* [planes, spatial...] as [planes, pooled..., window], filled where a window leaves the image. */
static reel_tensor *pool_windows(reel_tensor *x, reel_shape kernel,
                                 const reel_pool_options *options, reel_shape pooled, double fill)
{
    for (int i = 0; i < kernel.rank; i++) {
        x = reel_pad(x, 1 + i, options->padding[i], options->padding[i] + options->stride[i], fill);
        x = sliding_windows(x, 1 + i, kernel.sizes[i], options->stride[i], options->dilation[i]);
        x = reel_slice(x, 1 + i, 0, pooled.sizes[pooled.rank - kernel.rank + i], 1);
    }
    return reel_flatten(x, -kernel.rank, -1);
}

reel_tensor *aten_max_pool(aten_call *op)
{
    reel_shape kernel;
    reel_pool_options options = pool_options(op, &kernel);
    reel_tensor *x = self_arg(op);
    reel_shape pooled = reel_shape_of(give(op, reel_max_pool(x, kernel, &options)));
    if (!result_is_used(op, 1))
        return NULL;
    reel_tensor *planes = reel_flatten(x, 0, -1 - kernel.rank);
    reel_shape image = with_size(reel_shape_of(planes), 0, 1);
    reel_tensor *places = reel_arange(op->tape, sizes_product(op->tape, image, 0, image.rank));
    places = pool_windows(reel_reshape(places, image), kernel, &options, pooled, 0);
    planes = pool_windows(planes, kernel, &options, pooled, -INFINITY);
    places = reel_expand(places, reel_shape_of(planes));
    return give(op, reel_reshape(reel_gather(places, -1, reel_argmax(planes, -1)), pooled));
}

reel_tensor *aten_max_unpool(aten_call *op)
{
    reel_shape sizes = shape_arg(op, "output_size");
    ignore_argument(op, "stride");
    ignore_argument(op, "padding");
    reel_tensor *x = reel_flatten(self_arg(op), -sizes.rank, -1);
    reel_tensor *places = reel_flatten(tensor_arg(op, "indices"), -sizes.rank, -1);
    reel_tensor *zeros = reel_slice(reel_full_like(x, 0), -1, 0, 0, 1);
    zeros = reel_pad(zeros, -1, 0, sizes_product(op->tape, sizes, 0, sizes.rank), 0);
    return reel_unflatten(reel_scatter(zeros, -1, places, x), -1, sizes);
}

static reel_shape pooled_sizes(aten_call *op)
{
    reel_shape sizes = shape_arg(op, "output_size");
    for (; sizes.rank < op->detail; sizes.rank++)
        sizes.sizes[sizes.rank] = sizes.sizes[0];
    return sizes;
}

reel_tensor *aten_adaptive_avg_pool(aten_call *op)
{
    return reel_adaptive_avg_pool(self_arg(op), pooled_sizes(op));
}

reel_tensor *aten_adaptive_max_pool(aten_call *op)
{
    return reel_adaptive_max_pool(self_arg(op), pooled_sizes(op));
}

reel_tensor *aten_upsample(aten_call *op)
{
    reel_tensor *x = self_arg(op);
    reel_interpolate_options options = {.mode = (reel_interpolation)(op->detail & ~ANTIALIASED),
                                        .antialias = op->detail & ANTIALIASED,
                                        .align_corners = bool_arg(op, "align_corners", false)};
    static const char *const names[] = {"scales_d", "scales_h", "scales_w"};
    const fx_value *factors = argument_named(op, "scale_factors");
    int count = rank_of(x) - 2;
    for (int i = 0; i < count && count <= 3; i++) {
        options.scale[i] = real_arg(op, count == 1 ? "scales" : names[3 - count + i], 0);
        if (factors && i < factors->count)
            options.scale[i] = factors->items[i].real;
    }
    return reel_interpolate(x, shape_arg(op, "output_size"), &options);
}

/* [..., height, width] as [..., kernel's height * width, number of patches]. */
static reel_tensor *patches_of(aten_call *op, reel_tensor *x, double fill)
{
    int64_t kernel[2], stride[2], padding[2], dilation[2];
    spatial_arg(op, "kernel_size", 2, 1, kernel);
    spatial_arg(op, "stride", 2, 1, stride);
    spatial_arg(op, "padding", 2, 0, padding);
    spatial_arg(op, "dilation", 2, 1, dilation);
    int first = checked_axis(op, -2, rank_of(x));
    for (int i = 0; i < 2; i++) {
        x = reel_pad(x, first + i, padding[i], padding[i], fill);
        x = sliding_windows(x, first + i, kernel[i], stride[i], dilation[i]);
    }
    return reel_transpose(reel_flatten(reel_flatten(x, -2, -1), -3, -2), -2, -1);
}

reel_tensor *aten_im2col(aten_call *op)
{
    return reel_flatten(patches_of(op, self_arg(op), 0), -3, -2);
}

/* Each value is added at the pixel that im2col would have read; the padding is one spare pixel. */
reel_tensor *aten_col2im(aten_call *op)
{
    reel_shape sizes = {.rank = 2};
    spatial_arg(op, "output_size", 2, 1, sizes.sizes);
    int64_t pixels = sizes_product(op->tape, sizes, 0, 2);
    reel_tensor *places =
        patches_of(op, reel_reshape(reel_arange(op->tape, pixels), sizes), (double)pixels);
    reel_tensor *x = reel_unflatten(self_arg(op), -2, REEL_SHAPE(-1, reel_size(places, 0)));
    x = reel_flatten(x, -2, -1);
    reel_shape flat = with_size(reel_shape_of(x), checked_axis(op, -1, rank_of(x)), pixels + 1);
    reel_tensor *sums = reel_zeros(op->tape, result_dtype(op), flat);
    sums = reel_index_add(sums, -1, reel_flatten(places, 0, 1), x);
    return reel_unflatten(reel_slice(sums, -1, 0, pixels, 1), -1, sizes);
}
