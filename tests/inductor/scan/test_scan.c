/* Compiled scans against the interpreter, which runs the same bodies unrolled where it can. */
#include "autograd/tape.h"
#include "runtime/context/context.h"
#include "tests/inductor/agreement.h"

#include <math.h>
#include <string.h>

/* check_agreement gives only the context under test a log. */
static bool is_the_oracle(const recording *on)
{
    return !tape_context(on->tape)->options.log;
}

static void unroll(reel_scan_values *values, reel_scan_body *body, void *user,
                   reel_scan_options options)
{
    enum { LONGEST = 64 };
    const int length =
        (int)(values->inputs[0] ? reel_size(values->inputs[0], options.axis) : options.length);
    reel_tensor *outputs[REEL_MAX_SCANNED][LONGEST] = {{0}};
    for (int done = 0; done < length; done++) {
        const int index = options.reverse ? length - 1 - done : done;
        reel_scan_values step = *values;
        for (int i = 0; values->inputs[i]; i++)
            step.inputs[i] = reel_select(values->inputs[i], options.axis, index);
        body(&step, reel_int(reel_tape_of(values->carries[0]), index), user);
        for (int i = 0; i < REEL_MAX_SCANNED; i++) {
            values->carries[i] = step.carries[i];
            outputs[i][index] = step.outputs[i];
        }
    }
    for (int i = 0; outputs[i][0]; i++)
        values->outputs[i] = reel_stack(outputs[i], length, options.axis);
}

typedef struct {
    recording *on;
    reel_tensor *weights[3];
} closure;

static void scan(closure *with, reel_scan_values *values, reel_scan_body *body,
                 reel_scan_options options)
{
    if (is_the_oracle(with->on) && !with->on->n)
        unroll(values, body, with, options);
    else
        reel_scan(values, body, with, &options);
}

static void expect_scan(closure *with, reel_scan_values values, reel_scan_body *body,
                        reel_scan_options options)
{
    scan(with, &values, body, options);
    for (int i = 0; values.carries[i]; i++)
        expect_same(with->on, values.carries[i]);
    for (int i = 0; values.outputs[i]; i++)
        expect_same(with->on, values.outputs[i]);
}

static reel_tensor *small_weight(recording *on, int64_t rows, int64_t columns)
{
    return reel_mul_scalar(parameter(on, REEL_SHAPE(rows, columns)), 1 / sqrt((double)columns));
}

/* Two carries that swap, a gate that is broadcast, and the step's index. */
static void pointwise(reel_scan_values *step, reel_tensor *index, void *user)
{
    const closure *with = user;
    reel_tensor *next = reel_lerp(step->carries[1], step->inputs[0], reel_sigmoid(step->inputs[1]));
    step->carries[1] = step->carries[0];
    step->carries[0] = reel_tanh(reel_mul(next, with->weights[0]));
    step->outputs[0] = reel_mul(next, index);
    step->outputs[1] = reel_sum(next, -1);
}

static void record_pointwise(recording *on)
{
    closure with = {on, {parameter(on, REEL_SHAPE(5))}};
    reel_scan_values values = {.carries = {parameter(on, REEL_SHAPE(2, 5))}};
    values.carries[1] = parameter(on, REEL_SHAPE(2, 5));
    values.inputs[0] = parameter(on, REEL_SHAPE(2, 19, 5));
    values.inputs[1] = parameter(on, REEL_SHAPE(2, 19, 1));
    expect_scan(&with, values, pointwise, (reel_scan_options){.axis = 1, .reverse = true});
}

static void a_pointwise_body_matches_its_unrolling(void **state)
{
    (void)state;
    check_agreement(record_pointwise, (agreement){.dtype = REEL_F64, .tolerance = 1e-6});
}

/* Work to hoist, work to sink, a norm, a product of two changing values, and a running loss. */
static void mixed(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    const closure *with = user;
    reel_tensor *x = reel_gelu(reel_embedding(step->inputs[0], with->weights[0]));
    reel_tensor *sum = reel_linear(x, with->weights[1]);
    sum = reel_add(sum, reel_linear(step->carries[0], with->weights[1]));
    reel_tensor *state = reel_layer_norm(reel_tanh(sum), 1e-2);
    reel_tensor *logits = reel_linear(state, with->weights[0]);
    step->carries[0] = reel_add(state, reel_mul_scalar(reel_detach(step->carries[0]), 0.25));
    step->carries[1] = reel_add(step->carries[1], reel_cross_entropy(logits, step->inputs[0], -1));
    step->outputs[0] = reel_matmul(reel_transpose(state, 0, 1), x);
}

static void expect_mixed(recording *on, int64_t length, bool reverse)
{
    closure with = {on, {small_weight(on, 7, 5)}};
    with.weights[1] = small_weight(on, 5, 5);
    reel_scan_values values = {.carries = {parameter(on, REEL_SHAPE(3, 5))}};
    values.carries[1] = reel_zeros(on->tape, on->dtype, REEL_SCALAR);
    values.inputs[0] = some_indices(on, 7, REEL_SHAPE(length, 3));
    expect_scan(&with, values, mixed, (reel_scan_options){.reverse = reverse});
}

static void record_mixed(recording *on)
{
    expect_mixed(on, 4, false);
}

static void a_body_with_products_matches_its_unrolling(void **state)
{
    (void)state;
    check_agreement(record_mixed,
                    (agreement){.tolerance = 2e-5, .options.checks = REEL_CHECK_BOUNDS});
}

static void record_any_length(recording *on)
{
    expect_mixed(on, dim_n(on, 9), true);
}

static void the_length_is_set_at_run_time(void **state)
{
    (void)state;
    /* On a GPU, eager mode moves nothing out of the loop, and yet no interpreter runs it. */
    if (strncmp(test_device(), "emulated", strlen("emulated")) == 0)
        check_agreement(record_any_length,
                        (agreement){.tolerance = 2e-5, AT_SIZES(9, 0), .options.mode = REEL_EAGER});
    check_agreement(record_any_length, (agreement){.tolerance = 2e-5, AT_SIZES(9, 4, 1, 0, 9)});
}

static void plain_cell(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    const closure *with = user;
    reel_tensor *sum = reel_add(reel_linear(step->carries[0], with->weights[0]), step->inputs[0]);
    step->carries[0] = step->outputs[0] = reel_mul(reel_sigmoid(sum), sum);
}

/* An inner scan, and then a step of gradient descent on what it gives. */
static void nested(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    reel_scan_values inner = {.carries = {step->carries[0]}, .inputs = {step->inputs[0]}};
    scan(user, &inner, plain_cell, (reel_scan_options){.reverse = true});
    reel_tensor *slope = reel_grad(reel_mean_all(reel_square(inner.outputs[0])), step->carries[0]);
    step->carries[0] = reel_sub(inner.carries[0], slope);
}

static void record_nested(recording *on)
{
    closure with = {on, {small_weight(on, 3, 3)}};
    reel_scan_values values = {.carries = {parameter(on, REEL_SHAPE(2, 3))}};
    values.inputs[0] = parameter(on, REEL_SHAPE(3, 2, 2, 3));
    expect_scan(&with, values, nested, (reel_scan_options){0});
}

static void scans_nest_and_have_second_derivatives(void **state)
{
    (void)state;
    check_agreement(record_nested, (agreement){.dtype = REEL_F64, .tolerance = 1e-6});
}

static void attend(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    const closure *with = user;
    reel_tensor *query = reel_add(step->carries[0], step->inputs[0]);
    step->carries[0] = step->outputs[0] =
        reel_attention(query, with->weights[0], with->weights[1], NULL);
}

static void record_decoder(recording *on)
{
    closure with = {on, {parameter(on, REEL_SHAPE(1, 2, 5, 8))}};
    with.weights[1] = parameter(on, REEL_SHAPE(1, 2, 5, 8));
    reel_scan_values values = {.carries = {parameter(on, REEL_SHAPE(1, 2, 1, 8))}};
    values.inputs[0] = parameter(on, REEL_SHAPE(3, 1, 2, 1, 8));
    expect_scan(&with, values, attend, (reel_scan_options){0});
}

static void a_body_may_attend_to_what_it_captures(void **state)
{
    (void)state;
    check_agreement(record_decoder,
                    (agreement){.tolerance = 2e-5, .options.checks = REEL_CHECK_COMPARE});
}

static void with_dropout(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    const closure *with = user;
    reel_tensor *x = reel_linear(reel_dropout(step->inputs[0], 0.5), with->weights[0]);
    step->carries[0] = step->outputs[0] = reel_add(reel_dropout(step->carries[0], 0.25), x);
}

static void record_dropout(recording *on)
{
    closure with = {on, {small_weight(on, 6, 6)}};
    reel_scan_values values = {.carries = {parameter(on, REEL_SHAPE(3, 6))}};
    values.inputs[0] = some_reals(on, REEL_F32, REEL_SHAPE(dim_n(on, 20), 3, 6));
    expect_scan(&with, values, with_dropout, (reel_scan_options){0});
}

static void hoisted_draws_are_the_same_draws(void **state)
{
    (void)state;
    check_agreement(record_dropout, (agreement){.tolerance = 1e-5, AT_SIZES(20, 3)});
}

/* With too many rows for one kernel, and wide enough that a GPU splits the products, and in
 * backward carries their parts. */
static void record_layers(recording *on)
{
    const int64_t batch = test_on_gpu() ? 136 : 5, width = test_on_gpu() ? 256 : 128;
    reel_tensor *x = parameter(on, REEL_SHAPE(3, batch, 16));
    const reel_recurrent_options options = {.lengths = some_indices(on, 4, REEL_SHAPE(batch))};
    expect_same(on, reel_nn_lstm(x, "lstm", width, NULL).output);
    expect_same(on, reel_nn_gru(x, "gru", 512, &options).hidden);
    for (int i = 1; i < reel_param_count(on->tape); i++)
        expect_result(on, reel_grad(on->loss, reel_param_at(on->tape, i)));
}

static void layers_run_in_mixed_precision(void **state)
{
    (void)state;
    check_agreement(record_layers, (agreement){.tolerance = 2e-2, .options.precision = REEL_BF16});
}

/* Each step keeps far more than its carry. */
static void wide_cell(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index;
    const closure *with = user;
    reel_tensor *inner =
        reel_tanh(reel_linear(reel_add(step->carries[0], step->inputs[0]), with->weights[0]));
    step->carries[0] = step->outputs[0] =
        reel_mul_scalar(reel_matmul(inner, with->weights[0]), 0.01);
}

static void record_long(recording *on)
{
    closure with = {on, {small_weight(on, 256, 4)}};
    reel_scan_values values = {.carries = {parameter(on, REEL_SHAPE(8, 4))}};
    values.inputs[0] = some_reals(on, REEL_F32, REEL_SHAPE(dim_n(on, 100), 8, 4));
    expect_scan(&with, values, wide_cell, (reel_scan_options){.reverse = true});
}

/* One product for all steps alone is 800 KiB. */
static void a_budget_recomputes_stretches(void **state)
{
    (void)state;
    check_agreement(record_long, (agreement){.tolerance = 2e-5,
                                             AT_SIZES(100, 37, 5, 0),
                                             .options.memory_budget = 700 << 10});
}

/* A card runs each form of launch once: the one kernel, and loops with a library's products and
 * with the templates'. The rest differs only in its graphs. An argument picks tests by a pattern.
 */
int main(int argc, char **argv)
{
    const struct CMUnitTest launches[] = {
        cmocka_unit_test(a_pointwise_body_matches_its_unrolling),
        cmocka_unit_test(the_length_is_set_at_run_time),
        cmocka_unit_test(layers_run_in_mixed_precision),
    };
    const struct CMUnitTest graphs[] = {
        cmocka_unit_test(a_body_with_products_matches_its_unrolling),
        cmocka_unit_test(scans_nest_and_have_second_derivatives),
        cmocka_unit_test(a_body_may_attend_to_what_it_captures),
        cmocka_unit_test(hoisted_draws_are_the_same_draws),
        cmocka_unit_test(a_budget_recomputes_stretches),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const int failures = cmocka_run_group_tests(launches, NULL, NULL);
    return failures + (test_on_gpu() ? 0 : cmocka_run_group_tests(graphs, NULL, NULL));
}
