/* Sums down the columns of a product or along its rows, which start in its epilogue on sm_90. */
#include "tests/inductor/agreement.h"

#include "runtime/step/step.h"

#include <string.h>

static reel_tensor *reals(recording *on, reel_shape shape)
{
    return some_reals(on, on->dtype, shape);
}

static reel_tensor *wide_product(recording *on, int64_t m, int64_t n, int64_t k)
{
    return reel_cast(reel_linear(reals(on, REEL_SHAPE(m, k)), reals(on, REEL_SHAPE(n, k))),
                     REEL_F32);
}

/* A real card needs many more tiles before its blocks take several, or it adds up terms. */
static int64_t many(int64_t rows)
{
    return test_on_gpu() ? 19 * rows : rows;
}

/* The three heights of a band and a short last one, with tiles that reach past both edges, and
 * each crew of warps. */
static void record_bands(recording *on)
{
    reel_tensor *y = wide_product(on, many(11 * 64), 320, 16);
    expect_result(on, reel_slice(y, 0, 1, reel_size(y, 0), 1)); /* so the product is stored too */
    expect_result(on, reel_sum(y, 0));
    expect_result(on, reel_sum(reel_square(y), 0));

    y = wide_product(on, 21 * 32, 120, 56);
    y = reel_mul(y, reals(on, REEL_SHAPE(reel_size(y, 0), 120)));
    y = reel_mul(reel_sub(y, reals(on, REEL_SHAPE(120))), reals(on, REEL_SHAPE(120)));
    expect_result(on, y);
    expect_result(on, reel_sum(y, 0));

    expect_result(on, reel_sum(wide_product(on, 67 * 16, 61, 200), 0));
    expect_result(on, reel_sum(wide_product(on, many(5 * 64) + 7, 72, 24), 0));
}

/* Along the rows of a 16-bit product, and over all of an f32 gradient. Less is not worth it. */
static void record_runs(recording *on)
{
    reel_tensor *weight = parameter(on, REEL_SHAPE(1032, 1088));
    reel_tensor *y = reel_linear(some_reals(on, REEL_F32, REEL_SHAPE(16, 1088)), weight);
    on->loss = reel_sum_all(reel_mul(y, some_reals(on, REEL_F32, REEL_SHAPE(16, 1032))));
    expect_result(on, reel_sum_all(reel_square(reel_grad(on->loss, weight))));
    expect_result(on, reel_sum(reel_abs(wide_product(on, 1032, 1088, 16)), 1));
}

/* Each image has its own sums; the second product's k is split, so a kernel of its own has them. */
static void record_images(recording *on)
{
    const int64_t images = dim_n(on, 3);
    reel_tensor *x = reals(on, REEL_SHAPE(images, 192, 24));
    reel_tensor *y = reel_linear(x, reals(on, REEL_SHAPE(72, 24)));
    expect_result(on, reel_sum(reel_cast(reel_relu(y), REEL_F32), 1));
    y = reel_abs(wide_product(on, 144, 8, 4104));
    expect_result(on, y);
    expect_result(on, reel_sum(y, 0));
}

/* So many rows over so short a k that they run on matmul_shallow.cuh: with b turned and a short
 * last band, and with an operand and sums for each image. */
static void record_shallow(recording *on)
{
    const int64_t images = test_on_gpu() ? 2000 : 64;
    reel_tensor *y =
        reel_matmul(reals(on, REEL_SHAPE(48 * images + 7, 40)), reals(on, REEL_SHAPE(40, 72)));
    expect_result(on, y);
    expect_result(on, reel_sum(reel_abs(reel_cast(y, REEL_F32)), 0));
    expect_result(on, reel_sum(reel_square(reel_cast(y, REEL_F32)), 0));

    y = reel_linear(reals(on, REEL_SHAPE(images / 4, 13 * 16, 24)), reals(on, REEL_SHAPE(80, 24)));
    y = reel_mul(y, reals(on, reel_shape_of(y)));
    expect_result(on, reel_sum(reel_cast(y, REEL_F32), 1));
}

static reel_tensor *column_sums(reel_tensor *x)
{
    return reel_sum(reel_cast(x, REEL_F32), 0);
}

/* Operands' sums: of two terms in three; and with k split. */
static void record_operands(recording *on)
{
    const int64_t m = many(3 * 64), n = 264, depths[] = {200, 24, 72};
    reel_tensor *sum = NULL;
    for (int i = 0; i < COUNT_OF(depths); i++) {
        reel_tensor *a = reals(on, REEL_SHAPE(m, depths[i]));
        reel_tensor *term = reel_linear(a, reals(on, REEL_SHAPE(n, depths[i])));
        sum = sum ? reel_add(sum, term) : term;
        if (i != 1)
            expect_result(on, column_sums(a));
    }
    expect_result(on, sum);
    reel_tensor *deep = reals(on, REEL_SHAPE(3 * 64, 4104));
    expect_result(on, reel_linear(deep, reals(on, REEL_SHAPE(8, 4104))));
    expect_result(on, column_sums(deep));
}

static void record_convolution(recording *on)
{
    reel_tensor *x = reals(on, REEL_SHAPE(many(2), 64, 9, 17));
    reel_tensor *y = reel_conv2d(x, reals(on, REEL_SHAPE(72, 64, 2, 2)), NULL);
    expect_result(on, reel_sum_over(reel_square(reel_cast(y, REEL_F32)), REEL_AXES(0, 2, 3)));
}

/* With means of ten times the deviation, which the variance must survive. */
static void record_normalised(recording *on)
{
    reel_tensor *x =
        reel_linear(reals(on, REEL_SHAPE(65 * 64, 8)), parameter(on, REEL_SHAPE(16, 8)));
    x = reel_tanh(reel_batch_norm(reel_add_scalar(x, 30), NULL));
    expect_same(on, reel_linear(x, parameter(on, REEL_SHAPE(8, 16))));
}

/* A stored factor that the sums of two products read, and that has many other readers. */
static void record_shared_factor(recording *on)
{
    reel_tensor *factor = reel_tanh(reals(on, REEL_SHAPE(11 * 64, 64)));
    for (int i = 0; i < 2; i++) {
        expect_result(on, reel_sum(reel_mul(wide_product(on, 11 * 64, 64, 16), factor), 0));
        expect_result(on, reel_linear(factor, reals(on, REEL_SHAPE(8, 64))));
    }
}

/* Sums in another order round a few 16-bit products the other way. */
static void test_bands(void **state)
{
    (void)state;
    check_agreement(record_bands, (agreement){REEL_BF16, .tolerance = 1e-3});
}

static void test_shared_factor(void **state)
{
    (void)state;
    check_agreement(record_shared_factor, (agreement){REEL_BF16, .tolerance = 1e-3});
}

static void without_library(target *card)
{
    card->has_blas = false;
}

static void test_runs(void **state)
{
    (void)state;
    check_agreement(record_runs,
                    (agreement){REEL_F32, .tolerance = 1e-3, .options.precision = REEL_BF16,
                                .hold_back = without_library});
}

static void test_images(void **state)
{
    (void)state;
    check_agreement(record_images, (agreement){REEL_F16, .tolerance = 1e-3, AT_SIZES(3, 0, 1)});
}

static void test_shallow(void **state)
{
    (void)state;
    check_agreement(record_shallow, (agreement){REEL_F16, .tolerance = 1e-3});
}

/* The interpreter rounds each term. */
static void test_operands(void **state)
{
    (void)state;
    check_agreement(record_operands, (agreement){REEL_BF16, .tolerance = 4e-3});
}

static void test_convolution(void **state)
{
    (void)state;
    check_agreement(record_convolution, (agreement){REEL_BF16, .tolerance = 1e-3});
}

static void test_batch_norm(void **state)
{
    (void)state;
    check_agreement(record_normalised, (agreement){REEL_BF16, .tolerance = 4e-3});
}

static const program *plan_training(reel_tensor *loss)
{
    reel_tape *tape = reel_tape_of(loss);
    reel_minimize(loss, reel_sgd(reel_scalar(tape, 0.1), NULL), NULL);
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_non_null(step);
    return step->compiled.variants.items[0]->program;
}

static int count_kernels_with(const program *planned, const char *part)
{
    int count = 0;
    FOR_EACH (each, planned->launches)
        count += (*each)->kernel && strstr((*each)->kernel->source, part);
    return count;
}

static int count_totalling(const program *planned)
{
    return count_kernels_with(planned, "store_total");
}

/* Tiles that lie side by side share the sums of an operand, and a triangle lacks some of them. */
static void test_a_product_that_sums_its_operand_is_not_mirrored(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    for (int summed = 0; summed < 2; summed++) {
        reel_tape *tape = reel_tape_new(ctx);
        reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(4096, 4096));
        reel_output(reel_linear(x, x), "gram");
        if (summed)
            reel_output(column_sums(x), "sums");
        reel_step *step = reel_compile(tape, &(reel_compile_options){.target = "sm_90"});
        assert_ok(ctx);
        const program *planned = step->compiled.variants.items[0]->program;
        assert_int_equal(count_kernels_with(planned, "summed_terms = 1"), summed);
        assert_int_equal(count_kernels_with(planned, "symmetric = 1"), !summed);
    }
    reel_close(ctx);
}

static void test_a_bias_gradient_needs_no_pass_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tensor *x = reel_input(reel_tape_new(ctx), "x", REEL_F32, REEL_SHAPE(8192, 512));
    x = reel_gelu(reel_nn_linear(x, "up", 2048, NULL));
    x = reel_nn_linear(x, "down", 256, &(reel_linear_options){.no_bias = true});
    const program *planned = plan_training(reel_sum_all(reel_square(x)));
    assert_int_equal(count_totalling(planned), 1);
    FOR_EACH (each, planned->launches)
        assert_true((*each)->flops > 0 || (*each)->bytes < 8192.0 * 2048 * 2);
    reel_close(ctx);
}

/* With separate phases, a caller may change the gradients before the update. */
static void test_the_gradient_norm_needs_no_pass_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    for (int separate = 0; separate < 2; separate++) {
        reel_tape *tape = reel_tape_new(ctx);
        reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(4096, 1536));
        reel_minimize(reel_sum_all(reel_cumsum(reel_nn_linear(x, "fc", 2816, NULL), 0)),
                      reel_adamw(reel_scalar(tape, 0.1), NULL),
                      &(reel_minimize_options){.clip_norm = 1});
        reel_step *step = reel_compile(tape, &(reel_compile_options){.target = "sm_90",
                                                                     .precision = REEL_BF16,
                                                                     .separate_phases = separate});
        assert_ok(ctx);
        assert_int_equal(count_totalling(step->compiled.variants.items[0]->program), !separate);
    }
    reel_close(ctx);
}

/* Both norms in forward, and the inner one in backward; the outer one's gradient is no product. */
static void test_batch_norm_sums_in_convolutions_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tensor *x = reel_input(reel_tape_new(ctx), "x", REEL_F32, REEL_SHAPE(64, 128, 28, 28));
    const reel_conv2d_options plain = {.no_bias = true},
                              padded = {.padding = {1, 1}, .no_bias = true};
    x = reel_relu(reel_nn_batch_norm(reel_nn_conv2d(x, "first", 128, 1, &plain), "inner", NULL));
    x = reel_nn_batch_norm(reel_nn_conv2d(x, "second", 128, 3, &padded), "outer", NULL);
    assert_int_equal(count_totalling(plan_training(reel_sum_all(reel_square(reel_cumsum(x, 0))))),
                     3);
    reel_close(ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bands),
        cmocka_unit_test(test_shared_factor),
        cmocka_unit_test(test_runs),
        cmocka_unit_test(test_images),
        cmocka_unit_test(test_shallow),
        cmocka_unit_test(test_operands),
        cmocka_unit_test(test_a_product_that_sums_its_operand_is_not_mirrored),
        cmocka_unit_test(test_convolution),
        cmocka_unit_test(test_batch_norm),
        cmocka_unit_test(test_batch_norm_sums_in_convolutions_on_sm_90),
        cmocka_unit_test(test_the_gradient_norm_needs_no_pass_on_sm_90),
        cmocka_unit_test(test_a_bias_gradient_needs_no_pass_on_sm_90),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
