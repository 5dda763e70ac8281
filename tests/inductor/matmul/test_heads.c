/* Heads that skip the rows whose targets are ignored, and whose losses need no pass of their own.
 */
#include "tests/inductor/agreement.h"

#include "runtime/context/context.h"
#include "runtime/step/step.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { IGNORED = -100, WIDTH = 128, MOST_ROWS = 520 };

static int count_launches(reel_step *step, const char *stem)
{
    int count = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        count += strncmp(launch_name(*each), stem, strlen(stem)) == 0;
    return count;
}

typedef enum {
    PLAIN,
    CAPPED,
    SMOOTHED,
    CAPPED_AND_SMOOTHED,
    SHIFTED, /* against the next position's target */
    BY_HAND, /* smoothed, with a z-loss, a weight that lies the other way and no ignored rows */
    SHOWS_LOGITS,
    SHOWS_LARGEST,
    SHOWS_SUM, /* of the exponentials less the largest */
} head_style;

static reel_tensor *head_logits(reel_tensor *x, int64_t classes, head_style style)
{
    if (style == BY_HAND)
        return reel_matmul(x, reel_param(reel_tape_of(x), "head.weight", REEL_F32,
                                         REEL_SHAPE(reel_size(x, -1), classes),
                                         reel_init_normal(0, 0.1)));
    reel_tensor *logits = reel_nn_linear(x, "head", classes, NULL);
    return style == CAPPED || style == CAPPED_AND_SMOOTHED
               ? reel_mul_scalar(reel_tanh(reel_div_scalar(logits, 3)), 3)
               : logits;
}

static reel_tensor *loss_by_hand(reel_tensor *logits, reel_tensor *targets)
{
    reel_tensor *logs = reel_log_softmax(logits, -1);
    reel_tensor *picked =
        reel_gather(logs, -1, reel_unsqueeze(reel_clamp(targets, 0, INFINITY), -1));
    reel_tensor *drift = reel_mul_scalar(reel_square(reel_logsumexp(logits, -1)), 1e-3);
    return reel_mean_all(reel_sub(drift, reel_add(picked, reel_mean(logs, -1))));
}

static reel_tensor *head_loss(reel_tensor *logits, reel_tensor *targets, head_style style)
{
    if (style == SHIFTED) {
        logits = reel_slice(logits, -2, 0, -1, 1);
        targets = reel_slice(targets, -1, 1, reel_size(targets, -1), 1);
    }
    reel_tensor *wide = reel_cast(logits, REEL_F32), *largest = reel_max(wide, -1);
    if (style >= SHOWS_LOGITS)
        reel_output(style == SHOWS_LOGITS    ? logits
                    : style == SHOWS_LARGEST ? largest
                                             : reel_sum(reel_exp(reel_sub(wide, largest)), -1),
                    "shown");
    if (style == BY_HAND)
        return loss_by_hand(logits, targets);
    const bool smoothed = style == SMOOTHED || style == CAPPED_AND_SMOOTHED;
    return reel_cross_entropy_with(
        logits, targets, IGNORED,
        &(reel_cross_entropy_options){.label_smoothing = smoothed ? 0.5 : 0});
}

static void show_gradients(reel_tensor *loss, reel_tensor *x, head_style style)
{
    reel_tape *tape = reel_tape_of(loss);
    reel_output(loss, "loss");
    reel_output(reel_grad(loss, x), "dx");
    reel_output(reel_grad(loss, reel_variable(tape, "head.weight")), "dw");
    if (style != BY_HAND)
        reel_output(reel_grad(loss, reel_variable(tape, "head.bias")), "db");
}

enum { SKIPS = 1, FUSES = 2 };

static void expect_plan(head_style style, int64_t classes, reel_compile_options options,
                        int expected)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(8, 512, 256));
    reel_tensor *targets = reel_input(tape, "targets", REEL_I32, REEL_SHAPE(8, 512));
    show_gradients(head_loss(head_logits(x, classes, style), targets, style), x, style);
    options.target = "sm_90";
    reel_step *step = reel_compile(tape, &options);
    assert_ok(ctx);
    assert_int_equal(SKIPS * count_launches(step, "compact") +
                         FUSES * count_launches(step, "any_to_dim"),
                     expected);
    /* One tensor is as large as the logits, and three products count. */
    const program *made = step->compiled.variants.items[0]->program;
    const size_t logits_bytes = (size_t)classes * 8 * 512 * 2;
    double flops = 0;
    FOR_EACH (each, made->launches)
        flops += (*each)->flops;
    if (expected) {
        assert_in_range(made->temporary_bytes, logits_bytes * 511 / 512, logits_bytes * 5 / 4);
        assert_true(flops < 3.1 * 256 * (double)logits_bytes);
    }
    reel_close(ctx);
}

static void test_only_wide_heads_that_nothing_else_reads(void **state)
{
    (void)state;
    const reel_compile_options usual = {.precision = REEL_BF16};
    expect_plan(PLAIN, 30522, usual, SKIPS | FUSES);
    expect_plan(CAPPED, 30528, usual, SKIPS | FUSES);
    expect_plan(SMOOTHED, 30522, usual, SKIPS | FUSES);
    expect_plan(CAPPED_AND_SMOOTHED, 30522, usual, SKIPS);
    expect_plan(SHIFTED, 30522, usual, SKIPS | FUSES);
    expect_plan(BY_HAND, 30522, usual, FUSES);
    expect_plan(PLAIN, 30522, (reel_compile_options){.precision = REEL_F16}, SKIPS);
    expect_plan(PLAIN, 30522,
                (reel_compile_options){.precision = REEL_BF16, .memory_budget = 150 << 20}, 0);
    expect_plan(PLAIN, 1000, usual, 0);
    expect_plan(SHOWS_LOGITS, 30522, usual, 0);
    expect_plan(SHOWS_LARGEST, 30522, usual, 0);
    expect_plan(SHOWS_SUM, 30522, usual, 0);
}

static void record_sliced_logits(recording *on)
{
    reel_tensor *logits =
        reel_linear(parameter(on, REEL_SHAPE(2, 5, 4)), parameter(on, REEL_SHAPE(17, 4)));
    logits = reel_tanh(reel_add(logits, parameter(on, REEL_SHAPE(1, 1, 17))));
    expect_same(on, reel_slice(logits, 1, 1, 4, 2));
}

static void test_slices_move_before_the_product(void **state)
{
    (void)state;
    check_agreement(record_sliced_logits, (agreement){REEL_F32, .tolerance = 1e-5});
}

typedef struct {
    reel_context *ctx;
    reel_step *step;
} side;

/* With fewer multiprocessors, a smaller head is worth it. */
static int processors(void)
{
    return test_on_gpu() ? 6 : 2;
}

static int64_t classes(void)
{
    return test_on_gpu() ? 9010 : 2510;
}

static side compile_head(reel_context *ctx, head_style style)
{
    if (ctx->device->target.cuda)
        ctx->device->target.processors = processors();
    reel_tape *tape = reel_tape_new(ctx);
    const int64_t rows = reel_dim(tape, "rows", MOST_ROWS);
    reel_tensor *all =
        reel_param(tape, "x", REEL_F32, REEL_SHAPE(MOST_ROWS, WIDTH), reel_init_normal(0, 1));
    reel_tensor *targets = reel_input(tape, "targets", REEL_I32, REEL_SHAPE(rows));
    reel_tensor *logits = reel_add(head_logits(reel_slice(all, 0, 0, rows, 1), classes(), style),
                                   reel_input(tape, "offsets", REEL_F32, REEL_SHAPE(classes())));
    show_gradients(head_loss(logits, targets, style), all, style);
    side made = {ctx, reel_compile(tape, &(reel_compile_options){.precision = REEL_BF16})};
    assert_ok(ctx);
    return made;
}

enum { ODD_CLASS = 7 };

typedef struct {
    int rows, keep_one_in;
    int odd_one_in;           /* of the targets is the odd class */
    float odd_offset, offset; /* of its logit, and of all others */
    bool not_a_number;        /* are some of the gradients */
} turn;

static void run_turn(const side *on, const turn *its)
{
    int32_t targets[MOST_ROWS];
    for (int row = 0; row < its->rows; row++)
        targets[row] = !its->keep_one_in || (row + 1) % its->keep_one_in ? IGNORED
                       : its->odd_one_in && row % its->odd_one_in == 0
                           ? ODD_CLASS
                           : (int32_t)((row * 997 + its->rows) % classes());
    float *offsets = malloc((size_t)classes() * sizeof *offsets);
    for (int i = 0; i < classes(); i++)
        offsets[i] = i == ODD_CLASS ? its->odd_offset : its->offset;
    reel_resize(on->step, "rows", its->rows);
    reel_feed(on->step, "targets", targets, (size_t)its->rows * sizeof *targets);
    reel_feed(on->step, "offsets", offsets, (size_t)classes() * sizeof *offsets);
    reel_run(on->step);
    reel_wait(on->ctx);
    free(offsets);
    assert_ok(on->ctx);
}

static void compare_heads(head_style style, const turn *turns, int count, int expected)
{
    reel_context *tested = test_open(5);
    const side sides[] = {
        compile_head(tested, style),
        compile_head(reel_open(&(reel_options){.device = "cpu", .seed = 5}), style)};
    assert_int_equal(SKIPS * count_launches(sides[0].step, "compact") +
                         FUSES * count_launches(sides[0].step, "any_to_dim"),
                     tested->device->target.has_wgmma ? expected : 0);
    reel_step *steps[] = {sides[0].step, sides[1].step};
    for (const turn *its = turns; its < turns + count; its++) {
        run_turn(&sides[0], its);
        run_turn(&sides[1], its);
        static const char *const gradients[] = {"dx", "dw", "db"};
        compare_output(steps, "loss", &(agreement){.tolerance = 1e-4, .each_element = true});
        for (int i = 0; i < COUNT_OF(gradients) - (style == BY_HAND); i++)
            compare_output(steps, gradients[i],
                           &(agreement){.tolerance = 4e-3, .each_element = its->not_a_number});
    }
    reel_close(sides[0].ctx);
    reel_close(sides[1].ctx);
}

/* Each turn leaves rows in memory that the next must not see. */
static void test_any_kept_rows_and_any_logits(void **state)
{
    (void)state;
    static const turn turns[] = {
        {MOST_ROWS, .keep_one_in = 2},
        {MOST_ROWS, .keep_one_in = 9, .odd_one_in = 2, .odd_offset = 200}, /* beyond the range */
        {20, .keep_one_in = 0, .odd_offset = NAN},
        {27, .keep_one_in = 1, .odd_offset = -220, .offset = -300}, /* just within it */
        {20, .keep_one_in = 1, .odd_one_in = 1, .odd_offset = 14},  /* confident and right */
        {20, .keep_one_in = 1, .odd_one_in = 3, .odd_offset = -INFINITY},
        {20, .keep_one_in = 2, .odd_offset = INFINITY, .not_a_number = true},
    };
    compare_heads(PLAIN, turns, COUNT_OF(turns), SKIPS | FUSES);
    if (!test_on_gpu())
        return;
    compare_heads(CAPPED, turns, 2, SKIPS | FUSES);
    compare_heads(SMOOTHED, turns, 2, SKIPS | FUSES);
    compare_heads(BY_HAND, turns, 2, FUSES);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_wide_heads_that_nothing_else_reads),
        cmocka_unit_test(test_slices_move_before_the_product),
        cmocka_unit_test(test_any_kept_rows_and_any_logits),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
