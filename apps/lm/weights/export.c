/* Writes a model as a folder for `transformers`, or its adapters as one for `peft`. */
#include "apps/lm/weights/hugging_face.h"

#include "apps/lm/models/layers.h"
#include "apps/lm/tokenizer/files.h"
#include "core/dtype.h"

#include <string.h>

#define PEFT_PREFIX "base_model.model."

static size_t count_of(reel_shape shape)
{
    return (size_t)(shape.sizes[0] * (shape.rank == 2 ? shape.sizes[1] : 1));
}

/* NULL on failure. */
static float *read_parameter(pool *scratch, const saved_model *saved, const char *name,
                             reel_shape shape)
{
    stored_tensor tensor;
    if (!saved_find(saved, name, shape, &tensor))
        return NULL;
    float *values = POOL_NEW(scratch, float, count_of(shape));
    return read_floats(&tensor, shape, values, scratch->error) ? values : NULL;
}

/* Adds its layer's adapter to a matrix, if that has one. */
static bool merge_adapter(pool *scratch, const saved_model *saved, const char *name,
                          reel_shape shape, float *restrict weight)
{
    const lora_config *lora = &saved->facts.config.lora;
    const char *layer = pool_string(scratch, name, strlen(name) - strlen(".weight"));
    if (!lora_adapts(lora, layer))
        return true;
    int64_t rows = shape.sizes[0];
    int64_t columns = shape.sizes[1];
    const float *a = read_parameter(scratch, saved, pool_format(scratch, "%s.lora_A.weight", layer),
                                    REEL_SHAPE(lora->rank, columns));
    const float *b = read_parameter(scratch, saved, pool_format(scratch, "%s.lora_B.weight", layer),
                                    REEL_SHAPE(rows, lora->rank));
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

/* Declares a parameter of the file, and gives it these values in its dtype and layout. */
static void write_parameter(pool *scratch, reel_context *ctx, reel_tape *tape, const char *name,
                            const reel_tensor *parameter, const float *values)
{
    reel_shape shape = reel_shape_of(parameter);
    reel_dtype dtype = reel_dtype_of(parameter);
    int64_t count = (int64_t)count_of(shape);
    bool transposes = gpt_is_transposed(name);
    if (transposes)
        shape = REEL_SHAPE(shape.sizes[1], shape.sizes[0]);
    void *stored = arena_array(&scratch->arena, (size_t)count, dtype_bytes(dtype));
    for (int64_t i = 0; i < count; i++) {
        int64_t at = transposes ? i % shape.sizes[0] * shape.sizes[1] + i / shape.sizes[0] : i;
        scalar_store(stored, dtype, at, (scalar){.real = values[i]});
    }
    reel_param(tape, name, dtype, shape, reel_init_constant(0));
    reel_write(ctx, name, stored, (size_t)count * dtype_bytes(dtype));
}

/* A GPT of `transformers` always has biases, so one without them gets zeros. */
static bool export_parameter(const saved_model *saved, const reel_tensor *parameter,
                             reel_context *ctx, reel_tape *tape)
{
    const model_config *config = &saved->facts.config;
    pool scratch = pool_beside(saved->tensors.memory);
    const char *name = reel_name_of(parameter);
    reel_shape shape = reel_shape_of(parameter);
    bool is_stored = !model_is_gpt(config) || config->bias || !strstr(name, ".bias");
    float *values = is_stored ? read_parameter(&scratch, saved, name, shape)
                              : POOL_NEW(&scratch, float, count_of(shape));
    if (values && (shape.rank != 2 || merge_adapter(&scratch, saved, name, shape, values)))
        write_parameter(&scratch, ctx, tape,
                        lora_is_parameter(name) ? pool_format(&scratch, PEFT_PREFIX "%s", name)
                                                : name,
                        parameter, values);
    pool_free(&scratch);
    error_slot *error = saved->tensors.memory->error;
    return context_is_well(ctx, error) && error_ok(error);
}

static reel_tape *record_model(reel_context *ctx, const model_config *config)
{
    reel_tape *tape = reel_tape_new(ctx);
    model_logits(config,
                 &(model_input){.ids = reel_input(tape, "tokens", REEL_I32, REEL_SHAPE(1, 1))});
    return tape;
}

/* Writes either the adapters or all the rest. */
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

    reel_context *ctx = pool_cpu_context(memory);
    reel_tape *tape = reel_tape_new(ctx);
    for (int i = 0; i < reel_param_count(model); i++) {
        const reel_tensor *parameter = reel_param_at(model, i);
        if (lora_is_parameter(reel_name_of(parameter)) == adapters &&
            !export_parameter(saved, parameter, ctx, tape))
            return false;
    }
    reel_save(ctx, path,
              &(reel_file_options){.parameters_only = true,
                                   .metadata = &(reel_metadata){"format", "pt"},
                                   .metadata_count = 1});
    return context_is_well(ctx, memory->error);
}

/* `transformers` would read such a folder as the two together, and so apply the adapters twice. */
static bool check_apart(pool *memory, const char *folder, const char *other_kind)
{
    const char *path = path_join(memory, folder, other_kind);
    return !path_exists(path) ||
           refuse(memory->error, "%s exists, and a model and an adapter each need their own folder",
                  path);
}

bool hugging_face_export(pool *memory, const saved_model *saved, const tokenizer *tokens,
                         const char *folder)
{
    const model_facts *facts = &saved->facts;
    json_t *config = pool_own_json(memory, facts->config.family->design->describe(
                                               &facts->config, tokens ? tokens->end_of_text : -1));
    return check_apart(memory, folder, "adapter_config.json") && folder_make(memory, folder) &&
           export_weights(memory, saved, false, path_join(memory, folder, "model.safetensors")) &&
           file_write_json(memory, path_join(memory, folder, "config.json"), config) &&
           (!facts->generation ||
            file_write_json(memory, path_join(memory, folder, "generation_config.json"),
                            facts->generation)) &&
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
                                        "base_model_name_or_path", saved->facts.base,         //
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
