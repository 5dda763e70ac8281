/* Matmuls and their epilogues against the interpreter. Their gradients bring in the other operand
 * layouts. On a GPU every case also runs under REEL_MAX_AUTOTUNE, where no candidate may fail. */
#include "tests/inductor/agreement.h"

#include "autograd/record.h"
#include "runtime/context/context.h"
#include "runtime/step/step.h"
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

static void record_gelu(recording *on)
{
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

static void record_batches(recording *on)
{
    reel_tensor *x = parameter(on, REEL_SHAPE(2, 70, 3, 24));
    reel_tensor *heads = reel_transpose(x, 1, 2);
    expect_same(on, reel_sin(reel_matmul(heads, reel_transpose(heads, 2, 3))));
    expect_same(
        on, reel_matmul(parameter(on, REEL_SHAPE(136, 64)), parameter(on, REEL_SHAPE(3, 64, 72))));
}

static void record_run_time_sizes(recording *on)
{
    reel_tensor *x =
        reel_slice(parameter(on, REEL_SHAPE(300, 72)), 0, 0, reel_dim(on->tape, "n", 300), 1);
    expect_same(
        on, reel_tanh(reel_linear(x, reel_mul_scalar(parameter(on, REEL_SHAPE(136, 72)), 0.125))));
    expect_same(on, reel_linear(x, x));
}

/* Layers of one size, whose weights' gradients may wait for each other: the peak of memory comes
 * before them, at the scan. The emulated card has fewer processors to fill. */
static void record_layers_over(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *x = some_reals(on, REEL_F32, REEL_SHAPE(rows, width));
    for (int layer = 0; layer < 3; layer++)
        x = reel_linear(reel_mul_scalar(reel_sin(x), 0.04),
                        parameter(on, REEL_SHAPE(width, width)));
    reel_tensor *wide = reel_mul(x, some_reals(on, REEL_F32, REEL_SHAPE(4, 1, 1)));
    on->loss = reel_sum_all(reel_square(reel_cumsum(wide, 0)));
}

static void record_equal_layers(recording *on)
{
    record_layers_over(on, test_on_gpu() ? 1100 : 440, test_on_gpu() ? 712 : 200);
}

/* Three layers with low-rank adapters on one input, whose gradient is then a sum of six products.
 */
static void record_adapted(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *x = reel_sin(parameter(on, REEL_SHAPE(rows, width)));
    for (int layer = 0; layer < 3; layer++) {
        reel_tensor *weight = reel_mul_scalar(parameter(on, REEL_SHAPE(width, width)), 0.03);
        reel_tensor *base = reel_linear_bias(x, weight, parameter(on, REEL_SHAPE(width)));
        reel_tensor *down = reel_mul_scalar(parameter(on, REEL_SHAPE(16, width)), 0.03);
        reel_tensor *change =
            reel_linear(reel_linear(x, down), parameter(on, REEL_SHAPE(width, 16)));
        expect_same(on, reel_add(base, reel_mul_scalar(change, 0.3)));
    }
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

/* Layers that read one input, each with an epilogue; the last is unlike the others. */
static void record_siblings_over(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *x = some_reals(on, REEL_BF16, REEL_SHAPE(rows, width));
    for (int layer = 0; layer < 4; layer++) {
        reel_tensor *weight = some_reals(on, REEL_BF16, REEL_SHAPE(width, width));
        reel_tensor *y = reel_linear_bias(x, weight, some_reals(on, REEL_BF16, REEL_SHAPE(width)));
        expect_result(on, layer < 3 ? y : reel_relu(y));
    }
}

static void record_siblings(recording *on)
{
    record_siblings_over(on, test_on_gpu() ? 5000 : 440, test_on_gpu() ? 712 : 200);
}

static reel_tensor *matrix_stored(recording *on, int64_t rows, int64_t columns, bool by_columns)
{
    return by_columns ? reel_transpose(some_reals(on, REEL_BF16, REEL_SHAPE(columns, rows)), 0, 1)
                      : some_reals(on, REEL_BF16, REEL_SHAPE(rows, columns));
}

/* A Gram matrix and its square, whose epilogue is not symmetric. The last tiles reach past the
 * edge.
 */
static void record_gram_over(recording *on, int64_t side, int64_t depth)
{
    reel_tensor *x = matrix_stored(on, side, depth, false), *gram = reel_linear(x, x);
    expect_result(on, reel_add(reel_mul(gram, matrix_stored(on, side, side, false)),
                               reel_matmul(gram, gram)));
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

/* The two gradients of each of two adapters, with edges on every side. */
static void record_thin_pairs_over(recording *on, int64_t most_rows, int64_t width)
{
    const int64_t rows = reel_dim(on->tape, "n", most_rows);
    /* With the peak of memory here, there is room for partial sums. */
    reel_tensor *wide = reel_mul(some_reals(on, REEL_F32, REEL_SHAPE(most_rows, 1)),
                                 some_reals(on, REEL_F32, REEL_SHAPE(width)));
    reel_tensor *row = reel_slice(reel_cumsum(wide, 0), 0, 1, 2, 1);
    for (int layer = 0; layer < 2; layer++) {
        reel_tensor *upstream =
            reel_add(reel_slice(matrix_stored(on, most_rows, width, false), 0, 0, rows, 1),
                     reel_cast(row, REEL_BF16));
        reel_tensor *narrow = reel_slice(matrix_stored(on, most_rows, 8, true), 0, 0, rows, 1);
        expect_result(
            on, reel_mul_scalar(reel_matmul(upstream, matrix_stored(on, width, 16, false)), 2));
        expect_result(on, reel_matmul(reel_transpose(upstream, 0, 1), narrow));
    }
}

static void record_thin_pairs(recording *on)
{
    target *card = &tape_context(on->tape)->device->target;
    if (card->cuda)
        card->processors = 8;
    record_thin_pairs_over(on, 1000, strcmp(test_device(), "cpu") ? 1928 : 72);
}

/* Two layers on one input, with too few tiles even together. */
static void record_deep_siblings_over(recording *on, int64_t depth, int64_t width)
{
    reel_tensor *x = matrix_stored(on, 56, depth, false);
    for (int layer = 0; layer < 2; layer++)
        expect_result(on, reel_linear_bias(x, matrix_stored(on, width, depth, false),
                                           some_reals(on, REEL_BF16, REEL_SHAPE(width))));
}

static void record_deep_siblings(recording *on)
{
    use_few_processors(on);
    record_deep_siblings_over(on, 10008, 40);
}

/* The widest tile, with edges on every side, and a thin term that was recorded first. */
static void record_wide_over(recording *on, int64_t rows, int64_t depth)
{
    reel_tensor *sum =
        reel_matmul(matrix_stored(on, rows, 16, false), matrix_stored(on, 16, 504, false));
    for (int term = 0; term < 2; term++)
        sum = reel_add(sum, reel_linear(matrix_stored(on, rows, depth, term),
                                        matrix_stored(on, 504, depth, false)));
    expect_result(on, reel_slice(sum, 0, 1, rows, 1)); /* which is no epilogue */
}

/* With so small a cache, the second turn goes backwards along k. */
static void record_wide(recording *on)
{
    use_few_processors(on);
    target *card = &tape_context(on->tape)->device->target;
    if (card->cuda)
        card->cache_bytes = 1 << 20;
    record_wide_over(on, 504, 712);
    if (test_on_gpu()) /* deep enough for teams to take an epilogue that reads */
        expect_result(on, reel_mul(reel_linear(matrix_stored(on, 1000, 2056, false),
                                               matrix_stored(on, 376, 2056, false)),
                                   matrix_stored(on, 1000, 376, false)));
}

static void record_gated_over(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *halves[2], *x = parameter(on, REEL_SHAPE(2, rows / 2, 72));
    reel_tensor *weight = reel_mul_scalar(parameter(on, REEL_SHAPE(2 * width, 72)), 0.125);
    reel_chunk(reel_linear_bias(x, weight, parameter(on, REEL_SHAPE(2 * width))), -1, 2, halves);
    reel_tensor *gated = reel_mul_scalar(reel_mul(reel_tanh(halves[1]), halves[0]), 0.03);
    expect_same(on, reel_sigmoid(reel_linear(gated, parameter(on, REEL_SHAPE(8, width)))));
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
IN_BF16(batches)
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

/* A feed-forward layer and its gradients, planned for a card. */
static const program *plan_layer(reel_context *ctx, const char *card)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(8192, 512));
    reel_tensor *up = reel_input(tape, "up", REEL_BF16, REEL_SHAPE(2048, 512));
    reel_tensor *down = reel_input(tape, "down", REEL_BF16, REEL_SHAPE(512, 2048));
    reel_tensor *bias = reel_input(tape, "bias", REEL_BF16, REEL_SHAPE(2048));
    reel_tensor *y = reel_linear(reel_gelu(reel_linear_bias(x, up, bias)), down);
    reel_tensor *loss = reel_sum_all(reel_square(y));
    reel_output(y, "y");
    reel_output(reel_grad(loss, up), "gradient");
    reel_output(reel_grad(loss, bias), "bias_gradient");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.target = card});
    assert_ok(ctx);
    return step->compiled.variants.items[0]->program;
}

static int count_kernels_with(const program *planned, const char *stem, const char *code)
{
    int count = 0;
    FOR_EACH (each, planned->kernels)
        count += strstr((*each)->name, stem) && strstr((*each)->source, code);
    return count;
}

static void test_gelu_needs_no_kernel_of_its_own_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *fused = plan_layer(ctx, "sm_90"), *apart = plan_layer(ctx, "sm_80");
    const char *const ways[] = {"normal_cdf", "gelu_slope"};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        assert_int_equal(count_kernels_with(fused, "matmul_wgmma", ways[i]), 1);
        assert_int_equal(count_kernels_with(fused, "", ways[i]), 1);
    }
    assert_int_equal(count_kernels_with(apart, "matmul", ""), 0);
    reel_close(ctx);
}

static void test_a_call_to_the_library_counts_each_byte_once(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const launch *first = plan_layer(ctx, "sm_80")->launches.items[0];
    assert_non_null(first->call);
    assert_int_equal(first->bytes, 2 * (8192 * 512 + 2048 * 512 + 8192 * 2048));
    reel_close(ctx);
}

static void test_odd_widths_take_the_fast_ways_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(16384, 1677));
    reel_tensor *weight = reel_input(tape, "weight", REEL_F32, REEL_SHAPE(1677, 1677));
    reel_tensor *y = reel_linear(x, weight);
    reel_output(reel_mul(y, x), "crossed");
    reel_output(reel_grad_with(y, x, weight), "gradient");
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    const program *planned = step->compiled.variants.items[0]->program;
    FOR_EACH (each, planned->launches)
        assert_null((*each)->call);
    assert_int_equal(count_kernels_with(planned, "wgmma", "int width = 4"), 2);
    reel_close(ctx);
}

/* Autocast narrows the keys after they are transposed. */
static void test_a_transposed_operand_gets_its_gradient_in_order(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *queries = reel_input(tape, "queries", REEL_F32, REEL_SHAPE(4096, 64, 32));
    reel_tensor *keys = reel_input(tape, "keys", REEL_F32, REEL_SHAPE(4096, 64, 32));
    reel_tensor *scores = reel_matmul(queries, reel_transpose(reel_rms_norm(keys, 1e-6), 1, 2));
    reel_output(reel_grad(reel_sum_all(reel_square(scores)), keys), "gradient");
    reel_step *step =
        reel_compile(tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    const program *planned = step->compiled.variants.items[0]->program;
    assert_int_equal(count_kernels_with(planned, "", "turned_tile"), 0);
    FOR_EACH (each, planned->launches)
        assert_true((*each)->scattered_bytes == 0);
    reel_close(ctx);
}

/* A residual branch and the norm that reads it. */
static const program *plan_branch(reel_context *ctx, int64_t rows)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_BF16, REEL_SHAPE(rows, 512));
    reel_tensor *weight = reel_input(tape, "weight", REEL_BF16, REEL_SHAPE(1024, 512));
    reel_tensor *stream = reel_input(tape, "stream", REEL_F32, REEL_SHAPE(rows, 1024));
    reel_output(reel_layer_norm(reel_add(stream, reel_linear(x, weight)), 1e-5), "y");
    reel_step *step = reel_compile(tape, &(reel_compile_options){.target = "sm_90"});
    assert_ok(ctx);
    return step->compiled.variants.items[0]->program;
}

static void test_a_product_stays_in_the_cache_only_if_it_fits(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    for (int fits = 0; fits < 2; fits++) {
        const program *planned = plan_branch(ctx, fits ? 8192 : 32768);
        assert_int_equal(count_kernels_with(planned, "matmul", "keeps_product = 1"), fits);
        assert_int_equal(count_kernels_with(planned, "rsqrt", "load_passing"), fits);
    }
    reel_close(ctx);
}

static const program *plan_recording(reel_context *ctx, recording *on,
                                     void (*record)(recording *on, int64_t rows, int64_t width),
                                     int64_t rows)
{
    on->tape = reel_tape_new(ctx);
    record(on, rows, 712);
    expect_parameter_gradients(on);
    reel_step *step =
        reel_compile(on->tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    return step->compiled.variants.items[0]->program;
}

static void test_equal_weight_gradients_share_a_launch_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned =
        plan_recording(ctx, &(recording){.dtype = REEL_F32}, record_layers_over, 1100);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 3"), 1);
    reel_close(ctx);
}

static void test_layers_on_one_input_share_a_launch_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_siblings_over, 5000);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 3"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 1"), 1);
    reel_close(ctx);
}

/* Both results have rows 1024 apart, but TMA may write past the end of only the padded one. */
static void test_a_part_of_a_cat_shares_no_launch_with_a_padded_result(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    for (int joined = 0; joined < 2; joined++) {
        recording on = {.tape = reel_tape_new(ctx)};
        reel_tensor *x = some_reals(&on, REEL_BF16, REEL_SHAPE(2048, 4096));
        for (int i = 0; i < 2; i++) {
            reel_tensor *y = reel_linear(x, some_reals(&on, REEL_BF16, REEL_SHAPE(1022, 4096)));
            reel_tensor *parts[] = {y, some_reals(&on, REEL_BF16, REEL_SHAPE(2048, 2))};
            expect_result(&on, reel_cumsum(joined && i ? reel_cat(parts, 2, 1) : y, 0));
        }
        reel_step *step = reel_compile(on.tape, &(reel_compile_options){.target = "sm_90"});
        assert_ok(ctx);
        const program *planned = step->compiled.variants.items[0]->program;
        assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "problems = 2"), !joined);
    }
    reel_close(ctx);
}

static void test_summed_products_share_their_accumulators_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned =
        plan_recording(ctx, &(recording){.dtype = REEL_F32}, record_adapted, 6000);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "later[1]"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "later[5]"), 1);
    reel_close(ctx);
}

static void test_the_widest_tile_keeps_a_long_ring_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_wide_over, 16384);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "holds = 1"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "stages = 4"), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "term<16,"), 1);
    reel_close(ctx);
}

static void test_an_adapters_gradients_share_a_pass_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_thin_pairs_over, 16384);
    assert_int_equal(count_kernels_with(planned, "matmul_thin_pair", ""), 1);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", ""), 0);
    reel_close(ctx);
}

static void test_a_bundle_with_few_tiles_is_split_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_deep_siblings_over, 8200);
    assert_int_equal(count_kernels_with(planned, "matmul_combine", "problems0[2]"), 1);
    reel_close(ctx);
}

static void test_a_packed_gate_is_an_epilogue_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned =
        plan_recording(ctx, &(recording){.dtype = REEL_F32}, record_gated_over, 5000);
    int gating = 0;
    FOR_EACH (each, planned->launches)
        if ((*each)->phase == PHASE_FORWARD && (*each)->kernel &&
            strstr((*each)->kernel->source, "_tanh("))
            gating += strstr((*each)->kernel->name, "matmul") ? 1 : 2;
    assert_int_equal(gating, 1);
    reel_close(ctx);
}

static void test_symmetric_products_compute_one_triangle_on_sm_90(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    const program *planned = plan_recording(ctx, &(recording){0}, record_gram_over, 3000);
    assert_int_equal(count_kernels_with(planned, "matmul_wgmma", "symmetric = 1"), 2);
    reel_close(ctx);
}

static void test_muon_takes_its_matrices_in_rounds_on_sm_90(void **state)
{
    (void)state;
    enum { LAYERS = 6, PRODUCTS = 15 };
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording on = {.tape = reel_tape_new(ctx), .dtype = REEL_F32};
    reel_tensor *x = reel_input(on.tape, "x", REEL_F32, REEL_SHAPE(8192, 768));
    for (int layer = 0; layer < LAYERS; layer++)
        x = reel_tanh(reel_linear(x, parameter(&on, REEL_SHAPE(768, 768))));
    x = reel_cumsum(reel_mul(x, some_reals(&on, REEL_F32, REEL_SHAPE(4, 1, 1))), 0);
    reel_minimize(reel_sum_all(reel_square(x)), reel_muon(reel_scalar(on.tape, 0.02), NULL), NULL);
    reel_step *step =
        reel_compile(on.tape, &(reel_compile_options){.target = "sm_90", .precision = REEL_BF16});
    assert_ok(ctx);
    int products = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        products += (*each)->phase == PHASE_UPDATE && (*each)->flops > 0;
    assert_int_equal(products, PRODUCTS);
    reel_close(ctx);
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
        cmocka_unit_test(test_batches),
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
        cmocka_unit_test(test_odd_widths_take_the_fast_ways_on_sm_90),
        cmocka_unit_test(test_a_transposed_operand_gets_its_gradient_in_order),
        cmocka_unit_test(test_a_call_to_the_library_counts_each_byte_once),
        cmocka_unit_test(test_one_element_operands_in_every_mode),
        cmocka_unit_test(test_gelu_needs_no_kernel_of_its_own_on_sm_90),
        cmocka_unit_test(test_a_product_stays_in_the_cache_only_if_it_fits),
        cmocka_unit_test(test_equal_weight_gradients_share_a_launch_on_sm_90),
        cmocka_unit_test(test_layers_on_one_input_share_a_launch_on_sm_90),
        cmocka_unit_test(test_a_part_of_a_cat_shares_no_launch_with_a_padded_result),
        cmocka_unit_test(test_summed_products_share_their_accumulators_on_sm_90),
        cmocka_unit_test(test_the_widest_tile_keeps_a_long_ring_on_sm_90),
        cmocka_unit_test(test_an_adapters_gradients_share_a_pass_on_sm_90),
        cmocka_unit_test(test_a_bundle_with_few_tiles_is_split_on_sm_90),
        cmocka_unit_test(test_a_packed_gate_is_an_epilogue_on_sm_90),
        cmocka_unit_test(test_symmetric_products_compute_one_triangle_on_sm_90),
        cmocka_unit_test(test_muon_takes_its_matrices_in_rounds_on_sm_90),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return run_share_of(tests);
}
