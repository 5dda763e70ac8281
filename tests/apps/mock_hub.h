/* A Hugging Face hub on loopback, with a second server as the store that it redirects to. It serves
 * the files remote/COMMIT/FILE of the working folder, under any repository's name. */
#pragma once

#include "apps/common/pool.h"

#include <stdatomic.h>

/* A test sets the first group of fields between requests, and reads the second. */
typedef struct {
    const char *_Atomic main;   /* the commit; "one" at first */
    const char *_Atomic token;  /* that the hub demands, or NULL */
    atomic_int busy_answers;    /* so many requests get status 429 */
    atomic_size_t breaks_after; /* bytes of each body; 0 for never */
    atomic_bool hides_length;   /* of a body, so that a break looks like its end */
    atomic_bool ignores_ranges;
    atomic_bool is_plain; /* a web server, which knows no commits and has no store */

    atomic_int requests, downloads, tokens_at_store;
} mock_hub;

/* Points HF_ENDPOINT at it, until the pool is freed. */
mock_hub *mock_hub_start(pool *memory);
