/* Causal attention written with callbacks, each with one more rule. */
#include "apps/reel/workloads/workloads.h"

#include <math.h>

enum { BATCH = 4, HEADS = 12, LENGTH = 2048, HEAD_SIZE = 64, WINDOW = 512, CAP = 30 };

typedef struct {
    reel_tensor *document, *slopes;
} tables;

static reel_tensor *causal(const reel_position *at, void *user)
{
    (void)user;
    return reel_ge(at->query, at->key);
}

static reel_tensor *window(const reel_position *at, void *user)
{
    reel_tensor *width = reel_int(reel_tape_of(at->query), WINDOW);
    return reel_logical_and(causal(at, user), reel_lt(reel_sub(at->query, at->key), width));
}

static reel_tensor *documents(const reel_position *at, void *user)
{
    reel_tensor *document = ((const tables *)user)->document;
    return reel_logical_and(causal(at, user), reel_eq(reel_index(document, &at->query, 1),
                                                      reel_index(document, &at->key, 1)));
}

static reel_tensor *alibi(reel_tensor *score, const reel_position *at, void *user)
{
    reel_tensor *slope = reel_index(((const tables *)user)->slopes, &at->head, 1);
    return reel_add(score, reel_mul(slope, reel_sub(at->key, at->query)));
}

static reel_tensor *soft_cap(reel_tensor *score, const reel_position *at, void *user)
{
    (void)at, (void)user;
    return reel_mul_scalar(reel_tanh(reel_div_scalar(score, CAP)), CAP);
}

static tables make_tables(reel_tape *tape)
{
    static const int ends[] = {300, 1000, 1048, LENGTH};
    int64_t document[LENGTH];
    float slopes[HEADS];
    for (int i = 0, current = 0; i < LENGTH; i++) {
        current += i == ends[current];
        document[i] = current;
    }
    for (int head = 0; head < HEADS; head++)
        slopes[head] = exp2f(-8.0F * (float)(head + 1) / HEADS);
    return (tables){reel_constant(tape, REEL_I64, REEL_SHAPE(LENGTH), document, sizeof document),
                    reel_constant(tape, REEL_F32, REEL_SHAPE(HEADS), slopes, sizeof slopes)};
}

static void record_flex(recording *into, const void *settings)
{
    static const char *const names[] = {"q", "k", "v", "weights"};
    reel_tensor *in[4];
    for (int i = 0; i < 4; i++)
        in[i] =
            normal_input(into, names[i], REEL_BF16, REEL_SHAPE(BATCH, HEADS, LENGTH, HEAD_SIZE));
    tables read = make_tables(into->tape);
    reel_attention_options options = *(const reel_attention_options *)settings;
    options.user = &read;
    reel_tensor *mixed = reel_cast(reel_attention(in[0], in[1], in[2], &options), REEL_F32);
    output_gradients(reel_sum_all(reel_mul(mixed, in[3])), in, 3);
}

const workload flex_causal_workload = {"flex-causal", "attention by callbacks, 4 x 12 x 2048 x 64",
                                       record_flex,
                                       &(const reel_attention_options){.visible = causal}};
const workload flex_window_workload = {"flex-window", "the same with a window of 512", record_flex,
                                       &(const reel_attention_options){.visible = window}};
const workload flex_documents_workload = {"flex-documents", "the same with four packed documents",
                                          record_flex,
                                          &(const reel_attention_options){.visible = documents}};
const workload flex_alibi_workload = {
    "flex-alibi", "the same with ALiBi", record_flex,
    &(const reel_attention_options){.visible = causal, .score = alibi}};
const workload flex_softcap_workload = {
    "flex-softcap", "the same with scores capped by tanh", record_flex,
    &(const reel_attention_options){.visible = causal, .score = soft_cap}};
