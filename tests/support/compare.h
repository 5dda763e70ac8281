/* cmocka, and assertions on floating-point values. */
#ifndef REEL_TESTS_SUPPORT_COMPARE_H
#define REEL_TESTS_SUPPORT_COMPARE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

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

#endif
