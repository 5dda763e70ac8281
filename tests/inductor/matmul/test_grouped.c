/* Grouped products, routing and expert layers against the interpreter. */
#include "tests/inductor/agreement.h"

#include "runtime/step/step.h"

#include <math.h>
#include <string.h>

#define SIZES(on, ...)                                                                             \
    reel_constant((on)->tape, REEL_I64,                                                            \
                  REEL_SHAPE(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),                  \
                  (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static reel_tensor *stack(recording *on, int64_t groups, int64_t rows, int64_t columns)
{
    return reel_mul_scalar(parameter(on, REEL_SHAPE(groups, rows, columns)), 0.125);
}

static reel_tensor *picked_rows(recording *on, int64_t rows, int64_t from, int64_t width)
{
    return reel_index_select(parameter(on, REEL_SHAPE(from, width)), 0,
                             some_indices(on, from, REEL_SHAPE(rows)));
}

static reel_tensor *counts_of(reel_tensor *choices, int64_t groups)
{
    return reel_squeeze(reel_sum(reel_one_hot(choices, groups), 0), 0);
}

/* Groups that are empty, that end on a tile's edge and beside it, and that hold every row. */
static void record_edges(recording *on)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(391, 72));
    reel_tensor *matrices = reel_transpose(stack(on, 7, 136, 72), 1, 2);
    expect_same(on, reel_grouped_matmul(x, matrices, SIZES(on, 0, 128, 1, 0, 199, 63, 0)));
    expect_same(on, reel_grouped_matmul(x, matrices, SIZES(on, 0, 0, 391, 0, 0, 0, 0)));
}

/* Both operands of the weights' gradient are gathered in turn. */
static void record_gathered(recording *on)
{
    const int64_t rows = test_on_gpu() ? 7000 : 600, wide = test_on_gpu() ? 584 : 200;
    reel_tensor *sizes = counts_of(some_indices(on, 5, REEL_SHAPE(rows)), 6);
    reel_tensor *hidden = reel_tanh(reel_grouped_matmul(
        picked_rows(on, rows, 170, 136), reel_transpose(stack(on, 6, wide, 136), 1, 2), sizes));
    reel_tensor *y =
        reel_grouped_matmul(hidden, reel_transpose(stack(on, 6, 136, wide), 1, 2), sizes);
    reel_tensor *zeros = reel_zeros(on->tape, on->dtype, REEL_SHAPE(90, 136));
    expect_same(on, reel_index_add(zeros, 0, some_indices(on, 90, REEL_SHAPE(rows)), y));
}

static void record_narrow(recording *on)
{
    expect_same(on, reel_grouped_matmul(picked_rows(on, 37, 50, 7), stack(on, 3, 7, 1),
                                        SIZES(on, 17, 0, 20)));
    if (!test_on_gpu()) /* where compiling is dear, and these are the same forms */
        expect_same(
            on, reel_grouped_matmul(picked_rows(on, 1, 4, 1), stack(on, 2, 1, 9), SIZES(on, 0, 1)));
}

static void record_run_time_rows(recording *on)
{
    const int64_t rows = dim_n(on, 150);
    reel_tensor *x = reel_slice(parameter(on, REEL_SHAPE(150, 40)), 0, 0, rows, 1);
    reel_tensor *sizes = counts_of(some_indices(on, 3, REEL_SHAPE(rows)), 3);
    expect_same(on, reel_grouped_matmul(reel_transpose(x, 0, 1), reel_sin(x), sizes));
}

static int64_t most_tokens(void)
{
    return test_on_gpu() ? 1900 : 100;
}

/* The choices are given, since rounding could tip a router's. */
static void record_experts(recording *on)
{
    const int64_t tokens = dim_n(on, most_tokens()), count = test_on_gpu() ? 37 : 5;
    const int64_t width = test_on_gpu() ? 128 : 32, hidden = test_on_gpu() ? 192 : 24;
    reel_tensor *x = reel_slice(parameter(on, REEL_SHAPE(most_tokens(), width)), 0, 0, tokens, 1);
    reel_tensor *experts = some_indices(on, count, REEL_SHAPE(tokens, 3));
    reel_tensor *weights = reel_sin(reel_slice(x, 1, 0, 3, 1));
    reel_tensor *gate_up = reel_mul_scalar(stack(on, count, 2 * hidden, width), 0.5);
    expect_same(on, reel_experts(x, experts, weights, gate_up, stack(on, count, width, hidden)));
}

/* Sums in another order round a few 16-bit results the other way. */
static void check_in(reel_dtype dtype, void (*record)(recording *on), agreement how)
{
    how.dtype = dtype;
    how.tolerance = dtype == REEL_F32 && !how.options.precision ? 1e-5 : 4e-3;
    check_agreement(record, how);
}

static void test_edges(void **state)
{
    (void)state;
    check_in(REEL_BF16, record_edges, (agreement){0});
}

static void test_rows_gathered_with_epilogues(void **state)
{
    (void)state;
    check_in(REEL_BF16, record_gathered, (agreement){0});
}

static void test_narrow_operands(void **state)
{
    (void)state;
    check_in(REEL_F16, record_narrow, (agreement){0});
}

static void test_run_time_rows(void **state)
{
    (void)state;
    check_in(REEL_F32, record_run_time_rows, (agreement){AT_SIZES(150, 0, 1)});
}

static void test_experts(void **state)
{
    (void)state;
    check_in(REEL_F32, record_experts,
             (agreement){AT_SIZES(most_tokens(), 0, 1),
                         .options = {.precision = REEL_BF16, .deterministic = true}});
}

/* Were only one operand masked, 0 times infinity would spoil the neighbours' sums. */
static void test_rows_of_other_groups_stay_out(void **state)
{
    (void)state;
    enum { ROWS = 300, SIDE = 256 };
    reel_context *ctx = test_open(0);
    recording on = {.tape = reel_tape_new(ctx)};
    reel_tensor *row = reel_unsqueeze(reel_arange(on.tape, ROWS), 1);
    reel_tensor *outside = reel_logical_or(reel_lt_scalar(row, 10), reel_ge_scalar(row, 210));
    reel_tensor *ones = reel_full(on.tape, REEL_BF16, REEL_SHAPE(ROWS, SIDE), 1);
    reel_tensor *x = reel_masked_fill(ones, outside, INFINITY);
    reel_tensor *sums = reel_grouped_matmul(reel_transpose(x, 0, 1), x, SIZES(&on, 10, 200, 90));
    reel_output(reel_sum_all(reel_eq_scalar(reel_select(sums, 0, 1), 200)), "right");
    reel_step *step = reel_compile(on.tape, NULL);
    int64_t right = 0;
    reel_run(step);
    reel_fetch(step, "right", &right, sizeof right);
    assert_ok(ctx);
    assert_int_equal(right, SIDE * SIDE);
    reel_close(ctx);
}

static void test_bad_sizes_are_errors(void **state)
{
    (void)state;
    const struct {
        int64_t sizes[3];
        const char *message;
    } cases[] = {{{5, -1, 6}, "negative or too large): index -1"},
                 {{INT64_MAX, INT64_MAX, 12}, "negative or too large"},
                 {{10, 10, 10}, "do not add up, by this much): index 20"},
                 {{1, 2, 3}, "do not add up, by this much): index -4"},
                 {{0, 10, 0}, NULL}};
    reel_context *ctx = test_open(0);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *y = reel_grouped_matmul(reel_rand(tape, REEL_F32, REEL_SHAPE(10, 8)),
                                         reel_rand(tape, REEL_F32, REEL_SHAPE(3, 8, 8)),
                                         reel_input(tape, "sizes", REEL_I64, REEL_SHAPE(3)));
    reel_output(y, "y");
    reel_step *step = reel_compile(tape, NULL);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        float values[10][8];
        reel_feed(step, "sizes", cases[i].sizes, sizeof cases[i].sizes);
        reel_run(step);
        reel_fetch(step, "y", values, sizeof values);
        if (cases[i].message)
            assert_fails_with(ctx, cases[i].message);
        else
            assert_ok(ctx);
    }
    reel_close(ctx);
}

static void test_misfits_are_refused(void **state)
{
    (void)state;
    static const char *const messages[] = {"a size for each", "inner sizes differ", "top",
                                           "[experts, 2 * hidden, width]", "[..., top]"};
    reel_context *ctx = test_open(0);
    for (int i = 0; i < COUNT_OF(messages); i++) {
        reel_tape *tape = reel_tape_new(ctx);
        reel_tensor *x = reel_zeros(tape, REEL_F32, REEL_SHAPE(6, 4));
        reel_tensor *down = reel_zeros(tape, REEL_F32, REEL_SHAPE(3, i == 1 ? 5 : 4, 4));
        reel_tensor *chosen = reel_zeros(tape, REEL_I64, REEL_SHAPE(6, i == 4 ? 2 : 4));
        if (i < 2)
            assert_null(
                reel_grouped_matmul(x, down, reel_zeros(tape, REEL_I64, REEL_SHAPE(2 + i))));
        else if (i == 2)
            assert_null(reel_nn_experts(x, "mlp", 3, 4, 8, NULL).output);
        else
            assert_null(reel_experts(x, chosen, x, down, down));
        assert_fails_with(ctx, messages[i]);
    }
    assert_null(reel_nn_experts(NULL, "mlp", 3, 2, 8, NULL).output);
    assert_null(reel_experts(NULL, NULL, NULL, NULL, NULL));
    assert_null(reel_grouped_matmul(NULL, NULL, NULL));
    reel_close(ctx);
}

/* Routing as users write it, with no custom gradient. Each style finds a sorted choice's token, and
 * brings the results back, in another way. */
enum { TOKENS = 64, TOP = 2, WIDTH = 64, STYLES = 3 };

static reel_tensor *route_by_hand(recording *on, int style, int64_t tokens)
{
    reel_tape *tape = on->tape;
    reel_tensor *x = parameter(on, REEL_SHAPE(tokens, WIDTH));
    reel_tensor *choices = some_indices(on, 4, REEL_SHAPE(tokens * TOP));
    reel_tensor *order = reel_sort(choices, 0, false).indices;
    reel_tensor *token =
        style == 1
            ? reel_gather(reel_repeat_interleave(reel_arange(tape, tokens), 0, TOP), 0, order)
            : reel_floor_divide(order, reel_int(tape, TOP));
    reel_tensor *rows = style == 2 ? reel_index_select(reel_repeat_interleave(x, 0, TOP), 0, order)
                                   : reel_index_select(x, 0, token);
    reel_tensor *y = reel_grouped_matmul(rows, stack(on, 4, WIDTH, WIDTH), counts_of(choices, 4));
    if (style == 1)
        return reel_index_add(reel_full_like(x, 0), 0, token, y);
    reel_tensor *numbers = reel_arange(tape, tokens * TOP);
    reel_tensor *back =
        style ? reel_sort(order, 0, false).indices : reel_scatter(numbers, 0, order, numbers);
    return reel_sum(reel_unflatten(reel_index_select(y, 0, back), 0, REEL_SHAPE(tokens, TOP)), 1);
}

static int count_launches(const program *planned, const char *stem, const char *code)
{
    int count = 0;
    FOR_EACH (each, planned->launches)
        count += strstr(launch_name(*each), stem) && strstr((*each)->kernel->source, code);
    return count;
}

static void test_routing_by_hand_scatters_only_its_order(void **state)
{
    (void)state;
    for (int style = 0; style < STYLES; style++) {
        reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
        recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_BF16};
        expect_same(&on, route_by_hand(&on, style, TOKENS));
        expect_parameter_gradients(&on);
        reel_step *step = reel_compile(
            on.tape, &(reel_compile_options){.target = "sm_90", .deterministic = true});
        assert_ok(ctx);
        const program *planned = step->compiled.variants.items[0]->program;
        assert_int_equal(count_launches(planned, "sort", ""), 1);
        assert_int_equal(count_launches(planned, "scatter", ""), 1);
        assert_int_equal(count_launches(planned, "scatter", "i64 element_stored"), 1);
        assert_int_equal(count_launches(planned, "grouped", ""), 3);
        assert_int_equal(count_launches(planned, "grouped", "_gathered = 1"), style == 1 ? 3 : 2);
        reel_close(ctx);
    }
}

/* The router's gradient is a sum along the rows of a product. */
static void test_the_gate_needs_no_pass_in_backward(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
    reel_tensor *x = parameter(&on, REEL_SHAPE(4096, 256));
    expect_same(&on, reel_experts(x, some_indices(&on, 8, REEL_SHAPE(4096, TOP)),
                                  parameter(&on, REEL_SHAPE(4096, TOP)), stack(&on, 8, 1024, 256),
                                  stack(&on, 8, 256, 512)));
    expect_parameter_gradients(&on);
    reel_step *step = reel_compile(on.tape, &(reel_compile_options){.target = "sm_90",
                                                                    .precision = REEL_BF16,
                                                                    .separate_phases = true});
    assert_ok(ctx);
    const program *planned = step->compiled.variants.items[0]->program;
    assert_int_equal(count_launches(planned, "grouped", "real_exp"), 1);
    assert_int_equal(count_launches(planned, "grouped", "store_total"), 1);
    assert_int_equal(count_launches(planned, "sort", ""), 1);
    reel_close(ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_edges),
        cmocka_unit_test(test_rows_gathered_with_epilogues),
        cmocka_unit_test(test_narrow_operands),
        cmocka_unit_test(test_run_time_rows),
        cmocka_unit_test(test_experts),
        cmocka_unit_test(test_rows_of_other_groups_stay_out),
        cmocka_unit_test(test_bad_sizes_are_errors),
        cmocka_unit_test(test_misfits_are_refused),
        cmocka_unit_test(test_the_gate_needs_no_pass_in_backward),
        cmocka_unit_test(test_routing_by_hand_scatters_only_its_order),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
