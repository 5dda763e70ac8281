/* What an optimizer step does around its rule. tests/oracle compares the rules with PyTorch's. */
#include "tests/autograd/scene.h"

#include <math.h>

static reel_tensor *weight(const scene *in, const char *name)
{
    return reel_param(in->tape, name, REEL_F32, REEL_SHAPE(1), reel_init_constant(1));
}

static reel_tensor *fed(const scene *in, const char *name)
{
    return reel_input(in->tape, name, REEL_F32, REEL_SCALAR);
}

static void run_with(reel_step *step, const char *name, float value)
{
    reel_feed(step, name, &value, sizeof value);
    reel_run(step);
}

static reel_optimizer *plain_sgd(const scene *in, const char *params)
{
    return reel_sgd(reel_scalar(in->tape, 0.5), &(reel_sgd_options){.params = params});
}

static void the_rate_and_the_count_are_not_frozen_into_the_step(void **state)
{
    scene *in = *state;
    reel_tensor *loss = reel_add(weight(in, "sgd"), weight(in, "adamw"));
    reel_optimizer *sgd = reel_sgd(fed(in, "rate"), &(reel_sgd_options){.params = "sgd"});
    reel_tensor *before = reel_update_count(in->tape, NULL);
    reel_minimize(loss, reel_optimizer_join(sgd, reel_adamw(reel_scalar(in->tape, 0.1), NULL)),
                  NULL);
    reel_tensor *counts[] = {before, reel_update_count(in->tape, NULL)};
    reel_output(reel_cast(reel_stack(counts, 2, 0), REEL_F32), "counts");
    reel_step *step = scene_compile(in, NULL);
    const float rates[] = {0.5F, 0.25F, 0};
    const float after[] = {0.5F, 0.25F, 0.25F};
    for (int i = 0; i < 3; i++) {
        run_with(step, "rate", rates[i]);
        assert_variable(in, "sgd", after[i]);
        assert_variable(in, "adamw", 0.9F - 0.1F * (float)i);
        assert_output(in, step, "counts", (float)i, (float)i + 1);
    }
}

static void only_the_last_micro_step_updates(void **state)
{
    scene *in = *state;
    reel_optimizer *sgd = plain_sgd(in, NULL);
    reel_tensor *updated = reel_minimize_with(weight(in, "w"), fed(in, "slope"), sgd,
                                              &(reel_minimize_options){.accumulate = 4});
    reel_output(
        reel_stack((reel_tensor *[]){reel_cast(updated, REEL_F32), reel_grad_norm(sgd)}, 2, 0),
        "report");
    reel_step *step = scene_compile(in, NULL);
    for (int slope = 1; slope <= 3; slope++) {
        run_with(step, "slope", (float)slope);
        assert_output(in, step, "report", 0, 0);
        assert_variable(in, "w", 1);
    }
    run_with(step, "slope", 4);
    assert_output(in, step, "report", 1, 2.5F);
    assert_variable(in, "w", -0.25F);
    run_with(step, "slope", 1);
    reel_run_and_flush(step);
    assert_variable(in, "w", -0.75F);
}

static void f16_skips_an_overflow_and_adapts_its_scale(void **state)
{
    scene *in = *state;
    reel_tensor *w = reel_param(in->tape, "w", REEL_F32, REEL_SHAPE(1, 1), reel_init_constant(1));
    reel_tensor *y = reel_cast(reel_matmul(reel_unsqueeze(GIVEN(in, 1), 0), w), REEL_F32);
    reel_optimizer *sgd =
        reel_sgd(reel_scalar(in->tape, 0.5), &(reel_sgd_options){.momentum = 0.5});
    reel_output(reel_cast(reel_minimize(reel_mul(y, fed(in, "slope")), sgd, NULL), REEL_F32),
                "updated");
    reel_output(reel_mul_scalar(reel_grad_norm(sgd), 0x1p30), "norm");
    reel_step *step = scene_compile(in, &(reel_compile_options){.precision = REEL_F16});

    run_with(step, "slope", 1); /* 65536 is just beyond f16 */
    assert_output(in, step, "updated", 0);
    assert_variable(in, "w", 1);
    assert_variable(in, "optimizer.w.momentum_buffer", 0);
    assert_variable(in, "optimizer.loss_scale", 32768);
    run_with(step, "slope", 1);
    assert_output(in, step, "updated", 1);
    assert_variable(in, "w", 0.5F);

    reel_write(in->ctx, "optimizer.loss_scale_streak", &(int64_t){1999}, sizeof(int64_t));
    run_with(step, "slope", 0x1p-30F); /* which unscaled would be zero in f16 */
    assert_output(in, step, "norm", 1);
    assert_variable(in, "optimizer.loss_scale", 65536);
    int64_t count = 0;
    reel_read(in->ctx, "optimizer.count", &count, sizeof count);
    assert_int_equal(count, 2);
}

/* The generator's loss reads the critic as just updated, and no gradient looks into that update. */
static void two_losses_train_in_turn_on_one_tape(void **state)
{
    scene *in = *state;
    reel_tensor *generator = weight(in, "generator");
    reel_tensor *critic = weight(in, "critic");
    reel_minimize(reel_mul(critic, generator), plain_sgd(in, "critic"),
                  &(reel_minimize_options){.name = "d"});
    reel_minimize(reel_neg(reel_mul(critic, generator)), plain_sgd(in, "gen*"),
                  &(reel_minimize_options){.name = "g"});
    reel_run(scene_compile(in, NULL));
    assert_variable(in, "critic", 0.5F);
    assert_variable(in, "generator", 1.25F);
}

static void an_optimizer_can_step_twice_in_one_run(void **state)
{
    scene *in = *state;
    reel_optimizer *sgd = reel_sgd(reel_scalar(in->tape, 0.25), NULL);
    for (int i = 0; i < 2; i++)
        reel_minimize(reel_square(weight(in, "w")), sgd, NULL);
    reel_run(scene_compile(in, NULL));
    assert_variable(in, "w", 0.25F);
}

static void a_teacher_follows_the_student_and_is_not_trained(void **state)
{
    scene *in = *state;
    reel_tensor *student = weight(in, "w");
    reel_average_params(in->tape, "teacher", reel_scalar(in->tape, 0.75));
    reel_scope_begin(in->tape, "teacher");
    reel_tensor *teacher = weight(in, "w");
    reel_scope_end(in->tape);
    reel_minimize(reel_mul(student, teacher), plain_sgd(in, NULL), NULL);
    reel_step *step = scene_compile(in, NULL);
    reel_run(step);
    assert_variable(in, "teacher.w", 1);
    reel_run(step);
    assert_variable(in, "teacher.w", 0.875F);
    assert_variable(in, "w", 0.0625F);
}

static void averages_come_back_from_a_file_of_parameters(void **state)
{
    scene *in = *state;
    weight(in, "w");
    reel_average_params(in->tape, "mean", reel_scalar(in->tape, 0.75));
    reel_step *step = scene_compile(in, NULL);
    reel_tensor_info flag;
    reel_describe_variable(in->ctx, "mean.average_begun", &flag);
    assert_true(flag.parameter);
    reel_write(in->ctx, "mean.average_begun", &(float){1}, sizeof(float));
    reel_write(in->ctx, "mean.w", &(float){5}, sizeof(float));
    reel_run(step);
    assert_variable(in, "mean.w", 4);
}

static void a_clipped_weight_still_trains(void **state)
{
    scene *in = *state;
    reel_tensor *w = weight(in, "w");
    reel_copy_(w, reel_clamp(w, -0.5, 0.5));
    reel_minimize(reel_mul_scalar(reel_square(w), 0.25), plain_sgd(in, NULL), NULL);
    reel_run(scene_compile(in, NULL));
    assert_variable(in, "w", 0.375F);
}

static void an_accumulation_may_change_its_precision(void **state)
{
    scene *in = *state;
    reel_minimize_with(weight(in, "w"), fed(in, "slope"), plain_sgd(in, NULL),
                       &(reel_minimize_options){.accumulate = 2});
    run_with(scene_compile(in, &(reel_compile_options){.precision = REEL_F16}), "slope", 0.25F);
    run_with(scene_compile(in, NULL), "slope", 0.75F);
    assert_variable(in, "w", 0.75F);
}

static void mistakes_are_named(void **state)
{
    scene *in = *state;
    reel_tensor *rate = reel_scalar(in->tape, 1);
    reel_tensor *loss = reel_mul(weight(in, "used"), reel_detach(weight(in, "unused")));
    assert_null(
        reel_minimize(loss, plain_sgd(in, "unused"), &(reel_minimize_options){.name = "a"}));
    assert_fails_with(in->ctx, "sgd: \"unused\" matches no parameter that the loss uses");
    assert_null(reel_minimize(loss, plain_sgd(in, NULL),
                              &(reel_minimize_options){.name = "b", .frozen = "x*"}));
    assert_fails_with(in->ctx, "frozen: \"x*\" matches no parameter");
    assert_null(reel_minimize(loss, reel_muon(rate, NULL), &(reel_minimize_options){.name = "c"}));
    assert_fails_with(in->ctx, "no parameter that the optimizer takes");
    assert_null(reel_minimize(GIVEN(in, 1, 2), plain_sgd(in, NULL), NULL));
    assert_fails_with(in->ctx, "the loss is f32[2]");
    assert_null(reel_adamw(rate, &(reel_adamw_options){.beta2 = 1}));
    assert_fails_with(in->ctx, "adamw: beta2 is 1");
    assert_null(reel_adamw(rate, &(reel_adamw_options){.eps = NAN}));
    assert_fails_with(in->ctx, "adamw: eps is");
    assert_non_null(reel_minimize(loss, plain_sgd(in, NULL), NULL));
    assert_null(reel_minimize(loss, plain_sgd(in, NULL), NULL));
    assert_fails_with(in->ctx, "already has an update named \"optimizer\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(the_rate_and_the_count_are_not_frozen_into_the_step),
        scene_test(only_the_last_micro_step_updates),
        scene_test(f16_skips_an_overflow_and_adapts_its_scale),
        scene_test(two_losses_train_in_turn_on_one_tape),
        scene_test(an_optimizer_can_step_twice_in_one_run),
        scene_test(a_teacher_follows_the_student_and_is_not_trained),
        scene_test(averages_come_back_from_a_file_of_parameters),
        scene_test(a_clipped_weight_still_trains),
        scene_test(an_accumulation_may_change_its_precision),
        scene_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
