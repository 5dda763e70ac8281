/* Frozen weights: what they cost, and their values in 8 and 4 bits. */
#include "core/encoding.h"
#include "tests/runtime/lean/model.h"
#include "tests/support/programs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 6, COLUMNS = 96, COUNT = ROWS * COLUMNS, BLOCK = 64 };

static double normal_quantile(double chance)
{
    double low = -8, high = 8;
    for (int i = 0; i < 60; i++)
        *(erfc(-(low + high) / 2 / sqrt(2)) / 2 < chance ? &low : &high) = (low + high) / 2;
    return low;
}

/* As QLoRA defines them: eight even steps of chance above the median, and seven below. */
static void nf4_has_the_normal_quantiles(void **state)
{
    (void)state;
    const double reach = 0.5 - (1.0 / 30 + 1.0 / 32) / 2;
    for (int code = 0; code < 16; code++) {
        double chance = 0.5 + reach * (code - 7) / (code < 7 ? 7 : 8);
        assert_close(nf4_levels[code], normal_quantile(chance) / normal_quantile(0.5 + reach),
                     1e-6);
    }
}

static reel_step *compile_reader(reel_context *ctx, reel_mode mode)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_output(reel_param(tape, "w", REEL_F32, REEL_SHAPE(ROWS, COLUMNS), reel_init_normal(0, 1)),
                "w");
    return reel_compile(tape, &(reel_compile_options){.mode = mode});
}

static void read_by_step(reel_context *ctx, reel_step *step, float *values)
{
    reel_run(step);
    reel_fetch(step, "w", values, COUNT * sizeof *values);
    assert_ok(ctx);
}

/* Half the widest gap between levels, and a scale that was rounded up to bf16. */
static void check_error(const float *got, const float *exact, reel_storage storage)
{
    const double bound = (storage == REEL_IN_4_BITS ? 0.152 : 0.5 / 127) * (1 + 0x1p-7);
    for (int first = 0; first < COUNT; first += BLOCK) {
        double most = 0;
        for (int i = first; i < first + BLOCK; i++)
            most = fmax(most, fabsf(exact[i]));
        for (int i = first; i < first + BLOCK; i++)
            assert_true(fabsf(got[i] - exact[i]) <= bound * most);
    }
}

static void values_come_back_within_their_step(void **state)
{
    (void)state;
    for (int trial = 0; trial < 2 * mode_count(); trial++) {
        reel_storage storage = trial % 2 ? REEL_IN_4_BITS : REEL_IN_8_BITS;
        reel_context *ctx = test_open(1);
        reel_store_params(ctx, "w", storage);
        reel_step *step = compile_reader(ctx, trial < 2 ? REEL_DEFAULT : REEL_EAGER);
        assert_int_equal(reel_variable_count(ctx), 1);
        for (int seed = 0; seed < 8; seed++) {
            float exact[COUNT], read[COUNT], computed[COUNT];
            fill_random(exact, COUNT, seed);
            for (int i = 0; i < COUNT; i++)
                exact[i] = i < BLOCK ? 0 : ldexpf(exact[i], 9 * (i / BLOCK) - 40);
            reel_write(ctx, "w", exact, sizeof exact);
            reel_read(ctx, "w", read, sizeof read);
            read_by_step(ctx, step, computed);
            assert_memory_equal(computed, read, sizeof read);
            check_error(read, exact, storage);
        }
        float spoilt[COUNT] = {[BLOCK] = INFINITY, [2 * BLOCK] = NAN, [3 * BLOCK] = 1e-44F};
        reel_write(ctx, "w", spoilt, sizeof spoilt);
        read_by_step(ctx, step, spoilt);
        assert_true(spoilt[0] == 0 && isnan(spoilt[BLOCK]) && isnan(spoilt[2 * BLOCK]));
        assert_close(spoilt[3 * BLOCK], 0, 1e-30);
        reel_close(ctx);
    }
}

static reel_context *open_for_4_bits(uint64_t seed)
{
    reel_context *ctx = test_open(seed);
    reel_store_params(ctx, NULL, REEL_IN_4_BITS);
    return ctx;
}

static void check_loading(const char *path, const float *expected)
{
    for (int order = 0; order < 3; order++) {
        reel_context *ctx = open_for_4_bits(9);
        if (order == 1)
            reel_param(reel_tape_new(ctx), "w", REEL_F32, REEL_SHAPE(ROWS, COLUMNS),
                       (reel_init){0});
        if (order < 2)
            reel_load(ctx, path, &(reel_file_options){.only = "w"});
        reel_step *step = compile_reader(ctx, REEL_DEFAULT);
        if (order == 2)
            reel_load(ctx, path, NULL);
        float got[COUNT];
        read_by_step(ctx, step, got);
        assert_memory_equal(got, expected, sizeof got);
        reel_close(ctx);
    }
}

static void files_are_quantised_on_the_way_in_and_stay_so(void **state)
{
    (void)state;
    char *folder = test_folder_new(), wide[1024], narrow[1024], saved_step[1024];
    snprintf(wide, sizeof wide, "%s/wide.safetensors", folder);
    snprintf(narrow, sizeof narrow, "%s/narrow.safetensors", folder);
    snprintf(saved_step, sizeof saved_step, "%s/reader.step", folder);
    float exact[COUNT], expected[COUNT], got[COUNT];
    reel_context *plain = test_open(1), *ctx = open_for_4_bits(1);
    read_by_step(plain, compile_reader(plain, REEL_DEFAULT), exact);
    reel_save(plain, wide, NULL);
    reel_step *step = compile_reader(ctx, REEL_DEFAULT);
    read_by_step(ctx, step, expected);
    check_error(expected, exact, REEL_IN_4_BITS);
    reel_save(ctx, narrow, &(reel_file_options){.only = "w"});
    reel_file *file = reel_file_open(ctx, narrow);
    reel_tensor_info codes;
    reel_file_describe(file, "w.nf4", &codes);
    assert_int_equal(codes.bytes, COUNT / 2);
    assert_int_equal(reel_file_tensor_count(file), 2);

    check_loading(wide, expected);
    check_loading(narrow, expected);
    reel_load(plain, narrow, NULL);
    assert_fails_with(plain, "\"w\" was saved with REEL_IN_4_BITS");

    if (strncmp(test_device(), "emulated", strlen("emulated")) != 0) {
        reel_save_step(step, saved_step);
        assert_ok(ctx);
        reel_context *fresh = test_open(5);
        step = reel_load_step(fresh, saved_step);
        reel_run(step);
        assert_fails_with(fresh, "load a checkpoint first");
        reel_load(fresh, narrow, NULL);
        read_by_step(fresh, step, got);
        assert_memory_equal(got, expected, sizeof got);
        reel_close(fresh);
    }
    reel_close(ctx);
    reel_close(plain);
    test_folder_remove(folder);
}

static void copy_parameters(reel_context *to, reel_context *from)
{
    for (int i = 0; i < reel_variable_count(from); i++) {
        reel_tensor_info info;
        reel_describe_variable(from, reel_variable_name(from, i), &info);
        void *values = malloc(info.bytes);
        reel_read(from, info.name, values, info.bytes);
        reel_write(to, info.name, values, info.bytes);
        free(values);
    }
}

/* The table stays wide here. Its rows are expanded inside the norms' kernels, whose threads then
 * take more elements each and so sum in another order. */
static void training_sees_the_expanded_weights(void **state)
{
    (void)state;
    setup how = usual_setup();
    how.update.frozen = "table|*.qkv.*|*.out.*|*.up.*|*.down.*";
    trainer wide = trainer_start(how);
    how.update.frozen = "table";
    trainer narrow = trainer_open(how);
    reel_store_params(narrow.ctx, "block*", REEL_IN_4_BITS);
    trainer_compile(&narrow);
    assert_ok(narrow.ctx);
    assert_compiled_without_races(narrow.step);
    copy_parameters(wide.ctx, narrow.ctx);
    assert_true(train(narrow, 0, 3) == train(wide, 0, 3));
    assert_same_variables(narrow.ctx, wide.ctx);
    reel_close(wide.ctx);
    reel_close(narrow.ctx);
}

static void an_embedding_expands_only_its_rows(void **state)
{
    (void)state;
    const int32_t ids[] = {5, 0, 3};
    reel_context *ctx = open_for_4_bits(1);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *table =
        reel_param(tape, "w", REEL_F32, REEL_SHAPE(ROWS, COLUMNS), reel_init_normal(0, 1));
    reel_output(reel_embedding(reel_input(tape, "ids", REEL_I32, REEL_SHAPE(3)), table), "rows");
    reel_step *step = reel_compile(tape, NULL);
    float whole[ROWS][COLUMNS], rows[3][COLUMNS];
    reel_feed(step, "ids", ids, sizeof ids);
    reel_run(step);
    reel_fetch(step, "rows", rows, sizeof rows);
    reel_read(ctx, "w", whole, sizeof whole);
    reel_step_info info;
    reel_describe_step(step, &info);
    assert_ok(ctx);
    assert_int_equal(info.temporary_bytes, 0);
    for (int i = 0; i < 3; i++)
        assert_memory_equal(rows[i], whole[ids[i]], sizeof rows[i]);
    reel_close(ctx);
}

enum { WIDTH = 1024, LAYERS = 24 };

/* Layers that are frozen but for their biases, over few rows. */
static reel_step_info plan_frozen(reel_dtype declared, reel_storage storage, reel_dtype precision)
{
    reel_context *ctx = test_open(1);
    reel_store_params(ctx, NULL, storage);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(8, WIDTH));
    for (int layer = 0; layer < LAYERS; layer++) {
        reel_scope_begin(tape, "%d", layer);
        x = reel_tanh(reel_nn_linear(x, "fc", WIDTH, &(reel_linear_options){.dtype = declared}));
        reel_scope_end(tape);
    }
    reel_minimize(reel_mean_all(x), reel_sgd(reel_scalar(tape, 1), NULL),
                  &(reel_minimize_options){.frozen = "*.weight"});
    reel_step_info info;
    reel_describe_step(reel_compile(tape, &(reel_compile_options){.precision = precision,
                                                                  .target = "sm_90",
                                                                  .fp8_least_size = 1}),
                       &info);
    assert_ok(ctx);
    reel_close(ctx);
    return info;
}

static void frozen_weights_cost_their_stored_size(void **state)
{
    (void)state;
    static const struct {
        reel_dtype declared;
        reel_storage storage;
        reel_dtype precision;
        double bits;
    } cases[] = {
        {REEL_F32, REEL_AS_DECLARED, REEL_BF16, 32}, {REEL_BF16, REEL_AS_DECLARED, REEL_F32, 16},
        {REEL_BF16, REEL_AS_DECLARED, REEL_F16, 16}, {REEL_F32, REEL_IN_BF16, REEL_BF16, 16},
        {REEL_F32, REEL_IN_8_BITS, REEL_BF16, 8.25}, {REEL_BF16, REEL_IN_4_BITS, REEL_BF16, 4.25},
        {REEL_F32, REEL_AS_DECLARED, REEL_FP8, 32},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        reel_step_info info = plan_frozen(cases[i].declared, cases[i].storage, cases[i].precision);
        assert_close(8.0 * (double)info.variable_bytes / (LAYERS * WIDTH * WIDTH), cases[i].bits,
                     0.01);
        /* Small buffers rest a while before they are used again. */
        assert_in_range(info.temporary_bytes, 0, 14 << 20);
    }
}

static void misuse_is_refused(void **state)
{
    (void)state;
    reel_context *ctx = open_for_4_bits(1);
    reel_store_params(ctx, "kept", REEL_AS_DECLARED);
    reel_store_params(ctx, NULL, (reel_storage)9);
    assert_fails_with(ctx, "9 is not a reel_storage");
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *w = reel_param(tape, "w", REEL_F32, REEL_SHAPE(8, 8), reel_init_constant(1));
    reel_param(tape, "kept", REEL_F32, REEL_SHAPE(8, 8), reel_init_constant(1));
    reel_param(tape, "odd", REEL_F32, REEL_SHAPE(7, 9), reel_init_constant(1));
    reel_param(tape, "vector", REEL_F32, REEL_SHAPE(64), reel_init_constant(1));
    assert_true(reel_variable_pointer(ctx, "kept") && reel_variable_pointer(ctx, "odd") &&
                reel_variable_pointer(ctx, "vector"));
    assert_null(reel_variable_pointer(ctx, "w"));
    assert_fails_with(ctx, "\"w\" is stored in blocks");
    reel_store_params(ctx, "kept", REEL_IN_BF16);
    assert_fails_with(ctx, "call this before recording");
    reel_fill_(w, 0);
    assert_null(reel_compile(tape, NULL));
    assert_fails_with(ctx, "the tape writes \"w\", which is stored with REEL_IN_4_BITS");
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(nf4_has_the_normal_quantiles),
        cmocka_unit_test(values_come_back_within_their_step),
        cmocka_unit_test(files_are_quantised_on_the_way_in_and_stay_so),
        cmocka_unit_test(training_sees_the_expanded_weights),
        cmocka_unit_test(an_embedding_expands_only_its_rows),
        cmocka_unit_test(frozen_weights_cost_their_stored_size),
        cmocka_unit_test(misuse_is_refused),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
