/* Ranks that shard and split their weights must train as one does. Without an argument this starts
 * them. The argument "compiled" runs every combination as compiled code, where by default most go
 * through the interpreter, after the same passes. A glob after it picks combinations by name. */
#include "runtime/variables/storage.h"
#include "tests/dist/job.h"
#include "tests/dist/transformer.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { UPDATES = 2 };

#define SHARDED .shard_weights = REEL_SHARD_ALL
#define SPLIT .split_weights = ALL_SPLITS
#define SPLIT_WITH_EXPERTS .split_weights = ALL_SPLITS ", *.experts.*:0"
#define PAIRS                                                                                      \
    {                                                                                              \
        .tensor_ranks = 2                                                                          \
    }

static bool compiles_all;
static const char *chosen = "*";
static int rank_count;

static void check_training(training how)
{
    if (compiles_all)
        how.compile.mode = REEL_DEFAULT;
    printf("%s\n", how.name);
    double tolerance = how.tolerance ? how.tolerance : 2e-5;
    trainer ranks = trainer_start(&how, false), alone = trainer_start(&how, true);
    for (int update = 0; update < UPDATES; update++)
        assert_close(trainer_update(&ranks, update), trainer_update(&alone, update), tolerance);
    assert_same_variables(ranks.ctx, alone.ctx, tolerance);
    reel_close(ranks.ctx);
    reel_close(alone.ctx);
}

static void compiled_steps_train_as_one_rank(void **state)
{
    (void)state;
    check_training((training){"sharded", .compile = {SHARDED, .bucket_bytes = 300}, 2,
                              .without_attention = true, .memory_share = 0.95});
    check_training(
        (training){"split", PAIRS, {SPLIT_WITH_EXPERTS}, .micro_batches = 1, .experts = true});
}

/* Kernels are dear to compile on a GPU, so two models have all the features between them. Both
 * clip their gradients and tie their table. */
static void four_ranks_combine_all_features(void **state)
{
    (void)state;
    const reel_mode mode = test_on_gpu() ? REEL_DEFAULT : REEL_EAGER;
    check_training((training){"split and sharded, with experts, short of memory",
                              PAIRS,
                              {mode, SHARDED, SPLIT_WITH_EXPERTS, .bucket_bytes = 300},
                              .micro_batches = 2,
                              .experts = true,
                              .memory_share = test_on_gpu() ? 0.36 : 0});
    check_training((training){"in machines: fp8, Muon, frozen, accumulating",
                              {.machine_ranks = 2},
                              {mode, REEL_FP8, .fp8_least_size = 1, .bucket_bytes = 300,
                               .shard_weights = REEL_SHARD_IN_MACHINE},
                              .micro_batches = 8,
                              .muon = true,
                              .frozen = true,
                              .without_attention = true,
                              .tolerance = 4e-3});
}

static void every_combination_trains_as_one_rank(void **state)
{
    (void)state;
    const reel_mode plain = REEL_EAGER;
    const training combinations[] = {
        {"sharded, accumulating", .compile = {plain, SHARDED, .bucket_bytes = 700}, 12},
        {"sharded, Muon", .compile = {plain, SHARDED}, .muon = true, .tolerance = 4e-4},
        {"sharded, frozen", .compile = {plain, SHARDED}, .frozen = true},
        {"sharded, bf16", .compile = {plain, REEL_BF16, SHARDED}, .tolerance = 4e-3},
        {"sharded, f16, in phases", .compile = {plain, REEL_F16, .separate_phases = true, SHARDED},
         8, .tolerance = 2e-3},
        {"lean", .compile = {.mode = plain}, rank_count, .lean = true},
        {"sharded, lean", .compile = {plain, SHARDED}, rank_count, .lean = true},
        {"split, lean", PAIRS, {plain, SPLIT, .shard_optimizer = true}, 4, .lean = true},
        {"sharded in machines",
         {.machine_ranks = 2},
         {plain, .shard_weights = REEL_SHARD_IN_MACHINE},
         .micro_batches = 8},
        {"split among all", {.tensor_ranks = rank_count}, {plain, SPLIT}, .micro_batches = 3},
        {"split from one name",
         PAIRS,
         {plain, .split_weights = "*.out.weight:1,*.up.weight:0"},
         .frozen = true},
        {"split, bf16", PAIRS, {plain, REEL_BF16, SPLIT}, .tolerance = 4e-3},
        {"split badly",
         PAIRS,
         {plain, .split_weights = "*.qkv.weight:0, *.down.weight:0, embed:1"},
         .frozen = false},
        {"split, Muon",
         PAIRS,
         {plain, SPLIT, .shard_optimizer = true},
         .muon = true,
         .tolerance = 4e-4},
        {"experts, split and sharded",
         PAIRS,
         {plain, SHARDED, .split_weights = "*.down_proj:2"},
         .experts = true},
        {"whole experts",
         {.tensor_ranks = rank_count},
         {plain, SPLIT_WITH_EXPERTS},
         .experts = true},
        {"whole experts from one name, sharded, Muon",
         PAIRS,
         {plain, SHARDED, .split_weights = "*.gate_up_proj:0"},
         .muon = true,
         .experts = true,
         .tolerance = 4e-4},
        {"sharded, fp8", .compile = {plain, REEL_FP8, .fp8_least_size = 1, SHARDED},
         .tolerance = 4e-3},
        {"split and sharded", PAIRS, {plain, SHARDED, SPLIT}, .micro_batches = 6},
        {"split and sharded, Muon",
         PAIRS,
         {plain, SHARDED, SPLIT},
         .muon = true,
         .tolerance = 4e-4},
    };
    for (int i = 0; i < COUNT_OF(combinations); i++)
        if (fnmatch(chosen, combinations[i].name, 0) == 0)
            check_training(combinations[i]);
}

static size_t bytes_of_variables(const reel_context *ctx)
{
    size_t bytes = 0;
    FOR_EACH (each, ctx->variables.all)
        bytes += variable_has_memory(*each) && !(*each)->pack ? variable_bytes(*each) : 0;
    return bytes;
}

/* The evaluation step asks for nothing, and must find the weights where they are. */
static void later_steps_and_writes_reach_the_shards(void **state)
{
    (void)state;
    training how = {
        "", {.tensor_ranks = rank_count / 2}, {REEL_EAGER, SHARDED, SPLIT}, .micro_batches = 8};
    trainer ranks = trainer_start(&how, false), alone = trainer_start(&how, true);
    assert_same_variables(ranks.ctx, alone.ctx, 0);
    float table[12 * 16];
    for (int i = 0; i < COUNT_OF(table); i++)
        table[i] = (float)(i % 7) / 7;
    double losses[2];
    for (int i = 0; i < 2; i++) {
        const trainer *run = i ? &alone : &ranks;
        reel_write(run->ctx, "embed", table, sizeof table);
        trainer_update(run, 0);
        losses[i] =
            trainer_evaluate(run, reel_compile(record_evaluation(run->ctx),
                                               &(reel_compile_options){.mode = REEL_EAGER}));
    }
    assert_close(losses[0], losses[1], 2e-5);
    assert_null(reel_variable_pointer(ranks.ctx, "embed"));
    assert_fails_with(ranks.ctx, "\"embed\" is sharded among the ranks");
    reel_close(ranks.ctx);

    how = (training){"", .compile = {REEL_EAGER, SHARDED}, 8};
    ranks = trainer_start(&how, false);
    double share = (double)bytes_of_variables(ranks.ctx) / (double)bytes_of_variables(alone.ctx);
    printf("each rank holds %.3f of the variables\n", share);
    assert_true(share <= 1.2 / rank_count);
    reel_close(ranks.ctx);
    reel_close(alone.ctx);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    trainer ranks = trainer_open(&(training){.mesh = PAIRS}, false);
    reel_tape *tape = record_evaluation(ranks.ctx);
    const char *const mistakes[][2] = {{"embed", "is neither GLOB:AXIS"},
                                       {"embed:0/", "is neither GLOB:AXIS"},
                                       {"embde:0", "\"embde\" matches no parameter"},
                                       {"embed:2", "\"embed\" has no axis 2"},
                                       {"places:1", "has 5 positions, which do not make 2"}};
    for (int i = 0; i < COUNT_OF(mistakes); i++) {
        assert_null(reel_compile(
            tape, &(reel_compile_options){REEL_EAGER, .split_weights = mistakes[i][0]}));
        assert_fails_with(ranks.ctx, mistakes[i][1]);
    }
    if (reel_rank(ranks.ctx) == 0)
        reel_write(ranks.ctx, "gain", &(float){1}, sizeof(float));
    assert_null(reel_compile(tape, &(reel_compile_options){REEL_EAGER, SPLIT}));
    assert_fails_with(ranks.ctx, "which all ranks or none must have set");
    reel_step *whole = reel_compile(tape, &(reel_compile_options){.mode = REEL_EAGER});
    assert_non_null(whole);
    assert_null(reel_compile(tape, &(reel_compile_options){REEL_EAGER, SPLIT}));
    assert_fails_with(ranks.ctx, "another step keeps \"embed\" whole");
    reel_close(ranks.ctx);
}

static void assert_output(reel_step *step, const char *name, const float *expected, size_t count)
{
    float values[64];
    assert_int_equal(reel_fetch(step, name, values, count * sizeof(float)), REEL_OK);
    assert_floats_close(values, expected, count, 0);
}

/* Element [i, j] of rank r's x is 100 r + 10 i + j. Each loss weighs an op's result by rank + 1.
 * The rows are a dim, which on a GPU has the step run without a graph. */
static void collectives_have_values_and_derivatives(void **state)
{
    (void)state;
    reel_context *ctx = test_open(0);
    const int rank = reel_rank(ctx), count = rank_count, weights = count * (count + 1) / 2;
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(reel_dim(tape, "rows", 3), count));
    reel_tensor *results[] = {reel_all_gather(x, 1), reel_reduce_scatter(x, -1, REEL_SUM),
                              reel_all_to_all(x, 1, 0)};
    const char *const names[][2] = {{"all", "by all"}, {"sum", "by sum"}, {"swap", "by swap"}};
    for (int i = 0; i < 3; i++) {
        reel_output(results[i], names[i][0]);
        reel_output(reel_grad(reel_sum_all(reel_mul_scalar(results[i], rank + 1)), x), names[i][1]);
    }
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.mode = count == 2 ? REEL_DEFAULT : REEL_EAGER});
    float own[8], all[32], sums[2] = {0}, swapped[8], by_all[8], by_column[8];
    for (int i = 0; i < 2; i++) {
        for (int j = 0; j < count; j++) {
            own[(i * count) + j] = (float)((100 * rank) + (10 * i) + j);
            swapped[(j * 2) + i] = (float)((100 * j) + (10 * i) + rank);
            sums[i] += swapped[(j * 2) + i];
            by_all[(i * count) + j] = (float)weights;
            by_column[(i * count) + j] = (float)(j + 1);
            for (int from = 0; from < count; from++)
                all[(((i * count) + from) * count) + j] = (float)((100 * from) + (10 * i) + j);
        }
    }
    size_t elements = 2 * (size_t)count;
    reel_resize(step, "rows", 2);
    reel_feed(step, "x", own, elements * sizeof(float));
    reel_run(step);
    assert_ok(ctx);
    assert_output(step, "all", all, elements * count);
    assert_output(step, "sum", sums, 2);
    assert_output(step, "swap", swapped, elements);
    assert_output(step, "by all", by_all, elements);
    assert_output(step, "by sum", by_column, elements);
    assert_output(step, "by swap", by_column, elements);
    assert_null(reel_reduce_scatter(reel_zeros(tape, REEL_F32, REEL_SHAPE(5)), 0, REEL_SUM));
    assert_fails_with(ctx, "axis 0 cannot be divided evenly");
    reel_close(ctx);
}

static void on_two_ranks(void **state)
{
    (void)state;
    assert_ranks_pass(2, "some");
}

static void on_four_ranks(void **state)
{
    (void)state;
    assert_ranks_pass(4, "some");
}

int main(int count, char **arguments)
{
    const struct CMUnitTest jobs[] = {cmocka_unit_test(on_two_ranks),
                                      cmocka_unit_test(on_four_ranks)};
    const struct CMUnitTest of_two[] = {cmocka_unit_test(compiled_steps_train_as_one_rank)};
    const struct CMUnitTest of_four[] = {cmocka_unit_test(four_ranks_combine_all_features)};
    const struct CMUnitTest of_both[] = {cmocka_unit_test(collectives_have_values_and_derivatives),
                                         cmocka_unit_test(every_combination_trains_as_one_rank),
                                         cmocka_unit_test(later_steps_and_writes_reach_the_shards),
                                         cmocka_unit_test(mistakes_are_named)};
    if (count < 2)
        return cmocka_run_group_tests(jobs, NULL, NULL);
    compiles_all = strcmp(arguments[1], "compiled") == 0;
    job_enter();
    rank_count = job_rank_count();
    setenv("REEL_RANK_TIMEOUT", "60", 0);
    if (count > 2) {
        chosen = arguments[2];
        cmocka_set_test_filter("every_combination_*");
    }
    /* Ranks take turns on one GPU slowly, so there each job runs one test. */
    if (test_on_gpu() && !compiles_all)
        cmocka_set_test_filter(rank_count == 2 ? "collectives_*" : "four_ranks_*");
    int failed = rank_count == 2 ? cmocka_run_group_tests(of_two, NULL, NULL)
                                 : cmocka_run_group_tests(of_four, NULL, NULL);
    return failed ? failed : cmocka_run_group_tests(of_both, NULL, NULL);
}
