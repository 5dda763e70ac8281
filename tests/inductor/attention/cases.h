/* Attention problems for tests, and their comparison with the interpreter in f64. */
#pragma once

#include "tests/support/support.h"

typedef enum {
    RULE_NONE,
    RULE_CAUSAL,
    RULE_WINDOW,
    RULE_DOCUMENTS, /* which differ by batch entry and from run to run; some queries see nothing */
    RULE_PREFIX,
    RULE_ALIBI,
    RULE_SOFT_CAP,
    RULE_CAPPED_CAUSAL,
    RULE_CAPPED_DOCUMENTS,
    RULE_LEARNED_BIAS, /* by distance, which is in range only where the causal mask shows it */
    RULE_FULL_BIAS,    /* learned, for every score; and for every key in the case's dtype */
    RULE_LOWERED,      /* every score of some queries is -1e9, and still has a gradient */
} attention_rule;

enum { MOST_LENGTHS = 6 };

/* Zero means a batch of one, one head, keys for every head, as many keys as queries, and values as
 * wide as keys. */
typedef struct {
    attention_rule rule;
    reel_dtype dtype;
    int batch, heads, key_heads, queries, keys, size, value_size;
    double dropout, scale;
    bool packed;     /* q, k and v are views of one [batch, length, heads, size] tensor */
    bool any_order;  /* of the sums of a learned bias, as without `deterministic` */
    bool small_card; /* of four multiprocessors and little cache, so that a few heads fill it */
    reel_attention_backend backend;
    const char *kernel; /* one that the step must have on sm_90, by a part of its name */
    /* If any is given, `queries` bounds a dim that both lengths follow, set to each in turn. */
    int lengths[MOST_LENGTHS];
} attention_case;

/* The tape has f32 inputs, rounded to the case's dtype and then cast to `computed`. */
reel_tape *record_attention_case(reel_context *ctx, const attention_case *given,
                                 reel_dtype computed);

/* Compares the output and every gradient, and requires a second run to repeat the bits. */
void check_attention_case(const char *device, const attention_case *given);
