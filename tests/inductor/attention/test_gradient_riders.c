/* Work on the heads of attention's gradients, which runs inside its kernels on sm_90. */
#include "tests/inductor/agreement.h"

#include "runtime/step/step.h"

#include <string.h>

static reel_tensor *columns(reel_tensor *x, int64_t first, int64_t end)
{
    return reel_slice(x, -1, first, end, 1);
}

/* As transformers writes it, on [batch, heads, length, head size]. */
static reel_tensor *rotate(reel_tensor *x, reel_tensor *angles)
{
    const int64_t half = reel_size(angles, -1);
    reel_tensor *twice = reel_cat((reel_tensor *[]){angles, angles}, 2, -1);
    reel_tensor *halves[] = {reel_neg(columns(x, half, 2 * half)), columns(x, 0, half)};
    return reel_cast(
        reel_add(reel_mul(x, reel_cos(twice)), reel_mul(reel_cat(halves, 2, -1), reel_sin(twice))),
        reel_dtype_of(x));
}

static reel_tensor *heads_first(reel_tensor *x)
{
    return reel_transpose(x, 1, 2);
}

/* Of x, which is [batch, length, heads, head size]. */
static reel_tensor *normalize(reel_tensor *x, reel_tensor *weight)
{
    return reel_cast(reel_mul(reel_rms_norm(reel_cast(x, REEL_F32), 1e-6), weight),
                     reel_dtype_of(x));
}

/* Grouped heads of 128, normalised with learned weights. Queries and keys are then turned. */
static void record_normalized(recording *on, int64_t batch)
{
    const int64_t length = 144;
    reel_tensor *angles = some_reals(on, REEL_F32, REEL_SHAPE(length, 64)), *qkv[3], *learned[6];
    for (int i = 0; i < 3; i++) {
        reel_tensor *x = learned[i] =
            some_reals(on, on->dtype, REEL_SHAPE(batch, length, i ? 2 : 4, 128));
        learned[3 + i] = some_reals(on, REEL_F32, REEL_SHAPE(128));
        x = heads_first(normalize(x, learned[3 + i]));
        qkv[i] = i < 2 ? rotate(x, angles) : x;
    }
    reel_tensor *y =
        reel_attention(qkv[0], qkv[1], qkv[2], &(reel_attention_options){.causal = true});
    expect_gradients(on, heads_first(y), learned, 6);
}

static void record_few_normalized(recording *on)
{
    record_normalized(on, 2);
}

/* The weights' gradients ride only where they have a block for each multiprocessor. */
static void record_many_normalized(recording *on)
{
    record_normalized(on, 6);
}

static reel_tensor *soft_cap(reel_tensor *score, const reel_position *at, void *user)
{
    (void)at, (void)user;
    return reel_mul_scalar(reel_tanh(reel_div_scalar(score, 3)), 3);
}

/* Heads of 64 from one tensor. With five, the emulated card takes no short way. */
static void record_packed(recording *on, int64_t heads, int64_t length,
                          reel_attention_options options)
{
    reel_tensor *angles = some_reals(on, REEL_F32, REEL_SHAPE(length, 32)), *qkv[3];
    reel_tensor *x = some_reals(on, on->dtype, REEL_SHAPE(1, length, heads, 192));
    for (int i = 0; i < 3; i++) {
        reel_tensor *part = heads_first(columns(x, 64L * i, 64L * i + 64));
        qkv[i] = i < 2 ? rotate(part, angles) : part;
    }
    expect_gradients(on, heads_first(reel_attention(qkv[0], qkv[1], qkv[2], &options)), &x, 1);
}

static void record_two_passes(recording *on)
{
    record_packed(on, 5, dim_n(on, 141), (reel_attention_options){0});
}

static void record_by_queries(recording *on)
{
    record_packed(on, test_on_gpu() ? 132 : 4, 133, (reel_attention_options){0});
}

static void record_by_keys(recording *on)
{
    record_packed(on, 5, 133, (reel_attention_options){.score = soft_cap});
}

static void check_riding(void (*record)(recording *on), agreement how)
{
    if (strcmp(test_device(), "cpu") == 0)
        skip_without_gpu();
    check_agreement(record, how);
}

static void test_two_passes_with_norms(void **state)
{
    (void)state;
    check_riding(test_on_gpu() ? record_many_normalized : record_few_normalized,
                 (agreement){REEL_BF16, .tolerance = 1e-2});
}

static void test_two_passes_over_any_length(void **state)
{
    (void)state;
    check_riding(record_two_passes, (agreement){REEL_F16, .tolerance = 2e-3, AT_SIZES(141, 3)});
}

static void test_one_pass(void **state)
{
    (void)state;
    check_riding(record_by_queries, (agreement){REEL_F16, .tolerance = 2e-3});
}

static int count_riders(void (*record)(recording *on), bool deterministic)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_BF16};
    record(&on);
    const reel_step *step = reel_compile(
        on.tape, &(reel_compile_options){.target = "sm_90", .deterministic = deterministic});
    assert_ok(ctx);
    int count = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->kernels)
        for (const char *at = (*each)->source; (at = strstr(at, "attention::riding<")); at++)
            count++;
    reel_close(ctx);
    return count;
}

static void test_gradients_carry_riders_on_sm_90(void **state)
{
    (void)state;
    assert_int_equal(count_riders(record_many_normalized, false), 3);
    assert_int_equal(count_riders(record_many_normalized, true), 0);
    assert_int_equal(count_riders(record_two_passes, true), 2);
    assert_int_equal(count_riders(record_by_keys, false), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_two_passes_with_norms),
        cmocka_unit_test(test_two_passes_over_any_length),
        cmocka_unit_test(test_one_pass),
        cmocka_unit_test(test_gradients_carry_riders_on_sm_90),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
