/* Mistakes that would give a wrong result without a word are refused, or pointed out. */
#include "tests/support/support.h"

#include <pthread.h>
#include <string.h>

typedef struct {
    reel_context *ctx;
    reel_tape *tape;
    int warnings;
    char warning[512];
    void *(*intrude)(void *); /* runs on a thread of its own, while a warning is being given */
    reel_step *step;
    bool refused;
} bench;

static void note_warning(reel_log_level level, const char *message, void *user)
{
    bench *on = user;
    pthread_t thread;
    if (level != REEL_LOG_WARNING)
        return;
    on->warnings++;
    snprintf(on->warning, sizeof on->warning, "%s", message);
    if (on->intrude && pthread_create(&thread, NULL, on->intrude, on) == 0)
        pthread_join(thread, NULL);
}

static int set_up(void **state)
{
    bench *on = *state = test_calloc(1, sizeof *on);
    on->ctx = reel_open(&(reel_options){.device = "cpu", .log = note_warning, .log_user = on});
    on->tape = reel_tape_new(on->ctx);
    return 0;
}

static int tear_down(void **state)
{
    reel_close(((bench *)*state)->ctx);
    test_free(*state);
    return 0;
}

static const reel_compile_options eager = {.mode = REEL_EAGER};

static reel_tensor *weight(reel_tape *tape, const char *name)
{
    return reel_param(tape, name, REEL_F32, REEL_SCALAR, reel_init_constant(1));
}

static reel_step *trainer(reel_context *ctx, const char *head, const reel_minimize_options *options)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_minimize(reel_mul(weight(tape, "body"), weight(tape, head)),
                  reel_sgd(reel_scalar(tape, 0.5), NULL), options);
    return reel_compile(tape, &eager);
}

static reel_step *evaluator(reel_context *ctx, const char *head)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_output(reel_mul(weight(tape, "body"), weight(tape, head)), "y");
    return reel_compile(tape, &eager);
}

static void a_misspelt_layer_is_pointed_out_once(void **state)
{
    bench *on = *state;
    reel_run(evaluator(on->ctx, "head"));
    reel_step *training = trainer(on->ctx, "head", &(reel_minimize_options){.frozen = "body"});
    reel_run(evaluator(on->ctx, "head"));
    reel_run(training);
    reel_step *filled_in = evaluator(on->ctx, "other");
    reel_write(on->ctx, "other", &(float){2}, sizeof(float));
    reel_run(filled_in);
    assert_int_equal(on->warnings, 0);

    reel_step *misspelt = evaluator(on->ctx, "haed");
    reel_run(misspelt);
    reel_run(misspelt);
    assert_ok(on->ctx);
    assert_int_equal(on->warnings, 1);
    assert_non_null(strstr(on->warning, "nothing has trained or loaded the parameter \"haed\","));
}

static void an_accumulation_that_changes_its_parameters_is_pointed_out(void **state)
{
    bench *on = *state;
    const reel_minimize_options in_two = {.accumulate = 2};
    reel_step *steps[] = {trainer(on->ctx, "a", &in_two), trainer(on->ctx, "a", &in_two),
                          trainer(on->ctx, "b", &in_two)};
    const int order[] = {0, 1, 2, 2, 0, 2, 0, 2};
    for (int run = 0; run < 8; run++) {
        reel_run(steps[order[run]]);
        assert_int_equal(on->warnings, run >= 5);
    }
    assert_non_null(strstr(on->warning, "a step with other parameters began"));
}

static void *run_too(void *data)
{
    bench *on = data;
    on->refused = reel_run(on->step) == REEL_INVALID && reel_error(on->ctx);
    return NULL;
}

static void *record_too(void *data)
{
    bench *on = data;
    on->refused = !reel_scalar(on->tape, 1) && reel_error(on->ctx);
    return NULL;
}

static void *close_too(void *data)
{
    bench *on = data;
    reel_close(on->ctx);
    on->refused = reel_error_status(on->ctx) == REEL_INVALID;
    return NULL;
}

static void a_second_thread_is_refused(void **state)
{
    bench *on = *state;
    on->step = trainer(on->ctx, "head", NULL);
    void *(*const intruders[])(void *) = {run_too, record_too, close_too};
    for (int i = 0; i < 3; i++) {
        on->refused = false;
        on->intrude = intruders[i];
        reel_run(evaluator(on->ctx, "misspelt"));
        assert_true(on->refused);
        assert_int_equal(reel_run(on->step), REEL_INVALID);
        assert_fails_with(on->ctx, "two threads used one context");
    }

    /* Threads may take turns. */
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_too, on), 0);
    pthread_join(thread, NULL);
    assert_ok(on->ctx);
}

static void an_input_that_forward_has_read_cannot_change(void **state)
{
    bench *on = *state;
    static _Alignas(256) float bound[4];
    reel_tensor *w = weight(on->tape, "w");
    reel_tensor *y = reel_add(reel_input(on->tape, "x", REEL_F32, REEL_SCALAR), w);
    reel_output(y, "y");
    reel_output(reel_grad(y, w), "dw"); /* which does not read x */
    reel_step *step = reel_compile(
        on->tape, &(reel_compile_options){.mode = REEL_EAGER, .separate_phases = true});
    reel_feed(step, "x", bound, sizeof(float));
    for (int way = 0; way < 3; way++) {
        reel_run_phase(step, REEL_FORWARD);
        if (way == 0)
            reel_feed(step, "x", bound, sizeof(float));
        else if (way == 1)
            reel_input_pointer(step, "x");
        else
            reel_bind_input(step, "x", bound, sizeof bound);
        assert_ok(on->ctx);
        reel_run_phase(step, REEL_BACKWARD);
        assert_fails_with(on->ctx, "\"x\" was fed between two phases");
    }
    reel_run_phase(step, REEL_FORWARD);
    assert_int_equal(reel_run_phase(step, REEL_BACKWARD), REEL_OK);
}

/* With no tensor, reel_cat has no context to tell, so whatever meets its NULL does. */
static void a_cat_of_nothing_is_reported_where_it_ends_up(void **state)
{
    bench *on = *state;
    reel_tensor *x = reel_input(on->tape, "x", REEL_F32, REEL_SCALAR);
    reel_tensor *nothing = reel_relu(reel_cat(&x, 0, 0));
    assert_int_equal(reel_output(nothing, "y"), REEL_INVALID);
    assert_null(reel_compile(on->tape, NULL));
    assert_fails_with(on->ctx, "the tape has no output and writes no variable");
    assert_null(reel_minimize(nothing, reel_sgd(x, NULL), NULL));
    assert_fails_with(on->ctx, "minimize: the loss is NULL");
    assert_null(reel_index(nothing, &x, 1));
    assert_fails_with(on->ctx, "operand 0 is NULL");
    assert_null(reel_custom_grad(nothing, &x, 1, NULL, NULL));
    assert_fails_with(on->ctx, "custom_grad: y is NULL");

    reel_tape *declarations = reel_tape_new(on->ctx);
    reel_nn_linear(reel_input(declarations, "x", REEL_F32, REEL_SHAPE(1)), "layer", 1, NULL);
    assert_non_null(reel_compile(declarations, &eager));
}

static reel_tensor *two_largest(reel_tensor *x, int axis)
{
    return reel_topk(x, axis, 2).values;
}

static reel_tensor *any_position(reel_tensor *x, int axis)
{
    return reel_randint(reel_tape_of(x), REEL_SHAPE(1), reel_size(x, axis));
}

static void nothing_is_chosen_from_too_few(void **state)
{
    bench *on = *state;
    const struct {
        reel_tensor *(*op)(reel_tensor *, int);
        int least;
        const char *name;
    } choices[] = {{reel_argmax, 1, "argmax"}, {reel_argmin, 1, "argmin"},
                   {reel_max, 1, "max"},       {reel_min, 1, "min"},
                   {two_largest, 2, "topk"},   {any_position, 1, "randint"}};
    for (int i = 0; i < 12; i++) {
        reel_tape *tape = reel_tape_new(on->ctx);
        reel_output(choices[i / 2].op(reel_arange(tape, reel_dim(tape, "n", 4)), 0), "chosen");
        reel_step *step = reel_compile(tape, i % 2 ? &eager : NULL);
        reel_resize(step, "n", choices[i / 2].least);
        reel_run(step);
        assert_int_equal(reel_wait(on->ctx), REEL_OK);
        reel_resize(step, "n", choices[i / 2].least - 1);
        reel_run(step);
        reel_wait(on->ctx);
        assert_fails_with(on->ctx, choices[i / 2].name);
    }
}

#define bench_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(a_misspelt_layer_is_pointed_out_once),
        bench_test(an_accumulation_that_changes_its_parameters_is_pointed_out),
        bench_test(a_second_thread_is_refused),
        bench_test(an_input_that_forward_has_read_cannot_change),
        bench_test(a_cat_of_nothing_is_reported_where_it_ends_up),
        bench_test(nothing_is_chosen_from_too_few),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
