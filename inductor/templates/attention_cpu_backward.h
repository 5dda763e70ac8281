/* Attention's backward on the CPU. Weights are recomputed a tile at a time from the log-sum-exp,
 * while the gradients of one head's keys and values gather in scratch. */
#include "attention_cpu.h"

typedef struct {
    key_tiles packed;
    real queries[QUERY_TILE][KEY_PITCH], upstream[QUERY_TILE][VALUE_PITCH];
    real queries_across[KEY_PITCH][QUERY_TILE], upstream_across[VALUE_PITCH][QUERY_TILE];
    real dq_across[KEY_PITCH][QUERY_TILE];
    real dk[KEY_ROWS][KEY_PITCH], dv[KEY_ROWS][VALUE_PITCH];
} workspace;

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
        multiply(gradients[0], (matrix){w->packed.values[0], VALUE_PITCH, 1}, w->upstream_across[0],
                 t->keys, VALUE_SIZE, QUERY_TILE, 0);
        differentiate(a, t, gradients, shift, expected, copy);
        /* The next two products round the keys up, and their rows belong to real keys. */
        for (int k = t->keys; k % ROWS; k++) {
            CLEAR(t->scores[k]);
            CLEAR(gradients[k]);
        }
        if (dv_WANTED)
            multiply(w->dv[first_key], (matrix){t->scores[0], QUERY_TILE, 1}, w->upstream[0],
                     t->keys, t->queries, VALUE_PITCH, 1);
        if (dk_WANTED)
            multiply(w->dk[first_key], (matrix){gradients[0], QUERY_TILE, 1}, w->queries[0],
                     t->keys, t->queries, KEY_PITCH, 1);
        if (dq_WANTED)
            multiply(w->dq_across[0], (matrix){w->packed.keys[0], 1, KEY_PITCH}, gradients[0],
                     KEY_SIZE, t->keys, QUERY_TILE, 1);
    }
#if dq_WANTED
    transpose(w->queries[0], w->dq_across[0], KEY_PITCH, QUERY_TILE);
    STORE(w->queries, dq, head, first, t->queries, KEY_SIZE);
#endif
}

void KERNEL(const void *given, i64 block, void *scratch)
{
    const arguments copied = *(const arguments *)given, *a = &copied;
    workspace *w = scratch;
    tile state, *t = &state;
#if LEARNS
    clear_copy(a, block);
#endif
    for (i64 each = block; each < ALL_KEY_HEADS; each += BLOCKS) {
        const i64 key_head = each % KEY_HEADS, sharing = HEADS / KEY_HEADS;
        const i64 rows = (KEYS + ROWS - 1) / ROWS * ROWS;
        t->batch = each / KEY_HEADS;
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
