/* State that belongs to a parameter, or to one optimizer, is not shared with the others. With a
 * constant gradient, Adam moves a weight by its learning rate in every update, as in PyTorch. */
#include "tests/autograd/scene.h"

#include <string.h>

static reel_tensor *weight(reel_tape *tape, const char *name)
{
    return reel_param(tape, name, REEL_F32, REEL_SHAPE(1), reel_init_constant(0));
}

static reel_optimizer *adam(reel_tape *tape)
{
    return reel_adam(reel_scalar(tape, 0.125), NULL);
}

static void subtract_count(const reel_update *update, void *user)
{
    (void)user;
    reel_sub_(update->param, update->count);
}

static reel_optimizer *counting(reel_tape *tape)
{
    return reel_custom_optimizer(tape, subtract_count, NULL);
}

typedef reel_optimizer *optimizer_maker(reel_tape *tape);

static reel_step *trainer(reel_context *ctx, optimizer_maker *make, const char *frozen,
                          int accumulate)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *body = weight(tape, "body");
    reel_minimize(reel_add(body, weight(tape, "head")), make(tape),
                  &(reel_minimize_options){.frozen = frozen, .accumulate = accumulate});
    return reel_compile(tape, NULL);
}

static void run_times(reel_step *step, int times)
{
    for (int i = 0; i < times; i++)
        assert_int_equal(reel_run(step), REEL_OK);
}

static int64_t read_count(reel_context *ctx, const char *name)
{
    int64_t count = -1;
    reel_read(ctx, name, &count, sizeof count);
    assert_ok(ctx);
    return count;
}

static void write_count(reel_context *ctx, const char *name, int64_t count)
{
    reel_write(ctx, name, &count, sizeof count);
}

static void a_parameter_unfrozen_late_starts_at_its_first_update(void **state)
{
    scene *in = *state;
    run_times(trainer(in->ctx, adam, "body", 1), 16);
    run_times(trainer(in->ctx, adam, NULL, 1), 4);
    assert_variable(in, "body", -0.5F);
    assert_variable(in, "head", -2.5F);
    assert_int_equal(read_count(in->ctx, "optimizer.count"), 20);
    assert_int_equal(read_count(in->ctx, "optimizer.body.update_count"), 4);
}

static void a_count_stands_still_while_its_parameter_is_frozen(void **state)
{
    scene *in = *state;
    reel_step *everything = trainer(in->ctx, counting, NULL, 1);
    reel_step *head_only = trainer(in->ctx, counting, "body", 1);
    run_times(everything, 2);
    run_times(head_only, 3);
    run_times(everything, 1);
    assert_variable(in, "body", -(1 + 2 + 3));
    assert_variable(in, "head", -(1 + 2 + 3 + 4 + 5 + 6));
    EXPECT(in, reel_variable(in->tape, "optimizer.head.update_count"), 6);
    scene_check(in);
}

static void an_actor_and_a_critic_accumulate_and_count_apart(void **state)
{
    scene *in = *state;
    reel_step *actor = trainer(in->ctx, adam, "body", 2);
    reel_step *critic = trainer(in->ctx, adam, "head", 2);
    for (int i = 0; i < 4; i++) {
        run_times(actor, 1);
        run_times(critic, 3);
    }
    assert_variable(in, "head", -0.25F);
    assert_variable(in, "body", -0.75F);
}

static reel_step *in_f16(reel_context *ctx, const char *name, double slope)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *y = reel_matmul(reel_full(tape, REEL_F32, REEL_SHAPE(1), 1), weight(tape, name));
    reel_minimize(reel_mul_scalar(reel_cast(y, REEL_F32), slope), adam(tape), NULL);
    return reel_compile(tape, &(reel_compile_options){.precision = REEL_F16});
}

static void an_overflow_touches_only_its_own_optimizer(void **state)
{
    scene *in = *state;
    reel_step *actor = in_f16(in->ctx, "actor", 0.25);
    run_times(in_f16(in->ctx, "critic", 2), 3); /* the first two overflow */
    run_times(actor, 1);
    assert_variable(in, "optimizer.loss_scale", 65536);
    assert_variable(in, "optimizer.critic.loss_scale", 16384);
    assert_variable(in, "actor", -0.125F);
    assert_variable(in, "critic", -0.125F);
}

static void only_the_update_phase_counts(void **state)
{
    scene *in = *state;
    reel_minimize(weight(in->tape, "w"), reel_sgd(reel_scalar(in->tape, 1), NULL), NULL);
    reel_step *step = scene_compile(in, &(reel_compile_options){.separate_phases = true});
    const reel_phase phases[] = {REEL_FORWARD, REEL_FORWARD, REEL_BACKWARD, REEL_UPDATE};
    for (int i = 0; i < 4; i++) {
        reel_run_phase(step, phases[i]);
        assert_int_equal(read_count(in->ctx, "optimizer.count"), i == 3);
    }
}

static void keep_warning(reel_log_level level, const char *message, void *kept)
{
    if (level == REEL_LOG_WARNING)
        snprintf(kept, 256, "%s", message);
}

static void a_schedule_that_two_optimizers_advance_is_pointed_out(void **state)
{
    (void)state;
    char warning[256] = "";
    reel_context *ctx =
        reel_open(&(reel_options){.device = "cpu", .log = keep_warning, .log_user = warning});
    const char *trained[] = {"actor", "actor", "critic"};
    for (int i = 0; i < 3; i++) {
        assert_string_equal(warning, "");
        reel_tape *tape = reel_tape_new(ctx);
        reel_tensor *rate = reel_schedule_linear(reel_update_count(tape, NULL), 1, 10, NULL);
        reel_minimize(weight(tape, trained[i]), reel_sgd(rate, NULL), NULL);
    }
    assert_non_null(strstr(warning, "share the name \"optimizer\""));
    reel_close(ctx);
}

static void writing_the_shared_count_sets_those_that_kept_pace(void **state)
{
    scene *in = *state;
    run_times(trainer(in->ctx, adam, "body", 1), 2);
    run_times(trainer(in->ctx, adam, NULL, 1), 1);
    write_count(in->ctx, "optimizer.count", 50);
    assert_int_equal(read_count(in->ctx, "optimizer.head.update_count"), 50);
    assert_int_equal(read_count(in->ctx, "optimizer.body.update_count"), 1);
    write_count(in->ctx, "optimizer.count", 0);
    assert_int_equal(read_count(in->ctx, "optimizer.body.update_count"), 0);
}

/* Trains the head 3 times, and resumes with both, loading before and after recording. */
static void check_resumed_counts(scene *in, optimizer_maker *make, const char *saved, int64_t body)
{
    char *folder = test_folder_new();
    char path[512];
    snprintf(path, sizeof path, "%s/saved", folder);
    run_times(trainer(in->ctx, make, "body", 1), 3);
    reel_save(in->ctx, path, &(reel_file_options){.only = saved});
    for (int load_first = 0; load_first < 2; load_first++) {
        reel_context *ctx = test_open(1);
        reel_step *step = load_first ? NULL : trainer(ctx, make, NULL, 1);
        reel_load(ctx, path, NULL);
        run_times(step ? step : trainer(ctx, make, NULL, 1), 1);
        assert_int_equal(read_count(ctx, "optimizer.head.update_count"), 4);
        assert_int_equal(read_count(ctx, "optimizer.body.update_count"), body);
        reel_close(ctx);
    }
    test_folder_remove(folder);
}

static const char without_own_counts[] = "body|head|optimizer.count|*.exp_avg*";

static void own_counts_come_back_from_a_checkpoint(void **state)
{
    check_resumed_counts(*state, counting, NULL, 1);
}

static void without_own_counts_the_moments_tell_who_was_trained(void **state)
{
    check_resumed_counts(*state, adam, without_own_counts, 1);
}

static void without_own_counts_or_state_all_were_trained(void **state)
{
    check_resumed_counts(*state, counting, without_own_counts, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_parameter_unfrozen_late_starts_at_its_first_update),
        scene_test(a_count_stands_still_while_its_parameter_is_frozen),
        scene_test(an_actor_and_a_critic_accumulate_and_count_apart),
        scene_test(an_overflow_touches_only_its_own_optimizer),
        scene_test(only_the_update_phase_counts),
        cmocka_unit_test(a_schedule_that_two_optimizers_advance_is_pointed_out),
        scene_test(writing_the_shared_count_sets_those_that_kept_pace),
        scene_test(own_counts_come_back_from_a_checkpoint),
        scene_test(without_own_counts_the_moments_tell_who_was_trained),
        scene_test(without_own_counts_or_state_all_were_trained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
