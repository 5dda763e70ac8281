/* Symbolic sizes: normal forms, and random expressions against plain arithmetic. */
#include "core/random.h"
#include "core/size.h"
#include "tests/support/compare.h"

enum { MOST = 6, POINTS = (MOST + 1) * (MOST + 1) };

typedef struct {
    error_slot error;
    arena memory;
    size_table *table;
    size n, m;
} fixture;

static int open_table(void **state)
{
    fixture *f = test_calloc(1, sizeof *f);
    f->memory.error = &f->error;
    f->table = size_table_new(&f->error);
    f->n = size_new_dim(f->table, "n", MOST);
    f->m = size_new_dim(f->table, "m", MOST);
    *state = f;
    return 0;
}

static int close_table(void **state)
{
    fixture *f = *state;
    size_table_release(f->table);
    arena_release(&f->memory);
    test_free(f);
    return 0;
}

static const char *printed(fixture *f, size a, void (*print)(size, text *))
{
    text out = {.memory = &f->memory};
    print(a, &out);
    return text_string(&out);
}

static void equal_sizes_have_one_form(void **state)
{
    fixture *f = *state;
    size one = size_of(1);
    size square = size_mul(size_add(f->n, f->m), size_sub(f->n, f->m));
    size quotient;
    assert_string_equal(printed(f, square, size_dump), "n*n-m*m");
    assert_true(size_divides(size_add(f->m, f->n), square, &quotient));
    assert_true(size_equal(quotient, size_sub(f->n, f->m)));
    assert_false(size_divides(f->n, size_add(f->n, one), NULL));
    assert_true(size_equal(size_min(f->n, f->m), size_min(f->m, f->n)));
    assert_true(size_equal(size_min(f->n, size_add(f->n, one)), f->n));
    assert_true(size_at_most(size_min(f->n, size_of(3)), f->n));
    assert_true(size_at_most(size_ceil_div(f->n, size_of(2)), f->n));
    size halved = size_floor_div(size_add(size_mul(f->m, size_of(4)), f->n), size_of(2));
    assert_string_equal(printed(f, halved, size_emit), "(2 * dims[1] + floor_div(dims[0], 2))");
    assert_string_equal(printed(f, f->n, size_emit), "dims[0]");
}

static void arithmetic_saturates(void **state)
{
    fixture *f = *state;
    size huge = size_of(INT64_MAX / 2);
    assert_true(size_is(size_mul(huge, huge), INT64_MAX));
    assert_true(size_most(size_mul(huge, f->n)) == INT64_MAX);
    assert_true(size_is(size_floor_div(size_of(INT64_MIN), size_of(-1)), INT64_MAX));
}

static void a_runaway_expression_is_refused(void **state)
{
    fixture *f = *state;
    size a = f->n;
    for (int i = 0; i < 200 && error_ok(&f->error); i++)
        a = size_floor_div(size_mul(a, size_add(a, f->m)), size_of(7));
    assert_contains(f->error.message, "too complex");
}

typedef struct {
    size form;
    int64_t values[POINTS];
} expression;

static int64_t plainly(int op, int64_t a, int64_t b)
{
    int64_t quotient = b ? a / b : 0;
    const int64_t results[] = {
        a + b,         a - b,
        a * b,         quotient - (quotient * b != a && b && (a < 0) != (b < 0)),
        a < b ? a : b, a > b ? a : b};
    return results[op];
}

static void check_pair(const expression *a, const expression *b)
{
    size quotient;
    bool at_most = size_at_most(a->form, b->form);
    bool divides = size_divides(b->form, a->form, &quotient);
    for (int i = 0; i < POINTS; i++) {
        const int64_t dims[] = {i / (MOST + 1), i % (MOST + 1)};
        assert_true(size_evaluate(a->form, dims) == a->values[i]);
        assert_true(size_least(a->form) <= a->values[i] && a->values[i] <= size_most(a->form));
        assert_true(!at_most || a->values[i] <= b->values[i]);
        assert_true(!divides || size_evaluate(quotient, dims) * b->values[i] == a->values[i]);
    }
}

static void random_expressions_keep_their_values_and_bounds(void **state)
{
    static size (*const ops[])(size, size) = {size_add,       size_sub, size_mul,
                                              size_floor_div, size_min, size_max};
    fixture *f = *state;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        expression pool[8] = {
            {f->n, {0}}, {f->m, {0}}, {size_of(2), {0}}, {size_of((int)(seed % 9) - 3), {0}}};
        for (int i = 0; i < 4 * POINTS; i++)
            pool[i % 4].values[i / 4] = size_evaluate(
                pool[i % 4].form, (int64_t[]){i / 4 / (MOST + 1), i / 4 % (MOST + 1)});
        for (int made = 4; made < COUNT_OF(pool); made++) {
            uint64_t draw = random_seed(seed, (uint64_t)made);
            int op = (int)(draw % 6);
            const expression *a = &pool[made - 1 - (draw >> 8) % 4];
            const expression *b = &pool[(draw >> 16) % (op == 2 ? 4 : made)];
            pool[made].form = ops[op](a->form, b->form);
            for (int i = 0; i < POINTS; i++)
                pool[made].values[i] = plainly(op, a->values[i], b->values[i]);
            check_pair(&pool[made], a);
            check_pair(b, &pool[made]);
        }
    }
    assert_true(error_ok(&f->error));
}

#define sized_test(name) cmocka_unit_test_setup_teardown(name, open_table, close_table)

int main(void)
{
    const struct CMUnitTest tests[] = {
        sized_test(equal_sizes_have_one_form),
        sized_test(arithmetic_saturates),
        sized_test(a_runaway_expression_is_refused),
        sized_test(random_expressions_keep_their_values_and_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
