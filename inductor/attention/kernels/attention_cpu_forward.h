/* Attention's forward on the CPU: a few tiles of queries against all keys, with an online softmax.
 *
 * Parameters, beside those of attention_cpu.h:
 *     a->output, a->log_sum_exp, a->correction  the results
 *     BLOCK_QUERIES                             of a block */
#include "attention_cpu.h"

typedef struct {
    key_tiles packed;
    real queries[QUERY_TILE][KEY_PITCH], outputs[QUERY_TILE][VALUE_PITCH];
    real queries_across[KEY_PITCH][QUERY_TILE], outputs_across[VALUE_PITCH][QUERY_TILE];
    lookahead ahead;
} workspace;

DEFINE_PRODUCT(add_values_by_weights, 1, 1, VALUE_PITCH, QUERY_TILE)

/* Turns the tile's scores into weights, and rescales what earlier tiles have left. */
static void weigh(const arguments *a, tile *t, real *restrict peak, real *restrict total,
                  workspace *w)
{
    real new_peak[QUERY_TILE], shift[QUERY_TILE], fade[QUERY_TILE];
    EACH_QUERY (q)
        new_peak[q] = peak[q];
    for (int k = 0; k < t->keys; k++) {
        finish_scores(a, t, k, t->scores[k]);
        EACH_QUERY (q)
            new_peak[q] = t->scores[k][q] > new_peak[q] ? t->scores[k][q] : new_peak[q];
    }
    EACH_QUERY (q) {
        shift[q] = new_peak[q] == MINUS_INFINITY ? 0 : new_peak[q];
        fade[q] = real_exp(peak[q] - shift[q]);
        peak[q] = new_peak[q];
        total[q] *= fade[q];
    }
    for (int k = 0; k < t->keys; k++) {
        const u32 word = key_word(a, t, k);
        EACH_QUERY (q) {
            real weight = weight_of(t->scores[k][q] - shift[q]);
            total[q] += weight;
            t->scores[k][q] = dropped(t, q, word, weight);
        }
    }
    for (int i = 0; i < VALUE_SIZE; i++)
        EACH_QUERY (q)
            w->outputs_across[i][q] *= fade[q];
}

static void attend(const arguments *a, tile *t, workspace *w)
{
    LOAD(w->queries, q, t->head, t->first_query, t->queries, KEY_SIZE);
    transpose(w->queries_across[0], w->queries[0], QUERY_TILE, KEY_PITCH);
    CLEAR(w->outputs_across);
    real peak[QUERY_TILE], total[QUERY_TILE] = {0};
    EACH_QUERY (q)
        peak[q] = MINUS_INFINITY;
    for (i64 first_key = 0; first_key < keys_in_reach(a, t); first_key += KEY_TILE) {
        if (!begin_keys(a, t, first_key, &w->packed, w->queries_across[0]))
            continue;
        weigh(a, t, peak, total, w);
        add_values_by_weights(w->outputs_across[0], w->packed.values[0], t->scores[0], VALUE_SIZE,
                              t->keys, t->ahead);
    }
#if output_WANTED
    real share[QUERY_TILE];
    EACH_QUERY (q)
        share[q] = 1 / total[q];
    for (int i = 0; i < VALUE_SIZE; i++)
        EACH_QUERY (q)
            w->outputs_across[i][q] = total[q] == 0 ? 0 : w->outputs_across[i][q] * share[q];
    transpose(w->outputs[0], w->outputs_across[0], VALUE_PITCH, QUERY_TILE);
    STORE(w->outputs, output, t->head, t->first_query, t->queries, VALUE_SIZE);
#endif
#if log_sum_exp_WANTED
    for (int q = 0; q < t->queries; q++)
        *AT(log_sum_exp, t->batch, t->head, t->first_query + q) = peak[q] + real_log(total[q]);
#endif
#if correction_WANTED
    for (int q = 0; q < t->queries; q++)
        *AT(correction, t->batch, t->head, t->first_query + q) =
            total[q] == 0 ? 1 : real_exp(peak[q] + real_log(total[q]) - peak[q]) / total[q];
#endif
}

typedef struct {
    i64 batch, head, first_query, queries;
} task;

INLINE task task_of(const arguments *a, i64 block)
{
    const i64 parts = (QUERIES + BLOCK_QUERIES - 1) / BLOCK_QUERIES,
              first = block % parts * BLOCK_QUERIES;
    return (task){block / parts / HEADS, block / parts % HEADS, first,
                  minimum_integer(QUERIES - first, BLOCK_QUERIES)};
}

/* This block's outputs, and what the next one starts with. */
static void look_ahead(const arguments *a, lookahead *ahead, task own, task next)
{
    const i64 key_head = next.head / (HEADS / KEY_HEADS), keys = minimum_integer(KEYS, KEY_TILE);
    lookahead_begin(ahead);
#if output_WANTED
    WANT(ahead, output, own.batch, own.head, own.first_query, own.queries, VALUE_SIZE);
#endif
    if (next.batch < BATCHES) {
        WANT(ahead, q, next.batch, next.head, next.first_query, next.queries, KEY_SIZE);
        WANT(ahead, k, next.batch, key_head, 0, keys, KEY_SIZE);
        WANT(ahead, v, next.batch, key_head, 0, keys, VALUE_SIZE);
    }
    lookahead_end(ahead);
}

static void run(const arguments *given, i64 block, void *scratch)
{
    const arguments copied = *given, *a = &copied;
    const task own = task_of(a, block);
    workspace *w = scratch;
    tile state, *t = &state;
    __builtin_memset(w, 0, __builtin_offsetof(workspace, outputs));
    look_ahead(a, &w->ahead, own, task_of(a, block + 1));
    begin_key_head(t, own.batch, &w->ahead);
    for (i64 done = 0; done < own.queries; done += QUERY_TILE) {
        begin_queries(a, t, own.head, own.first_query + done);
        attend(a, t, w);
    }
}
