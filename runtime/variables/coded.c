/* Encodes and decodes whole variables on the host's cores. */
#include "runtime/variables/coded.h"

#include "core/encoding.h"
#include "core/float_bits.h"
#include "core/integers.h"
#include "device/parallel.h"
#include "runtime/variables/initial.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>
#include <string.h>

enum { BLOCKS_IN_SHARE = 4096, LARGEST_BLOCK = 256 };

/* A variable in both forms, in one allocation. */
typedef struct {
    const variable *whole;
    char *values, *codes, *scales;
    bool encodes;
} host_copy;

static bool host_copy_new(reel_context *ctx, const variable *whole, host_copy *made)
{
    size_t scales = variable_bytes(whole->scales), codes = variable_bytes(whole->codes);
    char *memory = malloc(scales + codes + variable_bytes(whole));
    *made = (host_copy){.whole = whole, .values = memory};
    if (!memory)
        return error_out_of_memory(&ctx->error);
    made->codes = memory + variable_bytes(whole);
    made->scales = made->codes + codes;
    return true;
}

/* scalar_load would take most of the time of loading a model in bf16. */
static void widen(const void *elements, reel_dtype dtype, int count, float *values)
{
    if (dtype == REEL_F32)
        memcpy(values, elements, (size_t)count * sizeof *values);
    for (int i = 0; dtype == REEL_BF16 && i < count; i++)
        values[i] = from_bf16(((const uint16_t *)elements)[i]);
    for (int i = 0; dtype == REEL_F16 && i < count; i++)
        values[i] = (float)scalar_load(elements, dtype, i).real;
}

static void convert_share(void *data, int share)
{
    const host_copy *copy = data;
    const variable *whole = copy->whole;
    const block_format *format = block_format_of(whole->encoding);
    const size_t code_bytes = (size_t)whole->codes->shape.sizes[1] * dtype_bytes(format->dtype);
    const int64_t first = (int64_t)share * BLOCKS_IN_SHARE;
    const int64_t end = smaller(first + BLOCKS_IN_SHARE, whole->codes->shape.sizes[0]);
    float values[LARGEST_BLOCK];
    for (int64_t block = first; block < end; block++) {
        char *codes = copy->codes + (size_t)block * code_bytes;
        char *elements = copy->values + (size_t)block * format->block * dtype_bytes(whole->dtype);
        if (copy->encodes) {
            widen(elements, whole->dtype, format->block, values);
            scalar scale = {.real = encode_block(whole->encoding, values, codes)};
            scalar_store(copy->scales, whole->scales->dtype, block, scale);
            continue;
        }
        scalar scale = scalar_load(copy->scales, whole->scales->dtype, block);
        decode_block(whole->encoding, codes, (float)scale.real, values);
        for (int i = 0; i < format->block; i++)
            scalar_store(elements, whole->dtype, i,
                         scalar_cast((scalar){.real = values[i]}, REEL_F32, whole->dtype));
    }
}

static void convert(host_copy *copy, bool encodes)
{
    copy->encodes = encodes;
    parallel_for((int)divide_up(copy->whole->codes->shape.sizes[0], BLOCKS_IN_SHARE),
                 processor_count(), convert_share, copy);
}

/* Frees the copy, and stores it first if it was `filled`. */
static bool finish_writing(reel_context *ctx, host_copy *copy, bool filled)
{
    filled = filled && ctx->device->does->finish(ctx->device, ctx->device->stream);
    if (filled)
        convert(copy, true);
    bool written = filled && storage_write(ctx, copy->whole->codes, copy->codes) &&
                   storage_write(ctx, copy->whole->scales, copy->scales);
    free(copy->values);
    return written;
}

bool coded_write(reel_context *ctx, const variable *whole, const void *data)
{
    device *on = ctx->device;
    host_copy copy;
    return host_copy_new(ctx, whole, &copy) &&
           finish_writing(ctx, &copy,
                          on->does->copy(on, copy.values, data, variable_bytes(whole), on->stream));
}

bool coded_load(reel_context *ctx, const variable *whole, const stored_tensor *from)
{
    host_copy copy;
    if (!host_copy_new(ctx, whole, &copy))
        return false;
    tensor_window all = {ctx->device, whole->dtype, copy.values, {.bytes = variable_bytes(whole)}};
    return finish_writing(ctx, &copy, window_fill(all, from, NULL));
}

bool coded_read(reel_context *ctx, const variable *whole, void *data)
{
    device *on = ctx->device;
    host_copy copy;
    bool read = host_copy_new(ctx, whole, &copy) && storage_read(ctx, whole->codes, copy.codes) &&
                storage_read(ctx, whole->scales, copy.scales);
    if (read)
        convert(&copy, false);
    read = read && on->does->copy(on, data, copy.values, variable_bytes(whole), on->stream) &&
           on->does->finish(on, on->stream);
    free(copy.values);
    return read;
}

bool starts_as_zeros(const variable *whole)
{
    return !whole->first_values && (whole->init.kind == INIT_DEFAULT ||
                                    (whole->init.kind == INIT_CONSTANT && whole->init.a == 0));
}

static bool write_first_values(reel_context *ctx, const variable *whole)
{
    device *on = ctx->device;
    size_t bytes = variable_bytes(whole);
    void *wide = device_allocate(on, MEMORY_DEVICE, bytes);
    bool written = wide && write_initial_values(on, ctx->options.seed, whole, wide) &&
                   coded_write(ctx, whole, wide);
    device_release(on, MEMORY_DEVICE, wide, bytes);
    /* At its first version, a variable counts as neither trained nor loaded. */
    if (written && !whole->first_values)
        whole->codes->storage->version = whole->scales->storage->version = 1;
    return written;
}

bool coded_start(reel_context *ctx, variable *whole)
{
    variable_storage *storage = storage_of(ctx, whole);
    if (!storage || !(storage->loaded || storage->awaits_values))
        return storage != NULL;
    /* Writing a part comes back here, and must find nothing to do. */
    waiting_values *loaded = storage->loaded;
    storage->loaded = NULL;
    storage->awaits_values = false;
    bool started = loaded ? coded_load(ctx, whole, &loaded->tensor)
                          : starts_as_zeros(whole) || write_first_values(ctx, whole);
    if (started)
        waiting_drop(&loaded);
    storage->loaded = loaded;
    storage->awaits_values = !started;
    return started;
}
