/* A user's own kernel gets its operands and their sizes, and its mistakes are errors. */
#include "tests/support/support.h"

#define SIGNATURE "void sum_rows(const float *x, float *sums, float *unused, const i64 *sizes)"
#define ADD_ROW                                                                                    \
    "sums[row] = 0; for (int i = 0; i < sizes[1]; i++) sums[row] += x[row * sizes[1] + i];"

static const reel_kernel_options sum_rows = {
    .name = "sum_rows",
    .cuda_source =
        "__device__ " SIGNATURE "{ int row = threadIdx.x; if (row < sizes[0]) {" ADD_ROW "} }",
    .c_source = SIGNATURE "{ for (int row = 0; row < sizes[0]; row++) {" ADD_ROW "} }"};

static reel_step *compile(reel_context *ctx, const reel_kernel_options *options)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(reel_dim(tape, "count", 3), 2));
    reel_tensor *columns = reel_transpose(x, 0, 1);
    reel_tensor *results[] = {reel_zeros(tape, REEL_F32, REEL_SHAPE(2)), x};
    reel_kernel(&columns, 1, results, 2, options);
    reel_output(results[0], "sums");
    return reel_compile(tape, NULL);
}

static void operands_come_dense_with_their_sizes(void **state)
{
    (void)state;
    reel_context *ctx = test_open(0);
    reel_step *step = compile(ctx, &sum_rows);
    float x[] = {1, 10, 2, 20}, sums[2];
    reel_resize(step, "count", 2);
    reel_feed(step, "x", x, sizeof x);
    reel_run(step);
    reel_fetch(step, "sums", sums, sizeof sums);
    assert_ok(ctx);
    assert_true(sums[0] == 3 && sums[1] == 30);
    reel_close(ctx);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    reel_context *ctx = test_open(0);
    reel_kernel_options wrong = sum_rows;
    wrong.name = "sum(); rows";
    assert_null(compile(ctx, &wrong));
    assert_fails_with(ctx, "identifier");
    wrong = sum_rows;
    wrong.cuda_source = wrong.c_source = "\nint broken = no_such_thing;";
    assert_null(compile(ctx, &wrong));
    assert_contains(reel_error(ctx), "sum_rows");
    assert_fails_with(ctx, "no_such_thing");
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operands_come_dense_with_their_sizes),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
