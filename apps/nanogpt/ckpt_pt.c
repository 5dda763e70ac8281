/* Reads nanoGPT's ckpt.pt: its facts, its weights and the state of its AdamW. */
#include "apps/nanogpt/ckpt_pt.h"

#include "apps/lm/data/meta.h"
#include "apps/lm/weights/checkpoint.h"
#include "apps/nanogpt/sources.h"
#include "core/dtype.h"

#include <inttypes.h>
#include <math.h>

/* A number, a string or a one-element tensor; NULL for anything else. */
static json_t *json_of_scalar(const torch_file *file, const py_value *value)
{
    error_slot ignored = {0};
    stored_tensor tensor;
    double number = NAN;
    switch (value->kind) {
    case PY_BOOL:
        return json_boolean(value->integer);
    case PY_INT:
        return json_integer(value->integer);
    case PY_FLOAT:
        return json_real(value->real);
    case PY_STRING:
        return json_string(value->string);
    default:
        if (torch_file_tensor(file, value, "", &tensor, &ignored) && tensor.supported &&
            tensor.info.bytes == dtype_bytes(tensor.info.dtype))
            stored_tensor_read(&tensor, REEL_F64, &number, &ignored);
        return json_real(number);
    }
}

static json_t *json_of_scalars(const torch_file *file, const py_value *dict)
{
    json_t *object = json_object();
    for (int i = 0; py_is(dict, PY_DICT) && i < dict->count; i += 2)
        json_object_set_new(object, dict->items[i]->string,
                            json_of_scalar(file, dict->items[i + 1]));
    return object;
}

/* nanoGPT keeps the vocabulary with the data that the checkpoint names. */
static bool read_dataset_tokenizer(pool *memory, model_facts *facts)
{
    const char *name = json_string_value(json_object_get(facts->settings, "dataset"));
    const char *folder = name ? dataset_folder(memory, name) : NULL;
    dataset_meta meta = {0};
    if (folder && !meta_read(memory, folder, &meta))
        return false;
    facts->tokenizer = meta.tokenizer;
    if (meta.path && meta.vocab_size != facts->config.vocab_size)
        return refuse(memory->error,
                      "its vocabulary has %" PRId64 " tokens, but that of %s has %" PRId64,
                      facts->config.vocab_size, meta.path, meta.vocab_size);
    return true;
}

static bool load_moments(const saved_model *saved, reel_context *ctx,
                         const reel_tensor_info *parameter, const py_value *state)
{
    static const char *const moments[] = {"exp_avg", "exp_avg_sq"};
    pool scratch = pool_beside(saved->tensors.memory);
    float *values = arena_array(&scratch.arena, parameter->bytes, 1);
    bool loaded = true;
    for (int i = 0; loaded && i < COUNT_OF(moments); i++) {
        const char *name = pool_format(&scratch, "optimizer.%s.%s", parameter->name, moments[i]);
        stored_tensor tensor;
        loaded = torch_file_tensor(saved->file, py_get(state, moments[i]), name, &tensor,
                                   scratch.error) &&
                 read_floats(&tensor, parameter->shape, values, scratch.error) &&
                 reel_write(ctx, name, values, parameter->bytes) == REEL_OK;
    }
    pool_free(&scratch);
    return context_is_well(ctx, scratch.error) && loaded;
}

static const py_value *state_at(const py_value *states, int64_t index)
{
    for (int i = 0; i < states->count; i += 2)
        if (py_is(states->items[i], PY_INT) && states->items[i]->integer == index)
            return states->items[i + 1];
    return NULL;
}

/* PyTorch numbers the parameters group by group. nanoGPT's first group is the matrices and its
 * second the vectors, each in the order in which the model declares them. */
static bool load_optimizer(const saved_model *saved, reel_context *ctx)
{
    error_slot *error = saved->tensors.memory->error;
    const torch_file *file = saved->file;
    const py_value *states = py_get(py_get(file->root, "optimizer"), "state");
    if (!py_is(states, PY_DICT) || states->count == 0)
        return refuse(error,
                      "%s has no optimizer state to resume; give its folder as init_from to train "
                      "from its weights",
                      saved->path);
    int64_t index = 0;
    for (int rank = 2; rank >= 1; rank--) {
        for (int i = 0; i < reel_variable_count(ctx); i++) {
            reel_tensor_info info;
            bool in_group =
                reel_describe_variable(ctx, reel_variable_name(ctx, i), &info) == REEL_OK &&
                info.parameter && info.shape.rank == rank;
            if (in_group && !load_moments(saved, ctx, &info, state_at(states, index++)))
                return false;
        }
    }
    reel_write(ctx, "optimizer.count", &saved->facts.iter_num, sizeof saved->facts.iter_num);
    return context_is_well(ctx, error);
}

static bool resume(const saved_model *saved, reel_context *ctx)
{
    return saved_load_weights(saved, ctx) && load_optimizer(saved, ctx);
}

static bool read_facts(pool *memory, const torch_file *file, model_facts *facts)
{
    json_t *document = pool_own_json(memory, json_of_scalars(file, file->root));
    json_object_del(document, "tokenizer");
    json_object_set_new(document, "model_args",
                        json_of_scalars(file, py_get(file->root, "model_args")));
    json_object_set_new(document, "config", json_of_scalars(file, py_get(file->root, "config")));
    return checkpoint_read_facts(memory, document, facts) && read_dataset_tokenizer(memory, facts);
}

saved_model *ckpt_pt_open(pool *memory, const char *path)
{
    saved_model *saved = saved_new(memory, path);
    const torch_file *file = store_add_torch(&saved->tensors, path, "model");
    if (!file)
        return NULL;
    saved->file = file;
    saved->resume = resume;
    if (!py_is(py_get(file->root, "model"), PY_DICT))
        refuse(memory->error, "%s is not nanoGPT's checkpoint: it has no 'model' dictionary", path);
    else if (!read_facts(memory, file, &saved->facts))
        refuse_within(memory->error, "%s", path);
    return error_ok(memory->error) ? saved : NULL;
}
