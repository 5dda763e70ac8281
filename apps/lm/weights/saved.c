/* Reads a saved model's weights by the model's own names, whatever the format. */
#include "apps/lm/weights/saved.h"

#include "apps/lm/tokenizer/files.h"
#include "core/dtype.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

saved_model *saved_new(pool *memory, const char *path)
{
    saved_model *saved = POOL_NEW(memory, saved_model, 1);
    *saved = (saved_model){.path = path, .facts.best_val_loss = INFINITY, .tensors.memory = memory};
    return saved;
}

const tokenizer *saved_tokenizer(pool *memory, const saved_model *saved)
{
    const model_facts *facts = &saved->facts;
    if (facts->tokenizer)
        return facts->tokenizer;
    if (facts->config.vocab_size >= GPT2_VOCABULARY && facts->config.vocab_size <= UINT16_MAX)
        return tokenizer_from_model(memory, "gpt2");
    const char *name = json_string_value(json_object_get(facts->settings, "dataset"));
    refuse(memory->error,
           "%s has a vocabulary of %" PRId64
           " tokens, which is not GPT-2's, and no data/%s/meta.pkl lists them",
           saved->path, facts->config.vocab_size, name ? name : "NAME");
    return NULL;
}

bool saved_find(const saved_model *saved, const char *name, reel_shape shape, stored_tensor *tensor)
{
    const stored_tensor *found = store_find(&saved->tensors, name);
    if (!found && strstr(name, ".wte.")) /* of tied weights a file may keep either name */
        found = store_find(&saved->tensors, "lm_head.weight");
    if (!found)
        return refuse(saved->tensors.memory->error, "%s: %s: it is missing", saved->path, name);
    *tensor = *found;
    if (!found->supported || found->info.shape.rank != 2)
        return true;
    if (saved->transposes && gpt_is_transposed(name))
        *tensor = stored_tensor_transposed(*found);
    if (strstr(name, ".wpe.") && found->info.shape.sizes[0] > shape.sizes[0])
        *tensor = stored_tensor_first(*found, shape.sizes[0]);
    return true;
}

static const char *shape_text(arena *memory, reel_shape shape)
{
    text sizes = {.memory = memory};
    for (int axis = 0; axis < shape.rank; axis++)
        text_printf(&sizes, "%s%" PRId64, axis ? " x " : "", shape.sizes[axis]);
    return shape.rank ? sizes.data : "one number";
}

static bool check_floats(const stored_tensor *tensor, reel_shape shape, error_slot *error)
{
    const reel_shape *stored = &tensor->info.shape;
    if (!tensor->supported || !dtype_is_real(tensor->info.dtype))
        return refuse(error, "its type is %s, not a float of 16, 32 or 64 bits", tensor->stored_as);
    if (stored->rank == shape.rank &&
        memcmp(stored->sizes, shape.sizes, (size_t)shape.rank * sizeof(int64_t)) == 0)
        return true;
    arena scratch = {.error = error};
    refuse(error, "it is %s, but the model needs %s", shape_text(&scratch, *stored),
           shape_text(&scratch, shape));
    arena_release(&scratch);
    return false;
}

bool read_floats(const stored_tensor *tensor, reel_shape shape, float *values, error_slot *error)
{
    bool read =
        check_floats(tensor, shape, error) && stored_tensor_read(tensor, REEL_F32, values, error);
    size_t count = tensor->info.bytes / dtype_bytes(tensor->info.dtype);
    for (size_t i = 0; read && i < count; i++)
        read = isfinite(values[i]) || refuse(error, "element %zu is %f", i, values[i]);
    return read || refuse_within(error, "%s: %s", tensor->values.path, tensor->info.name);
}

bool saved_load_weights(const saved_model *saved, reel_context *ctx)
{
    error_slot *error = saved->tensors.memory->error;
    bool loaded = true;
    for (int i = 0; loaded && i < reel_variable_count(ctx); i++) {
        reel_tensor_info info;
        if (reel_describe_variable(ctx, reel_variable_name(ctx, i), &info) != REEL_OK ||
            !info.parameter)
            continue;
        arena scratch = {.error = error};
        float *values = arena_array(&scratch, info.bytes, 1);
        stored_tensor tensor;
        loaded = saved_find(saved, info.name, info.shape, &tensor) &&
                 read_floats(&tensor, info.shape, values, error) &&
                 reel_write(ctx, info.name, values, info.bytes) == REEL_OK;
        arena_release(&scratch);
    }
    return context_is_well(ctx, error) && loaded;
}
