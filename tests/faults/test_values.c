/* Faults that users have met in other compilers: aliases, layouts, edge values, sizes that miss a
 * fast path, and one value that is rounded in two ways. */
#include "tests/faults/sheet.h"

#include <math.h>

enum { COPIES = 1 << 18 };

static reel_tensor *part(reel_tensor *x, int64_t start, int64_t stop)
{
    return reel_slice(x, -1, start, stop, 1);
}

static reel_tensor *gradient_of_sum(reel_tensor *y, reel_tensor *x)
{
    return reel_grad(reel_sum_all(y), x);
}

static void record_aliases(sheet *on)
{
    reel_tensor *x = vector(on, REEL_F32, 1, 2, 3, 4);
    reel_copy_(part(x, 1, 4), reel_clone(part(x, 0, 3)));
    expect(on, x, 0, 1, 1, 2, 3);

    x = given(on, REEL_F32, REEL_SHAPE(2, 2), NUMBERS(1, 2, 3, 4));
    reel_mul_(x, reel_int(on->tape, 2));
    expect(on, reel_add_(x, reel_clone(reel_transpose(x, -1, -2))), 0, 4, 10, 10, 16);

    x = vector(on, REEL_F32, 1, 2);
    expect(on, reel_add_(reel_mul_scalar(x, 1), reel_int(on->tape, 5)), 0, 6, 7);
    expect(on, x, 0, 1, 2);

    x = vector(on, REEL_F32, 0, log(3));
    reel_tensor *p = reel_softmax(x, -1);
    expect(on, p, 1e-6, 0.25, 0.75);
    expect(on, gradient_of_sum(reel_mul(p, vector(on, REEL_F32, 1, 5)), x), 1e-6, -0.75, 0.75);
}

static void record_layouts(sheet *on)
{
    reel_tensor *x = vector(on, REEL_F32, 1, 2, 3, 4);
    reel_tensor *source = vector(on, REEL_F32, 7, 8);
    reel_tensor *y = reel_clone(x);
    reel_copy_(part(y, 1, 3), source);
    expect(on, reel_sum(y, -1), 0, 20);
    expect(on, gradient_of_sum(y, x), 0, 1, 0, 0, 1);
    expect(on, gradient_of_sum(y, source), 0, 1, 1);

    x = given(on, REEL_F32, REEL_SHAPE(3, 4), NUMBERS(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
    y = reel_reshape(reel_slice(x, -2, 0, 3, 2), REEL_SHAPE(on->copies, 4, 2));
    expect(on, reel_add_scalar(y, 1), 0, 1, 2, 3, 4, 9, 10, 11, 12);

    x = vector(on, REEL_F32, 0, 1, 2, 3, 4);
    y = reel_cat((reel_tensor *[]){part(x, 2, 4), part(x, 0, 2), part(x, 4, 5)}, 3, -1);
    expect(on, y, 0, 2, 3, 0, 1, 4);
}

static void record_constant_rows(sheet *on)
{
    static const int widths[] = {3, 768, 1000};
    static const double values[] = {100.1, -10000.1, 3.3e9};
    for (int i = 0; i < COUNT_OF(widths); i++) {
        reel_tensor *x = given(on, REEL_F32, REEL_SHAPE(widths[i]), (numbers){&values[i], 1});
        expect(on, reel_layer_norm(x, 1e-5), 0, 0);
        expect(on, reel_std(x, -1, 1), 0, 0);
    }
    /* The mean, 2^24 + 1, is no f32. */
    reel_tensor *x = vector(on, REEL_F32, 16777216, 16777218);
    expect(on, reel_layer_norm(x, 0), 1e-6, -1, 1);
    expect(on, reel_var(x, -1, 0), 1e-6, 1);
    expect(on, reel_var(vector(on, REEL_F32, 1e30, -1e30, 3e29), -1, 0), 0, INFINITY);
}

static reel_tensor *bury_second_query(reel_tensor *score, const reel_position *at, void *depth)
{
    return reel_where(reel_eq_scalar(at->query, 1), reel_add_scalar(score, *(double *)depth),
                      score);
}

/* With equal scores, each of four queries gives each of 16 values a weight of 1/16. */
static void record_huge_scores(sheet *on)
{
    static const reel_dtype dtypes[] = {REEL_F32, REEL_F16};
    static double depths[] = {-1e9, -3.4e38};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        reel_tensor *q = given(on, dtypes[i], REEL_SHAPE(1, 4, 8), NUMBERS(0));
        reel_tensor *k = given(on, dtypes[i], REEL_SHAPE(1, 16, 8), NUMBERS(0));
        reel_tensor *v = given(on, dtypes[i], REEL_SHAPE(1, 16, 8), NUMBERS(1, 2, 3));
        reel_attention_options buried = {.score = bury_second_query, .user = &depths[i]};
        expect(on, gradient_of_sum(reel_attention(q, k, v, &buried), v), 1e-6, 0.25);
    }
    reel_tensor *q = given(on, REEL_F32, REEL_SHAPE(1, 4, 4), NUMBERS(65536));
    reel_tensor *k = given(on, REEL_F32, REEL_SHAPE(1, 16, 4), NUMBERS(65536));
    reel_tensor *v = given(on, REEL_F32, REEL_SHAPE(1, 16, 4), NUMBERS(1, 2, 3));
    expect(on, gradient_of_sum(reel_attention(q, k, v, NULL), v), 1e-6, 0.25);
}

static void record_gelu_tails(sheet *on)
{
    reel_tensor *x = vector(on, REEL_F32, -3e38, -40, -1, 0, 2, 3e38);
    expect(on, reel_gelu(x), 3e-7, 0, 0, -0.15865525393, 0, 1.9544997361, 3e38);
    x = vector(on, REEL_F32, -1e6, -40, -1, 0, 2, 1e6);
    expect(on, gradient_of_sum(reel_gelu(x), x), 3e-7, 0, 0, -0.08331547059, 0.5, 1.0852318011, 1);
    expect(on, reel_gelu_tanh(x), 3e-7, 0, 0, -0.15880800939, 0, 1.9545976941, 1e6);
    expect(on, gradient_of_sum(reel_gelu_tanh(x), x), 1e-6, 0, 0, -0.08296408385, 0.5, 1.0860992566,
           1);
}

static void record_large_counts(sheet *on)
{
    reel_tensor *ones = given(on, REEL_F32, REEL_SHAPE(2, 2), NUMBERS(1));
    expect(on, reel_matmul(ones, ones), 0, 2);

    reel_tensor *zeros = given(on, REEL_F32, REEL_SHAPE(1, 2, 1), NUMBERS(0));
    reel_tensor *v = given(on, REEL_F32, REEL_SHAPE(1, 2, 1), NUMBERS(2, 4));
    reel_tensor *mixed = reel_attention(zeros, zeros, v, NULL);
    expect(on, mixed, 1e-6, 3);
    expect(on, gradient_of_sum(mixed, v), 1e-6, 1);

    reel_tensor *billion = reel_int(on->tape, 1000000000);
    expect(on, reel_mul(vector(on, REEL_I64, 0, 1, 2, 3), billion), 0, 0, 1e9, 2e9, 3e9);
    expect(on, reel_mul(reel_arange(on->tape, 4), billion), 0, 0, 1e9, 2e9, 3e9);
}

static reel_tensor *first_query_only(const reel_position *at, void *tape)
{
    return reel_eq(at->query, reel_int(tape, 0));
}

static void record_edge_values(sheet *on)
{
    expect(on, reel_maximum(vector(on, REEL_F32, NAN, 1), vector(on, REEL_F32, 0, NAN)), 0, NAN);
    expect(on, reel_relu(vector(on, REEL_F32, NAN)), 0, NAN);
    expect(on, reel_max(vector(on, REEL_F32, 1, NAN, 3), -1), 0, NAN);
    expect(on, reel_mul_scalar(vector(on, REEL_F32, INFINITY), 0), 0, NAN);
    expect(on, reel_mul_scalar(reel_full(on->tape, REEL_F32, REEL_SCALAR, INFINITY), 0), 0, NAN);
    expect(on, reel_remainder(vector(on, REEL_I64, -7, 7), vector(on, REEL_I64, 3, -3)), 0, 2, -2);

    reel_tensor *empty = given(on, REEL_F32, REEL_SHAPE(2, 0), NUMBERS(0));
    expect(on, reel_sum(empty, -1), 0, 0);
    expect(on, reel_mean(empty, -1), 0, NAN);
    expect(on, reel_matmul(empty, given(on, REEL_F32, REEL_SHAPE(0, 3), NUMBERS(0))), 0, 0, 0, 0, 0,
           0, 0);

    reel_tensor *q = given(on, REEL_F32, REEL_SHAPE(1, 2, 1), NUMBERS(0));
    reel_tensor *k = given(on, REEL_F32, REEL_SHAPE(1, 2, 1), NUMBERS(0));
    reel_tensor *v = given(on, REEL_F32, REEL_SHAPE(1, 2, 1), NUMBERS(2, 4));
    reel_attention_options masked = {.visible = first_query_only, .user = on->tape};
    reel_tensor *mixed = reel_attention(q, k, v, &masked);
    reel_tensor *loss = reel_sum_all(mixed);
    expect(on, mixed, 1e-6, 3, 0);
    expect(on, reel_grad(loss, v), 1e-6, 0.5);
    expect(on, reel_add(reel_abs(reel_grad(loss, q)), reel_abs(reel_grad(loss, k))), 0, 0);

    reel_tensor *logits = given(on, REEL_F32, REEL_SHAPE(2, 2), NUMBERS(1, 2, NAN, INFINITY));
    loss = reel_cross_entropy(logits, vector(on, REEL_I64, -1, -1), -1);
    expect(on, loss, 0, 0);
    expect(on, reel_grad(loss, logits), 0, 0);
}

static void record_odd_attention(sheet *on)
{
    enum { LENGTH = 129, HEAD = 33 };
    static double rows[LENGTH * HEAD];
    static double halves[LENGTH * HEAD];
    for (int i = 0; i < COUNT_OF(rows); i++) {
        rows[i] = floor((double)i / HEAD);
        halves[i] = rows[i] / 2;
    }
    reel_shape shape = REEL_SHAPE(1, LENGTH, HEAD);
    reel_tensor *q = given(on, REEL_F32, shape, NUMBERS(0));
    reel_tensor *k = given(on, REEL_F32, shape, NUMBERS(0));
    reel_tensor *v = given(on, REEL_F32, shape, (numbers){rows, COUNT_OF(rows)});
    reel_tensor *mixed = reel_attention(q, k, v, &(reel_attention_options){.causal = true});
    reel_tensor *loss = reel_sum_all(mixed);
    expect_at(on, mixed, 1e-5, (numbers){halves, COUNT_OF(halves)}, __LINE__);
    expect(on, reel_select(reel_grad(loss, v), -2, -1), 1e-7, 1.0 / LENGTH);
    expect(on, reel_add(reel_abs(reel_grad(loss, q)), reel_abs(reel_grad(loss, k))), 0, 0);
}

/* Around each vector width and block size, in views that start at an odd element. */
static void record_odd_lengths(sheet *on)
{
    static const int lengths[] = {1, 2, 3, 7, 9, 15, 17, 31, 33, 127, 129, 255, 257, 1023, 1025};
    expect(on, reel_remainder(vector(on, REEL_I64, 5, 6, 7), vector(on, REEL_I64, 4, 4, 4)), 0, 1,
           2, 3);
    reel_tensor *x = given(on, REEL_F32, REEL_SHAPE(1026), NUMBERS(-1, -2));
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        reel_tensor *line = part(x, 1, 1 + lengths[i]);
        reel_tensor *below_peak = reel_sub(line, reel_max(line, -1));
        expect(on, reel_sum(below_peak, -1), 0, lengths[i] > 1 ? -ceil(lengths[i] / 2.0) : 0);
    }
}

static void record_rounding(sheet *on)
{
    expect(on, reel_softmax(reel_mul_scalar(vector(on, REEL_F32, 0.3, 0.7), 1e14), -1), 0, 0, 1);

    reel_tensor *x = vector(on, REEL_BF16, 1, 5, 5);
    reel_tensor *peak = reel_max(reel_div_scalar(x, 3), -1);
    expect(on, peak, 0, 1.6640625);
    expect(on, gradient_of_sum(peak, x), 0, 0, 0.1669921875, 0.1669921875);

    expect(on, reel_cast(reel_cast(vector(on, REEL_F32, 1.001), REEL_BF16), REEL_F32), 0, 1);
    expect(on, reel_cast(reel_cast(vector(on, REEL_F32, 1.7, -1.7), REEL_I64), REEL_F32), 0, 1, -1);
}

/* 81 operations, but 2^40 paths. */
static void record_many_paths(sheet *on)
{
    reel_tensor *a = vector(on, REEL_F32, 0);
    reel_tensor *b = vector(on, REEL_F32, 0);
    reel_tensor *u = a;
    reel_tensor *v = b;
    for (int i = 0; i < 40; i++) {
        reel_tensor *sum = reel_add(u, v);
        v = reel_mul(u, v);
        u = sum;
    }
    reel_tensor *loss = reel_sum_all(reel_add(u, v));
    expect(on, loss, 0, 0);
    expect(on, reel_grad(loss, a), 0, 1);
    expect(on, reel_grad(loss, b), 0, 1);
}

typedef struct {
    void (*record)(sheet *on);
    int64_t copies;
} worked;

static void check(void **state)
{
    const worked *cases = *state;
    check_sheet(cases->record, cases->copies);
}

#define sheet_test(title, record, copies)                                                          \
    {                                                                                              \
        .name = (title), .test_func = check, .initial_state = &(worked)                            \
        {                                                                                          \
            record, copies                                                                         \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        sheet_test("no live value is overwritten", record_aliases, COPIES),
        sheet_test("layout never changes a value", record_layouts, COPIES),
        sheet_test("counts pass grid limits and 32 bits", record_large_counts, 70000),
        sheet_test("edge values", record_edge_values, COPIES),
        sheet_test("GELU holds far from zero", record_gelu_tails, COPIES),
        sheet_test("attention off the fast path", record_odd_attention, 240),
        sheet_test("a norm takes out its mean's rounding", record_constant_rows, 1000),
        sheet_test("huge scores keep their weights", record_huge_scores, 240),
        sheet_test("unused lanes reach no result", record_odd_lengths, 1000),
        sheet_test("a value rounds one way", record_rounding, COPIES),
        sheet_test("paths are not enumerated", record_many_paths, COPIES),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
