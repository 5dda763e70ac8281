/* Attention's forward on the CPU: one tile of queries against all keys, with an online softmax. */
#include "attention_cpu.h"

typedef struct {
    key_tiles packed;
    real queries_across[KEY_PITCH][QUERY_TILE], outputs_across[VALUE_PITCH][QUERY_TILE];
} workspace;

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

void KERNEL(const void *given, i64 block, void *scratch)
{
    const arguments copied = *(const arguments *)given, *a = &copied;
    workspace *w = scratch;
    tile state, *t = &state;
    const i64 tiles = (QUERIES + QUERY_TILE - 1) / QUERY_TILE;
    t->batch = block / tiles / HEADS;
    begin_queries(a, t, block / tiles % HEADS, block % tiles * QUERY_TILE);
    __builtin_memset(w, 0, sizeof *w);
    /* Queries and outputs pass through the keys' and values' tiles while those are free. */
    LOAD(w->packed.keys, q, t->head, t->first_query, t->queries, KEY_SIZE);
    transpose(w->queries_across[0], w->packed.keys[0], QUERY_TILE, KEY_PITCH);

    real peak[QUERY_TILE], total[QUERY_TILE] = {0};
    EACH_QUERY (q)
        peak[q] = MINUS_INFINITY;
    for (i64 first_key = 0; first_key < keys_in_reach(a, t); first_key += KEY_TILE) {
        if (!begin_keys(a, t, first_key, &w->packed, w->queries_across[0]))
            continue;
        weigh(a, t, peak, total, w);
        multiply(w->outputs_across[0], (matrix){w->packed.values[0], 1, VALUE_PITCH}, t->scores[0],
                 VALUE_SIZE, t->keys, QUERY_TILE, 1);
    }
#if output_WANTED
    real share[QUERY_TILE];
    EACH_QUERY (q)
        share[q] = 1 / total[q];
    for (int i = 0; i < VALUE_SIZE; i++)
        EACH_QUERY (q)
            w->outputs_across[i][q] = total[q] == 0 ? 0 : w->outputs_across[i][q] * share[q];
    transpose(w->packed.values[0], w->outputs_across[0], VALUE_PITCH, QUERY_TILE);
    STORE(w->packed.values, output, t->head, t->first_query, t->queries, VALUE_SIZE);
#endif
#if log_sum_exp_WANTED
    for (int q = 0; q < t->queries; q++)
        *AT(log_sum_exp, t->batch, t->head, t->first_query + q) = peak[q] + real_log(total[q]);
#endif
}
