/* The first sharded checkpoint must load and resume. Four ranks, two tensor ranks by two that
 * shard, made it with `mpirun -np 4 test_sharded_1 write checkpoint`. */
#include <math.h>
#include <reel/reel.h>
#include <string.h>

enum { ROWS = 5, COLUMNS = 12, COUNT = ROWS * COLUMNS };

/* The gradient of w[i] is i, so one update from w[i] = 2 i leaves 1.5 i, and the next 0.75 i. */
static reel_step *compile(reel_context *ctx)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_shape shape = REEL_SHAPE(ROWS, COLUMNS);
    reel_tensor *w = reel_param(tape, "w", REEL_F32, shape, reel_init_constant(0));
    reel_tensor *places = reel_reshape(reel_cast(reel_arange(tape, COUNT), REEL_F32), shape);
    reel_minimize(reel_sum_all(reel_mul(w, places)),
                  reel_sgd(reel_scalar(tape, 0.5), &(reel_sgd_options){.momentum = 0.5}), NULL);
    return reel_compile(tape, &(reel_compile_options){.mode = REEL_EAGER,
                                                      .split_weights = "w:1/3",
                                                      .shard_weights = REEL_SHARD_ALL});
}

static bool holds(reel_context *ctx, const char *name, float factor)
{
    float values[COUNT];
    bool right = reel_read(ctx, name, values, sizeof values) == REEL_OK;
    for (int i = 0; right && i < COUNT; i++)
        right = fabsf(values[i] - (factor * (float)i)) < 1e-6F;
    return right;
}

static bool write_checkpoint(reel_context *ctx, reel_step *step, const char *path)
{
    float start[COUNT];
    for (int i = 0; i < COUNT; i++)
        start[i] = 2 * (float)i;
    reel_write(ctx, "w", start, sizeof start);
    reel_run(step);
    return reel_save(ctx, path, &(reel_file_options){.sharded = true}) == REEL_OK;
}

static bool resume(reel_context *ctx, reel_step *step, const char *path)
{
    int64_t count = 0;
    return reel_load(ctx, path, NULL) == REEL_OK && holds(ctx, "w", 1.5F) &&
           holds(ctx, "optimizer.w.momentum_buffer", 1) && reel_run(step) == REEL_OK &&
           holds(ctx, "w", 0.75F) &&
           reel_read(ctx, "optimizer.count", &count, sizeof count) == REEL_OK && count == 2;
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    bool writes = strcmp(arguments[1], "write") == 0;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu", .tensor_ranks = writes ? 2 : 1});
    bool done = (writes ? write_checkpoint : resume)(ctx, compile(ctx), arguments[2]);
    if (!done)
        (void)fprintf(stderr, "%s\n", reel_error(ctx) ? reel_error(ctx) : "the values are wrong");
    reel_close(ctx);
    return !done;
}
