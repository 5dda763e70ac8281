/* `nanogpt train` as its users run it: learning, resuming, being interrupted, and refusing. */
#include "tests/apps/fixture.h"

#include "apps/nanogpt/sources.h"
#include "apps/nanogpt/train/processes.h"
#include "tests/support/shares.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>

#define TRAIN "$NANOGPT train small.py "
#define ENDLESS "--max_iters=1000000000 "

static int64_t saved_iter(pool *memory, bool latest)
{
    const saved_model *saved = open_checkpoint(memory, "out", latest);
    assert_done(saved);
    return saved->facts.iter_num;
}

/* The rest of the line that has `before` in it. */
static const char *printed_after(pool *memory, const char *output, const char *before)
{
    assert_contains(output, before);
    const char *start = strstr(output, before) + strlen(before);
    return pool_string(memory, start, strcspn(start, "\n"));
}

static void it_learns_and_logs_as_nanogpt_does(void **state)
{
    write_small_run();
    const char *output = succeeds(
        *state, TRAIN "--max_iters=200 --eval_interval=150 --log_interval=100 --wandb_log=True");
    assert_contains(output, "Overriding: max_iters = 200\n");
    assert_contains(output, "tokens per iteration will be: 128\n");
    assert_contains(output, "found vocab_size = 31 (inside out/data/meta.pkl)\n");
    assert_contains(output, "num decayed parameter tensors: 6, with 13,792 parameters\n");
    assert_contains(output, "step 0: train loss 3.4");
    assert_contains(output, "saving checkpoint to out\niter 200: loss 0.");
    assert_contains(output, "the figures go to log.jsonl");
    assert_int_equal(saved_iter(*state, false), 200);

    const json_t *losses = logged(*state, "out/log.jsonl", "val_loss");
    assert_int_equal(json_array_size(losses), 3);
    assert_true(json_real_value(json_array_get(losses, 2)) < 0.3);
    const json_t *rates = logged(*state, "out/log.jsonl", "lr");
    const double expected[] = {1e-2 / 4, 1e-3 + 4.5e-3 * (1 + cos(M_PI * 97 / 197)), 1e-3};
    for (int i = 0; i < COUNT_OF(expected); i++)
        assert_close(json_real_value(json_array_get(rates, i)), expected[i], 1e-8);
    assert_contains(read_text(*state, "out/loss.svg"), ">val 0.");

    succeeds(*state, "cp -r out before");
    output = succeeds(*state, TRAIN "--init_from=resume --eval_only=True");
    assert_contains(output, "step 200: train loss 0.");
    assert_null(strstr(output, "\niter "));
    succeeds(*state, "diff -r out before");
}

static void resuming_is_exact(void **state)
{
#define NOISY TRAIN "--dropout=0.2 --gradient_accumulation_steps=2 "
    write_small_run();
    succeeds(*state, NOISY "--seed=7 --out_dir=whole");
    succeeds(*state, NOISY "--seed=7 --max_iters=5");
    assert_false(same_tensors(*state, "out/" CHECKPOINT_NAME, "whole/" CHECKPOINT_NAME));
    succeeds(*state, NOISY "--init_from=resume");
    assert_true(same_tensors(*state, "out/" CHECKPOINT_NAME, "whole/" CHECKPOINT_NAME));
    assert_true(json_equal(logged(*state, "out/log.jsonl", "loss"),
                           logged(*state, "whole/log.jsonl", "loss")));
}

/* nanogpt_files.py holds the interpreted run against PyTorch. */
static void compiling_changes_no_loss(void **state)
{
    write_small_run();
    succeeds(*state, NOISY "--device=cpu --mode=eager --out_dir=plain && " NOISY "--device=cpu");
    const json_t *plain = logged(*state, "plain/log.jsonl", "loss");
    const json_t *compiled = logged(*state, "out/log.jsonl", "loss");
    assert_int_equal(json_array_size(compiled), 11);
    for (size_t i = 0; i < json_array_size(compiled); i++)
        assert_close(json_real_value(json_array_get(compiled, i)),
                     json_real_value(json_array_get(plain, i)), 1e-5);
}

static void an_interrupted_run_goes_on_exactly_by_the_command_that_it_prints(void **state)
{
#define RARELY "--eval_interval=1000000000 --beta2=0.5 --dataset=\"it's a text\" "
    write_small_run();
    succeeds(*state, "mv text.txt \"it's a text\"");
    pid_t child = start_until(*state, TRAIN ENDLESS RARELY, "iter 3:");
    kill(child, SIGINT);
    assert_int_equal(exit_status(child), 0);
    long long stop = saved_iter(*state, false) + 2;
    assert_true(stop > 5);
    const char *command = printed_after(*state, read_text(*state, "output"), "go on with: ");
    assert_contains(
        succeeds(*state, arena_printf(arena_of(*state), "%s --max_iters=%lld", command, stop)),
        arena_printf(arena_of(*state), "the checkpoint's: max_iters 1000000000 -> %lld\n", stop));
    succeeds(*state,
             arena_printf(arena_of(*state), TRAIN RARELY "--out_dir=whole --max_iters=%lld", stop));
    assert_true(same_tensors(*state, "out/" CHECKPOINT_NAME, "whole/" CHECKPOINT_NAME));
}

static void an_interrupt_keeps_the_best_checkpoint(void **state)
{
    write_small_run();
    succeeds(*state, TRAIN);
    pid_t child =
        start_until(*state,
                    TRAIN ENDLESS
                    "--init_from=resume --always_save_checkpoint=False --eval_interval=1000000000",
                    "iter 12:");
    kill(child, SIGTERM);
    assert_int_equal(exit_status(child), 0);
    assert_int_equal(saved_iter(*state, false), 10);
    long long stop = saved_iter(*state, true) + 1;
    assert_true(stop > 13);
    assert_null(
        strstr(succeeds(*state, arena_printf(arena_of(*state),
                                             TRAIN "--init_from=resume --max_iters=%lld", stop)),
               "iter 12:"));
    assert_int_equal(saved_iter(*state, true), stop);
}

static void a_closed_pipe_saves_and_spares_an_earlier_run(void **state)
{
    write_small_run();
    succeeds(*state, TRAIN "&& cp out/" CHECKPOINT_NAME " good && cp out/log.jsonl log");
    const char *output =
        succeeds(*state, "(" TRAIN ENDLESS
                         "--eval_interval=1000000000; echo status $? >&2) | grep -m 1 'iter 3:'");
    assert_contains(output, "out/ckpt.safetensors is an earlier run's");
    assert_contains(output, "standard output was closed, so the run was interrupted at iteration");
    assert_contains(output, "status 1");
    assert_true(saved_iter(*state, false) > 3);
    assert_true(same_files(*state, "good", "out/earlier-1/" CHECKPOINT_NAME));
    assert_true(same_files(*state, "log", "out/earlier-1/log.jsonl"));
}

static void an_interrupt_ends_an_evaluation(void **state)
{
    write_small_run();
    succeeds(*state, TRAIN "&& cp out/log.jsonl log");
    pid_t child = start_until(*state, TRAIN "--eval_iters=1000000000 --wandb_log=True", "loss.svg");
    kill(child, SIGTERM);
    assert_int_equal(exit_status(child), 0);
    assert_true(same_files(*state, "log", "out/log.jsonl"));
}

static void a_failing_run_leaves_the_last_checkpoint(void **state)
{
    write_small_run();
    succeeds(*state, TRAIN "&& cp out/" CHECKPOINT_NAME " good");
    assert_contains(fails(*state, "ulimit -f 100; " TRAIN "--init_from=resume --max_iters=20"),
                    "File too large");
    assert_true(same_files(*state, "good", "out/" CHECKPOINT_NAME));
    const char *output =
        fails(*state, TRAIN "--init_from=resume --max_iters=20 --learning_rate=1e30");
    assert_contains(output, "the loss is NaN or infinite");
    assert_contains(output, "the checkpoint of iteration 10 is kept");
    assert_true(same_files(*state, "good", "out/" CHECKPOINT_NAME));

    pid_t child =
        start_until(*state, TRAIN ENDLESS "--init_from=resume --eval_interval=1", "step 14:");
    kill(child, SIGKILL);
    assert_int_equal(exit_status(child), 128 + SIGKILL);
    assert_true(saved_iter(*state, false) >= 13);
    succeeds(*state, TRAIN "--init_from=resume --eval_only");
}

static void bad_input_gets_one_message(void **state)
{
    static const char *const cases[][2] = {
        {"--dataset=nowhere", "dataset is 'nowhere'"},
        {"--n_embd=33", "n_embd is 33, but must be a multiple of n_head, 2"},
        {"--block_size=510", "val.bin has 510 tokens, but block_size 510 needs at least 511"},
        {"--device=mps", "device is 'mps'"},
        {"--token_bits=8", "token_bits is 8"},
        {"--dtype=int8", "dtype is 'int8'"},
        {"--mode=fast", "mode is 'fast'"},
        {"--memory_budget=lots", "memory_budget is 'lots'"},
        {"--gpus=2 --gradient_accumulation_steps=5", "is 5, but must be a multiple of gpus, 2"},
        {"--init_from=gpt3", "init_from is 'gpt3'"},
        {"--init_from=gpt2", "HF_HUB_OFFLINE"},
        {"--init_from=resume --out_dir=empty", "neither empty/ckpt.safetensors nor empty/ckpt.pt"},
        {"--init_from=resume --out_dir=cut", "cut/ckpt.safetensors"},
        {"--init_from=resume --block_size=17",
         "block_size is 17, but the model in out/ckpt.safetensors takes at most 16"},
        {"--init_from=resume --dataset=fewer",
         "vocabulary of 31 tokens, but fewer/meta.pkl has 30"},
        {"--init_from=resume --dataset=other", "another vocabulary than the dataset other"},
        {"--init_from=resume --dataset=other.txt", "the character 'Z' (U+005A)"},
        {"--out_dir=text.txt/out", "cannot create the folder"},
        {"--batch_size=1000000 --block_size=500 --n_embd=512", "memory"},
        {"--memory_budget=3", "memory_budget"},
        {"--memory_budget=1KiB", "for temporaries and gradients"},
    };
    write_small_run();
    succeeds(
        *state, TRAIN
        "&& cp out/" CHECKPOINT_NAME
        " good && cp out/log.jsonl log && mkdir cut && head -c 30000 good > cut/" CHECKPOINT_NAME
        " && tr -d z < text.txt | $NANOGPT prepare /dev/stdin --out_dir=fewer"
        " && tr z Z < text.txt > other.txt && $NANOGPT prepare other.txt --out_dir=other");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *output =
            fails(*state, arena_printf(arena_of(*state), TRAIN "%s 2>&1 > /dev/null", cases[i][0]));
        assert_contains(output, cases[i][1]);
        assert_null(strstr(output + 1, "nanogpt: "));
    }
    assert_true(same_files(*state, "good", "out/" CHECKPOINT_NAME) &&
                same_files(*state, "log", "out/log.jsonl"));
}

static void help_lists_keys_with_defaults(void **state)
{
    assert_contains(succeeds(*state, "$NANOGPT train --help"), "--learning_rate=6e-4 ");
    assert_contains(succeeds(*state, "$NANOGPT --help"), "--top_k=200 ");
    assert_contains(fails(*state, "$NANOGPT trian"), "did you mean 'train'?");
}

/* On the CPU, since in 16 bits a rate that is sure to do harm ends in NaN. */
static void a_run_that_never_improves_keeps_its_last_weights(void **state)
{
#define WORSE "--device=cpu --always_save_checkpoint=False --learning_rate=30 --decay_lr=False"
    write_small_run();
    succeeds(*state, TRAIN "--device=cpu --max_iters=5");
    const char *output = succeeds(*state, TRAIN WORSE);
    assert_contains(output, "the last weights are in out/ckpt.safetensors\n");
    assert_int_equal(saved_iter(*state, false), 10);

    const char *command = printed_after(*state, output, "that run goes on with: ");
    output = succeeds(*state, arena_printf(arena_of(*state), "%s --max_iters=7 " WORSE, command));
    assert_contains(output, "learning_rate 0.01 -> 30");
    assert_contains(output,
                    "the last weights are in out/earlier-1/latest.safetensors, and the best in");
    assert_int_equal(open_chosen(*state, "out/earlier-1", "")->facts.iter_num, 5);
    assert_int_equal(open_chosen(*state, "out/earlier-1/" LATEST_NAME, "")->facts.iter_num, 7);
}

static void two_runs_cannot_share_a_folder(void **state)
{
    write_small_run();
    pid_t child = start_until(
        *state, TRAIN ENDLESS "--eval_interval=1000000000 --log_interval=1000000000", "iter 0:");
    const char *output = fails(*state, TRAIN);
    kill(child, SIGKILL);
    exit_status(child);
    assert_contains(output, "another run is writing to out");
    succeeds(*state, TRAIN "--max_iters=0");
}

static void what_a_saved_model_overrides_or_loses_is_announced(void **state)
{
    write_small_run();
    succeeds(*state, TRAIN "--out_dir=base");
    const char *output = succeeds(
        *state, TRAIN "--init_from=base --block_size=8 --n_layer=3 --mode=eager --max_iters=1");
    assert_contains(output, "crops the model's context from 16 to 8 tokens");
    assert_contains(output,
                    "n_layer is 3, but the model in base/ckpt.safetensors keeps its own, 1");
    assert_int_equal(open_checkpoint(*state, "out", false)->facts.config.block_size, 8);
    succeeds(*state, TRAIN
             "--init_from=base --block_size=8 --crop_positions=False --mode=eager --max_iters=1");
    assert_int_equal(open_checkpoint(*state, "out", false)->facts.config.block_size, 16);
}

static void a_launcher_of_one_rank_does_not_stop_gpus(void **state)
{
    (void)state;
    setenv("WORLD_SIZE", "1", 1);
    setenv("RANK", "0", 1);
    bool with_one = is_one_of_several_ranks();
    setenv("WORLD_SIZE", "2", 1);
    bool with_two = is_one_of_several_ranks();
    unsetenv("RANK");
    bool with_no_rank = is_one_of_several_ranks();
    unsetenv("WORLD_SIZE");
    assert_true(!with_one && with_two && !with_no_rank);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(it_learns_and_logs_as_nanogpt_does),
        IN_FOLDER(resuming_is_exact),
        IN_FOLDER(compiling_changes_no_loss),
        IN_FOLDER(an_interrupt_keeps_the_best_checkpoint),
        IN_FOLDER(a_closed_pipe_saves_and_spares_an_earlier_run),
        IN_FOLDER(an_interrupt_ends_an_evaluation),
        IN_FOLDER(a_failing_run_leaves_the_last_checkpoint),
        IN_FOLDER(bad_input_gets_one_message),
        IN_FOLDER(help_lists_keys_with_defaults),
        IN_FOLDER(an_interrupted_run_goes_on_exactly_by_the_command_that_it_prints),
        IN_FOLDER(a_run_that_never_improves_keeps_its_last_weights),
        IN_FOLDER(two_runs_cannot_share_a_folder),
        IN_FOLDER(what_a_saved_model_overrides_or_loses_is_announced),
        IN_FOLDER(a_launcher_of_one_rank_does_not_stop_gpus),
    };
    return run_share_of(tests);
}
