/* nanogpt export: writes a model as the folder of a GPT2LMHeadModel. */
#include "commands.h"

#include "context.h"
#include "weights/saved.h"

#include <string.h>

/* Declares the parameter as `transformers` has it. That model always has biases, so a model
 * without them gets zeros. */
static bool export_parameter(const saved_model *saved, const reel_tensor *parameter,
                             reel_context *ctx, reel_tape *tape)
{
    const char *name = reel_name_of(parameter);
    reel_shape shape = reel_shape_of(parameter);
    bool transposes = is_transposed_in_hugging_face(name);
    int64_t rows = shape.sizes[0];
    int64_t columns = shape.rank == 2 ? shape.sizes[1] : 1;
    size_t count = (size_t)(rows * columns);
    pool scratch = {0};
    float *values = POOL_NEW(&scratch, float, count);
    bool read = (!saved->facts.config.bias && strstr(name, ".bias")) ||
                saved_read(saved, name, shape, values);
    if (read && transposes) {
        stored_tensor turned = {(const unsigned char *)values, REEL_F32, columns, rows, 1, columns};
        values = POOL_NEW(&scratch, float, count);
        stored_tensor_read(&turned, columns, values);
        shape = REEL_SHAPE(columns, rows);
    }
    reel_param(tape, name, REEL_F32, shape, reel_init_constant(0));
    reel_write(ctx, name, values, count * sizeof *values);
    pool_free(&scratch);
    return read && context_is_well(ctx);
}

static bool export_weights(pool *memory, const saved_model *saved, const char *path)
{
    gpt_config config = saved->facts.config;
    config.bias = true;
    reel_context *listing = context_for_files(memory);
    reel_tape *model = reel_tape_new(listing);
    gpt_logits(&config, reel_input(model, "tokens", REEL_I32, REEL_SHAPE(1, 1)), NULL);
    if (!context_is_well(listing))
        return false;

    reel_context *ctx = context_for_files(memory);
    reel_tape *tape = reel_tape_new(ctx);
    for (int i = 0; i < reel_param_count(model); i++)
        if (!export_parameter(saved, reel_param_at(model, i), ctx, tape))
            return false;
    reel_save(ctx, path,
              &(reel_file_options){.parameters_only = true,
                                   .metadata = &(reel_metadata){"format", "pt"},
                                   .metadata_count = 1});
    return context_is_well(ctx);
}

static json_t *hugging_face_config(const gpt_config *config, const tokenizer *tokens)
{
    json_t *end =
        tokens && tokens->end_of_text >= 0 ? json_integer(tokens->end_of_text) : json_null();
    return json_pack("{s[s] ss ss sI sI sI sI sI sf sf sf sf sb sO so}", "architectures",
                     "GPT2LMHeadModel", "model_type", "gpt2", "activation_function",
                     config->tanh_gelu ? "gelu_new" : "gelu", "vocab_size",
                     (json_int_t)config->vocab_size, "n_positions", (json_int_t)config->block_size,
                     "n_layer", (json_int_t)config->n_layer, "n_head", (json_int_t)config->n_head,
                     "n_embd", (json_int_t)config->n_embd, "layer_norm_epsilon", 1e-5, "attn_pdrop",
                     0.0, "embd_pdrop", 0.0, "resid_pdrop", 0.0, "tie_word_embeddings", 1,
                     "bos_token_id", end, "eos_token_id", end);
}

bool command_export(pool *memory, const settings *given)
{
    if (given->operand && given->to[0])
        return refuse("expected one folder to write, but got both %s and %s", given->operand,
                      given->to);
    const char *folder = given->operand ? given->operand : given->to;
    if (!folder[0])
        folder = path_join(memory, given->out_dir, "export");
    const saved_model *saved = saved_open_chosen(memory, given->init_from, given->out_dir);
    if (!saved)
        return false;
    const tokenizer *tokens = saved_tokenizer(memory, saved);
    if (!tokens) {
        notice("exporting no tokenizer: %s", problem_message());
        problem_clear();
    }
    json_t *config = pool_own_json(memory, hugging_face_config(&saved->facts.config, tokens));
    if (!folder_make(folder) ||
        !export_weights(memory, saved, path_join(memory, folder, "model.safetensors")) ||
        !file_write_json(path_join(memory, folder, "config.json"), config) ||
        (tokens && !tokenizer_export(tokens, folder)))
        return false;
    printf("exported %s to %s\n", saved->path, folder);
    return true;
}
