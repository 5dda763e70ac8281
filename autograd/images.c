/* Convolution and pooling in two dimensions. */
#include "autograd/layers.h"

#include <inttypes.h>
#include <math.h>

/* A pool unrolls its window along each axis. */
enum { MOST_POOL_SIZE = 1024 };

static int64_t or_usual(int64_t given, int64_t usual)
{
    return given ? given : usual;
}

static bool in_range(const call *op, const char *what, int64_t value, int64_t least, int64_t most)
{
    return call_require(op, value >= least && value <= most,
                        "the %s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64, what,
                        value, least, most);
}

reel_tensor *reel_conv2d(reel_tensor *x, reel_tensor *weight, const reel_conv2d_options *options)
{
    call op = CALL("conv2d", x, weight);
    reel_conv2d_options chosen = OPTIONS(reel_conv2d_options, options);
    convolution_attributes is = {.groups = or_usual(chosen.groups, 1)};
    for (int i = 0; i < 2; i++) {
        is.stride[i] = or_usual(chosen.stride[i], 1);
        is.dilation[i] = or_usual(chosen.dilation[i], 1);
        is.padding[i] = chosen.padding[i];
        if (!in_range(&op, "stride", is.stride[i], 1, INT32_MAX) ||
            !in_range(&op, "dilation", is.dilation[i], 1, INT32_MAX) ||
            !in_range(&op, "padding", is.padding[i], 0, INT32_MAX))
            return NULL;
    }
    return call_result(&op, node_convolution(tensor_read(x), tensor_read(weight), &is));
}

static reel_tensor *conv2d(const call *op, reel_tensor *x, int64_t channels, int64_t height,
                           reel_conv2d_options options)
{
    int64_t groups = or_usual(options.groups, 1);
    if (!call_real(op, x) ||
        !call_require(op, tensor_rank(x) == 4, "it needs [batch, channels, height, width]") ||
        !call_require(op, groups > 0 && reel_size(x, 1) % groups == 0 && channels % groups == 0,
                      "the channels do not divide into %" PRId64 " groups", groups))
        return NULL;
    reel_shape filters = REEL_SHAPE(channels, reel_size(x, 1) / groups, height,
                                    or_usual(options.kernel_width, height));
    double inputs = (double)filters.sizes[1] * (double)filters.sizes[2] * (double)filters.sizes[3];
    reel_tensor *weight = layer_param(op, layer_weight_name(op, options.weight_name), filters,
                                      layer_fan_in(options.weight_init, inputs));
    reel_tensor *y = reel_conv2d(x, layer_match(weight, x), &options);
    if (options.no_bias)
        return y;
    reel_tensor *bias =
        layer_param(op, "bias", REEL_SHAPE(channels), layer_fan_in(options.bias_init, inputs));
    return reel_cast_like(reel_add(y, reel_reshape(bias, REEL_SHAPE(channels, 1, 1))), y);
}

reel_tensor *reel_nn_conv2d(reel_tensor *x, const char *name, int64_t channels, int64_t kernel_size,
                            const reel_conv2d_options *options)
{
    call op = layer_begin("conv2d", name, &x);
    return layer_end(&op,
                     conv2d(&op, x, channels, kernel_size, OPTIONS(reel_conv2d_options, options)));
}

typedef struct {
    double fill;
    reel_tensor *(*combine)(reel_tensor *so_far, reel_tensor *next);
} pool_rule;

static reel_tensor *pool_axis(const call *op, const pool_rule *rule, reel_tensor *x, int axis,
                              int64_t window, int64_t stride, int64_t padding)
{
    if (!x || !in_range(op, "kernel's size", window, 1, MOST_POOL_SIZE) ||
        !in_range(op, "stride", stride, 1, INT32_MAX) ||
        !in_range(op, "padding", padding, 0, window / 2))
        return NULL;
    size room = size_add(tensor_shape(x)->sizes[axis], size_of((2 * padding) - window));
    if (size_most(room) < 0)
        return call_fail(op, "the kernel is larger than the padded image");
    size count = size_max(size_add(size_floor_div(room, size_of(stride)), size_of(1)), size_of(0));
    node *padded = tensor_read(padding ? reel_pad(x, axis, padding, padding, rule->fill) : x);
    reel_tensor *result = NULL;
    for (int64_t tap = 0; tap < window; tap++) {
        reel_tensor *next = call_result(op, node_slice(padded, axis, size_of(tap), count, stride));
        result = tap ? rule->combine(result, next) : next;
    }
    return result;
}

/* Along rows first, so that the first of equals is the first in row-major order. */
static reel_tensor *pool(const call *op, const pool_rule *rule, reel_tensor *x, int64_t height,
                         reel_pool2d_options options)
{
    if (!call_real(op, op->operands[0]) ||
        !call_require(op, tensor_rank(x) >= 2, "it needs at least two axes"))
        return NULL;
    int64_t window[] = {height, or_usual(options.kernel_width, height)};
    for (int i = 1; i >= 0; i--)
        x = pool_axis(op, rule, x, tensor_rank(x) - 2 + i, window[i],
                      or_usual(options.stride[i], window[i]), options.padding[i]);
    return x;
}

/* Unlike reel_maximum, it gives the whole gradient to the first of equals. */
static reel_tensor *first_largest(reel_tensor *so_far, reel_tensor *next)
{
    return reel_where(reel_logical_or(reel_gt(next, so_far), reel_isnan(next)), next, so_far);
}

reel_tensor *reel_max_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options)
{
    call op = CALL("max_pool2d", x);
    return pool(&op, &(pool_rule){-INFINITY, first_largest}, x, kernel_size,
                OPTIONS(reel_pool2d_options, options));
}

reel_tensor *reel_avg_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options)
{
    call op = CALL("avg_pool2d", x);
    reel_pool2d_options chosen = OPTIONS(reel_pool2d_options, options);
    reel_tensor *sums = pool(&op, &(pool_rule){0, reel_add}, tensor_widen(x), kernel_size, chosen);
    double area = (double)kernel_size * (double)or_usual(chosen.kernel_width, kernel_size);
    return tensor_narrow(reel_div_scalar(sums, area), x);
}
