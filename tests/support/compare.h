/* cmocka, with skips that show, and assertions on floating-point values. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The exit status with which a whole program reports itself skipped. */
enum { TEST_SKIPPED = 77 };

/* Skips the running case, and says what it needs, such as "a GPU". scripts/test lists these. */
void skip_for_lack_of(const char *needed);

/* cmocka's own counts a program as passed when all its cases were skipped. */
#undef cmocka_run_group_tests
#define cmocka_run_group_tests(cases, set_up, tear_down)                                           \
    run_cases(#cases, cases, sizeof(cases) / sizeof *(cases), set_up, tear_down)
int run_cases(const char *group, const struct CMUnitTest *cases, size_t count,
              CMFixtureFunction set_up, CMFixtureFunction tear_down);

/* |actual - expected| <= tolerance * (1 + |expected|). NaN and infinities match only themselves. */
bool is_close(double actual, double expected, double tolerance);

/* |actual - expected| / |expected|, in Euclidean norms; the plain distance if `expected` is zero.
 */
double relative_error(const float *actual, const float *expected, size_t count);

#define assert_close(actual, expected, tolerance)                                                  \
    check_close(actual, expected, tolerance, __FILE__, __LINE__)
#define assert_floats_close(actual, expected, count, tolerance)                                    \
    check_floats_close(actual, expected, count, tolerance, __FILE__, __LINE__)
#define assert_contains(whole, part) check_contains(whole, part, __FILE__, __LINE__)

void check_close(double actual, double expected, double tolerance, const char *file, int line);
void check_floats_close(const float *actual, const float *expected, size_t count, double tolerance,
                        const char *file, int line);
void check_contains(const char *whole, const char *part, const char *file, int line);
