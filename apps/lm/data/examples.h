/* A corpus as examples, in memory, and their way into rows of one length. */
#pragma once

#include "apps/lm/data/corpus.h"
#include "apps/lm/data/packing.h"
#include "apps/lm/tokenizer/tokenizer.h"

/* One whose labels are its very ids is a document: all of it is learnt. */
typedef LIST(example) example_list;

/* One answer to a multiple-choice question. */
typedef struct {
    bool is_first, is_right;
    int64_t characters;
} choice;

typedef struct {
    example_list examples;
    LIST(choice) choices; /* one for each example if the records are questions, or else none */
} example_set;

typedef struct {
    const tokenizer *tokenizer; /* may be NULL, which does for ready ids */
    int64_t vocab_size;
    bool takes_questions;
} example_rules;

bool examples_read(pool *memory, const corpus *files, example_rules rules, example_set *result);

/* Moves `count` of the examples, the same ones in every run, to a list of their own. */
example_list examples_hold_out(pool *memory, example_list *from, int count);

typedef struct {
    int64_t cut;      /* examples that lost their end */
    int64_t left_out; /* for having no target, or none that fits */
    int64_t tokens, targets;
} fit_counts;

/* Makes them fit rows of `length`. A long document goes on in further examples, and anything else
 * is cut. Adds to the counts. */
example_list examples_fit(pool *memory, example_list from, int64_t length, fit_counts *counts);
/* What was lost, in words, or NULL if nothing was. */
const char *fit_losses(pool *memory, const fit_counts *counts, int64_t length);
