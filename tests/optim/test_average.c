/* Weight averages. The expected values are those of torch's AveragedModel, called after each
 * update. */
#include "tests/autograd/scene.h"

#include <math.h>

static reel_tensor *weight(const scene *in, const char *name, reel_dtype dtype)
{
    return reel_param(in->tape, name, dtype, REEL_SHAPE(1), reel_init_constant(1));
}

/* Lowers the weight by 1 in each update. */
static void descend(const scene *in, const char *name, int accumulate)
{
    reel_minimize(weight(in, name, REEL_F32), reel_sgd(reel_scalar(in->tape, 1), NULL),
                  &(reel_minimize_options){.name = name, .accumulate = accumulate});
}

static void average(const scene *in, double decay)
{
    reel_average_params(in->tape, "mean", reel_scalar(in->tape, decay));
}

static void run_times(reel_step *step, int times)
{
    for (int i = 0; i < times; i++)
        assert_int_equal(reel_run(step), REEL_OK);
}

static void an_average_moves_once_an_update(void **state)
{
    scene *in = *state;
    descend(in, "w", 3);
    average(in, 0.5);
    reel_step *step = scene_compile(in, NULL);
    const float after[] = {1, 1, 0, 0, 0, -0.5F, -0.5F};
    for (int run = 0; run < 7; run++) {
        reel_run(step);
        assert_variable(in, "mean.w", after[run]);
    }
    reel_run_and_flush(step);
    assert_variable(in, "mean.w", -1.25F);
}

static void an_average_recorded_before_the_update_does_too(void **state)
{
    scene *in = *state;
    weight(in, "w", REEL_F32);
    average(in, 0.5);
    descend(in, "w", 3);
    reel_step *step = scene_compile(in, NULL);
    const float after[] = {1, 1, 1, 0.5F, 0.5F, 0.5F, -0.25F};
    for (int run = 0; run < 7; run++) {
        reel_run(step);
        assert_variable(in, "mean.w", after[run]);
    }
}

static void each_average_moves_with_its_own_optimizer(void **state)
{
    scene *in = *state;
    descend(in, "often", 1);
    descend(in, "seldom", 2);
    average(in, 0.5);
    reel_write(in->ctx, "mean.average_begun", &(float){1}, sizeof(float));
    run_times(scene_compile(in, NULL), 4);
    assert_variable(in, "mean.often", -2.125F);
    assert_variable(in, "mean.seldom", -0.5F);
}

static void an_overflow_leaves_the_average_alone(void **state)
{
    scene *in = *state;
    reel_tensor *y = reel_matmul(GIVEN(in, INFINITY), weight(in, "w", REEL_F32));
    reel_minimize(y, reel_sgd(reel_scalar(in->tape, 1), NULL), NULL);
    average(in, 0.5);
    reel_write(in->ctx, "mean.average_begun", &(float){1}, sizeof(float));
    reel_run(scene_compile(in, &(reel_compile_options){.precision = REEL_F16}));
    assert_variable(in, "mean.w", 0);
}

static void small_moves_add_up_in_16_bits(void **state)
{
    scene *in = *state;
    reel_tensor *narrow[] = {weight(in, "bf16", REEL_BF16), weight(in, "f16", REEL_F16)};
    average(in, 0.999);
    reel_fill_(narrow[0], 2);
    reel_fill_(narrow[1], 2);
    run_times(scene_compile(in, NULL), 694); /* 0.999^693 is 0.4999 */
    in->tape = reel_tape_new(in->ctx);
    EXPECT(in, reel_variable(in->tape, "mean.bf16"), 1.5F);
    EXPECT(in, reel_variable(in->tape, "mean.f16"), 1.5F);
    scene_check(in);
}

static void the_models_state_is_copied_and_no_optimizers(void **state)
{
    scene *in = *state;
    reel_tensor *x = reel_unsqueeze(GIVEN(in, 8, 12), 1);
    reel_tensor *y = reel_nn_batch_norm(x, "norm", &(reel_norm_options){.momentum = 0.5});
    reel_tensor *loss = reel_sum_all(reel_dropout(y, 0.5));
    reel_add_(reel_state(in->tape, "seen", REEL_I64, REEL_SCALAR, reel_init_constant(0)),
              reel_int(in->tape, 2));
    reel_add_(reel_state(in->tape, "moment", REEL_F32, REEL_SHAPE(1), reel_init_constant(0)),
              reel_grad(loss, reel_variable(in->tape, "norm.bias")));
    reel_minimize(loss, reel_adamw(reel_scalar(in->tape, 0), NULL), NULL);
    int before = reel_variable_count(in->ctx);
    average(in, 0.9);
    /* The weight and the bias with their flags, two statistics, "seen" and "average_begun". */
    assert_int_equal(reel_variable_count(in->ctx), before + 8);
    run_times(scene_compile(in, NULL), 2);
    assert_variable(in, "mean.norm.running_mean", 7.5F);
    assert_variable(in, "mean.norm.running_var", 6.25F);
    int64_t seen = 0;
    reel_read(in->ctx, "mean.seen", &seen, sizeof seen);
    assert_int_equal(seen, 4);
}

static void a_teacher_keeps_the_state_that_it_writes(void **state)
{
    scene *in = *state;
    const reel_init zero = reel_init_constant(0);
    reel_add_(reel_state(in->tape, "carry", REEL_F32, REEL_SHAPE(2), zero),
              weight(in, "w", REEL_F32));
    reel_add_(reel_state(in->tape, "mean.carry", REEL_F32, REEL_SHAPE(1), zero), GIVEN(in, 100));
    average(in, 0.5);
    run_times(scene_compile(in, NULL), 2);
    assert_variable(in, "mean.carry", 200);
}

/* One update of "body", and of "head" too unless that is NULL. */
static reel_step *averaged_update(scene *in, const char *head)
{
    in->tape = reel_tape_new(in->ctx);
    descend(in, "body", 1);
    if (head)
        weight(in, head, REEL_F32);
    average(in, 0.5);
    return scene_compile(in, &(reel_compile_options){.mode = REEL_EAGER});
}

static void a_parameter_that_joins_later_starts_as_a_copy(void **state)
{
    scene *in = *state;
    run_times(averaged_update(in, NULL), 1);
    run_times(averaged_update(in, "head"), 1);
    assert_variable(in, "mean.body", -0.5F);
    assert_variable(in, "mean.head", 1);
}

/* Such a file has only the prefix's flag, as those of release 1.0.0 have. */
static void a_file_of_parameters_begins_the_averages_that_it_holds(void **state)
{
    scene *in = *state;
    char *folder = test_folder_new(), path[4096];
    snprintf(path, sizeof path, "%s/averages.safetensors", folder);
    run_times(averaged_update(in, NULL), 1);
    reel_save(in->ctx, path, &(reel_file_options){.parameters_only = true});
    for (int loads_first = 0; loads_first < 2; loads_first++) {
        reel_close(in->ctx);
        in->ctx = test_open(0);
        reel_step *step = loads_first ? NULL : averaged_update(in, "head");
        reel_load(in->ctx, path, &(reel_file_options){.allow_missing = true});
        run_times(loads_first ? averaged_update(in, "head") : step, 1);
        assert_variable(in, "mean.body", -0.5F);
        assert_variable(in, "mean.head", 1);
    }
    test_folder_remove(folder);
}

static void the_flag_is_no_parameter_of_any_tape(void **state)
{
    scene *in = *state;
    weight(in, "w", REEL_F32);
    average(in, 0.5);
    assert_int_equal(reel_param_count(in->tape), 2);
    assert_string_equal(reel_name_of(reel_param_at(in->tape, 1)), "mean.w");
    reel_tape *other = reel_tape_new(in->ctx);
    assert_non_null(reel_variable(other, "mean.average_begun"));
    assert_int_equal(reel_param_count(other), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(an_average_moves_once_an_update),
        scene_test(an_average_recorded_before_the_update_does_too),
        scene_test(each_average_moves_with_its_own_optimizer),
        scene_test(an_overflow_leaves_the_average_alone),
        scene_test(small_moves_add_up_in_16_bits),
        scene_test(the_models_state_is_copied_and_no_optimizers),
        scene_test(a_teacher_keeps_the_state_that_it_writes),
        scene_test(a_parameter_that_joins_later_starts_as_a_copy),
        scene_test(a_file_of_parameters_begins_the_averages_that_it_holds),
        scene_test(the_flag_is_no_parameter_of_any_tape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
