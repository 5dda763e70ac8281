/* Token files: nanoGPT's train.bin, val.bin and meta.pkl, or llm.c's shards. They are mapped, and
 * a batch is a pure function of its key, so resuming needs no reader state. */
#pragma once

#include "apps/lm/data/examples.h"
#include "apps/lm/data/meta.h"

typedef struct {
    const char *path;
    span tokens;
    size_t width;  /* bytes in a token */
    bool is_llama; /* its header says that the tokens are Llama 3's */
    int64_t count;
    int64_t first_window; /* the windows in all earlier shards */
} shard;

typedef struct {
    shard *shards;
    size_t count;
    int64_t tokens, windows;
    int64_t block_size, vocab_size; /* set by split_check */
    bool absent;                    /* if that is why opening failed */
    const packing *packed; /* of examples, which stand in place of all the above; else NULL */
} split;

typedef struct {
    split train, val;
    dataset_meta meta;
} dataset;

/* Whether it is a folder with a file that dataset_open would read tokens from. */
bool holds_token_files(pool *memory, const char *path);
bool check_token_bits(int64_t token_bits, error_slot *error);
/* `token_bits` is the size of an id in train.bin and val.bin. With 0 it is what meta.pkl says, or
 * else 16, and then a file that seems to hold wider ones is refused. */
bool dataset_open(pool *memory, const char *folder, int token_bits, dataset *data);

/* Checks that sequences of this size can be drawn and that ids are in range: all ids of a split of
 * up to 256 MiB, and an even sample of a larger one. Every batch is checked again as it is read. */
bool split_check(split *data, int64_t block_size, int64_t vocab_size, error_slot *error);
/* All the tokens of a checked split, an example for each file. */
bool split_examples(pool *memory, const split *data, example_list *all);
/* How many sequences of this length make one pass over it. */
int64_t split_epoch_rows(const split *data, int64_t length);

/* Fills `rows` sequences, each from a uniformly drawn place of the token files, and their next
 * tokens. */
bool split_batch(const split *data, batch_key key, int64_t rows, int32_t *inputs, int32_t *targets,
                 error_slot *error);
