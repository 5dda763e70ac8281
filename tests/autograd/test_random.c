/* Random ops: their distributions, and what their draws do and do not depend on. */
#include "tests/autograd/scene.h"

#include <math.h>

enum { COUNT = 4096 };

typedef struct {
    float values[COUNT];
} draws;

static draws fetch(reel_context *ctx, reel_step *step, const char *output)
{
    draws result = {0};
    reel_fetch(step, output, &result, sizeof result);
    assert_ok(ctx);
    return result;
}

static double share_equal(const float *a, const float *b, int count)
{
    int equal = 0;
    for (int i = 0; i < count; i++)
        equal += a[i] == b[i];
    return (double)equal / count;
}

/* Five standard deviations of a share of COUNT fair coins. */
#define assert_independent(a, b, count) assert_true(fabs(share_equal(a, b, count) - 0.5) < 0.04)

/* Two dropouts of ones, the second through a transpose, and the gradient of the second. */
static reel_step *dropouts(reel_context *ctx, reel_mode mode)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_param(tape, "x", REEL_F32, REEL_SHAPE(64, 64), reel_init_constant(1));
    reel_output(reel_dropout(x, 0.5), "first");
    reel_tensor *y = reel_transpose(reel_dropout(reel_transpose(x, 0, 1), 0.5), 0, 1);
    reel_output(y, "second");
    reel_output(reel_grad(reel_sum_all(y), x), "gradient");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.mode = mode});
    reel_tape_free(tape);
    return step;
}

static draws next_mask(reel_context *ctx, reel_step *step)
{
    reel_run(step);
    return fetch(ctx, step, "first");
}

static void masks_are_independent_and_backward_sees_the_same_one(void **state)
{
    const scene *in = *state;
    reel_step *step = dropouts(in->ctx, REEL_DEFAULT);
    draws first = next_mask(in->ctx, step);
    draws second = fetch(in->ctx, step, "second");
    draws gradient = fetch(in->ctx, step, "gradient");
    draws replayed = next_mask(in->ctx, step);
    for (int i = 0; i < COUNT; i++)
        assert_true(first.values[i] == 0 || first.values[i] == 2);
    assert_memory_equal(&second, &gradient, sizeof second);
    assert_independent(first.values, second.values, COUNT);
    assert_independent(first.values, replayed.values, COUNT);
    assert_independent(first.values, first.values + 1, COUNT - 1);
}

static void draws_depend_on_the_seed_and_on_no_other_tape(void **state)
{
    const scene *in = *state;
    reel_step *alone = dropouts(in->ctx, REEL_DEFAULT);
    draws expected[] = {next_mask(in->ctx, alone), next_mask(in->ctx, alone)};

    reel_context *ctx = test_open(1);
    reel_step *step = dropouts(ctx, REEL_EAGER);
    reel_step *twin = dropouts(ctx, REEL_EAGER);
    for (int run = 0; run < 2; run++) {
        draws others = next_mask(ctx, twin);
        draws own = next_mask(ctx, step);
        assert_memory_equal(&own, &expected[run], sizeof own);
        assert_independent(own.values, others.values, COUNT);
    }
    int variables = reel_variable_count(ctx);
    reel_step_free(twin);
    dropouts(ctx, REEL_EAGER);
    assert_int_equal(reel_variable_count(ctx), variables);
    reel_close(ctx);

    ctx = test_open(2);
    draws reseeded = next_mask(ctx, dropouts(ctx, REEL_EAGER));
    assert_independent(reseeded.values, expected[0].values, COUNT);
    reel_close(ctx);
}

static void assert_moment(const draws *drawn, int power, double expected, double deviation)
{
    double sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += pow(drawn->values[i], power);
    if (!(fabs(sum / COUNT - expected) < 5 * deviation / sqrt(COUNT)))
        fail_msg("moment %d is %g, not %g", power, sum / COUNT, expected);
}

static void uniform_and_normal_draws_have_their_moments(void **state)
{
    scene *in = *state;
    reel_shape many = REEL_SHAPE(COUNT);
    reel_output(reel_cast(reel_rand(in->tape, REEL_F64, many), REEL_F32), "uniform");
    reel_output(reel_max_all(reel_cast(reel_rand(in->tape, REEL_BF16, many), REEL_F32)), "largest");
    reel_output(reel_randn(in->tape, REEL_F32, many), "normal");
    reel_output(reel_cast(reel_randint(in->tape, many, 3), REEL_F32), "dice");
    reel_tensor *ones = reel_full(in->tape, REEL_F32, many, 1);
    reel_output(reel_dropout(ones, 0.2), "kept");
    reel_output(reel_sum_all(reel_dropout(ones, 1)), "none");
    reel_tape_set_training(in->tape, false);
    assert_ptr_equal(reel_dropout(ones, 0.2), ones);
    reel_step *step = scene_compile(in, NULL);
    reel_run(step);
    draws uniform = fetch(in->ctx, step, "uniform");
    assert_moment(&uniform, 1, 0.5, 0.29);
    assert_moment(&uniform, 2, 1.0 / 3, 0.3);
    draws normal = fetch(in->ctx, step, "normal");
    assert_moment(&normal, 1, 0, 1);
    assert_moment(&normal, 2, 1, sqrt(2));
    assert_moment(&normal, 4, 3, sqrt(96));
    draws dice = fetch(in->ctx, step, "dice");
    assert_moment(&dice, 1, 1, 0.82);
    assert_moment(&dice, 2, 5.0 / 3, 1.7);
    draws kept = fetch(in->ctx, step, "kept");
    assert_moment(&kept, 1, 1, 0.5);
    assert_output(in, step, "largest", 255.0F / 256);
    assert_output(in, step, "none", 0);
}

static void multinomial_follows_its_weights_and_refuses_bad_ones(void **state)
{
    scene *in = *state;
    reel_tensor *weights = GIVEN(in, 1, 0, 3);
    reel_tensor *rows = reel_expand(weights, REEL_SHAPE(COUNT, 3));
    reel_tensor *pairs = reel_multinomial(rows, 2, false);
    reel_output(reel_cast(reel_multinomial(weights, COUNT, true), REEL_F32), "0");
    reel_output(reel_cast(reel_multinomial(rows, 1, false), REEL_F32), "1");
    reel_output(reel_cast(reel_select(pairs, 1, 0), REEL_F32), "2");
    reel_output(
        reel_mean_all(reel_cast(reel_eq(reel_sum(pairs, 1), reel_int(in->tape, 2)), REEL_F32)),
        "distinct");
    reel_step *step = scene_compile(in, NULL);
    reel_run(step);
    assert_output(in, step, "distinct", 1);
    for (char name[] = "0"; name[0] <= '2'; name[0]++) {
        draws classes = fetch(in->ctx, step, name);
        assert_moment(&classes, 1, 1.5, sqrt(0.75));
        for (int i = 0; i < COUNT; i++)
            assert_true(classes.values[i] != 1);
    }
    reel_feed(step, in->given[0].name, (float[]){1, NAN, 3}, 3 * sizeof(float));
    reel_run(step);
    reel_wait(in->ctx);
    assert_fails_with(in->ctx, "weights must not be negative, NaN or all zero");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(masks_are_independent_and_backward_sees_the_same_one),
        scene_test(draws_depend_on_the_seed_and_on_no_other_tape),
        scene_test(uniform_and_normal_draws_have_their_moments),
        scene_test(multinomial_follows_its_weights_and_refuses_bad_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
