/* Matmuls and their epilogues against the interpreter. Their gradients bring in the other operand
 * layouts. On a GPU every case also runs under REEL_MAX_AUTOTUNE, where no candidate may fail. */
#include "tests/inductor/agreement.h"

#include "autograd/record.h"
#include "runtime/context/context.h"
#include "tests/inductor/matmul/layers.h"
#include "tests/support/shares.h"

#include <string.h>

static reel_tensor *product(recording *on, int64_t m, int64_t n, int64_t k)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(m, k));
    return reel_linear(x, reel_mul_scalar(parameter(on, REEL_SHAPE(n, k)), 0.125));
}

static void record_small(recording *on)
{
    expect_same(on, product(on, 1, 72, 520));
    expect_same(on, product(on, 65, 1, 151));
    expect_same(on, product(on, 3, 65, 1));
    expect_same(on, product(on, 2, 3, 0));
}

static void record_tiles(recording *on)
{
    expect_same(on, product(on, 257, 200, 136));
    expect_same(on, product(on, 64, 72, 4104));
    /* On a real card, enough tiles for several turns of every block. */
    if (test_on_gpu()) {
        expect_same(on, product(on, 5000, 1531, 24));
        expect_same(on, reel_gelu(product(on, 6144, 1152, 16)));
    }
}

static void shrink_cache(recording *on, size_t bytes)
{
    target *card = &tape_context(on->tape)->device->target;
    if (card->cuda)
        card->cache_bytes = bytes;
}

/* The hidden layer outgrows the cache, so its reader starts with the last rows. */
static void record_gelu(recording *on)
{
    shrink_cache(on, 1 << 19);
    reel_tensor *hidden =
        reel_gelu(reel_add(product(on, 520, 384, 64), parameter(on, REEL_SHAPE(384))));
    expect_same(on, reel_linear(hidden, parameter(on, REEL_SHAPE(64, 384))));
}

static void record_epilogues(recording *on)
{
    reel_tensor *gated = reel_mul(reel_silu(product(on, 130, 72, 40)), product(on, 130, 72, 24));
    expect_same(on, reel_mul(gated, parameter(on, REEL_SHAPE(1))));
    reel_tensor *residual = reel_cast(parameter(on, REEL_SHAPE(70, 66)), REEL_F32);
    reel_tensor *scaled = reel_mul(product(on, 70, 66, 48), parameter(on, REEL_SHAPE(70, 1)));
    expect_same(on, reel_add(reel_dropout(scaled, 0.25), residual));
    reel_tensor *turned = reel_transpose(parameter(on, REEL_SHAPE(40, 33)), 0, 1);
    expect_same(on, reel_tanh(reel_sub(product(on, 33, 40, 16), turned)));
}

/* Products that are written side by side, where TMA would store past the end of the first, and an
 * epilogue's last lanes past the end of the third. */
static void record_neighbours(recording *on)
{
    static const int64_t widths[] = {65, 7, 33, 7};
    reel_tensor *parts[COUNT_OF(widths)];
    for (int i = COUNT_OF(widths) - 1; i >= 0; i--)
        parts[i] = product(on, 200, widths[i], 64);
    parts[2] = reel_add(parts[2], parameter(on, REEL_SHAPE(33)));
    expect_same(
        on, reel_linear(reel_cat(parts, COUNT_OF(parts), 1), parameter(on, REEL_SHAPE(8, 112))));
}

/* The first epilogue writes over its operand. The second must not, since its product reads that. */
static void record_overwritten(recording *on)
{
    const int64_t m = test_on_gpu() ? 3000 : 128, n = 512;
    reel_tensor *gate = reel_cumsum(matrix_stored(on, m, n, false), 1);
    reel_tensor *x = reel_mul(
        reel_linear(matrix_stored(on, m, 16, false), matrix_stored(on, n, 16, false)), gate);
    x = reel_mul(reel_linear(x, matrix_stored(on, n, n, false)), x);
    expect_result(on, reel_cumsum(x, 1));
}

static void record_batches(recording *on)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(2, 70, 3, 24));
    reel_tensor *heads = reel_transpose(x, 1, 2);
    expect_same(on, reel_sin(reel_matmul(heads, reel_transpose(heads, 2, 3))));
    expect_same(
        on, reel_matmul(parameter(on, REEL_SHAPE(136, 64)), parameter(on, REEL_SHAPE(3, 64, 72))));
}

/* A table for each head, which a batch shares by broadcasting, or by repeating it. */
static void record_tables(recording *on)
{
    const int64_t batch = test_on_gpu() ? 40 : 2;
    reel_tensor *x = some_reals(on, on->dtype, REEL_SHAPE(batch, 3, 136, 64));
    reel_tensor *table = some_reals(on, on->dtype, REEL_SHAPE(1, 3, 72, 64));
    reel_tensor *repeated = reel_flatten(reel_expand(table, REEL_SHAPE(batch, 3, 72, 64)), 0, 1);
    expect_result(on, reel_matmul(reel_flatten(x, 0, 1), reel_transpose(repeated, 1, 2)));
    expect_result(on, reel_matmul(table, reel_transpose(x, 2, 3)));
}

static void record_run_time_sizes(recording *on)
{
    reel_tensor *x =
        reel_slice(parameter(on, REEL_SHAPE(300, 72)), 0, 0, reel_dim(on->tape, "n", 300), 1);
    expect_same(
        on, reel_tanh(reel_linear(x, reel_mul_scalar(parameter(on, REEL_SHAPE(136, 72)), 0.125))));
    expect_same(on, reel_linear(x, x));
}

static void record_equal_layers(recording *on)
{
    record_layers_over(on, test_on_gpu() ? 1100 : 440, test_on_gpu() ? 712 : 200);
}

static void record_sums(recording *on)
{
    const int64_t m = test_on_gpu() ? 6000 : 264, n = test_on_gpu() ? 712 : 136;
    record_adapted(on, m, n);
    /* Each term lies in its own way, and one in a way that TMA cannot read. */
    reel_tensor *a = reel_transpose(parameter(on, REEL_SHAPE(72, m)), 0, 1);
    reel_tensor *odd = reel_slice(parameter(on, REEL_SHAPE(m, 9)), 1, 1, 9, 1);
    reel_tensor *sum =
        reel_add(product(on, m, n, 40), reel_matmul(a, parameter(on, REEL_SHAPE(72, n))));
    expect_result(on, reel_add(sum, reel_matmul(odd, parameter(on, REEL_SHAPE(8, n)))));
}

static void record_siblings(recording *on)
{
    record_siblings_over(on, test_on_gpu() ? 5000 : 440, test_on_gpu() ? 712 : 200);
}

/* The rules then treat small products as a whole card's rules treat large ones. */
static void use_few_processors(recording *on)
{
    target *card = &tape_context(on->tape)->device->target;
    if (card->cuda)
        card->processors = 5;
}

/* These take both sizes of tile. */
static void record_symmetric(recording *on)
{
    use_few_processors(on);
    record_gram_over(on, 504, 8);
    reel_tensor *tall = matrix_stored(on, 760, 520, true);
    expect_result(on, reel_linear(tall, tall));
}

/* Either operand is narrower than a box, in either layout. */
static void record_thin(recording *on)
{
    use_few_processors(on);
    reel_tensor *x = matrix_stored(on, 632, 456, false);
    expect_result(on, reel_matmul(x, matrix_stored(on, 456, 16, false)));
    expect_result(on, reel_linear(matrix_stored(on, 24, 456, false), x));
}

static void record_thin_pairs(recording *on)
{
    target *card = &tape_context(on->tape)->device->target;
    if (card->cuda)
        card->processors = 8;
    record_thin_pairs_over(on, 1000, strcmp(test_device(), "cpu") ? 1928 : 72);
}

static void record_deep_siblings(recording *on)
{
    use_few_processors(on);
    record_deep_siblings_over(on, 10008, 40);
}

/* With so small a cache, the second turn goes backwards along k. */
static void record_wide(recording *on)
{
    use_few_processors(on);
    shrink_cache(on, 1 << 20);
    record_wide_over(on, 504, 712);
    if (test_on_gpu()) /* deep enough for teams to take an epilogue that reads */
        expect_result(on, reel_mul(reel_linear(matrix_stored(on, 1000, 2056, false),
                                               matrix_stored(on, 376, 2056, false)),
                                   matrix_stored(on, 1000, 376, false)));
}

static void record_gated(recording *on)
{
    record_gated_over(on, test_on_gpu() ? 5000 : 200, test_on_gpu() ? 712 : 136);
}

/* A tape with a collective has its products draw tickets, even if that is folded away. It has
 * teams, helpers and a bundle, and emulated blocks take more turns than their board has notices. */
static void record_tickets(recording *on)
{
    reel_tensor *zero = reel_zeros(on->tape, REEL_F32, REEL_SHAPE(1));
    on->tape->setup.mesh = (rank_mesh){.rank_count = 2, .tensor_ranks = 1};
    reel_tensor *never = reel_all_reduce(zero, REEL_SUM);
    on->tape->setup.mesh = (rank_mesh){0};
    reel_output(reel_where(reel_full(on->tape, REEL_BOOL, REEL_SCALAR, 0), never, zero), "zero");
    const bool has_blocks = strcmp(test_device(), "cpu") != 0;
    const int64_t m = test_on_gpu() ? 12000 : has_blocks ? 2000 : 20, n = 992;
    expect_result(on, product(on, m, n, 8));
    on->loss = zero;
    reel_tensor *gate = some_reals(on, REEL_BF16, REEL_SHAPE(m, 384));
    expect_result(on, reel_mul(product(on, m, 384, 64), gate));
    record_siblings_over(on, m / 2, n / 4);
}

/* Sums in another order round a few 16-bit results the other way. */
static void check_in(reel_dtype dtype, void (*record)(recording *on), agreement how)
{
    how.dtype = dtype;
    how.tolerance = 4e-3;
    check_agreement(record, how);
    how.options.mode = REEL_MAX_AUTOTUNE;
    if (test_on_gpu())
        check_agreement(record, how);
}

static void test_tickets(void **state)
{
    (void)state;
    check_agreement(record_tickets, (agreement){REEL_BF16, .tolerance = 4e-3});
}

#define IN_BF16(family)                                                                            \
    static void test_##family(void **state)                                                        \
    {                                                                                              \
        (void)state;                                                                               \
        check_in(REEL_BF16, record_##family, (agreement){0});                                      \
    }
IN_BF16(small)
IN_BF16(tiles)
IN_BF16(gelu)
IN_BF16(epilogues)
IN_BF16(neighbours)
IN_BF16(overwritten)
IN_BF16(batches)
IN_BF16(tables)
IN_BF16(siblings)
IN_BF16(gated)

static void test_symmetric(void **state)
{
    (void)state;
    check_agreement(record_symmetric, (agreement){REEL_BF16, .tolerance = 4e-3});
}

static void test_deep_siblings(void **state)
{
    (void)state;
    check_agreement(record_deep_siblings, (agreement){REEL_BF16, .tolerance = 4e-3});
}

static void test_thin_pairs(void **state)
{
    (void)state;
    check_agreement(record_thin_pairs,
                    (agreement){REEL_BF16, .tolerance = 4e-3,
                                .sizes = (const int64_t[]){1000, 0, 70}, .size_count = 3});
}

static void test_thin(void **state)
{
    (void)state;
    check_agreement(record_thin, (agreement){REEL_BF16, .tolerance = 4e-3});
}

/* As test_sums. */
static void test_wide(void **state)
{
    (void)state;
    check_agreement(record_wide, (agreement){REEL_BF16, .tolerance = 8e-3});
}

static void test_f16(void **state)
{
    (void)state;
    check_in(REEL_F16, record_epilogues, (agreement){0});
}

static void test_run_time_sizes(void **state)
{
    (void)state;
    check_in(REEL_BF16, record_run_time_sizes,
             (agreement){.sizes = (const int64_t[]){300, 0, 1, 129}, .size_count = 4});
}

/* The interpreter rounds each term, so the two differ by a rounding in most places. */
static void test_sums(void **state)
{
    (void)state;
    check_agreement(record_sums, (agreement){.dtype = REEL_BF16, .tolerance = 8e-3});
}

/* A case of its own, since the interpreter takes a minute for each at a GPU's sizes. */
static void test_tuned_sums(void **state)
{
    (void)state;
    skip_without_gpu();
    check_agreement(
        record_sums,
        (agreement){.dtype = REEL_BF16, .tolerance = 8e-3, .options.mode = REEL_MAX_AUTOTUNE});
}

static void test_equal_layers(void **state)
{
    (void)state;
    check_in(REEL_F32, record_equal_layers, (agreement){.options.precision = REEL_BF16});
}

static void without_wgmma(target *card)
{
    card->has_wgmma = false;
}

static void with_only_mma(target *card)
{
    card->has_wgmma = card->has_blas = false;
}

static void as_turing(target *card)
{
    with_only_mma(card);
    card->has_async_copies = false;
}

static void record_turned(recording *on, int64_t m, int64_t n, int64_t k, bool turned)
{
    reel_tensor *a = turned ? reel_transpose(some_reals(on, on->dtype, REEL_SHAPE(k, m)), 0, 1)
                            : some_reals(on, on->dtype, REEL_SHAPE(m, k));
    reel_tensor *y = reel_matmul(a, some_reals(on, on->dtype, REEL_SHAPE(k, n)));
    expect_result(on, reel_mul(y, some_reals(on, on->dtype, REEL_SHAPE(n))));
}

/* Enough for a large tile, with edges on every side. */
static void record_large(recording *on)
{
    record_turned(on, test_on_gpu() ? 8100 : 500, test_on_gpu() ? 504 : 248, 136, false);
}

static void record_large_turned(recording *on)
{
    record_turned(on, test_on_gpu() ? 8104 : 504, test_on_gpu() ? 504 : 248, 72, true);
}

/* With `deterministic` the rules choose. Without it, a real card that they do not know is timed. */
static void test_older_cards(void **state)
{
    (void)state;
    agreement how = {REEL_F16, 4e-3, .options.deterministic = true, .hold_back = with_only_mma};
    check_agreement(record_large, how);
    how.hold_back = as_turing;
    check_agreement(record_large_turned, how);
    /* The usual 10 seconds can pass while another test has the tuner's lock. */
    if (test_on_gpu())
        check_agreement(record_large, (agreement){REEL_F16, 4e-3, .options.tune_seconds = 250,
                                                  .least_contests = 1, .hold_back = without_wgmma});
}

/* The perceptron on which torch.compile's tuner failed with "XBLOCK is not defined". */
static void record_perceptron(recording *on)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(test_on_gpu() ? 1000 : 200, 151));
    reel_tensor *scale = reel_add_scalar(reel_square(parameter(on, REEL_SHAPE(1))), 1);
    x = reel_tanh(reel_mul(
        reel_linear(x, reel_mul_scalar(parameter(on, REEL_SHAPE(512, 151)), 0.05)), scale));
    x = reel_relu(reel_nn_batch_norm(x, "norm", NULL));
    expect_same(on, reel_sigmoid(reel_linear_bias(
                        x, reel_mul_scalar(parameter(on, REEL_SHAPE(1, 512)), 0.05),
                        parameter(on, REEL_SHAPE(1)))));
}

static void test_one_element_operands_in_every_mode(void **state)
{
    (void)state;
    const reel_mode modes[] = {REEL_DEFAULT, REEL_EAGER, REEL_NO_GRAPH, REEL_MAX_AUTOTUNE};
    for (int i = 0; i < COUNT_OF(modes); i++)
        check_agreement(record_perceptron,
                        (agreement){.dtype = REEL_F32,
                                    .tolerance = 3e-2,
                                    .options = {.mode = modes[i], .precision = REEL_BF16}});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_small),
        cmocka_unit_test(test_tickets),
        cmocka_unit_test(test_tiles),
        cmocka_unit_test(test_gelu),
        cmocka_unit_test(test_epilogues),
        cmocka_unit_test(test_neighbours),
        cmocka_unit_test(test_overwritten),
        cmocka_unit_test(test_batches),
        cmocka_unit_test(test_tables),
        cmocka_unit_test(test_siblings),
        cmocka_unit_test(test_gated),
        cmocka_unit_test(test_symmetric),
        cmocka_unit_test(test_deep_siblings),
        cmocka_unit_test(test_thin),
        cmocka_unit_test(test_thin_pairs),
        cmocka_unit_test(test_sums),
        cmocka_unit_test(test_tuned_sums),
        cmocka_unit_test(test_wide),
        cmocka_unit_test(test_f16),
        cmocka_unit_test(test_run_time_sizes),
        cmocka_unit_test(test_equal_layers),
        cmocka_unit_test(test_older_cards),
        cmocka_unit_test(test_one_element_operands_in_every_mode),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return run_share_of(tests);
}
