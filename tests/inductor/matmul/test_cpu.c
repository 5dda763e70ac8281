/* The CPU's matmul, on either side of its patch, panel, slab and tile sizes. */
#include "tests/inductor/agreement.h"

#include <stdlib.h>

/* The gradients bring the other two layouts. */
static void record_linear(recording *on)
{
    static const int64_t sizes[][3] = {{5, 15, 17},   {7, 257, 65}, {505, 9, 257}, {12, 513, 48},
                                       {103, 141, 3}, {8, 70, 9},   {7, 2, 261}};
    for (int i = 0; i < (int)(sizeof sizes / sizeof *sizes); i++) {
        reel_tensor *operands[] = {parameter(on, REEL_SHAPE(sizes[i][0], sizes[i][1])),
                                   parameter(on, REEL_SHAPE(sizes[i][2], sizes[i][1]))};
        expect_same(on, reel_matmul(operands[0], reel_transpose(operands[1], 0, 1)));
    }
}

static void every_layout_and_edge_agrees(void **state)
{
    (void)state;
    check_agreement(record_linear, (agreement){.dtype = REEL_F32, .tolerance = 1e-6});
}

static void record_vectors(recording *on)
{
    reel_tensor *operands[] = {parameter(on, REEL_SHAPE(300, 1030)),
                               parameter(on, REEL_SHAPE(1030, 1))};
    expect_same(on, reel_matmul(operands[0], operands[1]));
}

static void single_rows_and_columns_agree(void **state)
{
    (void)state;
    check_agreement(record_vectors, (agreement){.dtype = REEL_F32, .tolerance = 1e-6});
}

static void record_run_time_sizes(recording *on)
{
    dim_n(on, 300);
    reel_tensor *a = some_reals(on, on->dtype, REEL_SHAPE(2, 3, on->n, 19));
    reel_tensor *b = some_reals(on, on->dtype, REEL_SHAPE(3, 33, on->n));
    reel_tensor *product = reel_matmul(reel_transpose(a, 2, 3), reel_transpose(b, 1, 2));
    expect_result(on, reel_add(product, some_reals(on, on->dtype, REEL_SHAPE(2, 3, 19, 33))));
}

static void batches_and_run_time_depths_agree(void **state)
{
    (void)state;
    check_agreement(record_run_time_sizes,
                    (agreement){.dtype = REEL_F64, .tolerance = 1e-14, AT_SIZES(300, 128, 1, 0)});
    check_agreement(record_run_time_sizes,
                    (agreement){.dtype = REEL_BF16, .tolerance = 4e-3, AT_SIZES(300, 0)});
}

/* Split into 2, 4 and 16 parts, and not at all. */
static void record_deep(recording *on)
{
    static const int64_t depths[] = {1022, 1028, 4096, 1023};
    for (int i = 0; i < (int)(sizeof depths / sizeof *depths); i++) {
        reel_tensor *tall = some_reals(on, on->dtype, REEL_SHAPE(depths[i], 40));
        reel_tensor *wide = some_reals(on, on->dtype, REEL_SHAPE(7, depths[i]));
        reel_tensor *part = reel_transpose(reel_slice(tall, 1, 3, 22, 2), 0, 1);
        expect_result(on, reel_matmul(wide, tall));
        expect_result(on, reel_sin(reel_matmul(part, reel_transpose(wide, 0, 1))));
    }
    reel_tensor *x = some_reals(on, on->dtype, REEL_SHAPE(dim_n(on, 9), 128, 5));
    x = reel_reshape(x, REEL_SHAPE(-1, 5));
    expect_result(on, reel_matmul(reel_transpose(x, 0, 1), x));
}

static void deep_products_agree(void **state)
{
    (void)state;
    check_agreement(record_deep,
                    (agreement){.dtype = REEL_F64, .tolerance = 1e-12, AT_SIZES(9, 1, 0)});
}

/* The bytes of partial sums for a 64 x 64 result. */
static size_t temporaries_at_depth(int64_t depth, size_t budget)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(depth, 64));
    reel_output(reel_matmul(reel_transpose(x, 0, 1), x), "y");
    reel_step_info info;
    reel_describe_step(reel_compile(tape, &(reel_compile_options){.memory_budget = budget}), &info);
    assert_ok(ctx);
    reel_close(ctx);
    return info.temporary_bytes;
}

static void only_deep_products_are_split_and_only_if_memory_allows(void **state)
{
    (void)state;
    assert_int_equal(temporaries_at_depth(1024, 0), sizeof(float[4][64][64]));
    assert_int_equal(temporaries_at_depth(256, 0), 0);
    assert_int_equal(temporaries_at_depth(1024, 1024), 0);
}

static void product_on_threads(const char *threads, float *out, size_t bytes)
{
    setenv("REEL_THREADS", threads, 1);
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_param(tape, "x", REEL_F32, REEL_SHAPE(100, 700), reel_init_normal(0, 1));
    reel_output(reel_matmul(x, reel_transpose(x, 0, 1)), "y");
    reel_step *step = reel_compile(tape, NULL);
    reel_run(step);
    reel_fetch(step, "y", out, bytes);
    assert_ok(ctx);
    reel_close(ctx);
}

static void the_bits_do_not_depend_on_the_threads(void **state)
{
    (void)state;
    static float alone[100 * 100], together[100 * 100];
    product_on_threads("1", alone, sizeof alone);
    product_on_threads("7", together, sizeof together);
    assert_memory_equal(alone, together, sizeof alone);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_and_edge_agrees),
        cmocka_unit_test(single_rows_and_columns_agree),
        cmocka_unit_test(batches_and_run_time_depths_agree),
        cmocka_unit_test(deep_products_agree),
        cmocka_unit_test(only_deep_products_are_split_and_only_if_memory_allows),
        cmocka_unit_test(the_bits_do_not_depend_on_the_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
