/* Heads that skip the rows whose targets are ignored. */
#include "tests/inductor/agreement.h"

#include "runtime/context/context.h"
#include "runtime/step/step.h"

#include <string.h>

enum { IGNORED = -100, WIDTH = 128, MOST_ROWS = 520 };

static int count_launches(reel_step *step, const char *stem)
{
    int count = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        count += strncmp(launch_name(*each), stem, strlen(stem)) == 0;
    return count;
}

typedef enum { PLAIN, CAPPED_AND_SMOOTHED, SHOWS_LOGITS, SHOWS_LARGEST } head_style;

static reel_tensor *head_loss(reel_tensor *x, reel_tensor *targets, int64_t classes,
                              head_style style)
{
    reel_tensor *logits = reel_nn_linear(x, "head", classes, NULL);
    if (style == SHOWS_LOGITS || style == SHOWS_LARGEST)
        reel_output(style == SHOWS_LOGITS ? logits : reel_max(logits, -1), "shown");
    if (style != CAPPED_AND_SMOOTHED)
        return reel_cross_entropy(logits, targets, IGNORED);
    logits = reel_mul_scalar(reel_tanh(reel_div_scalar(logits, 3)), 3);
    return reel_cross_entropy_with(logits, targets, IGNORED,
                                   &(reel_cross_entropy_options){.label_smoothing = 0.1});
}

static void expect_compactions(head_style style, int64_t classes, size_t budget, int expected)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(8, 512, 256));
    reel_tensor *targets = reel_input(tape, "targets", REEL_I32, REEL_SHAPE(8, 512));
    reel_tensor *loss = head_loss(x, targets, classes, style);
    reel_output(loss, "loss");
    reel_output(reel_grad(loss, x), "dx");
    reel_output(reel_grad(loss, reel_variable(tape, "head.weight")), "dw");
    reel_output(reel_grad(loss, reel_variable(tape, "head.bias")), "db");
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){
                               .target = "sm_90", .precision = REEL_BF16, .memory_budget = budget});
    assert_ok(ctx);
    assert_int_equal(count_launches(step, "compact"), expected);
    /* The gradient still takes the place of the logits. */
    const size_t logits_bytes = (size_t)classes * 8 * 512 * 2;
    if (expected)
        assert_in_range(step->compiled.variants.items[0]->program->temporary_bytes, logits_bytes,
                        logits_bytes * 3 / 2);
    reel_close(ctx);
}

static void test_only_wide_heads_that_nothing_else_reads(void **state)
{
    (void)state;
    expect_compactions(PLAIN, 30522, 0, 1);
    expect_compactions(CAPPED_AND_SMOOTHED, 30522, 0, 1);
    expect_compactions(PLAIN, 30522, 150 << 20, 0);
    expect_compactions(PLAIN, 1000, 0, 0);
    expect_compactions(SHOWS_LOGITS, 30522, 0, 0);
    expect_compactions(SHOWS_LARGEST, 30522, 0, 0);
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

static side compile_head(reel_context *ctx)
{
    if (ctx->device->target.cuda)
        ctx->device->target.processors = processors();
    reel_tape *tape = reel_tape_new(ctx);
    const int64_t rows = reel_dim(tape, "rows", MOST_ROWS);
    reel_tensor *all =
        reel_param(tape, "x", REEL_F32, REEL_SHAPE(MOST_ROWS, WIDTH), reel_init_normal(0, 1));
    reel_tensor *targets = reel_input(tape, "targets", REEL_I32, REEL_SHAPE(rows));
    reel_tensor *loss = head_loss(reel_slice(all, 0, 0, rows, 1), targets, classes(), PLAIN);
    reel_output(loss, "loss");
    reel_output(reel_grad(loss, all), "dx");
    reel_output(reel_grad(loss, reel_variable(tape, "head.weight")), "dw");
    reel_output(reel_grad(loss, reel_variable(tape, "head.bias")), "db");
    side made = {ctx, reel_compile(tape, &(reel_compile_options){.precision = REEL_BF16})};
    assert_ok(ctx);
    return made;
}

/* Each turn leaves rows in memory that the next must not see. */
static void test_any_share_of_kept_rows(void **state)
{
    (void)state;
    static const struct {
        int rows, keep_one_in;
    } turns[] = {{MOST_ROWS, 2}, {MOST_ROWS, 9}, {60, 0}, {77, 1}};
    reel_context *tested = test_open(5);
    const bool compacts = tested->device->target.has_wgmma;
    const side sides[] = {compile_head(tested),
                          compile_head(reel_open(&(reel_options){.device = "cpu", .seed = 5}))};
    assert_int_equal(count_launches(sides[0].step, "compact"), compacts);
    for (int turn = 0; turn < COUNT_OF(turns); turn++) {
        const int rows = turns[turn].rows, period = turns[turn].keep_one_in;
        int32_t targets[MOST_ROWS];
        for (int row = 0; row < rows; row++)
            targets[row] = period && row % period == period - 1
                               ? (int32_t)((row * 997 + turn) % classes())
                               : IGNORED;
        for (int i = 0; i < 2; i++) {
            reel_resize(sides[i].step, "rows", rows);
            reel_feed(sides[i].step, "targets", targets, (size_t)rows * sizeof *targets);
            reel_run(sides[i].step);
            reel_wait(sides[i].ctx);
            assert_ok(sides[i].ctx);
        }
        static const char *const outputs[] = {"loss", "dx", "dw", "db"};
        for (int i = 0; i < COUNT_OF(outputs); i++)
            compare_output((reel_step *[]){sides[0].step, sides[1].step}, outputs[i],
                           &(agreement){.tolerance = 4e-3, .each_element = !period});
    }
    reel_close(sides[0].ctx);
    reel_close(sides[1].ctx);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_wide_heads_that_nothing_else_reads),
        cmocka_unit_test(test_any_share_of_kept_rows),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
