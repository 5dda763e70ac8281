/* A model that PyTorch 2.11 exported, as a layer: its training, variables, modes and dims. */
#include "tests/import/fixture.h"

#include <math.h>
#include <string.h>

typedef struct {
    reel_context *ctx;
    reel_module *module;
    char *folder, checkpoint[4096];
} scene;

static void open_context(scene *at)
{
    at->ctx = test_open(1);
    at->module = reel_module_open(at->ctx, fixture_path());
}

static int begin(void **state)
{
    scene *at = *state = test_calloc(1, sizeof(scene));
    at->folder = test_folder_new();
    (void)snprintf(at->checkpoint, sizeof at->checkpoint, "%s/saved.safetensors", at->folder);
    open_context(at);
    return 0;
}

static int end(void **state)
{
    scene *at = *state;
    reel_close(at->ctx);
    test_folder_remove(at->folder);
    test_free(at);
    return 0;
}

static reel_tape *recorded(const scene *at, const char *scope, bool training, bool with_dims)
{
    reel_tape *tape = reel_tape_new(at->ctx);
    reel_tape_set_training(tape, training);
    reel_shape shape = REEL_SHAPE(BATCH, LENGTH);
    if (with_dims) {
        shape.sizes[0] = reel_dim(tape, "batch", 4);
        shape.sizes[1] = reel_dim(tape, "length", 9);
    }
    reel_tensor *outputs[OUTPUT_COUNT];
    record_fixture(tape, at->module, scope, shape, outputs);
    reel_output(outputs[LOSS], "loss");
    reel_output(reel_min_all(outputs[DROPPED]), "least kept");
    if (training)
        reel_minimize(outputs[LOSS], reel_sgd(reel_scalar(tape, 0.1), NULL), NULL);
    return tape;
}

static reel_step *compiled(const scene *at, const char *scope, bool training)
{
    reel_step *step = reel_compile(recorded(at, scope, training, false),
                                   &(reel_compile_options){.mode = REEL_EAGER});
    feed_samples(step, at->module);
    assert_ok(at->ctx);
    return step;
}

static void assert_trains_as_pytorch(const scene *at, reel_step *step, const char *losses, int from)
{
    float expected[4];
    reel_read(at->ctx, losses, expected, sizeof expected);
    for (int i = from; i < 4; i++) {
        reel_run(step);
        assert_ok(at->ctx);
        assert_float_equal(fetch_float(step, "loss"), expected[i], 2e-5);
    }
}

static void it_trains_as_in_pytorch_with_dims_and_a_scope(void **state)
{
    const scene *at = *state;
    reel_step *step = reel_compile(recorded(at, "teacher", true, true), NULL);
    reel_resize(step, "batch", BATCH);
    reel_resize(step, "length", LENGTH);
    feed_samples(step, at->module);
    assert_trains_as_pytorch(at, step, "teacher.losses", 0);
    assert_true(reel_has_variable(at->ctx, "teacher.head.weight"));
}

static int64_t batches_tracked(const scene *at)
{
    int64_t count = -1;
    reel_read(at->ctx, "norm.num_batches_tracked", &count, sizeof count);
    return count;
}

static void only_a_training_tape_drops_and_tracks(void **state)
{
    const scene *at = *state;
    reel_step *training = compiled(at, "", true);
    reel_step *testing = compiled(at, "", false);
    float frozen[2][WIDTH];
    float mean[3][WIDTH];
    reel_read(at->ctx, "frozen.bias", frozen[0], sizeof frozen[0]);
    for (int i = 0; i < 3; i++) {
        reel_step *step = i == 1 ? training : testing;
        reel_run(step);
        assert_true(fetch_float(step, "least kept") == (step == training ? 0 : 1));
        assert_int_equal(batches_tracked(at), i > 0);
        reel_read(at->ctx, "norm.running_mean", mean[i], sizeof mean[i]);
    }
    reel_read(at->ctx, "frozen.bias", frozen[1], sizeof frozen[1]);
    assert_ok(at->ctx);
    assert_memory_not_equal(mean[0], mean[1], sizeof mean[0]);
    assert_memory_equal(mean[1], mean[2], sizeof mean[0]);
    assert_memory_equal(frozen[0], frozen[1], sizeof frozen[0]);
}

static void a_checkpoint_has_the_names_of_the_state_dict(void **state)
{
    const scene *at = *state;
    reel_run(compiled(at, "", true));
    reel_save(at->ctx, at->checkpoint, NULL);
    reel_file *file = reel_file_open(at->ctx, at->checkpoint);
    float tied[2][WORDS * WIDTH];
    reel_file_read(file, "tokens.weight", tied[0], sizeof tied[0]);
    reel_file_read(file, "head.weight", tied[1], sizeof tied[1]);
    assert_ok(at->ctx);
    assert_memory_equal(tied[0], tied[1], sizeof tied[0]);
    assert_true(reel_file_has_tensor(file, "frozen.weight"));
    assert_false(reel_file_has_tensor(file, "rates"));
}

static void a_checkpoint_overrides_the_file_in_either_order(void **state)
{
    scene *at = *state;
    reel_run(compiled(at, "", true));
    reel_save(at->ctx, at->checkpoint, NULL);
    for (int load_first = 0; load_first < 2; load_first++) {
        reel_close(at->ctx);
        open_context(at);
        if (load_first)
            reel_load(at->ctx, at->checkpoint, NULL);
        reel_step *step = compiled(at, "", true);
        if (!load_first)
            reel_load(at->ctx, at->checkpoint, NULL);
        assert_int_equal(reel_save(at->ctx, at->checkpoint, NULL), REEL_OK);
        assert_trains_as_pytorch(at, step, "losses", 1);
    }
}

static void its_mask_takes_no_square_of_memory(void **state)
{
    const scene *at = *state;
    const int64_t length = 8192;
    reel_tape *tape = reel_tape_new(at->ctx);
    reel_tensor *outputs[OUTPUT_COUNT];
    record_fixture(tape, at->module, "", REEL_SHAPE(2, length), outputs);
    reel_minimize(outputs[LOSS], reel_sgd(reel_scalar(tape, 0.1), NULL), NULL);
    reel_step_info info;
    reel_describe_step(reel_compile(tape, &(reel_compile_options){.target = "sm_90"}), &info);
    assert_ok(at->ctx);
    assert_in_range(info.peak_bytes, 1, length * length / 4);
}

static void assert_refused(const scene *at, reel_dtype dtype, reel_shape shape, int count,
                           const char *message)
{
    reel_tape *tape = reel_tape_new(at->ctx);
    reel_tensor *inputs[] = {reel_zeros(tape, REEL_I64, REEL_SHAPE(BATCH, LENGTH)),
                             reel_zeros(tape, dtype, shape)};
    reel_tensor *loss = inputs[0];
    assert_int_equal(reel_nn_module(tape, at->module, "", inputs, count, &loss, 1), REEL_INVALID);
    assert_null(loss);
    assert_fails_with(at->ctx, message);
    assert_null(reel_compile(tape, NULL));
    assert_fails_with(at->ctx, "recording failed");
}

static void wrong_inputs_are_named(void **state)
{
    const scene *at = *state;
    assert_refused(at, REEL_BOOL, REEL_SHAPE(BATCH, LENGTH), 1, "takes 2 tensors and gives 3");
    assert_refused(at, REEL_F32, REEL_SHAPE(BATCH, LENGTH), 2, "\"present\" is f32[3,5], but");
    assert_refused(at, REEL_BOOL, REEL_SHAPE(65, LENGTH), 2, "axis 0 to be at most 64");
    assert_refused(at, REEL_BOOL, REEL_SHAPE(BATCH, 6), 2, "axis 1 to equal an earlier axis");
    reel_module_read_sample(at->module, 0, (char[1]){0}, 1);
    assert_fails_with(at->ctx, "\"ids\" takes 120 bytes");
    reel_module_describe_input(at->module, 2, NULL);
    assert_fails_with(at->ctx, "out of range for 2 inputs");
}

static void imported_weights_may_be_stored_narrow(void **state)
{
    scene *at = *state;
    reel_step *step = compiled(at, "wide", false);
    reel_run(step);
    const float exact = fetch_float(step, "loss");
    reel_store_params(at->ctx, "half.*", REEL_IN_BF16);
    reel_store_params(at->ctx, "byte.*", REEL_IN_8_BITS);
    for (int i = 0; i < 2; i++) {
        step = compiled(at, i ? "byte" : "half", false);
        reel_run(step);
        assert_true(fetch_float(step, "loss") != exact);
        assert_close(fetch_float(step, "loss"), exact, 0.01);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(it_trains_as_in_pytorch_with_dims_and_a_scope, begin, end),
        cmocka_unit_test_setup_teardown(only_a_training_tape_drops_and_tracks, begin, end),
        cmocka_unit_test_setup_teardown(a_checkpoint_has_the_names_of_the_state_dict, begin, end),
        cmocka_unit_test_setup_teardown(a_checkpoint_overrides_the_file_in_either_order, begin,
                                        end),
        cmocka_unit_test_setup_teardown(its_mask_takes_no_square_of_memory, begin, end),
        cmocka_unit_test_setup_teardown(imported_weights_may_be_stored_narrow, begin, end),
        cmocka_unit_test_setup_teardown(wrong_inputs_are_named, begin, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
