/* A saved step with a loop of launches still runs.
 *
 * The file has a reversed scan of state = state w + x[t], from zeros, over the dim "length". */
#include "tests/support/support.h"

#include <stdio.h>
#include <stdlib.h>

static void it_goes_back_over_a_run_time_length(void **state)
{
    (void)state;
#ifdef __x86_64__
    const char *root = getenv("REEL_SOURCE_DIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/tests/compatibility/scan_1/x86-64.step", root ? root : ".");
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .without_compiler = true});
    reel_step *step = reel_load_step(ctx, path);
    const float w[] = {0, 1, 10, 0}, x[] = {1, 2, 3, 4, 5, 6};
    float states[6] = {0};
    reel_resize(step, "length", 3);
    reel_feed(step, "w", w, sizeof w);
    reel_feed(step, "x", x, sizeof x);
    reel_run(step);
    reel_fetch(step, "states", states, sizeof states);
    assert_ok(ctx);
    assert_floats_close(states, ((const float[]){91, 65, 63, 9, 5, 6}), 6, 0);
    reel_close(ctx);
#else
    skip_for_lack_of("an x86-64 processor");
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_goes_back_over_a_run_time_length)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
