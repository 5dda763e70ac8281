/* Skips, and assertions on floating-point values and text. */
#include "tests/support/compare.h"

#include <math.h>
#include <string.h>

static size_t skipped_cases;

void skip_for_lack_of(const char *needed)
{
    print_message("skipped: needs %s\n", needed);
    skipped_cases++;
    skip();
}

int run_cases(const char *group, const struct CMUnitTest *cases, size_t count,
              CMFixtureFunction set_up, CMFixtureFunction tear_down)
{
    skipped_cases = 0;
    if (_cmocka_run_group_tests(group, cases, count, set_up, tear_down) != 0)
        return 1;
    return skipped_cases == count ? TEST_SKIPPED : 0;
}

bool is_close(double actual, double expected, double tolerance)
{
    if (!isfinite(actual) || !isfinite(expected))
        return actual == expected || (isnan(actual) && isnan(expected));
    return fabs(actual - expected) <= tolerance * (1 + fabs(expected));
}

double relative_error(const float *actual, const float *expected, size_t count)
{
    double distance = 0;
    double length = 0;
    for (size_t i = 0; i < count; i++) {
        double difference = (double)actual[i] - expected[i];
        distance += difference * difference;
        length += (double)expected[i] * expected[i];
    }
    return sqrt(length > 0 ? distance / length : distance);
}

void check_close(double actual, double expected, double tolerance, const char *file, int line)
{
    if (is_close(actual, expected, tolerance))
        return;
    print_error("got %.9g, expected %.9g within %g\n", actual, expected, tolerance);
    _fail(file, line);
}

void check_floats_close(const float *actual, const float *expected, size_t count, double tolerance,
                        const char *file, int line)
{
    for (size_t i = 0; i < count; i++) {
        if (is_close(actual[i], expected[i], tolerance))
            continue;
        print_error("element %zu of %zu: ", i, count);
        check_close(actual[i], expected[i], tolerance, file, line);
    }
}

void check_contains(const char *whole, const char *part, const char *file, int line)
{
    if (whole && strstr(whole, part))
        return;
    print_error("expected \"%s\" in: %s\n", part, whole ? whole : "(nothing)");
    _fail(file, line);
}
