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
    switch (value ? value->kind : PY_NONE) {
    case PY_BOOL:
        return json_boolean(value->integer);
    case PY_INT:
        return json_integer(value->integer);
    case PY_FLOAT:
        return json_real(value->real);
    case PY_STRING:
        return json_stringn(value->string, value->length);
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
    /* It is short of iter_num where float16 skipped updates. */
    double step = json_number_value(
        pool_own_json(&scratch, json_of_scalar(saved->file, py_get(state, "step"))));
    int64_t updates = step > 0 && step < 0x1p62 ? (int64_t)step : 0;
    if (loaded && updates > 0)
        reel_write(ctx, pool_format(&scratch, "optimizer.%s.update_count", parameter->name),
                   &updates, sizeof updates);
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

static const py_value *groups_of(const torch_file *file)
{
    return py_get(py_get(file->root, "optimizer"), "param_groups");
}

static double number_or(const py_value *value, double otherwise)
{
    return py_is_number(value) ? value->real : otherwise;
}

/* The first key of a group of parameters whose value is not as nanoGPT's AdamW has it, or NULL. */
static const char *unusual_key(const py_value *groups, int index)
{
    const py_value *group = py_item(groups, index);
    double decay = number_or(py_get(group, "weight_decay"), 0);
    for (int i = 0; i < 2; i++)
        if (number_or(py_item(py_get(group, "betas"), i), NAN) !=
            number_or(py_item(py_get(py_item(groups, 0), "betas"), i), NAN))
            return "betas";
    if (number_or(py_get(group, "eps"), 1e-8) != 1e-8)
        return "eps";
    if (number_or(py_get(group, "amsgrad"), 0) != 0)
        return "amsgrad";
    if (number_or(py_get(group, "maximize"), 0) != 0)
        return "maximize";
    if (index == 1 && decay != 0)
        return "weight_decay";
    return decay != 0 && number_or(py_get(group, "decoupled_weight_decay"), 1) == 0
               ? "decoupled_weight_decay"
               : NULL;
}

static bool refuse_optimizer(const saved_model *saved, const char *reason)
{
    return refuse(saved->tensors.memory->error,
                  "%s %s; give its folder as init_from to train from its weights", saved->path,
                  reason);
}

/* PyTorch numbers the parameters group by group. nanoGPT's first group is the matrices and its
 * second the vectors, each in the order in which the model declares them. */
static bool load_optimizer(const saved_model *saved, reel_context *ctx)
{
    pool *memory = saved->tensors.memory;
    const torch_file *file = saved->file;
    const py_value *states = py_get(py_get(file->root, "optimizer"), "state");
    const py_value *groups = groups_of(file);
    if (!py_is(states, PY_DICT) || states->count == 0)
        return refuse_optimizer(saved, "has no optimizer state to resume");
    if (!groups || groups->count != 2)
        return refuse_optimizer(saved, "has other param_groups than nanoGPT's two");
    reel_write(ctx, "optimizer.count", &saved->facts.iter_num, sizeof saved->facts.iter_num);
    int64_t index = 0;
    for (int group = 0; group < 2; group++) {
        const char *key = unusual_key(groups, group);
        if (key)
            return refuse_optimizer(
                saved, pool_format(memory, "has an optimizer whose %s is not as in nanoGPT", key));
        const py_value *members = py_get(groups->items[group], "params");
        int64_t end = index + (members ? members->count : 0);
        for (int i = 0; i < reel_variable_count(ctx); i++) {
            reel_tensor_info info;
            bool in_group =
                reel_describe_variable(ctx, reel_variable_name(ctx, i), &info) == REEL_OK &&
                info.parameter && info.shape.rank == 2 - group;
            if (in_group && index++ < end &&
                !load_moments(saved, ctx, &info, state_at(states, index - 1)))
                return false;
        }
        if (index != end)
            return refuse_optimizer(saved,
                                    "has other param_groups than nanoGPT's matrices and vectors");
    }
    return context_is_well(ctx, memory->error);
}

static bool resume(const saved_model *saved, reel_context *ctx)
{
    return saved_load_weights(saved, ctx) && load_optimizer(saved, ctx);
}

/* Loading an optimizer's state in PyTorch also sets these, whatever the config said. */
static void note_optimizer(const torch_file *file, json_t *settings)
{
    static const char *const keys[] = {"beta1", "beta2", "weight_decay"};
    const py_value *matrices = py_item(groups_of(file), 0);
    const py_value *betas = py_get(matrices, "betas");
    const py_value *values[] = {py_item(betas, 0), py_item(betas, 1),
                                py_get(matrices, "weight_decay")};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (py_is_number(values[i]))
            json_object_set_new(settings, keys[i], json_real(values[i]->real));
}

static bool read_facts(pool *memory, const torch_file *file, model_facts *facts)
{
    json_t *document = pool_own_json(memory, json_of_scalars(file, file->root));
    static const char *const only_ours[] = {"tokenizer", "tokenizer_home", "model_config",
                                            "generation_config", "lora"};
    for (int i = 0; i < COUNT_OF(only_ours); i++)
        json_object_del(document, only_ours[i]);
    json_object_set_new(document, "model_args",
                        json_of_scalars(file, py_get(file->root, "model_args")));
    json_object_set_new(document, "config", json_of_scalars(file, py_get(file->root, "config")));
    note_optimizer(file, json_object_get(document, "config"));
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
    saved->extras = EXTRAS_ARE_REFUSED;
    saved->fixes_optimizer = true;
    if (!py_is(py_get(file->root, "model"), PY_DICT))
        refuse(memory->error, "%s is not nanoGPT's checkpoint: it has no 'model' dictionary", path);
    else if (!read_facts(memory, file, &saved->facts))
        refuse_within(memory->error, "%s", path);
    else
        saved_settle_head(saved);
    return error_ok(memory->error) ? saved : NULL;
}
