/* What the tests of the programs share. Each runs in a new empty working folder, with a pool. */
#pragma once

#include "apps/common/files.h"
#include "apps/common/json.h"
#include "apps/lm/data/prepare.h"
#include "tests/support/compare.h"
#include "tests/support/environment.h"

#include <string.h>
#include <sys/types.h>

/* The slot of every pool in a test. */
extern error_slot test_error;

static inline arena *arena_of(pool *memory)
{
    return &memory->arena;
}

/* `*state` is the pool. */
int enter_folder(void **state);
int leave_folder(void **state);
#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

void write_bytes(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *contents);
/* A copy, followed by a zero. */
span read_bytes(pool *memory, const char *path);
const char *read_text(pool *memory, const char *path);
bool same_files(pool *memory, const char *path, const char *other_path);

/* Fails unless `outcome` is false and the error contains `part`; clears the error. */
#define assert_refused(outcome, part) check_refused(outcome, part, __FILE__, __LINE__)
void check_refused(bool outcome, const char *part, const char *file, int line);
/* Fails with the error unless `outcome` is true. */
#define assert_done(outcome) check_done(outcome, __FILE__, __LINE__)
#define assert_ok(ctx) assert_done(context_is_well(ctx, &test_error))
void check_done(bool outcome, const char *file, int line);

/* Writes "bpe", a folder with a small byte-level tokenizer. A byte's id is its value, and then come
 * "th", "the", " the", "aa", "aaaa" and "<|endoftext|>". */
void write_small_tokenizer(pool *memory);

/* The same, with the special tokens "<|start|>" and "<|end|>" after those, and a chat template. */
void write_chat_tokenizer(pool *memory);

/* prepare_corpus for the file or folder at `path`. */
bool prepare_text(pool *memory, const char *path, const tokenizer *with, const char *folder,
                  prepared *result);

/* Writes text.txt, a rhyme many times over, and small.py, a config that trains on it in moments on
 * the device under test. */
void write_small_run(void);
/* Runs a shell command in which $NANOGPT is the program, and returns all that it printed. */
const char *succeeds(pool *memory, const char *command);
/* The same for a command that must exit with status 1. */
const char *fails(pool *memory, const char *command);
/* Starts one with its output in the file "output", and waits until that contains `awaited`. */
pid_t start_until(pool *memory, const char *command, const char *awaited);
int exit_status(pid_t child); /* as a shell gives it */

/* The values of `key` in a log.jsonl, in order. */
json_t *logged(pool *memory, const char *path, const char *key);
/* Whether every tensor of two checkpoints has the same bytes. */
bool same_tensors(pool *memory, const char *path, const char *other_path);
