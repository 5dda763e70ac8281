/* Scatters: atomic, sorted and serial, by rows and by elements. */
#include "tests/inductor/agreement.h"

static void compare_rows(recording *on, reel_dtype dtype, int64_t rows, int64_t entries,
                         int64_t columns)
{
    reel_tensor *base = some_reals(on, dtype, REEL_SHAPE(rows, columns));
    reel_tensor *index = some_indices(on, rows, REEL_SHAPE(entries));
    expect_result(
        on, reel_index_add(base, 0, index, some_reals(on, dtype, REEL_SHAPE(entries, columns))));
}

static void record_rows(recording *on)
{
    int64_t many = dim_n(on, 1100);
    compare_rows(on, REEL_F32, 9, many, 24);
    compare_rows(on, REEL_F32, 2, many, 8);
    compare_rows(on, REEL_F32, 9, 5, 301);
}

static void rows_are_added(void **state)
{
    (void)state;
    check_agreement(record_rows,
                    (agreement){.tolerance = 1e-5, AT_SIZES(200, 33, 1, 0), .each_element = true});
    check_agreement(record_rows, (agreement){.tolerance = 1e-5,
                                             AT_SIZES(1100, 0),
                                             .options.deterministic = true,
                                             .each_element = true});
}

/* Rounded after every term, the sum would stop at 256. */
static void record_many_ones(recording *on)
{
    reel_tensor *ones = reel_full(on->tape, REEL_BF16, REEL_SHAPE(1200, 8), 1);
    reel_tensor *zeros = reel_zeros(on->tape, REEL_BF16, REEL_SHAPE(2, 8));
    expect_result(on, reel_index_add(zeros, 0, some_indices(on, 2, REEL_SHAPE(1200)), ones));
}

static void halves_round_once(void **state)
{
    (void)state;
    check_agreement(record_many_ones, (agreement){.each_element = true});
}

/* Enough lines that a block takes several, and the last one fewer. */
static void record_lines(recording *on)
{
    enum { LINES = 531, LENGTH = 12 };
    int64_t entries = dim_n(on, 23);
    reel_tensor *index = some_indices(on, LENGTH, REEL_SHAPE(LINES, entries));
    reel_tensor *base = some_reals(on, REEL_F32, REEL_SHAPE(LINES, LENGTH));
    reel_tensor *source = some_reals(on, REEL_F32, REEL_SHAPE(entries, LINES));
    expect_result(on, reel_scatter_add(base, 1, index, reel_transpose(source, 0, 1)));
    reel_tensor *whole = reel_cast(reel_transpose(index, 0, 1), REEL_BF16);
    expect_result(on, reel_scatter_add(reel_zeros(on->tape, REEL_BF16, REEL_SHAPE(LENGTH, LINES)),
                                       0, reel_transpose(index, 0, 1), whole));
    /* Whole runs, which move in one access. */
    expect_result(on, reel_scatter_add(some_reals(on, REEL_F32, REEL_SHAPE(LINES, 40)), 1,
                                       some_indices(on, 40, REEL_SHAPE(LINES, 24)),
                                       some_reals(on, REEL_F32, REEL_SHAPE(LINES, 24))));
}

static void short_lines_are_summed(void **state)
{
    (void)state;
    check_agreement(record_lines,
                    (agreement){.tolerance = 1e-5, AT_SIZES(23, 8, 0), .each_element = true});
}

/* Relative positions in buckets, shared by a batch: alone, in threes, and long runs at the ends. */
static void record_buckets(recording *on)
{
    enum { BATCH = 16, LINES = 36, LENGTH = 24 };
    const int64_t entries = dim_n(on, 64);
    reel_tensor *distance = reel_cast(
        reel_sub(reel_unsqueeze(reel_arange(on->tape, LINES), 1), reel_arange(on->tape, entries)),
        REEL_F32);
    distance = reel_maximum(distance, reel_floor(reel_div_scalar(distance, 3)));
    reel_tensor *falling = reel_clamp(reel_add_scalar(distance, 12), 0, LENGTH - 1);
    reel_tensor *rising = reel_add_scalar(reel_neg(falling), LENGTH - 1);
    const reel_shape all = REEL_SHAPE(BATCH, LINES, entries);
    falling = reel_expand(reel_cast(falling, REEL_I64), all);
    rising = reel_expand(reel_cast(rising, REEL_I64), all);
    reel_tensor *turned = some_reals(on, REEL_F32, REEL_SHAPE(BATCH, entries, LINES));
    reel_tensor *ones = reel_full(on->tape, REEL_F32, REEL_SHAPE(BATCH, LINES, LENGTH), 1);
    reel_tensor *sums = reel_scatter_add(ones, 2, falling, reel_transpose(turned, 1, 2));
    expect_result(on, reel_scatter_add(sums, 2, rising, reel_gather(sums, 2, falling)));
}

static void ordered_lines_are_summed(void **state)
{
    (void)state;
    check_agreement(record_buckets,
                    (agreement){.tolerance = 1e-4, AT_SIZES(64, 43), .each_element = true});
    check_agreement(record_buckets,
                    (agreement){.tolerance = 1e-5, AT_SIZES(43), .options.deterministic = true});
}

static void record_elements(recording *on)
{
    reel_tensor *index = some_indices(on, 7, REEL_SHAPE(3, 40, 5));
    reel_tensor *source = reel_transpose(some_reals(on, REEL_F64, REEL_SHAPE(5, 40, 3)), 0, 2);
    expect_result(on,
                  reel_scatter(some_reals(on, REEL_F64, REEL_SHAPE(3, 7, 5)), 1, index, source));
    reel_tensor *counts = reel_zeros(on->tape, REEL_I64, REEL_SHAPE(3, 7, 5));
    expect_result(on, reel_scatter_add(counts, 1, index, reel_neg(index)));
}

static void the_last_write_stays(void **state)
{
    (void)state;
    check_agreement(record_elements, (agreement){.each_element = true});
}

/* Flattened, an index that repeats for each sequence needs a copy, but not one for each column. */
static void a_repeated_index_is_copied_once(void **state)
{
    (void)state;
    enum { BATCH = 8, LENGTH = 64, WIDTH = 256, ROWS = BATCH * LENGTH };
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *index = reel_input(tape, "index", REEL_I64, REEL_SHAPE(1, LENGTH));
    index = reel_reshape(reel_expand(index, REEL_SHAPE(BATCH, LENGTH)), REEL_SHAPE(ROWS));
    reel_tensor *source = reel_input(tape, "source", REEL_F32, REEL_SHAPE(ROWS, WIDTH));
    reel_output(reel_index_add(reel_zeros(tape, REEL_F32, REEL_SHAPE(2, WIDTH)), 0, index, source),
                "sums");
    reel_step_info info;
    reel_describe_step(reel_compile(tape, &(reel_compile_options){.target = "sm_90"}), &info);
    assert_ok(ctx);
    assert_in_range(info.temporary_bytes, 0, 4 * sizeof(int64_t) * ROWS);
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_added),         cmocka_unit_test(halves_round_once),
        cmocka_unit_test(short_lines_are_summed), cmocka_unit_test(a_repeated_index_is_copied_once),
        cmocka_unit_test(the_last_write_stays),   cmocka_unit_test(ordered_lines_are_summed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
