/* Attention problems for tests, and their comparison with the interpreter in f64. */
#include "tests/inductor/attention/cases.h"

#include "runtime/context/context.h"
#include "tests/emulator/device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 70, PREFIX = 50, PADDING = -1 };

static const char *const input_names[] = {"q", "k", "v", "upstream", "table"};
static const char *const output_names[] = {"output", "dq", "dk", "dv", "dtable"};

typedef struct {
    reel_tensor *documents, *table, *by_key;
} tables;

static reel_tensor *number(const reel_position *at, int value)
{
    return reel_int(reel_tape_of(at->query), value);
}

static reel_tensor *window(const reel_position *at, void *user)
{
    (void)user;
    return reel_lt(reel_sub(at->query, at->key), number(at, WINDOW));
}

static reel_tensor *documents(const reel_position *at, void *user)
{
    reel_tensor *ids = ((const tables *)user)->documents;
    reel_tensor *own = reel_index(ids, (reel_tensor *[]){at->batch, at->query}, 2);
    reel_tensor *other = reel_index(ids, (reel_tensor *[]){at->batch, at->key}, 2);
    return reel_logical_and(reel_eq(own, other), reel_ne(own, number(at, PADDING)));
}

static reel_tensor *prefix(const reel_position *at, void *user)
{
    (void)user;
    reel_tensor *length = reel_mul(reel_add(at->head, number(at, 1)), number(at, PREFIX));
    return reel_logical_or(reel_lt(at->key, length), reel_le(at->key, at->query));
}

static reel_tensor *alibi(reel_tensor *score, const reel_position *at, void *user)
{
    (void)user;
    reel_tensor *slope = reel_exp2(reel_sub_scalar(reel_neg(reel_cast_like(at->head, score)), 3));
    return reel_add(score, reel_mul(slope, reel_sub(at->key, at->query)));
}

static reel_tensor *soft_cap(reel_tensor *score, const reel_position *at, void *user)
{
    (void)at, (void)user;
    return reel_mul_scalar(reel_tanh(reel_div_scalar(score, 1.5)), 1.5);
}

static reel_tensor *learned_bias(reel_tensor *score, const reel_position *at, void *user)
{
    reel_tensor *place[] = {at->head, reel_sub(at->query, at->key)};
    return reel_add(score, reel_index(((const tables *)user)->table, place, 2));
}

static reel_tensor *full_bias(reel_tensor *score, const reel_position *at, void *user)
{
    const tables *read = user;
    reel_tensor *own = reel_index(read->table, (reel_tensor *[]){at->query, at->key}, 2);
    reel_tensor *shared = reel_index(read->by_key, &at->key, 1);
    return reel_add(reel_add(score, own), reel_cast_like(shared, score));
}

static reel_tensor *lowered(reel_tensor *score, const reel_position *at, void *user)
{
    (void)user;
    reel_tensor *low = reel_sub_scalar(reel_sub(score, reel_detach(score)), 1e9);
    return reel_where(reel_lt(reel_remainder(at->query, number(at, 100)), number(at, 20)), low,
                      score);
}

static const reel_attention_options rules[] = {
    [RULE_CAUSAL] = {.causal = true},
    [RULE_WINDOW] = {.causal = true, .visible = window},
    [RULE_DOCUMENTS] = {.visible = documents},
    [RULE_PREFIX] = {.visible = prefix},
    [RULE_ALIBI] = {.causal = true, .score = alibi},
    [RULE_SOFT_CAP] = {.score = soft_cap},
    [RULE_CAPPED_CAUSAL] = {.causal = true, .score = soft_cap},
    [RULE_CAPPED_DOCUMENTS] = {.visible = documents, .score = soft_cap},
    [RULE_LEARNED_BIAS] = {.causal = true, .score = learned_bias},
    [RULE_FULL_BIAS] = {.score = full_bias},
    [RULE_LOWERED] = {.score = lowered},
};

static bool learns(attention_rule rule)
{
    return rule == RULE_LEARNED_BIAS || rule == RULE_FULL_BIAS;
}

static int either(int given, int otherwise)
{
    return given ? given : otherwise;
}

static attention_case completed(const attention_case *given)
{
    attention_case full = *given;
    full.batch = either(full.batch, 1);
    full.heads = either(full.heads, 1);
    full.key_heads = either(full.key_heads, full.heads);
    full.keys = either(full.keys, full.queries);
    full.value_size = either(full.value_size, full.size);
    return full;
}

static void pack(reel_tensor **qkv, const attention_case *setup)
{
    reel_tensor *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = reel_transpose(qkv[i], 1, 2);
    reel_split(reel_cat(parts, 3, 2), 2,
               (int64_t[]){setup->heads, setup->key_heads, setup->key_heads}, 3, parts);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_transpose(parts[i], 1, 2);
}

reel_tape *record_attention_case(reel_context *ctx, const attention_case *given,
                                 reel_dtype computed)
{
    attention_case setup = completed(given);
    reel_tape *tape = reel_tape_new(ctx);
    int64_t queries = setup.lengths[0] ? reel_dim(tape, "length", setup.queries) : setup.queries;
    int64_t keys = setup.lengths[0] ? queries : setup.keys;
    reel_shape shapes[] = {REEL_SHAPE(setup.batch, setup.heads, queries, setup.size),
                           REEL_SHAPE(setup.batch, setup.key_heads, keys, setup.size),
                           REEL_SHAPE(setup.batch, setup.key_heads, keys, setup.value_size),
                           REEL_SHAPE(setup.batch, setup.heads, queries, setup.value_size),
                           setup.rule == RULE_FULL_BIAS ? REEL_SHAPE(queries, keys)
                                                        : REEL_SHAPE(setup.heads, setup.queries)};
    reel_tensor *inputs[5], *operands[4];
    for (int i = 0; i < 5; i++)
        inputs[i] = reel_input(tape, input_names[i], REEL_F32, shapes[i]);
    for (int i = 0; i < 4; i++)
        operands[i] = reel_cast(reel_cast(inputs[i], setup.dtype), computed);
    if (setup.packed)
        pack(operands, &setup);
    tables read = {
        reel_input(
            tape, "documents", REEL_I64,
            REEL_SHAPE(setup.batch, setup.queries > setup.keys ? setup.queries : setup.keys)),
        inputs[4],
        reel_cast(reel_cast(reel_remainder(reel_arange(tape, keys), reel_int(tape, 3)), REEL_F32),
                  computed)};
    reel_attention_options options = rules[setup.rule];
    options.user = &read;
    options.dropout = setup.dropout;
    options.scale = setup.scale;
    options.backend = setup.backend;
    reel_tensor *output = reel_attention(operands[0], operands[1], operands[2], &options);
    reel_tensor *loss = reel_sum_all(reel_mul(output, operands[3]));
    reel_output(reel_cast(output, REEL_F32), output_names[0]);
    for (int i = 0; i < 3; i++)
        reel_output(reel_cast(reel_grad(loss, operands[i]), REEL_F32), output_names[1 + i]);
    if (learns(setup.rule))
        reel_output(reel_grad(loss, read.table), output_names[4]);
    return tape;
}

static void feed_documents(reel_step *step, int round)
{
    reel_tensor_info info;
    assert_int_equal(reel_describe_input(step, "documents", &info), REEL_OK);
    int64_t *ids = malloc(info.bytes), length = info.shape.sizes[1];
    assert_non_null(ids);
    for (int64_t i = 0; i < info.shape.sizes[0] * length; i++) {
        int64_t span = 30 + 110 * ((i / length + round) % 3), document = i % length / span;
        ids[i] = document % 3 == 1 ? PADDING : document;
    }
    reel_feed(step, "documents", ids, info.bytes);
    free(ids);
}

static void feed(reel_step *step, int length, int round)
{
    if (length)
        reel_resize(step, "length", length);
    for (int i = 0; i < 5; i++) {
        reel_tensor_info info;
        assert_int_equal(reel_describe_input(step, input_names[i], &info), REEL_OK);
        float *values = malloc(info.bytes);
        assert_non_null(values);
        fill_random(values, info.bytes / sizeof *values, 5 * (uint64_t)round + i);
        for (size_t at = 0; at < info.bytes / sizeof *values; at++)
            values[at] *= 2;
        reel_feed(step, input_names[i], values, info.bytes);
        free(values);
    }
    feed_documents(step, round);
}

static float *fetch(reel_step *step, const char *name, size_t *count)
{
    reel_tensor_info info;
    assert_int_equal(reel_describe_output(step, name, &info), REEL_OK);
    float *values = malloc(info.bytes);
    assert_non_null(values);
    assert_int_equal(reel_fetch(step, name, values, info.bytes), REEL_OK);
    *count = info.bytes / sizeof *values;
    return values;
}

/* Two roundings of the dtype, for the weights and the result; in f32, sums of a thousand terms. */
static double tolerance(reel_dtype dtype)
{
    return dtype == REEL_BF16  ? 0x1p-7
           : dtype == REEL_F16 ? 0x1p-10
           : dtype == REEL_F32 ? 1e-5
                               : 1e-7;
}

/* Over the whole tensor, and ten times as loosely for its worst element. A gradient that cancels to
 * nothing is held to the size of what cancelled. */
static void compare(const attention_case *setup, int length, const char *name, const float *actual,
                    const float *expected, size_t count)
{
    double error = 0, norm = 0, worst = 0, largest = 1;
    for (size_t i = 0; i < count; i++) {
        double difference = fabs((double)actual[i] - expected[i]);
        error += difference * difference;
        norm += (double)expected[i] * expected[i];
        worst = fmax(worst, difference);
        largest = fmax(largest, fabs((double)expected[i]));
    }
    double limit = tolerance(setup->dtype),
           relative = sqrt(error / (norm > 1e-12 ? norm : (double)count));
    if (!(relative <= limit && worst <= 10 * limit * largest))
        fail_msg("rule %d, dtype %d, length %d, size %d: %s is off by %.2g, at worst %.2g",
                 setup->rule, setup->dtype, either(length, setup->queries), setup->size, name,
                 relative, worst);
}

static void check_run(const attention_case *setup, reel_step *step, reel_step *exact, int length)
{
    int outputs = learns(setup->rule) ? 5 : 4;
    float *first[5];
    size_t count;
    for (int i = 0; i < outputs; i++) {
        float *expected = fetch(exact, output_names[i], &count);
        first[i] = fetch(step, output_names[i], &count);
        compare(setup, length, output_names[i], first[i], expected, count);
        free(expected);
    }
    if (setup->dropout == 0)
        reel_run(step);
    for (int i = 0; i < outputs; i++) {
        float *second = fetch(step, output_names[i], &count);
        if (i < 4 || !setup->any_order)
            assert_memory_equal(first[i], second, count * sizeof *second);
        free(first[i]);
        free(second);
    }
}

void check_attention_case(const char *device, const attention_case *given)
{
    /* Fresh contexts, so that both drop the same weights. */
    reel_context *ctx = context_open_with(emulated_open, &(reel_options){.device = device});
    if (given->small_card) {
        ctx->device->target.processors = 4;
        ctx->device->target.cache_bytes = 1 << 19;
    }
    reel_context *oracle = reel_open(&(reel_options){.device = "cpu"});
    reel_step *exact = reel_compile(record_attention_case(oracle, given, REEL_F64),
                                    &(reel_compile_options){.mode = REEL_EAGER});
    reel_step *step = reel_compile(record_attention_case(ctx, given, given->dtype),
                                   &(reel_compile_options){.deterministic = !given->any_order});
    assert_ok(oracle);
    assert_ok(ctx);
    if (given->kernel && ctx->device->target.has_wgmma)
        assert_non_null(strstr(reel_explain(step, REEL_AS_JSON), given->kernel));
    for (int round = 0; round == 0 || (round < MOST_LENGTHS && given->lengths[round]); round++) {
        feed(step, given->lengths[round], round);
        feed(exact, given->lengths[round], round);
        reel_run(step);
        reel_run(exact);
        reel_wait(ctx);
        assert_ok(ctx);
        assert_ok(oracle);
        check_run(given, step, exact, given->lengths[round]);
    }
    reel_close(oracle);
    reel_close(ctx);
}
