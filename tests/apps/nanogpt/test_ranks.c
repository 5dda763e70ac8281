/* `nanogpt train` as several CPU ranks under mpirun. Skipped where there is no mpirun. */
#include "tests/apps/fixture.h"

#include "apps/nanogpt/sources.h"

#include <signal.h>
#include <stdlib.h>

#define MPIRUN "mpirun --allow-run-as-root --oversubscribe --bind-to none -np 2 "
#define TRAIN "$NANOGPT train small.py --device=cpu --gradient_accumulation_steps=4 --eval_iters=3 "

static void set_up(pool *memory)
{
    if (!strstr(succeeds(memory, "mpirun --version || true"), "Open MPI"))
        skip_for_lack_of("Open MPI");
    setenv("ASAN_OPTIONS", "detect_leaks=0", 1); /* Open MPI leaves memory behind when it ends */
    setenv("OMPI_MCA_pml", "ob1", 1);            /* and is slow to try the network's transports */
    setenv("OMPI_MCA_btl", "self,vader", 1);
    setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 1);
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 1);
    write_small_run();
}

static void assert_same_losses(pool *memory, const char *key)
{
    const json_t *expected = logged(memory, "alone/log.jsonl", key);
    const json_t *actual = logged(memory, "out/log.jsonl", key);
    assert_int_equal(json_array_size(actual), json_array_size(expected));
    for (size_t i = 0; i < json_array_size(expected); i++)
        assert_close(json_real_value(json_array_get(actual, i)),
                     json_real_value(json_array_get(expected, i)), 1e-4);
}

static void any_number_of_ranks_follows_the_same_losses(void **state)
{
    set_up(*state);
    succeeds(*state, TRAIN "--out_dir=alone");
    const char *output = succeeds(*state, MPIRUN TRAIN "--max_iters=5 --shard_optimizer");
    const char *first = strstr(output, "step 0:");
    assert_true(first && !strstr(first + 1, "step 0:"));
    succeeds(*state, TRAIN "--init_from=resume");
    assert_same_losses(*state, "loss");
    assert_same_losses(*state, "val_loss");
}

static void the_mean_loss_of_examples_is_over_all_ranks(void **state)
{
    set_up(*state);
    write_text("ids.jsonl",
               "{\"input_ids\": [1, 2, 3, 4, 5]}\n{\"input_ids\": [5, 3, 1, 2]}\n"
               "{\"input_ids\": [2, 2, 4, 1, 3], \"labels\": [-100, -100, -100, -100, 3]}\n");
#define EXAMPLES "--dataset=ids.jsonl --block_size=4 --n_embd=8 --mode=eager "
    succeeds(*state,
             TRAIN EXAMPLES "--batch_size=4 --gradient_accumulation_steps=1 --out_dir=alone");
    succeeds(*state, MPIRUN TRAIN EXAMPLES "--batch_size=1");
    assert_same_losses(*state, "loss");
    assert_same_losses(*state, "val_loss");
}

/* Three batches of evaluation do not go evenly into two ranks, which must still run together. */
static void divided_weights_follow_the_same_losses(void **state)
{
    set_up(*state);
    succeeds(*state, TRAIN "--out_dir=alone");
    succeeds(*state, MPIRUN TRAIN "--max_iters=3 --shard_weights=all --mode=eager");
    succeeds(*state, "ls out/*.parts/*-1.safetensors");
    succeeds(*state, MPIRUN TRAIN "--init_from=resume --max_iters=5 --tensor_ranks=2 --mode=eager");
    succeeds(*state, TRAIN "--init_from=resume");
    assert_same_losses(*state, "loss");
    assert_same_losses(*state, "val_loss");
    succeeds(*state, "! ls out/*.parts");
    succeeds(*state, TRAIN "--out_dir=alone --init_from=resume --eval_only=True --mode=eager "
                           "--split_weights=wte:0 2>&1 | grep 'splits nothing'");
}

static void one_interrupted_rank_stops_them_all(void **state)
{
    set_up(*state);
    pid_t launcher = start_until(*state,
                                 MPIRUN "sh -c 'echo $$ > rank$OMPI_COMM_WORLD_RANK; exec " TRAIN
                                        "--max_iters=1000000000 --eval_interval=1000000000'",
                                 "iter 3:");
    kill((pid_t)strtol(read_text(*state, "rank1"), NULL, 10), SIGTERM);
    assert_int_equal(exit_status(launcher), 0);
    assert_contains(read_text(*state, "output"), "interrupted at iteration");
    assert_done(open_checkpoint(*state, "out", false));
}

static void micro_steps_must_divide_between_ranks(void **state)
{
    set_up(*state);
    assert_contains(fails(*state, MPIRUN TRAIN "--gradient_accumulation_steps=5"),
                    "is 5, but must be a multiple of the 2 ranks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(any_number_of_ranks_follows_the_same_losses),
        IN_FOLDER(the_mean_loss_of_examples_is_over_all_ranks),
        IN_FOLDER(divided_weights_follow_the_same_losses),
        IN_FOLDER(one_interrupted_rank_stops_them_all),
        IN_FOLDER(micro_steps_must_divide_between_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
