/* An op of your own: a hand-written kernel for each device, and its derivative. */
#include "example.h"

enum { COUNT = 4 };

static const char cuda_source[] =
    "__device__ void softsign(const float *x, float *y, const long long *sizes) {\n"
    "    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;\n"
    "    if (i < sizes[0])\n"
    "        y[i] = x[i] / (1 + (x[i] < 0 ? -x[i] : x[i]));\n"
    "}\n";

static const char c_source[] = "void softsign(const float *x, float *y, const long long *sizes) {\n"
                               "    for (long long i = 0; i < sizes[0]; i++)\n"
                               "        y[i] = x[i] / (1 + (x[i] < 0 ? -x[i] : x[i]));\n"
                               "}\n";

/* Ordinary ops, which fuse with the rest of the backward. */
static reel_tensor *softsign_derivative(reel_tensor *upstream, int input, void *x)
{
    (void)input;
    return reel_div(upstream, reel_square(reel_add_scalar(reel_abs(x), 1)));
}

static reel_tensor *softsign(reel_tensor *x)
{
    reel_tape *tape = reel_tape_of(x);
    reel_kernel_options options = {
        .name = "softsign",
        .cuda_source = cuda_source,
        .c_source = c_source,
        .threads = 256,
        .blocks = reel_size_div(tape, reel_size_add(tape, reel_size(x, 0), 255), 256),
    };
    reel_tensor *y = x; /* says that the result has x's dtype and shape */
    reel_kernel(&x, 1, &y, 1, &options);
    return reel_custom_grad(y, &x, 1, softsign_derivative, x);
}

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(COUNT));
    reel_tensor *y = softsign(x);
    reel_output(y, "y");
    reel_output(reel_grad(reel_sum_all(y), x), "slope");
    reel_step *step = reel_compile(tape, NULL);

    const float given[COUNT] = {-3, -1, 0, 1};
    float values[COUNT] = {0}, slopes[COUNT] = {0};
    reel_feed(step, "x", given, sizeof given);
    reel_run(step);
    reel_print(step, "y", stdout);
    reel_print(step, "slope", stdout);
    reel_fetch(step, "y", values, sizeof values);
    reel_fetch(step, "slope", slopes, sizeof slopes);
    return finish(ctx, fabsf(values[0] + 0.75F) < 1e-6F && fabsf(slopes[3] - 0.25F) < 1e-6F);
}
