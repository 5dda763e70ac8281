/* The ways of writing an attention layer that `reel bench attention` compares are one function. */
#include "apps/reel/workloads/layer.h"
#include "tests/support/support.h"

enum { BATCH = 2, LENGTH = 9, WIDTH = 24, HEADS = 3, ELEMENTS = BATCH * LENGTH * WIDTH };

static void input_gradient(reel_context *ctx, layer_way way, float *gradient)
{
    recording recorded = {.tape = reel_tape_new(ctx)};
    record_layer(&recorded, &(layer_settings){BATCH, LENGTH, WIDTH, HEADS, way, true});
    reel_step *step = reel_compile(recorded.tape, &(reel_compile_options){.mode = REEL_EAGER});
    assert_true(feed_random(&recorded, step));
    reel_run(step);
    reel_fetch(step, "x.grad", gradient, ELEMENTS * sizeof *gradient);
    assert_ok(ctx);
}

static void every_way_gives_the_same_gradient(void **state)
{
    (void)state;
    reel_context *ctx = test_open(0);
    float expected[ELEMENTS], actual[ELEMENTS];
    input_gradient(ctx, WAY_GENERATED, expected);
    for (layer_way way = WAY_LOOP; way <= WAY_PACKED; way++) {
        input_gradient(ctx, way, actual);
        assert_floats_close(actual, expected, ELEMENTS, 1e-5);
    }
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_way_gives_the_same_gradient)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
