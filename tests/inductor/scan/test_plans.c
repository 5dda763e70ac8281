/* What scans come to on an H100: the launches of a step, and what has left the loop. */
#include "runtime/step/step.h"
#include "tests/support/programs.h"

#include <string.h>

typedef struct {
    int loops, residents, in_steps, outside, kernels, head_starts;
    double flops_in_a_step;
} tally;

/* A multiprocessor can keep one row, so this many are too many. */
enum { FEW_ROWS = 64, MANY_ROWS = 192 };

static reel_step *compile(reel_tensor *(*model)(reel_tensor *x), int64_t length, int64_t rows)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(length, rows, 1024));
    reel_minimize(reel_mean_all(reel_square(model(x))), reel_sgd(reel_scalar(tape, 1), NULL), NULL);
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.precision = REEL_BF16, .target = "sm_90"});
    assert_ok(ctx);
    assert_compiled_without_races(step);
    return step;
}

static void plan_and_compile(reel_tensor *(*model)(reel_tensor *x), int64_t rows,
                             const char *template)
{
    reel_step *step = compile(model, 128, rows);
    const program *code = step->compiled.variants.items[0]->program;
    kernel_list chosen = {0};
    FOR_EACH (each, code->kernels)
        if (strstr((*each)->source, template))
            LIST_PUSH(&step->memory, chosen, *each);
    assert_int_equal(chosen.count, 2);
    assert_nvrtc_compiles(&code->target, &chosen);
    reel_close(step->context);
}

static tally plan(reel_tensor *(*model)(reel_tensor *x), int64_t length, int64_t rows)
{
    reel_step *step = compile(model, length, rows);
    const program *code = step->compiled.variants.items[0]->program;
    tally found = {.kernels = code->kernels.count};
    FOR_EACH (each, code->launches) {
        const launch_loop *loop = (*each)->loop;
        found.loops += loop != NULL;
        found.residents += strstr(launch_name(*each), "scan_resident") != NULL;
        found.outside += loop == NULL;
        for (int i = 0; loop && i < loop->launches.count; i++) {
            const launch *inner = loop->launches.items[i];
            found.in_steps++;
            found.flops_in_a_step += inner->flops;
            found.head_starts += strstr(inner->kernel->source, "head_start") != NULL;
        }
    }
    reel_close(step->context);
    return found;
}

static reel_tensor *lstm(reel_tensor *x)
{
    return reel_nn_lstm(x, "lstm", 1024, NULL).output;
}

static reel_tensor *gru(reel_tensor *x)
{
    return reel_nn_gru(x, "gru", 1024, NULL).output;
}

static void normed_cell(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index, (void)user;
    reel_tensor *sum = reel_add(reel_nn_linear(step->carries[0], "w", 1024, NULL), step->inputs[0]);
    step->carries[0] = step->outputs[0] = reel_dropout(reel_nn_layer_norm(sum, "norm", NULL), 0.1);
}

static reel_tensor *normed(reel_tensor *x)
{
    reel_scan_values values = {.carries = {reel_select(x, 0, 0)}, .inputs = {x}};
    reel_scan(&values, normed_cell, NULL, NULL);
    return values.outputs[0];
}

static void a_cell_of_few_rows_is_one_kernel_each_way(void **state)
{
    (void)state;
    const tally found[] = {plan(gru, 128, FEW_ROWS), plan(lstm, 4096, 1), plan(normed, 128, 50)};
    for (int i = 0; i < COUNT_OF(found); i++) {
        assert_int_equal(found[i].loops, 0);
        assert_int_equal(found[i].residents, 2);
    }
}

/* In each direction: the product with the state, and one kernel for all the rest. */
static void a_recurrent_step_has_two_launches_each_way(void **state)
{
    (void)state;
    const tally found[] = {plan(gru, 128, MANY_ROWS), plan(lstm, 128, MANY_ROWS)};
    for (int i = 0; i < COUNT_OF(found); i++) {
        assert_int_equal(found[i].loops, 2);
        assert_int_equal(found[i].in_steps, 4);
        assert_int_equal(found[i].head_starts, 2);
        assert_true(found[i].flops_in_a_step == 2 * (2.0 * MANY_ROWS * 1024 * 1024 * (3 + i)));
    }
}

static void the_program_does_not_grow_with_the_length(void **state)
{
    (void)state;
    const tally shorter = plan(lstm, 128, MANY_ROWS), longer = plan(lstm, 4096, MANY_ROWS);
    assert_int_equal(longer.in_steps, shorter.in_steps);
    assert_in_range(longer.outside, 1, shorter.outside + 2);
    assert_in_range(longer.kernels, 1, shorter.kernels + 2);
}

/* Both products are work for all steps at once, which leaves a pointwise recurrence. */
static void gated_average(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index, (void)user;
    reel_tensor *parts[2];
    reel_chunk(reel_nn_linear(step->inputs[0], "in", 2048, NULL), -1, 2, parts);
    step->carries[0] = reel_lerp(step->carries[0], parts[0], reel_sigmoid(parts[1]));
    step->outputs[0] = reel_nn_linear(step->carries[0], "out", 8, NULL);
}

static reel_tensor *linear_recurrence(reel_tensor *x)
{
    reel_scan_values values = {.carries = {reel_select(x, 0, 0)}, .inputs = {x}};
    reel_scan(&values, gated_average, NULL, NULL);
    return values.outputs[0];
}

static void a_pointwise_recurrence_needs_no_loop(void **state)
{
    (void)state;
    assert_int_equal(plan(linear_recurrence, 128, FEW_ROWS).loops, 0);
}

static void the_kernels_of_scans_compile(void **state)
{
    (void)state;
    skip_without_nvrtc();
    plan_and_compile(lstm, FEW_ROWS, "scan_resident");
    plan_and_compile(lstm, MANY_ROWS, "head_start");
    plan_and_compile(linear_recurrence, FEW_ROWS, "scan_pointwise");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cell_of_few_rows_is_one_kernel_each_way),
        cmocka_unit_test(a_recurrent_step_has_two_launches_each_way),
        cmocka_unit_test(the_program_does_not_grow_with_the_length),
        cmocka_unit_test(a_pointwise_recurrence_needs_no_loop),
        cmocka_unit_test(the_kernels_of_scans_compile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
