/* Which launches and kernels products get. Nothing runs. */
#include "tests/inductor/matmul/layers.h"

#include "runtime/step/step.h"

#include <string.h>

/* A feed-forward layer and its gradients, planned for a card. */
static const program *plan_layer(reel_context *ctx, const char *card)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(8192, 512));
    reel_tensor *up = reel_input(tape, "up", REEL_BF16, REEL_SHAPE(2048, 512));
    reel_tensor *down = reel_input(tape, "down", REEL_BF16, REEL_SHAPE(512, 2048));
    reel_tensor *bias = reel_input(tape, "bias", REEL_BF16, REEL_SHAPE(2048));
    reel_tensor *y = reel_linear(reel_gelu(reel_linear_bias(x, up, bias)), down);
    reel_tensor *loss = reel_sum_all(reel_square(y));
    reel_output(y, "y");
    reel_output(reel_grad(loss, up), "gradient");
    reel_output(reel_grad(loss, bias), "bias_gradient");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.target = card});
    assert_ok(ctx);
    return step->compiled.variants.items[0]->program;
}

static int count_kernels_with(const program *planned, const char *stem, const char *code)
{
    int count = 0;
    FOR_EACH (each, planned->kernels)
        count += strstr((*each)->name, stem) && strstr((*each)->source, code);
    return count;
}

static void test_gelu_needs_no_kernel_of_its_own_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *fused = plan_layer(ctx, "sm_90"), *apart = plan_layer(ctx, "sm_80");
    const char *const ways[] = {"normal_cdf", "gelu_slope"};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        assert_int_equal(count_kernels_with(fused, "matmul_wgmma", ways[i]), 1);
        assert_int_equal(count_kernels_with(fused, "", ways[i]), 1);
    }
    assert_int_equal(count_kernels_with(apart, "matmul", ""), 0);
    reel_close(ctx);
}

static void test_a_call_to_the_library_counts_each_byte_once(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const launch *first = plan_layer(ctx, "sm_80")->launches.items[0];
    assert_non_null(first->call);
    assert_int_equal(first->bytes, 2 * (8192 * 512 + 2048 * 512 + 8192 * 2048));
    reel_close(ctx);
}

static void test_a_gradient_takes_the_place_of_the_slope(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const size_t hidden_bytes = (size_t)2 * 8192 * 2048;
    const program *planned = plan_layer(ctx, "sm_90");
    int hidden = 0;
    FOR_EACH (each, planned->buffers)
        hidden += (*each)->kind == BUFFER_TEMPORARY && (*each)->bytes == hidden_bytes;
    assert_int_equal(hidden, 2); /* GELU's result, and its slope */
    reel_close(ctx);
}

/* Both products read the same copy of the queries, whose heads lie apart. */
static void test_a_table_that_is_repeated_for_a_batch_is_not_copied(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *queries = reel_input(tape, "queries", REEL_BF16, REEL_SHAPE(16, 512, 12, 64));
    reel_tensor *table = reel_input(tape, "table", REEL_BF16, REEL_SHAPE(1, 12, 64, 256));
    queries = reel_flatten(reel_transpose(queries, 1, 2), 0, 1);
    table = reel_flatten(reel_expand(table, REEL_SHAPE(16, 12, 64, 256)), 0, 1);
    reel_tensor *keys = reel_input(tape, "keys", REEL_BF16, REEL_SHAPE(192, 64, 512));
    reel_output(reel_matmul(queries, keys), "scores");
    reel_output(reel_matmul(queries, table), "relative");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.target = "sm_90"});
    assert_ok(ctx);
    const program *planned = step->compiled.variants.items[0]->program;
    assert_int_equal(planned->temporary_bytes, 2 * 16 * 512 * 12 * 64);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "b_period = 12;"), 1);
    reel_close(ctx);
}

static void test_odd_widths_take_the_fast_ways_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(16384, 1677));
    reel_tensor *weight = reel_input(tape, "weight", REEL_F32, REEL_SHAPE(1677, 1677));
    reel_tensor *y = reel_linear(x, weight);
    reel_output(reel_mul(y, x), "crossed");
    reel_output(reel_grad_with(y, x, weight), "gradient");
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    const program *planned = step->compiled.variants.items[0]->program;
    FOR_EACH (each, planned->launches)
        assert_null((*each)->call);
    assert_int_equal(count_kernels_with(planned, "wgmma", "int width = 4"), 2);
    reel_close(ctx);
}

/* Autocast narrows the keys after they are transposed. */
static void test_a_transposed_operand_gets_its_gradient_in_order(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *queries = reel_input(tape, "queries", REEL_F32, REEL_SHAPE(4096, 64, 32));
    reel_tensor *keys = reel_input(tape, "keys", REEL_F32, REEL_SHAPE(4096, 64, 32));
    reel_tensor *scores = reel_matmul(queries, reel_transpose(reel_rms_norm(keys, 1e-6), 1, 2));
    reel_output(reel_grad(reel_sum_all(reel_square(scores)), keys), "gradient");
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    const program *planned = step->compiled.variants.items[0]->program;
    assert_int_equal(count_kernels_with(planned, "", "turned_tile"), 0);
    FOR_EACH (each, planned->launches)
        assert_true((*each)->scattered_bytes == 0);
    reel_close(ctx);
}

/* A residual branch and the norm that reads it. */
static const program *plan_branch(reel_context *ctx, int64_t rows)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(rows, 512));
    reel_tensor *weight = reel_input(tape, "weight", REEL_BF16, REEL_SHAPE(1024, 512));
    reel_tensor *stream = reel_input(tape, "stream", REEL_F32, REEL_SHAPE(rows, 1024));
    reel_output(reel_layer_norm(reel_add(stream, reel_linear(x, weight)), 1e-5), "y");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.target = "sm_90"});
    assert_ok(ctx);
    return step->compiled.variants.items[0]->program;
}

static void test_a_product_stays_in_the_cache_only_if_it_fits(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    for (int fits = 0; fits < 2; fits++) {
        const program *planned = plan_branch(ctx, fits ? 8192 : 32768);
        assert_int_equal(count_kernels_with(planned, "matmul", "keeps_product = 1"), fits);
        assert_int_equal(count_kernels_with(planned, "rsqrt", "load_passing"), fits);
    }
    reel_close(ctx);
}

static void test_a_wide_layer_is_read_from_its_last_rows(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_layer(ctx, "sm_90");
    assert_int_equal(count_kernels_with(planned, "matmul", "descends = 1"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul", "store_passing"), 1);
    reel_close(ctx);
}

static const program *plan_recording(reel_context *ctx, recording *on,
                                     void (*record)(recording *on, int64_t rows, int64_t width),
                                     int64_t rows)
{
    on->tape = reel_tape_new(ctx);
    record(on, rows, 712);
    expect_parameter_gradients(on);
    reel_step *step =
        reel_compile(on->tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    return step->compiled.variants.items[0]->program;
}

static void test_equal_weight_gradients_share_a_launch_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned =
        plan_recording(ctx, &(recording){.dtype = REEL_F32}, record_layers_over, 1100);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 3"), 1);
    reel_close(ctx);
}

static void test_layers_on_one_input_share_a_launch_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_siblings_over, 5000);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 3"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 1"), 1);
    reel_close(ctx);
}

/* Both results have rows 1024 apart, but TMA may write past the end of only the padded one. */
static void test_a_part_of_a_cat_shares_no_launch_with_a_padded_result(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    for (int joined = 0; joined < 2; joined++) {
        recording on = {.tape = reel_tape_new(ctx)};
        reel_tensor *x = some_reals(&on, REEL_BF16, REEL_SHAPE(2048, 4096));
        for (int i = 0; i < 2; i++) {
            reel_tensor *y = reel_linear(x, some_reals(&on, REEL_BF16, REEL_SHAPE(1022, 4096)));
            reel_tensor *parts[] = {y, some_reals(&on, REEL_BF16, REEL_SHAPE(2048, 2))};
            expect_result(&on, reel_cumsum(joined && i ? reel_cat(parts, 2, 1) : y, 0));
        }
        reel_step *step = reel_compile(on.tape, &(reel_compile_options){.target = "sm_90"});
        assert_ok(ctx);
        const program *planned = step->compiled.variants.items[0]->program;
        assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 2"), !joined);
    }
    reel_close(ctx);
}

static void test_summed_products_share_their_accumulators_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned =
        plan_recording(ctx, &(recording){.dtype = REEL_F32}, record_adapted, 6000);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "later[1]"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "later[5]"), 1);
    reel_close(ctx);
}

static void test_the_widest_tile_keeps_a_long_ring_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_wide_over, 16384);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "holds = 1"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "stages = 4"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "term<16,"), 1);
    reel_close(ctx);
}

static void test_an_adapters_gradients_share_a_pass_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_thin_pairs_over, 16384);
    assert_int_equal(count_kernels_with(planned, "matmul_thin_pair", ""), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", ""), 0);
    reel_close(ctx);
}

static void test_a_bundle_with_few_tiles_is_split_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_deep_siblings_over, 8200);
    assert_int_equal(count_kernels_with(planned, "matmul_combine", "problems0[2]"), 1);
    reel_close(ctx);
}

static void test_a_packed_gate_is_an_epilogue_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned =
        plan_recording(ctx, &(recording){.dtype = REEL_F32}, record_gated_over, 5000);
    int gating = 0;
    FOR_EACH (each, planned->launches)
        if ((*each)->phase == PHASE_FORWARD && (*each)->kernel &&
            strstr((*each)->kernel->source, "_tanh("))
            gating += strstr((*each)->kernel->name, "matmul") ? 1 : 2;
    assert_int_equal(gating, 1);
    reel_close(ctx);
}

static void test_symmetric_products_compute_one_triangle_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_gram_over, 3000);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "symmetric = 1"), 2);
    reel_close(ctx);
}

static void test_muon_takes_its_matrices_in_rounds_on_sm_90(void **state)
{
    (void)state;
    enum { LAYERS = 6, PRODUCTS = 15 };
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
    reel_tensor *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(8192, 768));
    for (int layer = 0; layer < LAYERS; layer++)
        x = reel_tanh(reel_linear(x, parameter(&on, REEL_SHAPE(768, 768))));
    x = reel_cumsum(reel_mul(x, some_reals(&on, REEL_F32, REEL_SHAPE(4, 1, 1))), 0);
    reel_minimize(reel_sum_all(reel_square(x)), reel_muon(reel_scalar(on.tape, 0.02), NULL), NULL);
    reel_step *step =
        reel_compile(on.tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    int products = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        products += (*each)->phase == PHASE_UPDATE && (*each)->flops > 0;
    assert_int_equal(products, PRODUCTS);
    reel_close(ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_gradient_takes_the_place_of_the_slope),
        cmocka_unit_test(test_a_table_that_is_repeated_for_a_batch_is_not_copied),
        cmocka_unit_test(test_odd_widths_take_the_fast_ways_on_sm_90),
        cmocka_unit_test(test_a_transposed_operand_gets_its_gradient_in_order),
        cmocka_unit_test(test_a_call_to_the_library_counts_each_byte_once),
        cmocka_unit_test(test_gelu_needs_no_kernel_of_its_own_on_sm_90),
        cmocka_unit_test(test_a_wide_layer_is_read_from_its_last_rows),
        cmocka_unit_test(test_a_product_stays_in_the_cache_only_if_it_fits),
        cmocka_unit_test(test_equal_weight_gradients_share_a_launch_on_sm_90),
        cmocka_unit_test(test_layers_on_one_input_share_a_launch_on_sm_90),
        cmocka_unit_test(test_a_part_of_a_cat_shares_no_launch_with_a_padded_result),
        cmocka_unit_test(test_summed_products_share_their_accumulators_on_sm_90),
        cmocka_unit_test(test_the_widest_tile_keeps_a_long_ring_on_sm_90),
        cmocka_unit_test(test_an_adapters_gradients_share_a_pass_on_sm_90),
        cmocka_unit_test(test_a_bundle_with_few_tiles_is_split_on_sm_90),
        cmocka_unit_test(test_a_packed_gate_is_an_epilogue_on_sm_90),
        cmocka_unit_test(test_symmetric_products_compute_one_triangle_on_sm_90),
        cmocka_unit_test(test_muon_takes_its_matrices_in_rounds_on_sm_90),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
