/* `nanogpt sample`, `nanogpt eval` and `nanogpt export` as their users run them. */
#include "tests/apps/fixture.h"
#include "tests/support/shares.h"

#define SAMPLE "$NANOGPT sample small.py --num_samples=1 --max_new_tokens=42 "
#define SAMPLE_EXPORTED SAMPLE "--init_from=exported "

static void a_trained_model_recites_its_text(void **state)
{
    const char *rhyme = "the quick brown fox jumps over a lazy dog; naïve 狐\n\n---------------\n";
    write_small_run();
    write_text("prompt", "\xef\xbb\xbfthe quick");
    succeeds(
        *state,
        "$NANOGPT train small.py --max_iters=200 --eval_interval=200 && rm -r text.txt out/data");
    assert_string_equal(succeeds(*state, SAMPLE "--temperature=0 --start='the quick' 2> /dev/null"),
                        rhyme);
    succeeds(*state, "$NANOGPT export exported && rm -r out");
    assert_string_equal(
        succeeds(*state, SAMPLE_EXPORTED "--temperature=0 --start=FILE:prompt 2> /dev/null"),
        rhyme);
    const char *wild = succeeds(*state, SAMPLE_EXPORTED "--temperature=9 2> /dev/null");
    assert_string_equal(succeeds(*state, SAMPLE_EXPORTED "--temperature=9 2> /dev/null"), wild);
    assert_string_not_equal(
        succeeds(*state, SAMPLE_EXPORTED "--temperature=9 --seed=1 2> /dev/null"), wild);
    assert_contains(fails(*state, SAMPLE_EXPORTED "--start=thé"),
                    "start: the character 'é' (U+00E9)");
    assert_contains(fails(*state, SAMPLE_EXPORTED "--chat"), "has no chat template");
    assert_contains(fails(*state, SAMPLE_EXPORTED "--start="), "start is empty");
    assert_contains(fails(*state, SAMPLE_EXPORTED "--start=FILE:none"), "cannot open none");
}

#define TURN(question, answer)                                                                     \
    "{\"role\": \"user\", \"content\": \"" question "\"}, "                                        \
    "{\"role\": \"assistant\", \"content\": \"" answer "\"}"
#define CHAT "$NANOGPT sample small.py quick.py --chat --temperature=0 2> /dev/null "

/* The same question has another answer after an earlier turn. */
static void a_model_learns_to_chat(void **state)
{
    write_small_run();
    write_text("quick.py", test_on_gpu() ? "" : "mode = 'eager'");
    write_chat_tokenizer(*state);
    write_text(
        "chats.jsonl",
        "{\"messages\": [" TURN("A", "yes") ", " TURN(
            "B",
            "so") "]}\n"
                  "{\"messages\": [" TURN(
                      "B",
                      "no é") "]}\n"
                              "{\"system\": \"S\", \"instruction\": \"B\", \"output\": \"ok\"}\n");
    assert_contains(
        succeeds(*state,
                 "$NANOGPT train small.py --dataset=chats.jsonl --tokenizer=bpe --batch_size=3 "
                 "--block_size=40 --max_iters=200 --eval_interval=200 && rm -r bpe"),
        "train has 3 examples: 56 tokens, 16 of them learnt");
    assert_string_equal(succeeds(*state, CHAT "--start=B --num_samples=2"),
                        "no é\n---------------\nno é\n---------------\n");
    assert_string_equal(succeeds(*state, CHAT "--start=B --system=S"), "ok\n");
    assert_string_equal(succeeds(*state, "printf 'A\\r\\n\\nB' | " CHAT "--max_new_tokens=9"),
                        "yes\nso\n");
    /* Longer answers leave no room for the first turn. */
    assert_string_equal(succeeds(*state, "printf 'A\\nB\\n' | " CHAT), "yes\nno é\n");
    const char *evaluated =
        succeeds(*state, "$NANOGPT eval small.py quick.py --dataset=chats.jsonl --block_size=40");
    assert_contains(evaluated, "loss 0.0");
    assert_contains(evaluated, "over 16 tokens");
    assert_contains(
        fails(*state,
              "$NANOGPT train small.py --init_from=resume --block_size=8 --dataset=chats.jsonl"),
        "no example of train has a token to learn");
}

static void json_is_never_plain_text_without_a_word(void **state)
{
    write_text("other.json", "{\"a\": 1}");
    write_text("records.txt", "{\"text\": \"a\"}");
    assert_contains(succeeds(*state, "$NANOGPT prepare other.json"), "no record of a known form");
    assert_int_equal(read_bytes(*state, "train.bin").size, 2 * 7);
    assert_contains(succeeds(*state, "$NANOGPT prepare records.txt"), "name it .jsonl");
    assert_contains(fails(*state, "$NANOGPT train --dataset=other.json --family=llama"),
                    "other.json:1: the record has \"a\", but needs");
}

#define TRAIN_BRIEFLY                                                                              \
    "$NANOGPT train small.py --device=cpu --mode=eager --dataset=texts.jsonl --block_size=4 "

static void texts_in_records_are_learnt_by_character(void **state)
{
    write_small_run();
    succeeds(*state, "yes '{\"text\": \"abcab\"}' | head -20 > texts.jsonl");
    assert_contains(succeeds(*state, TRAIN_BRIEFLY "--out_dir=whole"), "vocab_size = 4");
    succeeds(*state, TRAIN_BRIEFLY "--max_iters=5 && " TRAIN_BRIEFLY "--init_from=resume");
    assert_true(same_tensors(*state, "whole/ckpt.safetensors", "out/ckpt.safetensors"));

    /* This makes the run's checkpoint one of release 1.0.0, which read the file as a text. */
    succeeds(*state, "cp texts.jsonl texts.plain && " TRAIN_BRIEFLY "--dataset=texts.plain "
                     "--out_dir=whole && " TRAIN_BRIEFLY "--dataset=texts.plain --max_iters=5 && "
                     "sed -i '1s/val_dataset/unknown_key/; 1s/texts.plain/texts.jsonl/' "
                     "out/ckpt.safetensors");
    assert_contains(succeeds(*state, TRAIN_BRIEFLY "--init_from=resume --max_iters=7"),
                    "read as plain text");
    succeeds(*state, TRAIN_BRIEFLY "--init_from=resume");
    assert_true(same_tensors(*state, "whole/ckpt.safetensors", "out/ckpt.safetensors"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_trained_model_recites_its_text),
        IN_FOLDER(a_model_learns_to_chat),
        IN_FOLDER(json_is_never_plain_text_without_a_word),
        IN_FOLDER(texts_in_records_are_learnt_by_character),
    };
    return run_share_of(tests);
}
