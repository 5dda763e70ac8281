/* Writes a model as the folder of a GPT2LMHeadModel. */
#include "apps/lm/weights/hugging_face.h"

#include "apps/lm/tokenizer/files.h"

#include <string.h>

/* Declares the parameter as `transformers` has it. That model always has biases, so a model
 * without them gets zeros. */
static bool export_parameter(const saved_model *saved, const reel_tensor *parameter,
                             reel_context *ctx, reel_tape *tape)
{
    error_slot *error = saved->tensors.memory->error;
    const char *name = reel_name_of(parameter);
    reel_shape shape = reel_shape_of(parameter);
    size_t count = (size_t)(shape.sizes[0] * (shape.rank == 2 ? shape.sizes[1] : 1));
    bool is_stored = saved->facts.config.bias || !strstr(name, ".bias");
    stored_tensor tensor = {0};
    if (is_stored && !saved_find(saved, name, shape, &tensor))
        return false;
    if (gpt_is_transposed(name)) {
        tensor = stored_tensor_transposed(tensor);
        shape = REEL_SHAPE(shape.sizes[1], shape.sizes[0]);
    }
    arena scratch = {.error = error};
    float *values = NEW_ARRAY(&scratch, float, count);
    bool read = !is_stored || read_floats(&tensor, shape, values, error);
    reel_param(tape, name, REEL_F32, shape, reel_init_constant(0));
    reel_write(ctx, name, values, count * sizeof *values);
    arena_release(&scratch);
    return read && context_is_well(ctx, error);
}

static reel_tape *record_model(reel_context *ctx, const gpt_config *config)
{
    reel_tape *tape = reel_tape_new(ctx);
    gpt_logits(config, reel_input(tape, "tokens", REEL_I32, REEL_SHAPE(1, 1)), NULL);
    return tape;
}

static bool export_weights(pool *memory, const saved_model *saved, const char *path)
{
    gpt_config config = saved->facts.config;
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
    for (int i = 0; i < reel_param_count(model); i++)
        if (!export_parameter(saved, reel_param_at(model, i), ctx, tape))
            return false;
    reel_save(ctx, path,
              &(reel_file_options){.parameters_only = true,
                                   .metadata = &(reel_metadata){"format", "pt"},
                                   .metadata_count = 1});
    return context_is_well(ctx, memory->error);
}

bool hugging_face_export(pool *memory, const saved_model *saved, const tokenizer *tokens,
                         const char *folder)
{
    json_t *config = pool_own_json(
        memory, gpt_hugging_face(&saved->facts.config, tokens ? tokens->end_of_text : -1));
    return folder_make(memory, folder) &&
           export_weights(memory, saved, path_join(memory, folder, "model.safetensors")) &&
           file_write_json(memory, path_join(memory, folder, "config.json"), config) &&
           (!tokens || tokenizer_export(memory, tokens, folder));
}
