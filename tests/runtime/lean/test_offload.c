/* Saved values and optimizer state in host memory. */
#include "tests/runtime/lean/model.h"
#include "tests/support/programs.h"

#include <stdio.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

static void check_against_usual(trainer lean, trainer usual, double tolerance)
{
    assert_compiled_without_races(lean.step);
    assert_close(train(lean, 0, 3), train(usual, 0, 3), tolerance);
}

/* On a real GPU both tests take these sizes, and so share most kernels. Elsewhere each enlarges
 * only what it moves. */
static setup deep_setup(void)
{
    setup how = usual_setup();
    how.layers = 8;
    how.batch = 8;
    how.update.update_early = true;
    return how;
}

static reel_step_info facts_of_plan(setup how)
{
    how.compile.target = test_on_gpu() ? "sm_90" : "cpu";
    trainer run = trainer_start(how);
    reel_step_info info = facts_of(run);
    reel_close(run.ctx);
    return info;
}

static void saved_values_leave_if_nothing_else_fits(void **state)
{
    (void)state;
    setup how = deep_setup();
    how.batch = how.width == 32 ? 64 : how.batch;
    trainer usual = trainer_start(how);
    how.compile.memory_budget = facts_of(usual).temporary_bytes / 4;
    how.compile.host_budget = 256 * MIB;
    while (facts_of_plan(how).host_bytes == 0)
        how.compile.memory_budget -= how.compile.memory_budget / 6;
    trainer lean = trainer_start(how);
    assert_in_range(facts_of(lean).temporary_bytes, 1, how.compile.memory_budget);
    assert_in_range(facts_of(lean).host_bytes, 1, how.compile.host_budget);
    /* Another cut may fuse otherwise, and so sum in another order. */
    check_against_usual(lean, usual, test_on_gpu() ? 1e-3 : 1e-5);
    reel_save_step(lean.step, "never.step");
    assert_fails_with(lean.ctx, "compile it without a host_budget");
    reel_close(lean.ctx);
    reel_close(usual.ctx);
}

static void state_leaves_if_nothing_else_fits(void **state)
{
    (void)state;
    setup how = deep_setup();
    how.batch = how.width == 32 ? 1 : how.batch;
    how.width = how.width == 32 ? 64 : how.width;
    trainer usual = trainer_start(how);
    how.compile.peak_budget = facts_of(usual).variable_bytes;
    trainer refused = trainer_open(how);
    trainer_compile(&refused);
    assert_fails_with(refused.ctx, "the variables, inputs and outputs alone need");
    reel_close(refused.ctx);

    how.compile.host_budget = 256 * MIB;
    trainer lean = trainer_start(how);
    reel_step_info info = facts_of(lean);
    assert_in_range(info.variable_bytes + info.temporary_bytes, 1, how.compile.peak_budget);
    check_against_usual(lean, usual, test_on_gpu() ? 1e-3 : 1e-5);

    /* Checkpoints reach the state where it is, and so does a step without a budget. */
    char *folder = test_folder_new(), path[1024];
    snprintf(path, sizeof path, "%s/state.safetensors", folder);
    reel_save(lean.ctx, path, NULL);
    trainer resumed = trainer_open(how);
    reel_load(resumed.ctx, path, NULL);
    trainer_compile(&resumed);
    assert_true(train(resumed, 3, 5) == train(lean, 3, 5));
    assert_same_variables(resumed.ctx, lean.ctx);
    if (!test_on_gpu()) {
        lean.how.compile = usual.how.compile;
        trainer_compile(&lean);
        assert_true(facts_of(lean).host_bytes > 0);
        assert_close(train(lean, 5, 7), train(resumed, 5, 7), 1e-5);
    }
    test_folder_remove(folder);
    reel_close(resumed.ctx);
    reel_close(lean.ctx);
    reel_close(usual.ctx);
}

static reel_step_info plan(size_t memory_budget, size_t host_budget)
{
    setup how = {.width = 2048, .layers = 4, .batch = 4, .length = 2048};
    how.update.update_early = true;
    how.compile = (reel_compile_options){.precision = REEL_BF16,
                                         .target = "sm_90",
                                         .memory_budget = memory_budget,
                                         .host_budget = host_budget};
    trainer run = trainer_start(how);
    assert_compiled_without_races(run.step);
    reel_step_info info = facts_of(run);
    reel_close(run.ctx);
    return info;
}

static void offloading_spares_recomputation(void **state)
{
    (void)state;
    reel_step_info free = plan(0, 4096 * MIB);
    assert_int_equal(free.host_bytes, 0);
    size_t budget = free.temporary_bytes * 6 / 10;
    reel_step_info offloaded = plan(budget, 4096 * MIB);
    assert_in_range(offloaded.temporary_bytes, 1, budget);
    assert_true(offloaded.flops < plan(budget, 0).flops);
    assert_in_range(plan(budget, 40 * MIB).host_bytes, 1, 40 * MIB);
}

int main(void)
{
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(saved_values_leave_if_nothing_else_fits),
        cmocka_unit_test(state_leaves_if_nothing_else_fits),
        cmocka_unit_test(offloading_spares_recomputation),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
