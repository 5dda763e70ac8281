/* Reads a saved model's tensors by their nanoGPT names, whatever the format calls them. */
#include "weights/saved.h"

#include "context.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

bool is_transposed_in_hugging_face(const char *name)
{
    return fnmatch("*.c_*.weight", name, 0) == 0;
}

static const char *without(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

/* torch.compile and DistributedDataParallel each put a prefix on the names. */
static const char *plain_name(const char *name)
{
    return without(without(without(name, "module."), "_orig_mod."), "transformer.");
}

static bool find_in_archive(const saved_model *saved, const char *name, stored_tensor *tensor)
{
    const py_value *dict = saved->state_dict;
    for (size_t i = 0; py_is(dict, PY_DICT) && i < dict->count; i += 2)
        if (strcmp(plain_name(dict->items[i]->string), plain_name(name)) == 0)
            return stored_tensor_from_torch(&saved->archive, dict->items[i + 1], tensor);
    return refuse("it is missing");
}

static bool read_from_file(pool *scratch, const saved_model *saved, reel_file *file,
                           const char *name, stored_tensor *tensor)
{
    reel_tensor_info info;
    if (reel_file_describe(file, name, &info) != REEL_OK)
        return context_is_well(saved->reader);
    bool is_float = info.dtype == REEL_F32 || info.dtype == REEL_F64 || info.dtype == REEL_BF16 ||
                    info.dtype == REEL_F16;
    if (!is_float || info.shape.rank < 1 || info.shape.rank > 2)
        return refuse("it is not a matrix or vector of floats");
    unsigned char *bytes = POOL_NEW(scratch, unsigned char, info.bytes);
    int64_t columns = info.shape.sizes[info.shape.rank - 1];
    *tensor = (stored_tensor){bytes,   info.dtype, info.shape.rank == 2 ? info.shape.sizes[0] : 1,
                              columns, columns,    1};
    reel_file_read(file, name, bytes, info.bytes);
    return context_is_well(saved->reader);
}

static bool find_in_files(pool *scratch, const saved_model *saved, const char *name,
                          stored_tensor *tensor)
{
    /* Of tied weights a file may keep either name. */
    const char *spellings[] = {name, plain_name(name),
                               strstr(name, ".wte.") ? "lm_head.weight" : name};
    for (size_t spelling = 0; spelling < COUNT_OF(spellings); spelling++)
        for (size_t i = 0; i < saved->file_count; i++)
            if (reel_file_has_tensor(saved->files[i], spellings[spelling]))
                return read_from_file(scratch, saved, saved->files[i], spellings[spelling], tensor);
    return refuse("it is missing");
}

static bool read_values(const stored_tensor *tensor, reel_shape shape, bool may_crop, float *values)
{
    int64_t rows = shape.rank == 2 ? shape.sizes[0] : 1;
    int64_t columns = shape.sizes[shape.rank - 1];
    if (tensor->columns != columns || tensor->rows < rows || (tensor->rows > rows && !may_crop))
        return refuse("it is %" PRId64 " x %" PRId64 ", but the model needs %" PRId64 " x %" PRId64,
                      tensor->rows, tensor->columns, rows, columns);
    stored_tensor_read(tensor, rows, values);
    for (int64_t i = 0; i < rows * columns; i++)
        if (!isfinite(values[i]))
            return refuse("element %" PRId64 " is %f", i, values[i]);
    return true;
}

bool saved_read(const saved_model *saved, const char *name, reel_shape shape, float *values)
{
    pool scratch = {0};
    stored_tensor tensor = {0};
    bool found = saved->files ? find_in_files(&scratch, saved, name, &tensor)
                              : find_in_archive(saved, name, &tensor);
    if (saved->format == FORMAT_HUGGING_FACE && is_transposed_in_hugging_face(name))
        tensor = stored_tensor_transposed(tensor);
    bool read = found && read_values(&tensor, shape, strstr(name, ".wpe.") != NULL, values);
    pool_free(&scratch);
    return read || refuse_within("%s: %s", saved->path, name);
}

bool saved_load_weights(const saved_model *saved, reel_context *ctx)
{
    bool loaded = true;
    for (int i = 0; loaded && i < reel_variable_count(ctx); i++) {
        reel_tensor_info info;
        if (reel_describe_variable(ctx, reel_variable_name(ctx, i), &info) != REEL_OK ||
            !info.parameter)
            continue;
        pool scratch = {0};
        float *values = pool_alloc(&scratch, info.bytes, 1);
        loaded = saved_read(saved, info.name, info.shape, values) &&
                 reel_write(ctx, info.name, values, info.bytes) == REEL_OK;
        pool_free(&scratch);
    }
    return context_is_well(ctx) && loaded;
}

static bool load_moments(const saved_model *saved, reel_context *ctx,
                         const reel_tensor_info *parameter, const py_value *state)
{
    static const char *const moments[] = {"exp_avg", "exp_avg_sq"};
    pool scratch = {0};
    float *values = pool_alloc(&scratch, parameter->bytes, 1);
    bool loaded = true;
    for (size_t i = 0; loaded && i < COUNT_OF(moments); i++) {
        stored_tensor tensor;
        loaded = stored_tensor_from_torch(&saved->archive, py_get(state, moments[i]), &tensor) &&
                 read_values(&tensor, parameter->shape, false, values);
        if (loaded)
            reel_write(ctx, pool_format(&scratch, "optimizer.%s.%s", parameter->name, moments[i]),
                       values, parameter->bytes);
        else
            problem_prefix("%s: the optimizer's %s of %s", saved->path, moments[i],
                           parameter->name);
    }
    pool_free(&scratch);
    return loaded && context_is_well(ctx);
}

static const py_value *state_at(const py_value *states, int64_t index)
{
    for (size_t i = 0; i < states->count; i += 2)
        if (py_is(states->items[i], PY_INT) && states->items[i]->integer == index)
            return states->items[i + 1];
    return NULL;
}

/* PyTorch numbers the parameters group by group. nanoGPT's first group is the matrices and its
 * second the vectors, each in the order in which the model declares them. */
static bool load_optimizer(const saved_model *saved, reel_context *ctx)
{
    const py_value *states = py_get(saved->optimizer, "state");
    if (!py_is(states, PY_DICT) || states->count == 0)
        return refuse("%s has no optimizer state to resume; give its folder as init_from to train "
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
    return context_is_well(ctx);
}

bool saved_load_all(const saved_model *saved, reel_context *ctx)
{
    if (saved->format == FORMAT_NANOGPT)
        return saved_load_weights(saved, ctx) && load_optimizer(saved, ctx);
    reel_load(ctx, saved->path, NULL);
    return context_is_well(ctx);
}
