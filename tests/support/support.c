/* Contexts for tests. */
#include "tests/support/support.h"

#include "runtime/context/context.h"
#include "tests/emulator/device.h"

#include <math.h>

reel_context *test_open(uint64_t seed)
{
    reel_context *ctx =
        context_open_with(emulated_open, &(reel_options){.device = test_device(), .seed = seed});
    assert_ok(ctx);
    return ctx;
}

float fetch_float(reel_step *step, const char *output)
{
    float value = NAN;
    assert_int_equal(reel_fetch(step, output, &value, sizeof value), REEL_OK);
    return value;
}

void check_ok(const reel_context *ctx, const char *file, int line)
{
    if (!reel_error(ctx))
        return;
    print_error("%s\n", reel_error(ctx));
    _fail(file, line);
}

void check_fails_with(reel_context *ctx, const char *part, const char *file, int line)
{
    check_contains(reel_error(ctx), part, file, line);
    reel_clear_error(ctx);
}
