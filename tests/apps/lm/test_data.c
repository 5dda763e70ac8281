/* Tokenizers, `prepare`, and drawing batches from token files. */
#include "tests/apps/fixture.h"

#include "apps/common/unicode.h"
#include "apps/lm/data/dataset.h"
#include "apps/lm/data/prepare.h"
#include "apps/lm/tokenizer/files.h"
#include "formats/file_range.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { TH = 256, THE, SPACE_THE, AA, AAAA, END };

static const tokenizer *small_tokenizer(pool *memory)
{
    write_small_tokenizer(memory);
    const tokenizer *result = tokenizer_from_model(memory, "bpe");
    assert_done(result);
    return result;
}

static token_list encoded(pool *memory, const tokenizer *with, const char *text)
{
    token_list ids = {.memory = memory};
    assert_done(tokenizer_encode(with, text, &ids));
    return ids;
}

static void assert_file_holds(pool *memory, const char *path, const int32_t *ids, size_t count)
{
    span file = read_bytes(memory, path);
    assert_int_equal(file.size, 2 * count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(little_endian(file.bytes + 2 * i, 2), ids[i]);
}

static void merges_follow_their_ranks_within_words(void **state)
{
    const int32_t expected[] = {THE, ' ',  SPACE_THE, 'n', '\'', 't',  'h',
                                END, AAAA, AA,        'a', 0xc3, 0xa9, SPACE_THE};
    const tokenizer *original = small_tokenizer(*state);
    assert_done(folder_make(*state, "again") && tokenizer_export(*state, original, "again"));
    const tokenizer *both[] = {original, tokenizer_from_model(*state, "again")};
    for (int i = 0; i < COUNT_OF(both); i++) {
        token_list ids = encoded(*state, both[i], "the  then'th<|endoftext|>aaaaaaaé the");
        assert_int_equal(ids.count, COUNT_OF(expected));
        assert_memory_equal(ids.ids, expected, sizeof expected);
    }
}

static void a_huge_word_is_no_trouble(void **state)
{
    char *word = memset(arena_array(arena_of(*state), 400001, 1), 'a', 400000);
    token_list ids = encoded(*state, small_tokenizer(*state), word);
    assert_int_equal(ids.count, 100000);
    assert_int_equal(ids.ids[99999], AAAA);
}

static void text_is_the_same_however_it_was_saved(void **state)
{
#define SAVED(bytes)                                                                               \
    {                                                                                              \
        (const unsigned char *)(bytes), sizeof(bytes) - 1                                          \
    }
    const span forms[] = {
        SAVED("ba\né🦊\nabba"),
        SAVED("\xef\xbb\xbf"
              "ba\r\né🦊\r\nabba"),
        SAVED("ba\ré🦊\rabba"),
        SAVED("\xff\xfe"
              "b\0a\0\r\0\n\0\xe9\0\x3e\xd8\x8a\xdd\n\0a\0b\0b\0a\0"),
    };
    for (int i = 0; i < COUNT_OF(forms); i++) {
        write_bytes("text", forms[i].bytes, forms[i].size);
        assert_done(prepare_text(*state, "text", NULL, "made/here", &(prepared){0}));
        assert_file_holds(*state, "made/here/train.bin", (int32_t[]){2, 1, 0, 3, 4, 0, 1, 2, 2}, 9);
        assert_file_holds(*state, "made/here/val.bin", (int32_t[]){1}, 1);
        dataset data;
        assert_done(dataset_open(*state, "made/here", 0, &data));
        assert_int_equal(data.meta.vocab_size, 5);
        assert_int_equal(encoded(*state, data.meta.tokenizer, "🦊").ids[0], 4);
        assert_refused(tokenizer_encode(data.meta.tokenizer, "aß", &(token_list){.memory = *state}),
                       "'ß' (U+00DF)");
    }
}

static void pieces_on_threads_equal_one_pass(void **state)
{
    static const char *const words[] = {"the", " the", "aa",     "a", "  ",     "\n", "'t",
                                        "h",   "狐",   "\u3000", "é", "\u00a0", "1"};
    enum { WORDS = 900000 };
    float *draws = POOL_NEW((pool *)*state, float, WORDS);
    fill_random(draws, WORDS, 1);
    text plain = {.memory = arena_of(*state)};
    text windows = {.memory = arena_of(*state)};
    for (int i = 0; i < WORDS; i++) {
        const char *word = words[(int)((draws[i] + 1) * 1000) % COUNT_OF(words)];
        text_append(&plain, word, strlen(word));
        text_append(&windows, "\r", word[0] == '\n');
        text_append(&windows, word, strlen(word));
    }
    write_bytes("text", windows.data, windows.length);
    const tokenizer *pairs = small_tokenizer(*state);
    assert_done(prepare_text(*state, "text", NULL, "characters", &(prepared){0}) &&
                prepare_text(*state, "text", pairs, "pairs", &(prepared){0}));

    dataset characters;
    assert_done(dataset_open(*state, "characters", 0, &characters));
    token_list all = encoded(*state, characters.meta.tokenizer, plain.data);
    size_t first = all.count * 9 / 10;
    assert_file_holds(*state, "characters/train.bin", all.ids, first);
    assert_file_holds(*state, "characters/val.bin", all.ids + first, all.count - first);
    size_t cut = 0;
    for (size_t i = 0; i < first; i++)
        cut += characters.meta.tokenizer->pieces[all.ids[i]].size;
    token_list train = encoded(*state, pairs, pool_string(*state, plain.data, cut));
    token_list val = encoded(*state, pairs, plain.data + cut);
    assert_file_holds(*state, "pairs/train.bin", train.ids, train.count);
    assert_file_holds(*state, "pairs/val.bin", val.ids, val.count);
}

static void bad_text_changes_nothing(void **state)
{
    write_text("text", "ababababab\nb");
    assert_done(prepare_text(*state, "text", NULL, ".", &(prepared){0}));
    dataset data;
    assert_done(dataset_open(*state, ".", 0, &data));
    write_text("text", "abababab\r\nab\rabababababc\nc");
    assert_refused(prepare_text(*state, "text", data.meta.tokenizer, ".", &(prepared){0}),
                   "text:3: the character 'c'");
    write_text("text", "one\ncaf\xe9 au lait");
    assert_refused(prepare_text(*state, "text", NULL, ".", &(prepared){0}),
                   "text:2: byte 0xe9 is not UTF-8");
    write_text("text", "");
    assert_refused(prepare_text(*state, "text", NULL, ".", &(prepared){0}), "has 0 characters");
    assert_refused(prepare_text(*state, ".", NULL, ".", &(prepared){0}), "is a folder");
    assert_int_equal(read_bytes(*state, "train.bin").size, 20);
}

/* Tokens first, first + 1, ...; with `claimed`, as an llm.c shard whose header gives that count. */
static void write_tokens(pool *memory, const char *path, int first, size_t count, int32_t claimed)
{
    text file = {.memory = &memory->arena};
    int32_t header[256] = {20240520, 1, claimed};
    text_append(&file, (const char *)header, claimed ? sizeof header : 0);
    for (size_t i = 0; i < count; i++)
        text_append(&file, (const char *)&(uint16_t){(uint16_t)((size_t)first + i)}, 2);
    write_bytes(path, file.data, file.length);
}

static void a_split_needs_one_token_more_than_a_block(void **state)
{
    write_tokens(*state, "train.bin", 0, 65, 0);
    write_tokens(*state, "val.bin", 0, 64, 0);
    dataset data;
    assert_done(dataset_open(*state, ".", 0, &data));
    assert_refused(split_check(&data.val, 64, 65, &test_error),
                   "val.bin has 64 tokens, but block_size 64 needs at least 65");
    assert_refused(split_check(&data.train, 64, 64, &test_error),
                   "train.bin: token 64 has the id 64, but the vocabulary has 64");
    assert_done(split_check(&data.train, 64, 65, &test_error));
    int32_t inputs[128];
    int32_t targets[128];
    assert_done(split_batch(&data.train, (batch_key){1, 2, 3}, 2, inputs, targets, &test_error));
    for (int i = 0; i < 128; i++)
        assert_true(inputs[i] == i % 64 && targets[i] == i % 64 + 1);
}

static void shards_are_drawn_from_evenly(void **state)
{
    enum { ROWS = 6000 };
    write_tokens(*state, "web_train_000001.bin", 0, 4, 4);
    write_tokens(*state, "web_train_000002.bin", 10, 2, 2); /* too short for any sequence */
    write_tokens(*state, "web_train_000003.bin", 20, 6, 6);
    write_tokens(*state, "web_val.bin", 30, 3, 3);
    dataset data;
    assert_done(dataset_open(*state, ".", 0, &data) &&
                split_check(&data.train, 2, 30, &test_error));
    int32_t *inputs = POOL_NEW((pool *)*state, int32_t, (size_t)2 * ROWS);
    int32_t *targets = POOL_NEW((pool *)*state, int32_t, (size_t)2 * ROWS);
    assert_done(split_batch(&data.train, (batch_key){0}, ROWS, inputs, targets, &test_error));
    int starts[30] = {0};
    for (size_t row = 0; row < ROWS; row++) {
        starts[inputs[2 * row]]++;
        assert_int_equal(targets[2 * row + 1], inputs[2 * row] + 2);
    }
    const int possible[] = {0, 1, 20, 21, 22, 23};
    for (int i = 0; i < COUNT_OF(possible); i++)
        assert_in_range(starts[possible[i]], 880, 1120);
}

static void damaged_token_files_are_named(void **state)
{
    dataset data;
    assert_refused(dataset_open(*state, ".", 0, &data), "./train.bin is missing");
    write_tokens(*state, "a_train_1.bin", 0, 5, 9);
    assert_refused(dataset_open(*state, ".", 0, &data),
                   "should hold 9 tokens by its header, but holds 5");
    write_text("train.bin", "odd");
    assert_refused(dataset_open(*state, ".", 0, &data), "odd number of bytes (3)");
    write_text("train.bin", "even");
    write_text("val.bin", "even");
    write_text("meta.pkl", "\x80\x02}(X");
    assert_refused(dataset_open(*state, ".", 0, &data),
                   "meta.pkl: not a readable pickle at byte 5");
}

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Runs first, while the peak is still low. */
static void huge_data_takes_little_memory(void **state)
{
    write_text("train.bin", "");
    write_text("val.bin", "");
    assert_int_equal(truncate("train.bin", (off_t)20 << 30), 0);
    long before = peak_kib();
    dataset data;
    assert_done(dataset_open(*state, ".", 0, &data) &&
                split_check(&data.train, 1024, 1, &test_error));
    int32_t tokens[2][1024];
    for (uint64_t index = 0; index < 2000; index++)
        assert_done(split_batch(&data.train, (batch_key){.index = index}, 1, tokens[0], tokens[1],
                                &test_error));
    assert_in_range(peak_kib() - before, 0, 20 << 10);
}

static void wide_ids_are_refused_until_their_size_is_given(void **state)
{
    enum { COUNT = 100 };
    const struct {
        size_t width;
        int64_t step;
    } forms[] = {{4, 1}, {8, 1}, {4, 1499}, {8, 1499}};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        text file = {.memory = arena_of(*state)};
        for (int64_t id = 0; id < COUNT * forms[i].step; id += forms[i].step)
            text_append(&file, (const char *)&id, forms[i].width);
        write_bytes("train.bin", file.data, file.length);
        write_bytes("val.bin", file.data, file.length);
        int bits = 8 * (int)forms[i].width;
        dataset data;
        assert_refused(dataset_open(*state, ".", 0, &data),
                       arena_printf(file.memory, "train.bin seems to hold %d-bit ids", bits));
        assert_done(dataset_open(*state, ".", 16, &data));
        assert_done(dataset_open(*state, ".", bits, &data) &&
                    split_check(&data.train, COUNT - 1, 1 << 18, &test_error));
        int32_t ids[2][COUNT] = {0};
        assert_done(split_batch(&data.train, (batch_key){0}, 1, ids[0], ids[1], &test_error));
        assert_int_equal(ids[1][COUNT - 2], (COUNT - 1) * forms[i].step);
    }
    dataset data;
    write_text("text",
               "ACGTTGCAACGGTCATACGTTGCAACGGTCATACGTTGCAACGGTCATACGTTGCAACGGTCATACGTTGCAACGGTCAT");
    assert_done(prepare_text(*state, "text", NULL, ".", &(prepared){0}) &&
                dataset_open(*state, ".", 0, &data));
    write_text("train.bin", "\x93NUMPY\1\1");
    assert_refused(dataset_open(*state, ".", 0, &data), "NumPy");
}

static void a_data_set_keeps_its_tokenizer(void **state)
{
    write_small_tokenizer(*state);
    write_text("bpe/added_tokens.json", "{\"<a b\\u0000>\": 262, \"x y\": 263}");
    write_text("text", "the x y the x y the aa");
    dataset data = {0};
    assert_done(
        prepare_text(*state, "text", tokenizer_from_model(*state, "bpe"), ".", &(prepared){0}) &&
        dataset_open(*state, ".", 0, &data));
    assert_file_holds(*state, "train.bin",
                      (int32_t[]){THE, ' ', 263, SPACE_THE, ' ', 263, SPACE_THE}, 7);
    span piece = data.meta.tokenizer ? data.meta.tokenizer->pieces[262] : (span){0};
    assert_int_equal(piece.size, 6);
    assert_memory_equal(piece.bytes, "<a b\0>", 6);
    assert_int_equal(encoded(*state, data.meta.tokenizer, "x y").ids[0], 263);
}

static void documents_end_in_the_end_of_text(void **state)
{
    const tokenizer *pairs = small_tokenizer(*state);
    assert_done(folder_make(*state, "texts/deep") && folder_make(*state, "texts/.git"));
    write_text("texts/b.TXT", "the\r\naa");
    write_text("texts/a.jsonl",
               "{\"text\": \"x\"}\n{\"text\": \"\"}\n{\"text\": \"y<|endoftext|>\"}\n");
    write_text("texts/deep/c.md", "z");
    succeeds(*state,
             "gzip texts/deep/c.md && cd texts && echo no | tee README.md .git/a.txt a.png");
    prepared result;
    assert_done(prepare_text(*state, "texts", pairs, ".", &result));
    assert_int_equal(result.documents, 4);
    assert_file_holds(*state, "train.bin", (int32_t[]){'x', END, 'y', END, THE, '\n', AA, END, 'z'},
                      9);
    assert_file_holds(*state, "val.bin", (int32_t[]){END}, 1);

    write_text("texts/valid.jsonl", "{\"text\": \"v\"}");
    write_text("texts/test-0.jsonl", "{\"text\": \"t\"}");
    assert_done(prepare_text(*state, "texts", pairs, ".", &result));
    assert_int_equal(result.train_tokens, 10);
    assert_file_holds(*state, "val.bin", (int32_t[]){'v', END}, 2);

    assert_done(prepare_text(*state, "texts", NULL, ".", &result));
    assert_int_equal(result.tokenizer->end_of_text, result.tokenizer->count - 1);
    write_text("texts/d.jsonl", "\n{\"messages\": []}");
    assert_refused(prepare_text(*state, "texts", pairs, ".", &result),
                   "d.jsonl:2: the record has no string");
}

static void a_wide_vocabulary_gets_wide_ids(void **state)
{
    enum { COUNT = 70000 };
    text wide = {.memory = arena_of(*state)};
    for (uint32_t i = 0; i < COUNT; i++)
        utf8_append(&wide, 0x10000 + i);
    write_text("text", wide.data);
    dataset data;
    assert_done(prepare_text(*state, "text", NULL, ".", &(prepared){0}) &&
                dataset_open(*state, ".", 0, &data) &&
                split_check(&data.val, COUNT / 10 - 1, COUNT, &test_error));
    int32_t ids[2][COUNT / 10];
    assert_done(split_batch(&data.val, (batch_key){0}, 1, ids[0], ids[1], &test_error));
    for (int i = 0; i < COUNT / 10 - 1; i++)
        assert_int_equal(ids[0][i], COUNT - COUNT / 10 + i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(huge_data_takes_little_memory),
        IN_FOLDER(merges_follow_their_ranks_within_words),
        IN_FOLDER(a_huge_word_is_no_trouble),
        IN_FOLDER(text_is_the_same_however_it_was_saved),
        IN_FOLDER(pieces_on_threads_equal_one_pass),
        IN_FOLDER(bad_text_changes_nothing),
        IN_FOLDER(a_split_needs_one_token_more_than_a_block),
        IN_FOLDER(shards_are_drawn_from_evenly),
        IN_FOLDER(damaged_token_files_are_named),
        IN_FOLDER(wide_ids_are_refused_until_their_size_is_given),
        IN_FOLDER(a_data_set_keeps_its_tokenizer),
        IN_FOLDER(documents_end_in_the_end_of_text),
        IN_FOLDER(a_wide_vocabulary_gets_wide_ids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
