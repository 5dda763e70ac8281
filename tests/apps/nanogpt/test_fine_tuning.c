/* `nanogpt train` on packed examples, on the device under test. families.py holds the CPU's numbers
 * against `transformers`. */
#include "tests/apps/fixture.h"
#include "tests/support/shares.h"

#include <math.h>

#define TRAIN "$NANOGPT train run.py "
#define ADAPT TRAIN "--init_from=base --lora_rank=16 --learning_rate=1e-2 "
#define BY_DEFAULT "$NANOGPT train --device=cpu --mode=eager --init_from=base --lora_rank=2 "

/* A GPU gets sizes that reach its fast kernels, and the CPU interprets tiny ones. */
static void write_run(pool *memory, bool on_gpu)
{
    int length = on_gpu ? 256 : 8;
    FILE *lines = fopen("examples.jsonl", "w");
    for (int line = 0; line < 24; line++) {
        int count = 3 + line * 37 % (length - 2);
        for (int labels = 0; labels < 2; labels++) {
            fputs(labels ? "], \"labels\": [" : "{\"input_ids\": [", lines);
            for (int i = 0; i < count; i++)
                fprintf(lines, "%s%d", i ? ", " : "",
                        labels && i < line % count ? -100 : (line + i) % (length / 2 + 8));
        }
        fputs("]}\n", lines);
    }
    assert_int_equal(fclose(lines), 0);
    write_text("run.py",
               pool_format(memory,
                           "device = '%s'\nmode = '%s'\ndataset = 'examples.jsonl'\n"
                           "block_size = %d\nn_embd = block_size\nn_inner = n_embd\n"
                           "n_layer = 1\nn_head = 2\nn_kv_head = 1\n"
                           "batch_size = 4\ngradient_accumulation_steps = 1\n"
                           "learning_rate = 2e-3\ndecay_lr = False\nmax_iters = 4\n",
                           on_gpu ? test_device() : "cpu", on_gpu ? "default" : "eager", length));
}

static void assert_same_losses(pool *memory, const char *folder, const char *other)
{
    static const char *const keys[] = {"loss", "val_loss"};
    for (int key = 0; key < COUNT_OF(keys); key++) {
        const json_t *losses = logged(memory, path_join(memory, folder, "log.jsonl"), keys[key]);
        const json_t *others = logged(memory, path_join(memory, other, "log.jsonl"), keys[key]);
        size_t count = json_array_size(losses);
        assert_int_equal(json_array_size(others), count);
        for (size_t i = 0; i < count; i++)
            assert_close(json_real_value(json_array_get(losses, i)),
                         json_real_value(json_array_get(others, i)), test_on_gpu() ? 2e-2 : 1e-5);
    }
    const json_t *losses = logged(memory, path_join(memory, folder, "log.jsonl"), "val_loss");
    assert_true(json_real_value(json_array_get(losses, 1)) <
                json_real_value(json_array_get(losses, 0)) - 1e-3);
}

/* With every expert chosen the balancing loss, which is each micro-step's own, is a constant. */
static void micro_steps_change_no_loss(void **state)
{
    write_run(*state, test_on_gpu());
    succeeds(*state, TRAIN "--family=qwen3_moe --n_active_expert=8 --out_dir=whole");
    succeeds(
        *state, TRAIN
        "--family=qwen3_moe --n_active_expert=8 --batch_size=1 --gradient_accumulation_steps=4");
    assert_same_losses(*state, "whole", "out");
    assert_contains(fails(*state, TRAIN "--family=qwen3 --n_expert=4"), "qwen3_moe");
}

static void adapters_resume_and_need_their_base(void **state)
{
    write_run(*state, false);
    succeeds(*state,
             TRAIN "--family=qwen3 --out_dir=first && $NANOGPT export base --out_dir=first");
    succeeds(*state, ADAPT "--val_fraction=0.25 --out_dir=whole");
    succeeds(*state, ADAPT "--val_fraction=0.25 --max_iters=2");
    succeeds(*state, TRAIN "--init_from=resume --learning_rate=1e-2");
    assert_same_losses(*state, "whole", "out");

    const char *header = read_text(*state, "out/ckpt.safetensors") + sizeof(uint64_t);
    assert_contains(header, "q_proj.lora_A.weight");
    assert_null(strstr(header, "q_proj.weight"));
    assert_contains(fails(*state, "$NANOGPT export base"), "still needs");
    succeeds(*state, "$NANOGPT export merged && mv merged/model.safetensors base");
    assert_contains(fails(*state, "$NANOGPT export merged"), "has other weights");
    assert_contains(fails(*state, "rm -r base && $NANOGPT export"), "need the model that was in");
}

static void defaults_suit_the_model_and_the_ranks(void **state)
{
    write_run(*state, false);
    succeeds(*state, TRAIN "--n_inner=0 --n_kv_head=0 --block_size=128 --batch_size=1 --n_embd=8 "
                           "--max_iters=1 --out_dir=base");
    assert_contains(succeeds(*state, BY_DEFAULT "--dataset=examples.jsonl --max_iters=1"),
                    "tokens per iteration will be: 512"); /* 8 rows of 64 */
    succeeds(*state, "$NANOGPT export merged");
    assert_contains(read_text(*state, "merged/config.json"), "\"n_positions\": 128");
    assert_contains(succeeds(*state, "$NANOGPT export adapter --adapter"), "peft cannot load base");
    /* Three does not divide nanoGPT's 40 micro-steps, but the run gets as far as its data. */
    assert_contains(fails(*state, BY_DEFAULT "--gpus=3 --dataset=none"), "dataset is 'none'");
}

static double last_loss(pool *memory, const char *folder)
{
    const json_t *losses = logged(memory, path_join(memory, folder, "log.jsonl"), "val_loss");
    return json_real_value(json_array_get(losses, json_array_size(losses) - 1));
}

static void lean_runs_learn_and_export_from_the_whole_weights(void **state)
{
    write_run(*state, test_on_gpu());
    succeeds(*state, TRAIN "--family=qwen3_moe --weight_bits=16 --moment_bits=16 --update_early "
                           "--grad_clip=0 --out_dir=first && $NANOGPT export base --out_dir=first");
    assert_contains(read_text(*state, "first/ckpt.safetensors") + sizeof(uint64_t), "BF16");
    succeeds(*state, ADAPT "--weight_bits=4 --moment_bits=8 --out_dir=whole");
    succeeds(*state, ADAPT "--weight_bits=4 --moment_bits=8 --max_iters=2");
    succeeds(*state, TRAIN "--init_from=resume --learning_rate=1e-2");
    assert_same_losses(*state, "whole", "out");

    /* Adapters that have not moved merge into just what was there. */
    succeeds(*state,
             ADAPT "--weight_bits=4 --learning_rate=0 --max_iters=1 && $NANOGPT export merged");
    assert_true(same_files(*state, "base/model.safetensors", "merged/model.safetensors"));
    assert_true(last_loss(*state, "out") != last_loss(*state, "first"));

    assert_contains(fails(*state, TRAIN "--family=llama --weight_bits=4"), "needs a lora_rank");
    assert_contains(fails(*state, ADAPT "--weight_bits=8 --init_from=first"), "nanogpt export");
    assert_contains(fails(*state, TRAIN "--weight_bits=5"), "weight_bits is 5");
    assert_contains(fails(*state, TRAIN "--family=llama --update_early"), "grad_clip=0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(micro_steps_change_no_loss),
        IN_FOLDER(adapters_resume_and_need_their_base),
        IN_FOLDER(defaults_suit_the_model_and_the_ranks),
        IN_FOLDER(lean_runs_learn_and_export_from_the_whole_weights),
    };
    return run_share_of(tests);
}
