/* Work that combines nearby columns of a product, which runs on its tiles on sm_90. */
#include "tests/inductor/agreement.h"

#include "runtime/step/step.h"

enum { DEPTH = 520 };

static reel_tensor *reals(recording *on, reel_shape shape)
{
    return some_reals(on, on->dtype, shape);
}

static reel_tensor *columns(reel_tensor *x, int64_t first, int64_t end)
{
    return reel_slice(x, -1, first, end, 1);
}

static reel_tensor *heads_of(reel_tensor *x, int64_t size)
{
    return reel_unflatten(x, -1, REEL_SHAPE(-1, size));
}

/* As transformers writes it, on the first `turned` columns of each head of [batch, 23, heads]. */
static reel_tensor *rotate_halves(recording *on, reel_tensor *x, int64_t turned)
{
    const reel_shape table = REEL_SHAPE(23, 1, turned);
    reel_tensor *halves[] = {reel_neg(columns(x, turned / 2, turned)), columns(x, 0, turned / 2)};
    reel_tensor *parts[] = {
        reel_add(reel_mul(columns(x, 0, turned), some_reals(on, REEL_F32, table)),
                 reel_mul(reel_cat(halves, 2, -1), some_reals(on, REEL_F32, table))),
        reel_cast(columns(x, turned, reel_size(x, -1)), REEL_F32)};
    return reel_cast(reel_cat(parts, 2, -1), on->dtype);
}

/* A real card needs many more tiles. The last strip of rows is short. */
static reel_tensor *packed(recording *on, int64_t width)
{
    const int64_t batch = dim_n(on, test_on_gpu() ? 401 : 11);
    return reel_linear(reals(on, REEL_SHAPE(batch, 23, DEPTH)),
                       reals(on, REEL_SHAPE(width, DEPTH)));
}

/* Normalised and turned heads of 128, the largest of each 32 columns, and columns that are only
 * read by another op, with a last tile that is half empty. */
static void record_side_by_side(recording *on)
{
    reel_tensor *y = packed(on, 448);
    reel_tensor *q = reel_rms_norm(heads_of(columns(y, 0, 256), 128), 1e-6);
    reel_tensor *at = reel_unsqueeze(reel_arange(on->tape, 23), -1);
    expect_result(on, reel_rotary(reel_mul(q, reals(on, REEL_SHAPE(128))), at, NULL));
    reel_tensor *k = reel_cast(heads_of(columns(y, 256, 384), 32), REEL_F32);
    reel_tensor *largest = reel_max(k, -1);
    expect_result(on, largest);
    expect_result(on, reel_sub(k, largest));
    expect_result(on, reel_cumsum(columns(y, 384, 448), -1));
}

/* Each head's query, key and value follow each other, and have a bias. */
static void record_head_by_head(recording *on)
{
    reel_tensor *y = heads_of(reel_add(packed(on, 384), reals(on, REEL_SHAPE(384))), 192);
    expect_result(on, rotate_halves(on, columns(y, 0, 64), 16));
    expect_result(on, rotate_halves(on, columns(y, 64, 128), 48));
    expect_result(on, reel_cumsum(columns(y, 128, 192), -1));
}

/* Three products in one launch, of which the first has no rider. */
static void record_bundled(recording *on)
{
    reel_tensor *x = reals(on, REEL_SHAPE(test_on_gpu() ? 4096 : 384, DEPTH));
    for (int i = 0; i < 3; i++) {
        reel_tensor *y = reel_linear(x, reals(on, REEL_SHAPE(test_on_gpu() ? 1024 : 128, DEPTH)));
        expect_result(on, reel_cumsum(y, -1));
        if (i > 0)
            expect_result(on, reel_flip(reel_unflatten(y, -1, REEL_SHAPE(-1, 8, 16)), -2));
    }
}

/* Sums in another order round a few 16-bit products the other way. */
static void test_side_by_side(void **state)
{
    (void)state;
    check_agreement(record_side_by_side, (agreement){REEL_BF16, .tolerance = 2e-3,
                                                     AT_SIZES(test_on_gpu() ? 401 : 11, 1)});
}

static void test_head_by_head(void **state)
{
    (void)state;
    check_agreement(record_head_by_head, (agreement){REEL_F16, .tolerance = 1e-3,
                                                     AT_SIZES(test_on_gpu() ? 401 : 11, 0)});
}

static void test_bundled(void **state)
{
    (void)state;
    check_agreement(record_bundled, (agreement){REEL_BF16, .tolerance = 1e-3});
}

enum { PACKED, APART, INTERLEAVED };

/* The launches that write or read as much as the queries. */
static int count_large_launches(int64_t head_size, int form)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(8, 1024, 768)), *qkv[3];
    reel_tensor *weight = reel_input(tape, "w", REEL_BF16, REEL_SHAPE(2304, 768));
    reel_chunk(form == APART ? weight : reel_linear(x, weight), form == APART ? 0 : -1, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_split_heads(form == APART ? reel_linear(x, qkv[i]) : qkv[i], 768 / head_size);
    for (int i = 0; i < 2; i++)
        qkv[i] = reel_rotary(reel_rms_norm(qkv[i], 1e-6), reel_arange(tape, 1024),
                             &(reel_rotary_options){.interleaved = form == INTERLEAVED});
    reel_output(reel_attention(qkv[0], qkv[1], qkv[2], NULL), "y");
    const reel_step *step = reel_compile(tape, &(reel_compile_options){.target = "sm_90"});
    assert_ok(ctx);
    int count = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        count += (*each)->bytes >= 8.0 * 1024 * 768 * 2;
    reel_close(ctx);
    return count;
}

static void test_heads_need_no_pass_on_sm_90(void **state)
{
    (void)state;
    assert_int_equal(count_large_launches(64, PACKED), 2);
    assert_int_equal(count_large_launches(128, PACKED), 2);
    assert_int_equal(count_large_launches(64, APART), 3); /* only the values are stored */
    assert_true(count_large_launches(96, PACKED) > 2);    /* such heads straddle tiles */
    assert_true(count_large_launches(64, INTERLEAVED) >
                2); /* and such pairs lie within a lane's run */
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_side_by_side),
        cmocka_unit_test(test_head_by_head),
        cmocka_unit_test(test_bundled),
        cmocka_unit_test(test_heads_need_no_pass_on_sm_90),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
