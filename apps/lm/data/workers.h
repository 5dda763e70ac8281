/* Works through a corpus on all cores. The results come in the files' order, and do not depend on
 * the number of cores. */
#pragma once

#include "apps/lm/data/passages.h"

typedef struct {
    /* The first three run on a worker's thread. This makes its state, given a pool with an error
     * slot of its own. */
    void *(*start)(void *user, pool *memory);
    /* A text is UTF-8, with "\n" for every line end. A failure gets its file and line put before
     * it. */
    bool (*take_text)(void *state, const passage *text);
    bool (*take_record)(void *state, json_t *record, pool *scratch);
    /* Takes over what a worker has made of its latest passages. */
    bool (*collect)(void *user, void *state);
    void *user;
    const tokenizer *tokenizer; /* these two as in a passage_reader */
    size_t forced_cut;
} corpus_job;

/* The workers' pools last as long as `memory`. */
bool corpus_process(pool *memory, const corpus *files, const corpus_job *job);
