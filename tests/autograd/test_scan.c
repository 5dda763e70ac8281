/* What a scan records, and what it refuses. */
#include "tests/autograd/scene.h"

static void accumulate(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)user;
    step->carries[0] = reel_add(reel_mul_scalar(step->carries[0], 2), step->inputs[0]);
    step->outputs[0] = reel_add(step->carries[0], reel_mul_scalar(index, 100));
}

static void going_back_leaves_each_output_at_its_index(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2, 3);
    reel_scan_values values = {.carries = {reel_scalar(in->tape, 1)}, .inputs = {x}};
    assert_int_equal(reel_scan(&values, accumulate, NULL, &(reel_scan_options){.reverse = true}),
                     REEL_OK);
    EXPECT(in, values.carries[0], 25);
    EXPECT(in, values.outputs[0], 25, 112, 205);
    EXPECT(in, reel_grad(values.carries[0], x), 1, 2, 4);
    scene_check(in);
}

/* The second carry has an infinite slope, and no part in the loss. */
static void with_a_bystander(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index, (void)user;
    step->carries[0] = reel_add(step->carries[0], step->inputs[0]);
    step->carries[1] = reel_sqrt(reel_mul(step->carries[1], step->inputs[0]));
}

static void a_carry_outside_the_loss_adds_nothing_to_gradients(void **state)
{
    scene *in = *state;
    reel_tensor *x = GIVEN(in, 1, 2), *zero = reel_zeros(in->tape, REEL_F32, REEL_SCALAR);
    reel_scan_values values = {.carries = {zero, zero}, .inputs = {x}};
    reel_scan(&values, with_a_bystander, NULL, NULL);
    EXPECT(in, reel_grad(values.carries[0], x), 1, 1);
    scene_check(in);
}

static void draw(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)user;
    step->outputs[0] = reel_rand(reel_tape_of(index), REEL_F32, REEL_SHAPE(2));
}

static void draw_in_inner_scan(reel_scan_values *step, reel_tensor *index, void *user)
{
    reel_scan_values inner = {.carries = {index}};
    reel_scan(&inner, draw, user, &(reel_scan_options){.length = 3});
    step->outputs[0] = inner.outputs[0];
}

static void every_step_of_every_run_draws_anew(void **state)
{
    enum { RUNS = 2, EACH = 4 * 3 * 2 };
    scene *in = *state;
    reel_scan_values values = {.carries = {reel_scalar(in->tape, 0)}};
    reel_scan(&values, draw_in_inner_scan, NULL, &(reel_scan_options){.length = 4});
    reel_output(values.outputs[0], "draws");
    reel_step *step = scene_compile(in, NULL);
    float draws[RUNS * EACH];
    for (size_t run = 0; run < RUNS; run++) {
        reel_run(step);
        assert_int_equal(reel_fetch(step, "draws", &draws[run * EACH], EACH * sizeof(float)),
                         REEL_OK);
    }
    for (int i = 0; i < RUNS * EACH; i++)
        for (int earlier = 0; earlier < i; earlier++)
            assert_true(draws[i] != draws[earlier]);
}

typedef enum { RESHAPES, LOSES_A_CARRY, WRITES_OUTSIDE, ASKS_OUTSIDE, LEAKS } mistake;

typedef struct {
    mistake kind;
    reel_tensor *outside, *leaked;
} faulty;

static void make_mistake(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    faulty *how = user;
    reel_tensor *carry = how->leaked = step->carries[0];
    if (how->kind == RESHAPES)
        step->carries[0] = reel_add(carry, how->outside);
    else if (how->kind == LOSES_A_CARRY)
        step->carries[0] = NULL;
    else if (how->kind == WRITES_OUTSIDE)
        reel_add_(how->outside, carry);
    else if (how->kind == ASKS_OUTSIDE)
        step->outputs[0] = reel_grad(reel_sum_all(reel_mul(carry, how->outside)), how->outside);
}

static void a_body_that_breaks_the_rules_is_refused(void **state)
{
    static const char *const messages[] = {
        "carry 0 starts as f32[], but the body makes it f32[3]",
        "it has 1 carries, but the body gives 0",
        "cannot write to a variable or to a tensor from outside it",
        "a gradient must be by a value of the body",
        "a scan's body is used outside it",
    };
    scene *in = *state;
    for (mistake kind = RESHAPES; kind <= LEAKS; kind++) {
        reel_tape *tape = reel_tape_new(in->ctx);
        faulty how = {kind, .outside = reel_zeros(tape, REEL_F32, REEL_SHAPE(3))};
        reel_scan_values values = {.carries = {reel_scalar(tape, 0)}, .inputs = {how.outside}};
        assert_int_equal(reel_scan(&values, make_mistake, &how, NULL) == REEL_OK, kind == LEAKS);
        assert_int_equal(values.carries[0] != NULL, kind == LEAKS);
        reel_output(how.leaked, "leaked");
        assert_null(reel_compile(tape, NULL));
        assert_fails_with(in->ctx, messages[kind]);
    }
}

static void wrong_arguments_are_refused(void **state)
{
    scene *in = *state;
    reel_tensor *x = reel_zeros(in->tape, REEL_F32, REEL_SHAPE(4, 2, 3));
    reel_tensor *other = reel_zeros(in->tape, REEL_F32, REEL_SHAPE(5));
    assert_int_equal(reel_scan(NULL, accumulate, NULL, NULL), REEL_INVALID);
    reel_scan(&(reel_scan_values){.inputs = {x, other}}, accumulate, NULL, NULL);
    assert_fails_with(in->ctx, "scan(f32[5]): its length along axis 0 differs");
    reel_scan(&(reel_scan_values){.inputs = {x}}, accumulate, NULL,
              &(reel_scan_options){.axis = 3});
    assert_fails_with(in->ctx, "axis 3 is out of range");
    reel_scan(&(reel_scan_values){.inputs = {NULL, x}}, accumulate, NULL, NULL);
    assert_fails_with(in->ctx, "one of the inputs is NULL");
    assert_null(reel_nn_lstm(other, "a", 3, NULL).output);
    assert_fails_with(in->ctx, "x must be [time, batch, features]");
    assert_null(reel_nn_gru(x, "b", 3, &(reel_recurrent_options){.hidden = x}).output);
    assert_fails_with(in->ctx, "the first hidden state is f32[4,2,3], but it must be [1,2,3]");
    assert_null(reel_nn_gru(x, "c", 3, &(reel_recurrent_options){.lengths = other}).output);
    assert_fails_with(in->ctx, "the lengths must be integers, one for each sequence");
}

static void a_length_past_the_last_step_is_an_error(void **state)
{
    scene *in = *state;
    reel_tensor *x = reel_zeros(in->tape, REEL_F32, REEL_SHAPE(4, 2, 3));
    const reel_recurrent_options options = {.lengths = reel_cast(GIVEN(in, 4, 5), REEL_I32)};
    reel_output(reel_nn_gru(x, "gru", 3, &options).output, "output");
    reel_run(scene_compile(in, &(reel_compile_options){.mode = REEL_EAGER}));
    reel_wait(in->ctx);
    assert_fails_with(in->ctx, "lengths (which go from 0 to the number of steps): index 5");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(going_back_leaves_each_output_at_its_index),
        scene_test(a_carry_outside_the_loss_adds_nothing_to_gradients),
        scene_test(every_step_of_every_run_draws_anew),
        scene_test(a_body_that_breaks_the_rules_is_refused),
        scene_test(wrong_arguments_are_refused),
        scene_test(a_length_past_the_last_step_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
