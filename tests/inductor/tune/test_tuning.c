/* The candidates that REEL_MAX_AUTOTUNE tries for attention and for fused kernels. Each must agree
 * with the reference, or check_agreement finds it dropped. matmul/ covers the matmuls. */
#include "tests/inductor/agreement.h"

static void record_attention(recording *on)
{
    reel_tensor *heads[3];
    for (int i = 0; i < 3; i++)
        heads[i] = parameter(on, REEL_SHAPE(1, 2, 200, 64));
    expect_same(on, reel_attention(heads[0], heads[1], heads[2],
                                   &(reel_attention_options){.causal = true}));
}

static void record_rows(recording *on)
{
    reel_tensor *x = reel_add(parameter(on, REEL_SHAPE(test_on_gpu() ? 3000 : 200, 768)),
                              parameter(on, REEL_SHAPE(768)));
    expect_same(on, reel_mul(reel_layer_norm(x, 1e-5), parameter(on, REEL_SHAPE(768))));
    expect_same(on, reel_cross_entropy(parameter(on, REEL_SHAPE(9, 5003)),
                                       some_indices(on, 5003, REEL_SHAPE(9)), -1));
    expect_same(on, reel_gelu(parameter(on, REEL_SHAPE(33, 4099))));
}

static void test_attention_candidates(void **state)
{
    (void)state;
    check_agreement(record_attention,
                    (agreement){REEL_F16, 3e-3, .options.mode = REEL_MAX_AUTOTUNE});
}

static void test_fused_kernel_candidates(void **state)
{
    (void)state;
    check_agreement(record_rows, (agreement){REEL_F32, 1e-5, .options.mode = REEL_MAX_AUTOTUNE});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_attention_candidates),
        cmocka_unit_test(test_fused_kernel_candidates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
