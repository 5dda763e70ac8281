/* Errors, arenas, maps, text and element types. */
#include "core/dtype.h"
#include "core/embedded.h"
#include "core/map.h"
#include "tests/support/compare.h"

#include <math.h>
#include <string.h>

static void ask_for_too_much(void *memory)
{
    arena_array(memory, SIZE_MAX / 2, 4);
    fail_msg("a failed allocation returned under a guard");
}

static void guard_inside_a_guard(void *data)
{
    arena *memory = data;
    assert_false(error_guard(memory->error, ask_for_too_much, memory));
    error_escape(memory->error, REEL_INTERNAL, "a later error");
}

static void guards_nest_and_the_first_error_stays(void **state)
{
    (void)state;
    error_slot error = {0};
    arena memory = {.error = &error};
    assert_false(error_guard(&error, guard_inside_a_guard, &memory));
    assert_int_equal(error.status, REEL_OUT_OF_MEMORY);
    assert_null(error.escape);
    assert_null(arena_array(&memory, SIZE_MAX, 2));
}

static void maps_and_lists_grow(void **state)
{
    (void)state;
    error_slot error = {0};
    arena memory = {.error = &error};
    map table = {.memory = &memory};
    LIST(char *) names = {0};
    for (int i = 0; i < 5000; i++) {
        LIST_PUSH(&memory, names, arena_printf(&memory, "%*d", i % 40, i));
        map_set(&table, names.items[i], strlen(names.items[i]), &memory);
        map_set(&table, names.items[i], strlen(names.items[i]), names.items[i]);
    }
    assert_int_equal(table.count, 5000);
    FOR_EACH (name, names)
        assert_ptr_equal(map_find(&table, *name, strlen(*name)), *name);
    assert_null(map_find(&table, "", 0));
    arena_release(&memory);
}

static void code_is_indented_and_includes_are_expanded_once(void **state)
{
    (void)state;
    error_slot error = {0};
    arena memory = {.error = &error};
    text out = {.memory = &memory};
    text_line(&out, "if (%s) {", "a");
    text_line(&out, "b;");
    text_line(&out, "} else {");
    text_line(&out, "%0600d;", 1);
    text_line(&out, "}");
    assert_contains(text_string(&out), "if (a) {\n    b;\n} else {\n    000");
    assert_contains(text_string(&out), "01;\n}\n");

    embedded_expand("#include \"random.h\"\n#include \"random.h\"\n#include \"other.h\"", &out);
    const char *first = strstr(text_string(&out), "#define REEL_CORE_RANDOM_H");
    assert_non_null(first);
    assert_null(strstr(first + 1, "#define REEL_CORE_RANDOM_H"));
    assert_contains(first, "#include \"other.h\"");
    arena_release(&memory);
}

static double rounded(double value, reel_dtype to)
{
    return scalar_cast((scalar){.real = value}, REEL_F64, to).real;
}

/* Every finite value converts to itself, and every midpoint goes to the even neighbour. */
static void sixteen_bit_formats_round_to_nearest_even(void **state)
{
    (void)state;
    for (reel_dtype dtype = REEL_BF16; dtype <= REEL_F16; dtype++) {
        uint16_t infinity = dtype == REEL_F16 ? 0x7c00 : 0x7f80;
        for (uint16_t pair[2] = {0, 1}; pair[1] < infinity; pair[0]++, pair[1]++) {
            double low = scalar_load(pair, dtype, 0).real;
            double high = scalar_load(pair, dtype, 1).real;
            assert_true(low < high && rounded(-low, dtype) == -low);
            assert_true(rounded((low + high) / 2, dtype) == (pair[0] % 2 ? high : low));
            assert_true(rounded(low + (0.6 * (high - low)), dtype) == high);
        }
        assert_true(isinf(rounded(INFINITY, dtype)) && isnan(rounded(NAN, dtype)));
    }
    assert_true(rounded(65519, REEL_F16) == 65504 && isinf(rounded(65520, REEL_F16)));
    assert_true(rounded(0x1p-24, REEL_F16) == 0x1p-24 && rounded(1.001, REEL_BF16) == 1);
}

static void eight_bit_formats_round_to_nearest_even_and_saturate(void **state)
{
    (void)state;
    for (reel_dtype dtype = REEL_E4M3; dtype <= REEL_E5M2; dtype++) {
        const uint8_t last = dtype == REEL_E4M3 ? 0x7e : 0x7b;
        for (uint8_t pair[2] = {0, 1}; pair[1] <= last; pair[0]++, pair[1]++) {
            double low = scalar_load(pair, dtype, 0).real;
            double high = scalar_load(pair, dtype, 1).real;
            assert_true(low < high && rounded(-low, dtype) == -low);
            assert_true(rounded((low + high) / 2, dtype) == (pair[0] % 2 ? high : low));
            assert_true(rounded(low + (0.6 * (high - low)), dtype) == high);
        }
        assert_true(scalar_load(&last, dtype, 0).real == dtype_largest(dtype));
        assert_true(rounded(-INFINITY, dtype) == dtype_least(dtype) && isnan(rounded(NAN, dtype)));
    }
    assert_true(rounded(0x1.8p-10, REEL_E4M3) == 0x1p-9 && rounded(0x1p-17, REEL_E5M2) == 0);
}

static void reals_become_integers_by_saturating_truncation(void **state)
{
    (void)state;
    const struct {
        double value;
        reel_dtype to;
        int64_t expected;
    } cases[] = {{-1.7, REEL_I64, -1},
                 {NAN, REEL_I32, 0},
                 {3e9, REEL_I32, INT32_MAX},
                 {-INFINITY, REEL_I32, INT32_MIN},
                 {0x1p63, REEL_I64, INT64_MAX},
                 {NAN, REEL_BOOL, 1},
                 {-3, REEL_U8, 0},
                 {200, REEL_I8, INT8_MAX}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_true(scalar_cast((scalar){.real = cases[i].value}, REEL_F64, cases[i].to).integer ==
                    cases[i].expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(guards_nest_and_the_first_error_stays),
        cmocka_unit_test(maps_and_lists_grow),
        cmocka_unit_test(code_is_indented_and_includes_are_expanded_once),
        cmocka_unit_test(sixteen_bit_formats_round_to_nearest_even),
        cmocka_unit_test(eight_bit_formats_round_to_nearest_even_and_saturate),
        cmocka_unit_test(reals_become_integers_by_saturating_truncation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
