/* Turns nanoGPT's device, dtype and compile keys into the library's options. */
#include "apps/nanogpt/device.h"

#include "apps/common/options.h"

#include <inttypes.h>
#include <string.h>

reel_storage storage_of_bits(int64_t bits)
{
    return bits == 16  ? REEL_IN_BF16
           : bits == 8 ? REEL_IN_8_BITS
           : bits == 4 ? REEL_IN_4_BITS
                       : REEL_AS_DECLARED;
}

static bool read_budget(const char *key, const char *size, size_t *bytes, error_slot *error)
{
    return !size || !size[0] || parse_bytes(size, bytes) ||
           refuse(error, "%s is '%s', but must be a size such as 512MiB or 3GiB", key, size);
}

static bool read_options(const settings *given, reel_compile_options *options, error_slot *error)
{
    *options = (reel_compile_options){.deterministic = given->deterministic,
                                      .shard_optimizer = given->shard_optimizer};
    if (strcmp(given->device, "cpu") != 0 && strncmp(given->device, "cuda", strlen("cuda")) != 0)
        return refuse(error, "device is '%s', but must be cpu, cuda or cuda:N", given->device);
    if (!parse_precision(given->dtype, &options->precision))
        return refuse(error, "dtype is '%s', but must be bfloat16, float16, float32 or float8",
                      given->dtype);
    if (!parse_mode(given->mode, &options->mode))
        return refuse(error, "mode is '%s', but must be " MODE_NAMES, given->mode);
    if (!given->compile && settings_given(given, "compile") && !settings_given(given, "mode"))
        options->mode = REEL_NO_GRAPH;
    if (given->command == TRAIN && !parse_sharding(given->shard_weights, &options->shard_weights))
        return refuse(error, "shard_weights is '%s', but must be " SHARDING_NAMES,
                      given->shard_weights);
    if (given->fp8_except && given->fp8_except[0])
        options->fp8_except = given->fp8_except;
    if (given->weight_bits && !storage_of_bits(given->weight_bits))
        return refuse(error, "weight_bits is %" PRId64 ", but must be 16, 8, 4 or 0",
                      given->weight_bits);
    return read_budget("memory_budget", given->memory_budget, &options->memory_budget, error) &&
           read_budget("host_budget", given->host_budget, &options->host_budget, error);
}

bool device_check_settings(const settings *given, error_slot *error)
{
    reel_compile_options options;
    return read_options(given, &options, error);
}

reel_context *device_open(pool *memory, const settings *given, const model_config *model,
                          uint64_t seed, reel_compile_options *options)
{
    bool names_device = settings_given(given, "device") || given->gpus > 1;
    reel_context *ctx =
        pool_context(memory, (reel_options){.device = names_device ? given->device : NULL,
                                            .seed = seed,
                                            .alone = given->command != TRAIN,
                                            .tensor_ranks = (int)given->tensor_ranks});
    reel_device_info device;
    reel_describe_device(ctx, &device);
    if (!context_is_well(ctx, memory->error) || !read_options(given, options, memory->error))
        return NULL;
    if (!device.cuda) /* nanoGPT mixes precisions on a GPU only */
        options->precision = REEL_F32;
    else if (!device.has_bf16 && !settings_given(given, "dtype"))
        options->precision = REEL_F16;
    else if (options->precision == REEL_FP8 && given->command == SAMPLE)
        options->precision = REEL_BF16; /* a token's products are too thin to gain */
    if (options->precision == REEL_BF16 && !device.has_bf16) {
        refuse(memory->error, "dtype is '%s', which the %s (sm_%d) lacks; use float16",
               given->dtype, device.name, device.sm);
        return NULL;
    }
    options->tf32 = device.cuda; /* as nanoGPT allows */
    model_store_weights(ctx, model, storage_of_bits(given->weight_bits));
    return ctx;
}
