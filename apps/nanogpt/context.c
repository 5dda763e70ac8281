/* Turns nanoGPT's device, dtype and compile keys into the library's options. */
#include "context.h"

#include "apps/common/options.h"

#include <string.h>
#include <time.h>

static bool read_options(const settings *given, reel_compile_options *options)
{
    *options = (reel_compile_options){.deterministic = given->deterministic,
                                      .shard_optimizer = given->shard_optimizer};
    if (strcmp(given->device, "cpu") != 0 && strncmp(given->device, "cuda", strlen("cuda")) != 0)
        return refuse("device is '%s', but must be cpu, cuda or cuda:N", given->device);
    if (!parse_precision(given->dtype, &options->precision))
        return refuse("dtype is '%s', but must be bfloat16, float16 or float32", given->dtype);
    if (!parse_mode(given->mode, &options->mode))
        return refuse("mode is '%s', but must be " MODE_NAMES, given->mode);
    if (!given->compile && settings_given(given, "compile") && !settings_given(given, "mode"))
        options->mode = REEL_NO_GRAPH;
    const char *budget = given->memory_budget;
    if (budget && budget[0] && !parse_bytes(budget, &options->memory_budget))
        return refuse("memory_budget is '%s', but must be a size such as 512MiB or 3GiB", budget);
    return true;
}

bool context_check_settings(const settings *given)
{
    reel_compile_options options;
    return read_options(given, &options);
}

static void show_warning(reel_log_level level, const char *message, void *user)
{
    (void)user;
    if (level == REEL_LOG_WARNING)
        notice("%s", message);
}

static void close_context(void *ctx)
{
    reel_close(ctx);
}

static reel_context *open_in(pool *memory, reel_options options)
{
    options.log = show_warning;
    reel_context *ctx = reel_open(&options);
    pool_defer(memory, close_context, ctx);
    return ctx;
}

reel_context *context_open(pool *memory, const settings *given, uint64_t seed,
                           reel_compile_options *options)
{
    bool names_device = settings_given(given, "device") || given->gpus > 1;
    reel_context *ctx =
        open_in(memory, (reel_options){.device = names_device ? given->device : NULL,
                                       .seed = seed,
                                       .alone = given->command != TRAIN});
    reel_device_info device;
    reel_describe_device(ctx, &device);
    if (!context_is_well(ctx) || !read_options(given, options))
        return NULL;
    if (!device.cuda) /* nanoGPT mixes precisions on a GPU only */
        options->precision = REEL_F32;
    else if (!device.has_bf16 && !settings_given(given, "dtype"))
        options->precision = REEL_F16;
    if (options->precision == REEL_BF16 && !device.has_bf16) {
        problem_set("dtype is '%s', which the %s (sm_%d) lacks; use float16", given->dtype,
                    device.name, device.sm);
        return NULL;
    }
    options->tf32 = device.cuda; /* as nanoGPT allows */
    return ctx;
}

reel_context *context_for_files(pool *memory)
{
    return open_in(memory, (reel_options){.device = "cpu", .alone = true});
}

bool context_is_well(const reel_context *ctx)
{
    if (reel_error(ctx) && reel_rank_count(ctx) > 1)
        return refuse("rank %d: %s", reel_rank(ctx), reel_error(ctx));
    return !reel_error(ctx) || refuse("%s", reel_error(ctx));
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
