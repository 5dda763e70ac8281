/* Convolution, plain and transposed, and its layers. */
#include "core/convolution.h"
#include "autograd/layers.h"

#include <inttypes.h>

static int spatial_axes(const reel_tensor *x)
{
    return tensor_rank(x) - FIRST_SPATIAL_AXIS;
}

static bool has_spatial_axes(const call *op, const reel_tensor *x)
{
    return call_real(op, x) &&
           call_require(op, spatial_axes(x) >= 1 && spatial_axes(x) <= REEL_MAX_SPATIAL_AXES,
                        "it needs [batch, channels] and then 1 to %d spatial axes",
                        REEL_MAX_SPATIAL_AXES);
}

/* Checks the options, and fills in their defaults. */
static bool complete(const call *op, reel_conv_options *options, bool transposed)
{
    const reel_tensor *x = op->operands[0];
    if (!has_spatial_axes(op, x) ||
        !call_require(op, tensor_rank(op->operands[1]) == tensor_rank(x),
                      "the weight must have as many axes as the input") ||
        !call_require(op, !transposed || (!options->same_padding && !options->padding_mode),
                      "a transposed convolution takes neither same_padding nor a padding_mode"))
        return false;
    options->groups = count_or(options->groups, 1);
    for (int i = 0; i < spatial_axes(x); i++) {
        int64_t stride = options->stride[i] = count_or(options->stride[i], 1);
        int64_t dilation = options->dilation[i] = count_or(options->dilation[i], 1);
        int64_t most_added = transposed ? (stride > dilation ? stride : dilation) - 1 : 0;
        if (!call_in_range(op, "stride", stride, 1, INT32_MAX) ||
            !call_in_range(op, "dilation", dilation, 1, INT32_MAX) ||
            !call_in_range(op, "padding", options->padding[i], 0, INT32_MAX) ||
            !call_in_range(op, "output padding", options->output_padding[i], 0, most_added) ||
            !call_require(op, !options->same_padding || (stride == 1 && !options->padding[i]),
                          "same_padding needs a stride of 1 and no other padding"))
            return false;
    }
    return call_in_range(op, "number of groups", options->groups, 1, INT32_MAX);
}

/* The distance from the kernel's first tap to its last. */
static size reach_of(const reel_tensor *weight, const reel_conv_options *options, int i)
{
    size taps = tensor_shape(weight)->sizes[FIRST_SPATIAL_AXIS + i];
    return size_mul(size_sub(taps, size_of(1)), size_of(options->dilation[i]));
}

/* The primitive adds only zeros, as many on each side. This adds whatever else is asked for, and
 * leaves the rest in options->padding. */
static reel_tensor *pad_ahead(const call *op, reel_tensor *x, const reel_tensor *weight,
                              reel_conv_options *options)
{
    for (int i = 0; i < spatial_axes(weight); i++) {
        int64_t before = options->padding[i], after = before;
        if (options->same_padding) {
            size reach = reach_of(weight, options, i);
            if (!size_is_constant(reach) || reach.constant < 0)
                return call_fail(op, "same_padding needs a kernel of a fixed size, not empty");
            before = reach.constant / 2;
            after = reach.constant - before;
        }
        int64_t left = options->padding[i] = options->padding_mode == REEL_PAD_ZEROS ? before : 0;
        if (after > left)
            x = reel_pad_with(x, FIRST_SPATIAL_AXIS + i, before - left, after - left,
                              options->padding_mode);
    }
    return x;
}

/* The primitives take two or three spatial axes, so a line is an image of one row. */
static node *as_image(reel_tensor *x)
{
    return tensor_read(spatial_axes(x) == 1 ? reel_unsqueeze(x, FIRST_SPATIAL_AXIS) : x);
}

static convolution_attributes attributes_of(const reel_conv_options *options, int axes)
{
    convolution_attributes is = {.stride = {1}, .dilation = {1}, .groups = options->groups};
    for (int i = 0, at = axes == 1; i < axes; i++, at++) {
        is.stride[at] = options->stride[i];
        is.padding[at] = options->padding[i];
        is.dilation[at] = options->dilation[i];
    }
    return is;
}

static reel_tensor *finish(const call *op, node *image, reel_tensor *bias)
{
    reel_tensor *y = call_result(op, image);
    if (spatial_axes(op->operands[0]) == 1)
        y = tensor_own(reel_squeeze(y, FIRST_SPATIAL_AXIS));
    if (!y || !bias)
        return y;
    if (tensor_rank(bias) != 1 || reel_size(bias, 0) != reel_size(y, 1))
        return call_fail(op, "the bias, %s, must have one element for each channel of the result",
                         reel_describe(bias));
    reel_shape column = {tensor_rank(y) - 1, {reel_size(y, 1), 1, 1, 1}};
    return reel_cast_like(reel_add(y, reel_reshape(bias, column)), y);
}

static reel_tensor *convolve(const char *name, reel_tensor *x, reel_tensor *weight,
                             reel_conv_options options)
{
    call op = CALL(name, x, weight);
    if (!op.tape || !complete(&op, &options, false))
        return NULL;
    node *image = as_image(pad_ahead(&op, x, weight, &options));
    convolution_attributes is = attributes_of(&options, spatial_axes(x));
    return finish(&op, node_convolution(image, as_image(weight), &is), options.bias);
}

reel_tensor *reel_conv(reel_tensor *x, reel_tensor *weight, const reel_conv_options *options)
{
    return convolve("conv", x, weight, OPTIONS(reel_conv_options, options));
}

/* It is the gradient by the input of the convolution that has the same weight and options. */
reel_tensor *reel_conv_transpose(reel_tensor *x, reel_tensor *weight,
                                 const reel_conv_options *options)
{
    call op = CALL("conv_transpose", x, weight);
    reel_conv_options chosen = OPTIONS(reel_conv_options, options);
    if (!op.tape || !complete(&op, &chosen, true))
        return NULL;
    const int axes = spatial_axes(x);
    const size channels = size_mul(tensor_shape(weight)->sizes[1], size_of(chosen.groups));
    shape result = {tensor_rank(x) + (axes == 1),
                    {tensor_shape(x)->sizes[0], channels, size_of(1)}};
    for (int i = 0; x && i < axes; i++) {
        size steps = size_sub(tensor_shape(x)->sizes[FIRST_SPATIAL_AXIS + i], size_of(1));
        size last =
            size_add(size_mul(steps, size_of(chosen.stride[i])), reach_of(weight, &chosen, i));
        size length =
            size_add(last, size_of(1 + chosen.output_padding[i] - (2 * chosen.padding[i])));
        if (size_most(length) < 1)
            return call_fail(&op, "the padding leaves nothing of axis %d", FIRST_SPATIAL_AXIS + i);
        result.sizes[result.rank - axes + i] = size_max(length, size_of(0));
        /* Each whole stride of output padding gives that convolution one more result. */
        int64_t added = chosen.output_padding[i] / chosen.stride[i];
        if (added)
            x = reel_pad(x, FIRST_SPATIAL_AXIS + i, 0, added, 0);
    }
    convolution_attributes is = attributes_of(&chosen, axes);
    node *image = as_image(x);
    return finish(&op, node_convolution_to_input(image, as_image(weight), &result, &is),
                  chosen.bias);
}

static reel_tensor *layer(const call *op, int64_t channels, reel_shape kernel,
                          reel_conv_options options, bool transposed)
{
    reel_tensor *x = op->operands[0];
    int64_t groups = count_or(options.groups, 1);
    if (!has_spatial_axes(op, x) ||
        !call_require(op, kernel.rank == spatial_axes(x),
                      "the kernel has %d axes, and the input has %d after its batch and channels",
                      kernel.rank, spatial_axes(x)) ||
        !call_require(op, !options.bias, "a layer makes its own bias") ||
        !call_require(op, groups > 0 && reel_size(x, 1) % groups == 0 && channels % groups == 0,
                      "the channels do not divide into %" PRId64 " groups", groups))
        return NULL;
    reel_shape filters = transposed ? REEL_SHAPE(reel_size(x, 1), channels / groups)
                                    : REEL_SHAPE(channels, reel_size(x, 1) / groups);
    double fan_in = (double)filters.sizes[1];
    for (int i = 0; i < kernel.rank; i++) {
        filters.sizes[filters.rank++] = kernel.sizes[i];
        fan_in *= (double)kernel.sizes[i];
    }
    reel_dtype dtype = layer_dtype(op, options.dtype);
    reel_tensor *weight = reel_param(op->tape, layer_weight_name(op, options.weight_name), dtype,
                                     filters, layer_fan_in(options.weight_init, fan_in));
    if (!options.no_bias)
        options.bias = reel_param(op->tape, "bias", dtype, REEL_SHAPE(channels),
                                  layer_fan_in(options.bias_init, fan_in));
    weight = layer_match(weight, x);
    return transposed ? reel_conv_transpose(x, weight, &options)
                      : convolve(op->name, x, weight, options);
}

reel_tensor *reel_nn_conv(reel_tensor *x, const char *name, int64_t channels, reel_shape kernel,
                          const reel_conv_options *options)
{
    call op = layer_begin("conv", name, &x);
    return layer_end(&op, layer(&op, channels, kernel, OPTIONS(reel_conv_options, options), false));
}

reel_tensor *reel_nn_conv_transpose(reel_tensor *x, const char *name, int64_t channels,
                                    reel_shape kernel, const reel_conv_options *options)
{
    call op = layer_begin("conv_transpose", name, &x);
    return layer_end(&op, layer(&op, channels, kernel, OPTIONS(reel_conv_options, options), true));
}

static reel_conv_options from_conv2d(reel_conv2d_options given)
{
    return (reel_conv_options){.stride = {given.stride[0], given.stride[1]},
                               .padding = {given.padding[0], given.padding[1]},
                               .dilation = {given.dilation[0], given.dilation[1]},
                               .groups = given.groups,
                               .no_bias = given.no_bias,
                               .dtype = given.dtype,
                               .weight_init = given.weight_init,
                               .bias_init = given.bias_init,
                               .weight_name = given.weight_name};
}

reel_tensor *reel_conv2d(reel_tensor *x, reel_tensor *weight, const reel_conv2d_options *options)
{
    call op = CALL("conv2d", x, weight);
    if (!call_require(&op, spatial_axes(x) == 2, "it needs [batch, channels, height, width]"))
        return NULL;
    return convolve(op.name, x, weight, from_conv2d(OPTIONS(reel_conv2d_options, options)));
}

reel_tensor *reel_nn_conv2d(reel_tensor *x, const char *name, int64_t channels, int64_t kernel_size,
                            const reel_conv2d_options *options)
{
    call op = layer_begin("conv2d", name, &x);
    reel_conv2d_options chosen = OPTIONS(reel_conv2d_options, options);
    reel_shape kernel = REEL_SHAPE(kernel_size, count_or(chosen.kernel_width, kernel_size));
    return layer_end(&op, layer(&op, channels, kernel, from_conv2d(chosen), false));
}
