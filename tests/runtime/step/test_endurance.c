/* Memory stays flat, on the host and on the device, however long a program goes on. */
#include "runtime/context/context.h"
#include "tests/runtime/models.h"

#include <malloc.h>

/* The C library and the GPU's driver keep small caches of their own. */
enum { HOST_SLACK = 256 << 10 };

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static size_t host_bytes(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void assert_flat(reel_context *ctx, void (*repeated)(void *data), void *data, int times)
{
    for (int i = 0; i < times / 10; i++)
        repeated(data);
    reel_wait(ctx);
    size_t host = host_bytes();
    size_t on_device = ctx->device->allocated_bytes;
    for (int i = 0; i < times; i++)
        repeated(data);
    reel_wait(ctx);
    assert_ok(ctx);
    assert_in_range(host_bytes(), 0, host + HOST_SLACK);
    assert_int_equal(ctx->device->allocated_bytes, on_device);
}

static void run_once(void *step)
{
    float loss = 0;
    feed_c(step, 1);
    reel_run(step);
    reel_fetch_start(step, "loss");
    reel_fetch_finish(step, "loss", &loss, sizeof loss);
}

static void a_hundred_thousand_steps(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    assert_flat(ctx, run_once, reel_compile(record_line(ctx, 2), NULL), 100000);
    assert_close(read_float(ctx, "w"), -55000, 0);
    reel_close(ctx);
}

static void compile_and_free(void *ctx)
{
    reel_tape *tape = record_perceptron(ctx, 1);
    reel_step *step = reel_compile(tape, &(reel_compile_options){.precision = REEL_BF16});
    reel_tape_free(tape);
    run_batch(step, 0);
    reel_step_free(step);
}

static void a_thousand_compilations(void **state)
{
    (void)state;
    reel_context *ctx = test_open(1);
    assert_flat(ctx, compile_and_free, ctx, 1000);
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hundred_thousand_steps),
        cmocka_unit_test(a_thousand_compilations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
