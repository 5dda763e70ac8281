/* The layers that the tests of values and of plans share. */
#include "tests/inductor/matmul/layers.h"

reel_tensor *matrix_stored(recording *on, int64_t rows, int64_t columns, bool by_columns)
{
    return by_columns ? reel_transpose(some_reals(on, REEL_BF16, REEL_SHAPE(columns, rows)), 0, 1)
                      : some_reals(on, REEL_BF16, REEL_SHAPE(rows, columns));
}

/* Layers of one size, whose weights' gradients may wait for each other: the peak of memory comes
 * before them, at the scan. The emulated card has fewer processors to fill. */
void record_layers_over(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *x = some_reals(on, REEL_F32, REEL_SHAPE(rows, width));
    for (int layer = 0; layer < 3; layer++)
        x = reel_linear(reel_mul_scalar(reel_sin(x), 0.04),
                        parameter(on, REEL_SHAPE(width, width)));
    reel_tensor *wide = reel_mul(x, some_reals(on, REEL_F32, REEL_SHAPE(4, 1, 1)));
    on->loss = reel_sum_all(reel_square(reel_cumsum(wide, 0)));
}

/* Three layers with low-rank adapters on one input, whose gradient is then a sum of six products.
 */
void record_adapted(recording *on, int64_t rows, int64_t width)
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

/* Layers that read one input, each with an epilogue; the last is unlike the others. */
void record_siblings_over(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *x = some_reals(on, REEL_BF16, REEL_SHAPE(rows, width));
    for (int layer = 0; layer < 4; layer++) {
        reel_tensor *weight = some_reals(on, REEL_BF16, REEL_SHAPE(width, width));
        reel_tensor *y = reel_linear_bias(x, weight, some_reals(on, REEL_BF16, REEL_SHAPE(width)));
        expect_result(on, layer < 3 ? y : reel_relu(y));
    }
}

/* A Gram matrix and its square, whose epilogue is not symmetric. The last tiles reach past the
 * edge.
 */
void record_gram_over(recording *on, int64_t side, int64_t depth)
{
    reel_tensor *x = matrix_stored(on, side, depth, false), *gram = reel_linear(x, x);
    expect_result(on, reel_add(reel_mul(gram, matrix_stored(on, side, side, false)),
                               reel_matmul(gram, gram)));
}

/* The two gradients of each of two adapters, with edges on every side. */
void record_thin_pairs_over(recording *on, int64_t most_rows, int64_t width)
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

/* Two layers on one input, with too few tiles even together. */
void record_deep_siblings_over(recording *on, int64_t depth, int64_t width)
{
    reel_tensor *x = matrix_stored(on, 56, depth, false);
    for (int layer = 0; layer < 2; layer++)
        expect_result(on, reel_linear_bias(x, matrix_stored(on, width, depth, false),
                                           some_reals(on, REEL_BF16, REEL_SHAPE(width))));
}

/* The widest tile, with edges on every side, and a thin term that was recorded first. */
void record_wide_over(recording *on, int64_t rows, int64_t depth)
{
    reel_tensor *sum =
        reel_matmul(matrix_stored(on, rows, 16, false), matrix_stored(on, 16, 504, false));
    for (int term = 0; term < 2; term++)
        sum = reel_add(sum, reel_linear(matrix_stored(on, rows, depth, term),
                                        matrix_stored(on, 504, depth, false)));
    expect_result(on, reel_slice(sum, 0, 1, rows, 1)); /* which is no epilogue */
}

void record_gated_over(recording *on, int64_t rows, int64_t width)
{
    reel_tensor *halves[2], *x = parameter(on, REEL_SHAPE(2, rows / 2, 72));
    reel_tensor *weight = reel_mul_scalar(parameter(on, REEL_SHAPE(2 * width, 72)), 0.125);
    reel_chunk(reel_linear_bias(x, weight, parameter(on, REEL_SHAPE(2 * width))), -1, 2, halves);
    reel_tensor *gated = reel_mul_scalar(reel_mul(reel_tanh(halves[1]), halves[0]), 0.03);
    expect_same(on, reel_sigmoid(reel_linear(gated, parameter(on, REEL_SHAPE(8, width)))));
}
