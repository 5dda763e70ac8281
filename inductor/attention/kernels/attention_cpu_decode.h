/* Attention's forward on the CPU for too few queries to fill a vector, as in decoding. A block
 * takes one query, with the features along the vectors, and reads keys and values where they lie.
 *
 * Parameters, beside those of attention_cpu.h:
 *     a->output  the result */
#include "attention_cpu.h"

static real score_of(const arguments *a, const tile *t, const real *query, i64 key)
{
#if HAS_VISIBLE
    if (!is_visible(a, 0, 0, t->batch, t->head, t->first_query, key, 0))
        return MINUS_INFINITY;
#endif
    const element_stored *features = AT(k, t->batch, t->key_head, key);
    real sum = 0;
#pragma omp simd reduction(+ : sum)
    for (i64 i = 0; i < KEY_SIZE; i++)
        sum += query[i] * element_load(features[i * k_STRIDE_3]);
#if HAS_SCORE
    return modify_score(a, sum * SCALE, 0, t->batch, t->head, t->first_query, key, 0);
#else
    return sum * SCALE;
#endif
}

static void run(const arguments *given, i64 block, void *scratch)
{
    const arguments copied = *given, *a = &copied;
    tile state, *t = &state;
    t->batch = block / QUERIES / HEADS;
    begin_queries(a, t, block / QUERIES % HEADS, block % QUERIES);
    t->queries = 1;
    t->first_key = 0;
    const int keys = (int)keys_in_reach(a, t);
    real query[KEY_PITCH], sums[VALUE_PITCH] = {0}, *restrict weights = scratch;
    LOAD(&query, q, t->head, t->first_query, 1, KEY_SIZE);

    real peak = MINUS_INFINITY, total = 0;
    for (int key = 0; key < keys; key++) {
        weights[key] = score_of(a, t, query, key);
        peak = weights[key] > peak ? weights[key] : peak;
    }
    const real shift = peak == MINUS_INFINITY ? 0 : peak;
#pragma omp simd reduction(+ : total)
    for (int key = 0; key < keys; key++) {
        const real weight = real_exp(weights[key] - shift);
        total += weight;
        weights[key] = dropped(t, 0, key_word(a, t, key), weight);
    }
    for (int key = 0; key < keys; key++) {
        const element_stored *value = AT(v, t->batch, t->key_head, key);
        if (weights[key] != 0)
            for (i64 i = 0; i < VALUE_SIZE; i++)
                sums[i] += weights[key] * element_load(value[i * v_STRIDE_3]);
    }
    for (i64 i = 0; i < VALUE_SIZE; i++)
        sums[i] = total == 0 ? 0 : sums[i] / total;
    STORE(&sums, output, t->head, t->first_query, 1, VALUE_SIZE);
}
