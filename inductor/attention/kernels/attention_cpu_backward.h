/* Attention's backward on the CPU. Weights are recomputed a tile at a time from the log-sum-exp,
 * while the gradients of one head's keys and values add up in scratch.
 *
 * Parameters, beside those of attention_cpu.h:
 *     a->output, a->log_sum_exp  the results of forward
 *     a->correction              another, where it is needed
 *     a->upstream                the output's gradient
 *     a->dq, a->dk, a->dv        the results
 *     BLOCKS, KEY_ROWS           of the launch, and the keys rounded up to whole tiles
 *     HAS_SCORE_GRADIENT         there is the function score_gradient
 *     LEARNS                     it adds to a block's own copy of the captures' gradients, which
 *                                clear_copy empties */
#include "attention_cpu.h"

typedef struct {
    key_tiles packed;
    real queries[QUERY_TILE][KEY_PITCH], upstream[QUERY_TILE][VALUE_PITCH];
    real queries_across[KEY_PITCH][QUERY_TILE], upstream_across[VALUE_PITCH][QUERY_TILE];
    real dq_across[KEY_PITCH][QUERY_TILE];
    real dk[KEY_ROWS][KEY_PITCH], dv[KEY_ROWS][VALUE_PITCH];
    lookahead ahead;
} workspace;

DEFINE_PRODUCT(values_by_upstream, 0, VALUE_PITCH, 1, QUERY_TILE)
DEFINE_PRODUCT(add_weights_by_upstream, 1, QUERY_TILE, 1, VALUE_PITCH)
DEFINE_PRODUCT(add_gradients_by_queries, 1, QUERY_TILE, 1, KEY_PITCH)
DEFINE_PRODUCT(add_keys_by_gradients, 1, 1, KEY_PITCH, QUERY_TILE)

/* Turns the tile's scores into dropped weights, and `gradients` from theirs into the scores'. */
static void differentiate(const arguments *a, tile *t, real (*restrict gradients)[QUERY_TILE],
                          const real *shift, const real *expected, i64 copy)
{
    const int whole = t->whole;
    for (int k = 0; k < t->keys; k++) {
        const u32 word = key_word(a, t, k);
        real scores[QUERY_TILE];
        finish_scores(a, t, k, scores);
        EACH_QUERY (q) {
            real weight = weight_of(scores[q] - shift[q]);
            real gradient = weight * (dropped(t, q, word, gradients[k][q]) - expected[q]);
            scores[q] = whole | t->visible[k][q] ? dropped(t, q, word, weight) : 0;
            gradients[k][q] = whole | t->visible[k][q] ? gradient : 0;
        }
#if HAS_SCORE_GRADIENT
        const i64 batch = t->batch, head = t->head, first_query = t->first_query;
        const i64 key = t->first_key + k;
        for (int q = 0; q < QUERY_TILE; q++)
            if (whole | t->visible[k][q])
                gradients[k][q] = score_gradient(a, t->scores[k][q] * SCALE, gradients[k][q], batch,
                                                 head, first_query + q, key, copy);
#endif
        EACH_QUERY (q) {
            t->scores[k][q] = scores[q];
            gradients[k][q] *= SCALE;
        }
    }
}

static void backward_of_queries(const arguments *a, tile *t, workspace *w, i64 copy)
{
    const i64 head = t->head, first = t->first_query;
    LOAD(w->queries, q, head, first, t->queries, KEY_SIZE);
    LOAD(w->upstream, upstream, head, first, t->queries, VALUE_SIZE);
#if correction_WANTED
    /* Every gradient is linear in a query's weights, and in its upstream too. */
    for (int q = 0; q < t->queries; q++) {
        const real correction = *AT(correction, t->batch, head, first + q);
        for (int i = 0; i < VALUE_PITCH; i++)
            w->upstream[q][i] *= correction;
    }
#endif
    transpose(w->queries_across[0], w->queries[0], QUERY_TILE, KEY_PITCH);
    transpose(w->upstream_across[0], w->upstream[0], QUERY_TILE, VALUE_PITCH);
    CLEAR(w->dq_across);
    /* The gradient of a query's weights, averaged by those weights. */
    real expected[QUERY_TILE] = {0}, shift[QUERY_TILE] = {0};
    for (int q = 0; q < t->queries; q++) {
        const element_stored *output = AT(output, t->batch, head, first + q);
        real sum = 0, log_sum_exp = *AT(log_sum_exp, t->batch, head, first + q);
#pragma omp simd reduction(+ : sum)
        for (i64 i = 0; i < VALUE_SIZE; i++)
            sum += w->upstream[q][i] * element_load(output[i * output_STRIDE_3]);
        expected[q] = sum;
        shift[q] = log_sum_exp == MINUS_INFINITY ? 0 : log_sum_exp;
    }

    real gradients[KEY_TILE][QUERY_TILE] __attribute__((aligned(64)));
    for (i64 first_key = 0; first_key < keys_in_reach(a, t); first_key += KEY_TILE) {
        if (!begin_keys(a, t, first_key, &w->packed, w->queries_across[0]))
            continue;
        values_by_upstream(gradients[0], w->packed.values[0], w->upstream_across[0], t->keys,
                           VALUE_SIZE, t->ahead);
        differentiate(a, t, gradients, shift, expected, copy);
        /* The next two products round the keys up, and their rows belong to real keys. */
        for (int k = t->keys; k % ROWS; k++) {
            CLEAR(t->scores[k]);
            CLEAR(gradients[k]);
        }
        if (dv_WANTED)
            add_weights_by_upstream(w->dv[first_key], t->scores[0], w->upstream[0], t->keys,
                                    t->queries, t->ahead);
        if (dk_WANTED)
            add_gradients_by_queries(w->dk[first_key], gradients[0], w->queries[0], t->keys,
                                     t->queries, t->ahead);
        if (dq_WANTED)
            add_keys_by_gradients(w->dq_across[0], w->packed.keys[0], gradients[0], KEY_SIZE,
                                  t->keys, t->ahead);
    }
#if dq_WANTED
    transpose(w->queries[0], w->dq_across[0], KEY_PITCH, QUERY_TILE);
    STORE(w->queries, dq, head, first, t->queries, KEY_SIZE);
#endif
}

/* The start of this head's results, and of the next one's operands. Further into a long sequence
 * there is too much arithmetic for memory to matter. */
static void look_ahead(const arguments *a, lookahead *ahead, i64 each)
{
    const i64 keys = minimum_integer(KEYS, KEY_TILE), queries = minimum_integer(QUERIES, KEY_TILE);
    const i64 sharing = HEADS / KEY_HEADS;
    i64 batch = each / KEY_HEADS, head = each % KEY_HEADS;
    lookahead_begin(ahead);
#if dq_WANTED
    WANT(ahead, dq, batch, head * sharing, 0, queries, KEY_SIZE);
#endif
#if dk_WANTED
    WANT(ahead, dk, batch, head, 0, keys, KEY_SIZE);
#endif
#if dv_WANTED
    WANT(ahead, dv, batch, head, 0, keys, VALUE_SIZE);
#endif
    batch = (each + 1) / KEY_HEADS, head = (each + 1) % KEY_HEADS;
    if (batch < BATCHES) {
        WANT(ahead, q, batch, head * sharing, 0, queries, KEY_SIZE);
        WANT(ahead, k, batch, head, 0, keys, KEY_SIZE);
        WANT(ahead, v, batch, head, 0, keys, VALUE_SIZE);
        WANT(ahead, upstream, batch, head * sharing, 0, queries, VALUE_SIZE);
        WANT(ahead, output, batch, head * sharing, 0, queries, VALUE_SIZE);
    }
    lookahead_end(ahead);
}

static void run(const arguments *given, i64 block, void *scratch)
{
    const arguments copied = *given, *a = &copied;
    workspace *w = scratch;
    tile state, *t = &state;
#if LEARNS
    clear_copy(a, block);
#endif
    for (i64 each = block; each < BATCHES * KEY_HEADS; each += BLOCKS) {
        const i64 key_head = each % KEY_HEADS, sharing = HEADS / KEY_HEADS;
        const i64 rows = (KEYS + ROWS - 1) / ROWS * ROWS;
        look_ahead(a, &w->ahead, each);
        begin_key_head(t, each / KEY_HEADS, &w->ahead);
        __builtin_memset(w, 0, __builtin_offsetof(workspace, dk) + rows * sizeof *w->dk);
        __builtin_memset(w->dv, 0, rows * sizeof *w->dv);
        for (i64 head = key_head * sharing; head < (key_head + 1) * sharing; head++) {
            for (i64 first_query = 0; first_query < QUERIES; first_query += QUERY_TILE) {
                begin_queries(a, t, head, first_query);
                backward_of_queries(a, t, w, block);
            }
        }
#if dk_WANTED
        STORE(w->dk, dk, key_head, 0, KEYS, KEY_SIZE);
#endif
#if dv_WANTED
        STORE(w->dv, dv, key_head, 0, KEYS, VALUE_SIZE);
#endif
    }
}
