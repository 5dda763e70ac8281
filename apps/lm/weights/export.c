/* Writes a model as a folder for `transformers`, or its adapters as one for `peft`. */
#include "apps/lm/weights/hugging_face.h"

#include "apps/lm/models/layers.h"
#include "apps/lm/tokenizer/files.h"
#include "apps/lm/weights/stacks.h"
#include "core/dtype.h"
#include "formats/safetensors.h"

#include <string.h>
#include <sys/stat.h>

#define PEFT_PREFIX "base_model.model."

static size_t count_of(reel_shape shape)
{
    size_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= (size_t)shape.sizes[axis];
    return count;
}

static reel_tensor_info described(const char *name, reel_shape shape, reel_dtype dtype)
{
    return (reel_tensor_info){.name = name,
                              .dtype = dtype,
                              .shape = shape,
                              .bytes = count_of(shape) * dtype_bytes(dtype)};
}

/* NULL on failure. */
static void *read_parameter(pool *scratch, const saved_model *saved, const char *name,
                            reel_shape shape, reel_dtype dtype)
{
    reel_tensor_info wanted = described(name, shape, dtype);
    void *values = arena_array(&scratch->arena, wanted.bytes, 1);
    return saved_read(saved, &wanted, values) ? values : NULL;
}

/* The layer whose matrix this is, if that has an adapter. Otherwise NULL. */
static const char *adapted_layer(pool *scratch, const lora_config *lora, const char *name)
{
    const char *dot = strrchr(name, '.');
    const char *layer = pool_string(scratch, name, (size_t)(dot - name));
    return strcmp(dot, ".weight") == 0 && lora_adapts(lora, layer) ? layer : NULL;
}

static bool merge_adapter(pool *scratch, const saved_model *saved, const char *layer,
                          reel_shape shape, float *restrict weight)
{
    const lora_config *lora = &saved->facts.config.lora;
    int64_t rows = shape.sizes[0];
    int64_t columns = shape.sizes[1];
    const float *a = read_parameter(scratch, saved, pool_format(scratch, "%s.lora_A.weight", layer),
                                    REEL_SHAPE(lora->rank, columns), REEL_F32);
    const float *b = read_parameter(scratch, saved, pool_format(scratch, "%s.lora_B.weight", layer),
                                    REEL_SHAPE(rows, lora->rank), REEL_F32);
    if (!a || !b)
        return false;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t k = 0; k < lora->rank; k++) {
            float factor = (float)(lora->alpha / (double)lora->rank) * b[row * lora->rank + k];
            for (int64_t column = 0; column < columns; column++)
                weight[row * columns + column] += factor * a[k * columns + column];
        }
    }
    return true;
}

/* A parameter's values in the file's dtype and layout. NULL on failure. */
static const void *exported_values(pool *scratch, const saved_model *saved,
                                   const reel_tensor *parameter)
{
    const model_config *config = &saved->facts.config;
    const char *name = reel_name_of(parameter);
    reel_shape shape = reel_shape_of(parameter);
    reel_dtype dtype = reel_dtype_of(parameter);
    int64_t count = (int64_t)count_of(shape);
    /* A GPT of `transformers` always has biases, so one without them gets zeros. */
    if (model_is_gpt(config) && !config->bias && strstr(name, ".bias"))
        return POOL_NEW(scratch, float, (size_t)count);
    const char *layer = adapted_layer(scratch, &config->lora, name);
    bool transposes = gpt_is_transposed(name);
    if (!layer && !transposes)
        return read_parameter(scratch, saved, name, shape, dtype);
    float *values = read_parameter(scratch, saved, name, shape, REEL_F32);
    if (!values || (layer && !merge_adapter(scratch, saved, layer, shape, values)))
        return NULL;
    void *stored = arena_array(&scratch->arena, (size_t)count, dtype_bytes(dtype));
    for (int64_t i = 0; i < count; i++) {
        int64_t at = transposes ? i % shape.sizes[1] * shape.sizes[0] + i / shape.sizes[1] : i;
        scalar_store(stored, dtype, at, (scalar){.real = values[i]});
    }
    return stored;
}

static bool write_parameter(atomic_file *file, const saved_model *saved,
                            const reel_tensor *parameter)
{
    pool scratch = pool_beside(saved->tensors.memory);
    const void *values = exported_values(&scratch, saved, parameter);
    size_t bytes = count_of(reel_shape_of(parameter)) * dtype_bytes(reel_dtype_of(parameter));
    bool written = values && atomic_file_write(file, values, bytes);
    pool_free(&scratch);
    return written;
}

/* Adds the tensors that the file has for a parameter. */
static void list_parameter(pool *memory, const reel_tensor *parameter, tensor_list *tensors)
{
    const char *name = reel_name_of(parameter);
    reel_shape shape = reel_shape_of(parameter);
    if (gpt_is_transposed(name))
        shape = REEL_SHAPE(shape.sizes[1], shape.sizes[0]);
    else if (lora_is_parameter(name))
        name = pool_format(memory, PEFT_PREFIX "%s", name);
    tensor_list parts = stack_parts(memory, described(name, shape, reel_dtype_of(parameter)));
    FOR_EACH (part, parts)
        LIST_PUSH(&memory->arena, *tensors, *part);
}

static reel_tape *record_model(reel_context *ctx, const model_config *config)
{
    reel_tape *tape = reel_tape_new(ctx);
    model_logits(config,
                 &(model_input){.ids = reel_input(tape, "tokens", REEL_I32, REEL_SHAPE(1, 1))});
    return tape;
}

/* Writes either the adapters or all the rest, and holds one parameter at a time. */
static bool export_weights(pool *memory, const saved_model *saved, bool adapters, const char *path)
{
    model_config config = saved->facts.config;
    reel_context *listing = pool_cpu_context(memory);
    record_model(listing, &config);
    if (!saved_check_extras(saved, listing))
        return false;
    config.bias = true;
    reel_tape *model = record_model(listing, &config);
    if (!context_is_well(listing, memory->error))
        return false;

    LIST(const reel_tensor *) parameters = {0};
    tensor_list tensors = {0};
    for (int i = 0; i < reel_param_count(model); i++) {
        const reel_tensor *parameter = reel_param_at(model, i);
        if (lora_is_parameter(reel_name_of(parameter)) == adapters) {
            LIST_PUSH(&memory->arena, parameters, parameter);
            list_parameter(memory, parameter, &tensors);
        }
    }
    atomic_file file = {0};
    safetensors_header header = {tensors.items, tensors.count, &(reel_metadata){"format", "pt"}, 1};
    bool written = safetensors_begin(&file, path, &header, &memory->arena);
    for (int i = 0; written && i < parameters.count; i++)
        written = write_parameter(&file, saved, parameters.items[i]);
    return atomic_file_end(&file) && written;
}

/* `transformers` would read such a folder as the two together, and so apply the adapters twice. */
static bool check_apart(pool *memory, const char *folder, const char *other_kind)
{
    const char *path = path_join(memory, folder, other_kind);
    return !path_exists(path) ||
           refuse(memory->error, "%s exists, and a model and an adapter each need their own folder",
                  path);
}

static bool check_not_base(pool *memory, const saved_model *saved, const char *folder)
{
    struct stat base;
    struct stat written;
    return !saved->frozen || stat(saved->frozen->facts.base.folder, &base) != 0 ||
           stat(folder, &written) != 0 || base.st_dev != written.st_dev ||
           base.st_ino != written.st_ino ||
           refuse(memory->error,
                  "%s has the model that %s adapts, and still needs; choose another folder", folder,
                  saved->path);
}

/* `transformers` must stop where sampling does, and a base model's files know nothing of the end of
 * a turn. NULL if `config` says all. */
static json_t *generation_config(pool *memory, const saved_model *saved, json_t *config,
                                 int32_t end_of_text, int32_t end_of_turn)
{
    json_t *own = saved->facts.generation;
    token_list stops = {.memory = memory};
    saved_list_stops(saved, &stops);
    if (!own && !stops.count && end_of_text >= 0) /* `config` has this one */
        token_list_add(&stops, end_of_text);
    size_t known = stops.count;
    const int32_t ends[] = {end_of_text, end_of_turn};
    for (int i = 0; i < COUNT_OF(ends); i++)
        if (ends[i] >= 0 && !token_list_has(&stops, ends[i]))
            token_list_add(&stops, ends[i]);
    if (stops.count == known)
        return own;
    json_t *ids = json_array();
    for (size_t i = 0; i < stops.count; i++)
        json_array_append_new(ids, json_integer(stops.ids[i]));
    json_t *result =
        own ? json_copy(own)
            : json_pack("{sO*}", "bos_token_id", json_object_get(config, "bos_token_id"));
    json_object_set_new(result, "eos_token_id", ids);
    return pool_own_json(memory, result);
}

bool hugging_face_export(pool *memory, const saved_model *saved, const tokenizer *tokens,
                         int32_t end_of_turn, const char *folder)
{
    const model_config *model = &saved->facts.config;
    int32_t end_of_text = tokens ? tokens->end_of_text : -1;
    json_t *config = pool_own_json(memory, model->family->design->describe(model, end_of_text));
    json_t *generation = generation_config(memory, saved, config, end_of_text, end_of_turn);
    return check_not_base(memory, saved, folder) &&
           check_apart(memory, folder, "adapter_config.json") && folder_make(memory, folder) &&
           export_weights(memory, saved, false, path_join(memory, folder, "model.safetensors")) &&
           file_write_json(memory, path_join(memory, folder, "config.json"), config) &&
           (!generation ||
            file_write_json(memory, path_join(memory, folder, "generation_config.json"),
                            generation)) &&
           (!tokens || tokenizer_export(memory, tokens, folder));
}

bool hugging_face_export_adapter(pool *memory, const saved_model *saved, const tokenizer *tokens,
                                 const char *folder)
{
    const lora_config *lora = &saved->facts.config.lora;
    json_t *config =
        pool_own_json(memory, json_pack("{ss ss ss sI sf so sb sf ss sb}",                    //
                                        "peft_type", "LORA",                                  //
                                        "task_type", "CAUSAL_LM",                             //
                                        "base_model_name_or_path", saved->facts.base.name,    //
                                        "r", (json_int_t)lora->rank,                          //
                                        "lora_alpha", lora->alpha,                            //
                                        "target_modules", lora_target_list(lora),             //
                                        "fan_in_fan_out", model_is_gpt(&saved->facts.config), //
                                        "lora_dropout", 0.0,                                  //
                                        "bias", "none",                                       //
                                        "inference_mode", 1));
    return check_apart(memory, folder, "config.json") && folder_make(memory, folder) &&
           export_weights(memory, saved, true,
                          path_join(memory, folder, "adapter_model.safetensors")) &&
           file_write_json(memory, path_join(memory, folder, "adapter_config.json"), config) &&
           (!tokens || tokenizer_export(memory, tokens, folder));
}
