/* What the tests of convolutions share. */
#pragma once

#include "tests/inductor/agreement.h"

typedef reel_tensor *any_convolution(reel_tensor *, reel_tensor *, const reel_conv_options *);

/* With a bias, which may become an epilogue. */
static inline void convolve_by(recording *on, any_convolution *convolution, reel_shape image,
                               reel_shape weight, reel_conv_options options)
{
    const int64_t groups = options.groups ? options.groups : 1;
    const int64_t channels = convolution == reel_conv ? weight.sizes[0] : weight.sizes[1] * groups;
    reel_tensor *operands[] = {some_reals(on, on->dtype, image), some_reals(on, on->dtype, weight)};
    options.bias = some_reals(on, on->dtype, REEL_SHAPE(channels));
    expect_gradients(on, convolution(operands[0], operands[1], &options), operands, 2);
}

/* With the gradients of the last `derived` of the image and the weight. */
static inline void convolve_plainly(recording *on, reel_shape image, reel_shape weight, int derived,
                                    reel_conv_options options)
{
    reel_tensor *operands[] = {some_reals(on, on->dtype, image), some_reals(on, on->dtype, weight)};
    expect_gradients(on, reel_conv(operands[0], operands[1], &options), operands + 2 - derived,
                     derived);
}

static inline int launches_of(reel_tensor *(*layer)(reel_tensor *, reel_tensor *), const char *card)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(4, 112, 112, 128));
    reel_tensor *weight = reel_input(tape, "weight", REEL_BF16, REEL_SHAPE(128, 3, 3, 128));
    reel_output(layer(x, weight), "y");
    reel_step_info info;
    reel_describe_step(reel_compile(tape, &(reel_compile_options){.target = card}), &info);
    assert_ok(ctx);
    reel_close(ctx);
    return info.kernels;
}
