/* The candidates that REEL_MAX_AUTOTUNE tries for attention and for fused kernels. Each must agree
 * with the reference, or check_agreement finds it dropped. matmul/ covers the matmuls. */
#include "tests/inductor/agreement.h"

#include <stdlib.h>
#include <string.h>

static void record_attention(recording *on)
{
    reel_tensor *heads[3];
    for (int i = 0; i < 3; i++)
        heads[i] = parameter(on, REEL_SHAPE(1, 2, 200, 64));
    expect_same(on, reel_attention(heads[0], heads[1], heads[2],
                                   &(reel_attention_options){.causal = true}));
}

/* Only a large kernel that has a launch to itself is timed, so each family gets its own step. */
static void record_pointwise(recording *on)
{
    expect_result(on, reel_gelu(some_reals(on, REEL_F32, REEL_SHAPE(33, 4099))));
}

static void record_short_rows(recording *on)
{
    expect_result(
        on, reel_layer_norm(some_reals(on, REEL_F32, REEL_SHAPE(test_on_gpu() ? 3000 : 200, 768)),
                            1e-5));
}

static void record_long_rows(recording *on)
{
    expect_result(on, reel_softmax(some_reals(on, REEL_F32, REEL_SHAPE(17, 5003)), -1));
}

static void test_attention_candidates(void **state)
{
    (void)state;
    check_agreement(record_attention, (agreement){REEL_F16, 3e-3, .options.mode = REEL_MAX_AUTOTUNE,
                                                  .least_contests = 2});
}

static void test_fused_kernel_candidates(void **state)
{
    (void)state;
    agreement tuned = {REEL_F32, 1e-5, .options.mode = REEL_MAX_AUTOTUNE, .least_contests = 1};
    check_agreement(record_pointwise, tuned);
    check_agreement(record_short_rows, tuned);
    check_agreement(record_long_rows, tuned);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_attention_candidates),
        cmocka_unit_test(test_fused_kernel_candidates),
    };
    /* The CPU's kernels have no rivals. */
    if (strcmp(test_device(), "cpu") == 0)
        setenv("REEL_TEST_DEVICE", "emulated:sm_90", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
