/* The vendor libraries against plain loops, over layouts, dtypes and empty sizes. */
#include "tests/device/operands.h"

#include <math.h>

typedef struct {
    int64_t outer, inner, m, n, k;
} product_sizes;

static double tolerance_of(reel_dtype dtype)
{
    return dtype == REEL_F64 ? 1e-13 : dtype == REEL_F32 ? 3e-6 : dtype == REEL_F16 ? 1e-3 : 6e-3;
}

static void assert_agrees(workbench *self, const mirror *tensor, double tolerance, const char *what,
                          int variant)
{
    double error = mirror_error(self, tensor);
    const int64_t *n = tensor->on_device.sizes;
    if (!(error <= tolerance))
        fail_msg("%s %s[%ld,%ld,%ld,%ld], variant %d, is off by %g", what,
                 dtype_name(tensor->on_device.dtype), n[0], n[1], n[2], n[3], variant, error);
}

/* The bits of `variant` transpose each matrix, add the result in, and make the batches awkward. */
static void check_matmul(workbench *self, product_sizes s, reel_dtype in, reel_dtype out,
                         int variant)
{
    static const char *const orders[] = {"0123", "0132", "0213", "0312"};
    bool adds = variant & 8, awkward = variant & 16;
    workbench_clear(self);
    mirror a = mirror_new(self, in, REEL_SHAPE(s.outer, s.inner, s.m, s.k),
                          orders[(variant & 1) + 2 * awkward], awkward);
    mirror b =
        mirror_new(self, in, REEL_SHAPE(s.outer, s.inner, s.k, s.n), orders[variant >> 1 & 1], 0);
    mirror c = mirror_new(self, out, REEL_SHAPE(s.outer, s.inner, s.m, s.n),
                          orders[variant >> 2 & 1], awkward ? 3 : 0);
    if (awkward)
        b.on_device.strides[1] = 0;
    vendor_call call = {
        .op = &(node){.op = OP_MATMUL}, .count = 3 + adds, .algorithm = variant % 3};
    workbench_call(self, call, (const mirror *[]){&a, &b, &c, &c});
    if (!adds)
        mirror_zero(&c);
    for (int64_t at = 0; at < s.outer * s.inner * s.m * s.n; at++) {
        int64_t j = at % s.n, i = at / s.n % s.m, batch = at / s.n / s.m;
        int64_t outer = batch / s.inner, inner = batch % s.inner;
        for (int64_t k = 0; k < s.k; k++)
            *mirror_at(&c, outer, inner, i, j) +=
                *mirror_at(&a, outer, inner, i, k) * *mirror_at(&b, outer, inner, k, j);
    }
    assert_agrees(self, &c, tolerance_of(out), "matmul", variant);
}

static void matmuls_agree(void **state)
{
    static const product_sizes sizes[] = {{1, 1, 1, 1, 1},  {2, 3, 5, 7, 3},     {1, 1, 1, 33, 17},
                                          {1, 2, 9, 1, 40}, {2, 1, 6, 4, 1},     {1, 1, 2, 3, 0},
                                          {0, 2, 2, 3, 4},  {1, 1, 144, 136, 24}};
    static const reel_dtype dtypes[][2] = {{REEL_F32, REEL_F32},
                                           {REEL_F64, REEL_F64},
                                           {REEL_BF16, REEL_BF16},
                                           {REEL_BF16, REEL_F32},
                                           {REEL_F16, REEL_F16}};
    workbench *self = *state;
    if (!self->on->target.has_blas)
        skip_for_lack_of("a GPU with cuBLASLt");
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        for (int at = 0; at < COUNT_OF(sizes) * 32; at++)
            check_matmul(self, sizes[at / 32], dtypes[i][0], dtypes[i][1], at % 32);
    }
    check_matmul(self, (product_sizes){1, 70000, 2, 2, 2}, REEL_F32, REEL_F32, 0);
    check_matmul(self, (product_sizes){1, 65537, 2, 2, 2}, REEL_F32, REEL_F32, 0);
    check_matmul(self, (product_sizes){1, 1, 16, 16, 8192}, REEL_F32, REEL_F32, 9);
}

enum { Q, K, V, SEED, OUT, LSE, DOUT, DQ, DK, DV, ATTENTION_OPERANDS };

typedef struct {
    int64_t heads, key_heads, queries, keys, width;
    reel_dtype dtype;
    bool causal, deterministic;
} attention_case;

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *to, double factor, const double *row, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] += factor * row[i];
}

static void attend_on_host(const attention_case *c, const mirror *t, double scale, int64_t row)
{
    int64_t i = row % c->queries, h = row / c->queries % c->heads, b = row / c->queries / c->heads;
    int64_t g = h / (c->heads / c->key_heads), n = c->width;
    int64_t seen = c->causal && i < c->keys ? i + 1 : c->keys;
    const double *q = mirror_at(&t[Q], b, h, i, 0), *upstream = mirror_at(&t[DOUT], b, h, i, 0);
    double *out = mirror_at(&t[OUT], b, h, i, 0), sum = 0;
    for (int64_t j = 0; j < seen; j++) {
        double power = exp(scale * dot(q, mirror_at(&t[K], b, g, j, 0), n));
        add_scaled(out, power, mirror_at(&t[V], b, g, j, 0), n);
        sum += power;
    }
    for (int64_t d = 0; d < n; d++)
        out[d] /= sum;
    *mirror_at(&t[LSE], b, h, i, 0) = log(sum);
    for (int64_t j = 0; j < seen; j++) {
        const double *k = mirror_at(&t[K], b, g, j, 0), *v = mirror_at(&t[V], b, g, j, 0);
        double weight = exp(scale * dot(q, k, n)) / sum;
        double by_score = weight * (dot(upstream, v, n) - dot(upstream, out, n)) * scale;
        add_scaled(mirror_at(&t[DV], b, g, j, 0), weight, upstream, n);
        add_scaled(mirror_at(&t[DK], b, g, j, 0), by_score, q, n);
        add_scaled(mirror_at(&t[DQ], b, h, i, 0), by_score, k, n);
    }
}

static void make_heads(workbench *self, const attention_case *c, mirror *t)
{
    workbench_clear(self);
    for (int i = 0; i < ATTENTION_OPERANDS; i++) {
        bool by_key = i == K || i == V || i == DK || i == DV;
        reel_shape shape = REEL_SHAPE(2, by_key ? c->key_heads : c->heads,
                                      by_key ? c->keys : c->queries, i == LSE ? 1 : c->width);
        t[i] = i == SEED ? mirror_new(self, REEL_I64, REEL_SHAPE(4), "0", 0)
               : i == LSE
                   ? mirror_new(self, REEL_F32, shape, "0123", 0)
                   : mirror_new(self, c->dtype, shape, "0213", i == OUT || i == DOUT ? 0 : 8);
    }
}

static void attend_on_device(workbench *self, const attention_case *c, const mirror *t,
                             const attention_attributes *is)
{
    const mirror *operands[ATTENTION_OPERANDS];
    for (int i = 0; i < ATTENTION_OPERANDS; i++)
        operands[i] = &t[i];
    node op = {.op = OP_ATTENTION, .is.attention = is};
    vendor_call call = {.op = &op, .count = LSE + 1, .deterministic = c->deterministic};
    workbench_call(self, call, operands);
    op.op = OP_ATTENTION_BACKWARD;
    call.count = ATTENTION_OPERANDS;
    workbench_call(self, call, operands);
}

static void skip_without_cudnn(const workbench *self)
{
    if (!self->on->target.has_cudnn || self->on->target.sm < 80)
        skip_for_lack_of("a GPU of sm_80 or later, with cuDNN");
}

static void attention_agrees(void **state)
{
    static const attention_case cases[] = {{3, 3, 200, 200, 64, REEL_BF16, true, false},
                                           {1, 1, 37, 70, 40, REEL_F16, false, true},
                                           {4, 2, 130, 66, 32, REEL_BF16, true, false}};
    workbench *self = *state;
    skip_without_cudnn(self);
    for (const attention_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        mirror t[ATTENTION_OPERANDS];
        const int results[] = {OUT, LSE, DQ, DK, DV};
        attention_attributes is = {.scale = 0.5, .causal = c->causal};
        make_heads(self, c, t);
        attend_on_device(self, c, t, &is);
        for (int i = 0; i < COUNT_OF(results); i++)
            mirror_zero(&t[results[i]]);
        for (int64_t row = 0; row < 2 * c->heads * c->queries; row++)
            attend_on_host(c, t, is.scale, row);
        for (int i = 0; i < COUNT_OF(results); i++)
            assert_agrees(self, &t[results[i]], 6e-3, "attention", results[i]);
    }
}

/* With the identity as values and as the output's gradient, the output is the dropped weights and
 * the values' gradient is their transpose. */
static void attention_dropout_is_fresh_and_shared_with_backward(void **state)
{
    enum { N = 64, WEIGHTS = 2 * N * N };
    const attention_case c = {1, 1, N, N, N, REEL_BF16, false, false};
    workbench *self = *state;
    skip_without_cudnn(self);
    mirror t[ATTENTION_OPERANDS];
    make_heads(self, &c, t);
    for (int at = 0; at < WEIGHTS; at++)
        *mirror_at(&t[V], at / N / N, 0, at / N % N, at % N) = t[DOUT].host[at] =
            at / N % N == at % N;
    mirror_upload(self, &t[V]);
    mirror_upload(self, &t[DOUT]);
    const double *outputs[2];
    int dropped = 0, flipped = 0;
    for (int run = 0; run < 2; run++) {
        t[SEED].host[0] = run + 1;
        mirror_upload(self, &t[SEED]);
        attend_on_device(self, &c, t, &(attention_attributes){.scale = 0.1, .dropout = 0.25});
        outputs[run] = mirror_download(self, &t[OUT]);
    }
    t[DV].host = mirror_download(self, &t[DV]);
    for (int at = 0; at < WEIGHTS; at++) {
        dropped += outputs[1][at] == 0;
        flipped += (outputs[0][at] == 0) != (outputs[1][at] == 0);
        assert_close(*mirror_at(&t[DV], at / N / N, 0, at % N, at / N % N), outputs[1][at], 1e-3);
    }
    assert_close((double)dropped / WEIGHTS, 0.25, 0.02);
    assert_close((double)flipped / WEIGHTS, 0.375, 0.02);
}

typedef struct {
    int64_t channels, filters, side, taps;
    convolution_attributes is;
} convolution_case;

/* Each of the three ops sums products of two of the tensors into the third. */
static void convolve_on_host(const convolution_case *c, const mirror *t, int result)
{
    const int64_t *w = t[1].on_device.sizes, *y = t[2].on_device.sizes, taps = c->taps * c->taps;
    mirror_zero(&t[result]);
    for (int64_t at = 0; at < operand_elements(&t[2].on_device) * w[1] * taps; at++) {
        int64_t s = at % c->taps, r = at % taps / c->taps, channel = at / taps % w[1];
        int64_t pixel = at / taps / w[1], j = pixel % y[3], i = pixel / y[3] % y[2];
        int64_t filter = pixel / y[3] / y[2] % y[1], image = pixel / y[3] / y[2] / y[1];
        int64_t row = i * c->is.stride[0] + r * c->is.dilation[0] - c->is.padding[0];
        int64_t column = j * c->is.stride[1] + s * c->is.dilation[1] - c->is.padding[1];
        if (row < 0 || row >= c->side || column < 0 || column >= c->side)
            continue;
        int64_t group = filter / (c->filters / c->is.groups);
        double *places[] = {mirror_at(&t[0], image, group * w[1] + channel, row, column),
                            mirror_at(&t[1], filter, channel, r, s),
                            mirror_at(&t[2], image, filter, i, j)};
        *places[result] += *places[(result + 1) % 3] * *places[(result + 2) % 3];
    }
}

static void check_convolution(workbench *self, const convolution_case *c, reel_dtype dtype,
                              int variant)
{
    static const op_kind ops[] = {OP_CONVOLUTION_TO_INPUT, OP_CONVOLUTION_TO_WEIGHT,
                                  OP_CONVOLUTION};
    static const int inputs[][2] = {{2, 1}, {2, 0}, {0, 1}};
    int result = variant % 3;
    const char *order = variant < 3 ? "0231" : "0123";
    int64_t out[2];
    for (int i = 0; i < 2; i++)
        out[i] = (c->side + 2 * c->is.padding[i] - c->is.dilation[i] * (c->taps - 1) - 1) /
                     c->is.stride[i] +
                 1;
    workbench_clear(self);
    reel_shape weight = REEL_SHAPE(c->filters, c->channels / c->is.groups, c->taps, c->taps);
    const mirror t[] = {
        mirror_new(self, dtype, REEL_SHAPE(2, c->channels, c->side, c->side), order, 0),
        mirror_new(self, dtype, weight, order, 0),
        mirror_new(self, dtype, REEL_SHAPE(2, c->filters, out[0], out[1]), order, 0)};
    node op = {.op = ops[result], .is.convolution = &c->is};
    workbench_call(self, (vendor_call){.op = &op, .count = 3, .deterministic = variant % 2},
                   (const mirror *[]){&t[inputs[result][0]], &t[inputs[result][1]], &t[result]});
    convolve_on_host(c, t, result);
    assert_agrees(self, &t[result], 3 * tolerance_of(dtype), "convolution", variant);
}

static void convolutions_agree(void **state)
{
    static const convolution_case cases[] = {{16, 32, 8, 3, {{1, 1}, {1, 1}, {1, 1}, .groups = 1}},
                                             {3, 5, 9, 3, {{2, 1}, {0, 2}, {1, 2}, .groups = 1}},
                                             {4, 4, 5, 2, {{1, 1}, {0, 0}, {1, 1}, .groups = 4}},
                                             {1, 6, 1, 1, {{2, 2}, {0, 0}, {1, 1}, .groups = 1}}};
    static const reel_dtype dtypes[] = {REEL_BF16, REEL_F32, REEL_F64};
    workbench *self = *state;
    skip_without_cudnn(self);
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        for (int at = 0; at < COUNT_OF(cases) * 6; at++)
            check_convolution(self, &cases[at / 6], dtypes[i], at % 6);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, workbench_set_up, workbench_tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(matmuls_agree),
        TEST(attention_agrees),
        TEST(attention_dropout_is_fresh_and_shared_with_backward),
        TEST(convolutions_agree),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
