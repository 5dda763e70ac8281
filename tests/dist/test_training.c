/* Several ranks must train as one does. Without an argument this starts them; as a rank it runs the
 * checks, against a context of its own that stays alone. */
#include "tests/dist/job.h"
#include "tests/dist/model.h"
#include "tests/support/programs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { UPDATES = 3, MOST_ELEMENTS = 256 };

typedef struct {
    reel_context *ctx;
    reel_step *step;
} trainer;

/* Two ranks run compiled code. Four run the interpreter, which goes through the same passes. */
static reel_mode rank_mode;

/* Rank 0's seed must win. */
static trainer start(bool alone, update_kind kind, reel_compile_options options)
{
    reel_options how = {.device = alone ? "cpu" : test_device(), .alone = alone};
    how.seed = alone ? 5 : 5 + (uint64_t)job_enter();
    trainer made = {reel_open(&how), NULL};
    made.step = reel_compile(record_model(made.ctx, kind), &options);
    assert_ok(made.ctx);
    if (options.mode != REEL_EAGER)
        assert_compiled_without_races(made.step);
    return made;
}

static trainer start_alone(update_kind kind, reel_dtype precision)
{
    return start(true, kind, (reel_compile_options){.mode = REEL_EAGER, .precision = precision});
}

/* Parameters and optimizer state: equal to the bit on all ranks, and close to one rank's. */
static void check_variables(reel_context *ranks, reel_context *alone, double tolerance)
{
    for (int i = 0; i < reel_variable_count(alone); i++) {
        reel_tensor_info info;
        reel_describe_variable(alone, reel_variable_name(alone, i), &info);
        if (info.dtype != REEL_F32 || strstr(info.name, "grad_sum"))
            continue;
        float own[MOST_ELEMENTS], first[MOST_ELEMENTS], expected[MOST_ELEMENTS];
        assert_true(info.bytes <= sizeof own);
        reel_read(alone, info.name, expected, info.bytes);
        reel_read(ranks, info.name, own, info.bytes);
        memcpy(first, own, sizeof own);
        reel_broadcast_host(ranks, first, info.bytes, 0);
        assert_ok(ranks);
        assert_memory_equal(own, first, info.bytes);
        assert_floats_close(own, expected, info.bytes / sizeof(float), tolerance);
    }
}

static void check_updates(trainer ranks, trainer alone, int first, double tolerance)
{
    for (int update = first; update < first + UPDATES; update++) {
        double loss = train_one_update(ranks.ctx, ranks.step, update);
        assert_ok(ranks.ctx);
        assert_close(loss, train_one_update(alone.ctx, alone.step, update), tolerance);
    }
    check_variables(ranks.ctx, alone.ctx, tolerance);
}

static void check_training(update_kind kind, reel_compile_options options, double tolerance)
{
    trainer ranks = start(false, kind, options), alone = start_alone(kind, options.precision);
    check_updates(ranks, alone, 0, tolerance);
    reel_close(ranks.ctx);
    reel_close(alone.ctx);
}

/* Each rank has scales of its own, and calibrates them without the others' gradients. */
static void fp8_trains_with_a_sharded_optimizer(void **state)
{
    (void)state;
    enum { SIDE = 16 };
    reel_context *ctx = reel_open(&(reel_options){.device = test_device(), .seed = 5});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(SIDE, SIDE));
    reel_tensor *loss = reel_mean_all(reel_square(reel_nn_linear(x, "layer", SIDE, NULL)));
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.02), NULL), NULL);
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){rank_mode, REEL_FP8, .shard_optimizer = true,
                                                   .fp8_least_size = 1});
    float values[SIDE * SIDE], first = 0;
    fill_random(values, (size_t)SIDE * SIDE, (uint64_t)reel_rank(ctx));
    reel_feed(step, "x", values, sizeof values);
    for (int update = 0; update < 8; update++) {
        reel_run(step);
        first = update ? first : fetch_float(step, "loss");
    }
    assert_true(fetch_float(step, "loss") < 0.6F * first);
    assert_true(reel_has_variable(ctx, "fp8.layer.weight.input.scale"));
    reel_close(ctx);
}

static void buckets_average_gradients(void **state)
{
    (void)state;
    check_training(WITH_ADAMW, (reel_compile_options){rank_mode, .bucket_bytes = 700}, 2e-5);
}

static void gradients_may_travel_in_bf16(void **state)
{
    (void)state;
    check_training(WITH_OWN, (reel_compile_options){rank_mode, .reduce_in_bf16 = true}, 2e-3);
}

static void any_optimizer_can_be_sharded(void **state)
{
    (void)state;
    reel_compile_options options = {rank_mode, .shard_optimizer = true, .bucket_bytes = 700};
    check_training(WITH_OWN, options, 2e-5);
    check_training(WITH_MUON, options, 2e-4);
}

static void loss_scaling_and_separate_phases_shard_too(void **state)
{
    (void)state;
    reel_compile_options options = {rank_mode, REEL_F16, .separate_phases = true,
                                    .shard_optimizer = true};
    check_training(WITH_OWN, options, 2e-3);
}

/* From the ranks to one, and from that one back to ranks that have not yet compiled. */
static void sharded_checkpoints_resume_under_any_count(void **state)
{
    (void)state;
    reel_compile_options options = {rank_mode, .shard_optimizer = true};
    trainer ranks = start(false, WITH_ADAMW, options), alone = start_alone(WITH_ADAMW, REEL_F32);
    char *folder = test_folder_new(), path[512];
    (void)snprintf(path, sizeof path, "%s/ranks.safetensors", folder);
    reel_broadcast_host(ranks.ctx, path, sizeof path, 0);
    train_one_update(ranks.ctx, ranks.step, 0);
    reel_save(ranks.ctx, path, NULL);
    reel_load(alone.ctx, path, NULL);
    assert_ok(alone.ctx);
    check_updates(ranks, alone, 1, 2e-5);

    (void)snprintf(path, sizeof path, "%s/alone.safetensors", folder);
    reel_save(alone.ctx, path, NULL);
    train_one_update(ranks.ctx, ranks.step, 0);
    reel_load(ranks.ctx, path, NULL);
    check_variables(ranks.ctx, alone.ctx, 0);
    reel_close(ranks.ctx);

    ranks.ctx = test_open(5);
    reel_load(ranks.ctx, path, NULL);
    ranks.step = reel_compile(record_model(ranks.ctx, WITH_ADAMW), &options);
    check_updates(ranks, alone, 1 + UPDATES, 2e-5);
    assert_null(reel_compile(record_model(ranks.ctx, WITH_ADAMW), NULL));
    assert_fails_with(ranks.ctx, "is sharded among the ranks");
    reel_close(ranks.ctx);
    reel_close(alone.ctx);
    test_folder_remove(folder);
}

/* The mean of [6, 0] and [0, 8] has the norm 5. Rank 0's weight must win, too. */
static void clipping_follows_the_mean(void **state)
{
    (void)state;
    reel_context *ctx = test_open(0);
    int rank = reel_rank(ctx);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *w = reel_param(tape, "w", REEL_F32, REEL_SHAPE(2), reel_init_constant(rank));
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(2));
    reel_optimizer *sgd = reel_sgd(reel_scalar(tape, 1), NULL);
    reel_minimize(reel_sum_all(reel_mul(w, x)), sgd, &(reel_minimize_options){.clip_norm = 1});
    reel_output(reel_grad_norm(sgd), "norm");
    reel_output(reel_max_all(reel_all_reduce(x, REEL_MEAN)), "mean");
    reel_output(reel_sum_all(reel_broadcast(x, 1)), "second");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.mode = rank_mode});
    float values[2] = {rank % 2 ? 0 : 6, rank % 2 ? 8 : 0};
    reel_feed(step, "x", values, sizeof values);
    reel_run(step);
    reel_read(ctx, "w", values, sizeof values);
    assert_ok(ctx);
    assert_floats_close(values, ((float[]){-0.6F, -0.8F}), 2, 1e-6);
    assert_close(fetch_float(step, "norm"), 5, 1e-6);
    assert_close(fetch_float(step, "mean"), 4, 0);
    assert_close(fetch_float(step, "second"), 8, 0);

    reel_tape *other = record_model(ctx, rank == 1 ? WITH_OWN : WITH_ADAMW);
    assert_null(reel_compile(other, NULL));
    assert_fails_with(ctx, "the same model");
    reel_broadcast_host(ctx, values, sizeof values, rank == 1 ? -1 : 0);
    assert_fails_with(ctx, "there is no rank -1");
    reel_close(ctx);
}

static void two_ranks_train_as_one(void **state)
{
    (void)state;
    assert_ranks_pass(2, "compiled");
}

static void four_ranks_train_as_one(void **state)
{
    (void)state;
    if (test_on_gpu()) /* they would take turns on it too slowly */
        skip_for_lack_of("the CPU");
    assert_ranks_pass(4, "interpreted");
}

int main(int count, char **arguments)
{
    const struct CMUnitTest as_rank[] = {
        cmocka_unit_test(buckets_average_gradients),
        cmocka_unit_test(gradients_may_travel_in_bf16),
        cmocka_unit_test(any_optimizer_can_be_sharded),
        cmocka_unit_test(loss_scaling_and_separate_phases_shard_too),
        cmocka_unit_test(sharded_checkpoints_resume_under_any_count),
        cmocka_unit_test(fp8_trains_with_a_sharded_optimizer),
        cmocka_unit_test(clipping_follows_the_mean),
    };
    const struct CMUnitTest jobs[] = {
        cmocka_unit_test(two_ranks_train_as_one),
        cmocka_unit_test(four_ranks_train_as_one),
    };
    if (count < 2)
        return cmocka_run_group_tests(jobs, NULL, NULL);
    rank_mode = strcmp(arguments[1], "interpreted") == 0 ? REEL_EAGER : REEL_DEFAULT;
    job_enter();
    setenv("REEL_RANK_TIMEOUT", "60", 0);
    return cmocka_run_group_tests(as_rank, NULL, NULL);
}
