/* The tensors in a .pt2 file: finding its weights and sample inputs, and reading them. */
#include "core/dtype.h"
#include "formats/torch_file.h"
#include "import/module.h"

#include <jansson.h>
#include <string.h>

static const char samples_name[] = "data/sample_inputs/model.pt";
/* What makes a sample on PyTorch's meta device, which has no values. */
static const char meta_tensor[] = "torch._utils._rebuild_meta_tensor_no_storage";

/* A pickle may hold cycles, so the search for its tensors is bounded. */
enum { DEEPEST_SAMPLE = 32, MOST_SAMPLE_VALUES = 1 << 20 };

bool module_read(const module_source *source, void *dense, error_slot *error)
{
    if (!source->has_values)
        return error_set(error, REEL_FILE_ERROR, "%s holds no values for \"%s\"", source->path,
                         source->name);
    const stored_tensor *stored = &source->stored;
    return stored->info.bytes == 0 ||
           (range_check_unchanged(stored->values, error) &&
            stored_tensor_read(stored, stored->info.dtype, dense, error));
}

static bool read_first_values(const first_values *reader, void *dense, error_slot *error)
{
    return module_read((const module_source *)reader, dense, error);
}

static const fx_type *type_of(const reel_module *module, const module_source *source)
{
    return module->graph->inputs.items[source - module->sources].slot->type;
}

static bool same_type(const reel_tensor_info *info, reel_dtype dtype, const reel_shape *shape)
{
    return info->dtype == dtype && info->shape.rank == shape->rank &&
           memcmp(info->shape.sizes, shape->sizes, shape->rank * sizeof *shape->sizes) == 0;
}

/* Until its values are found, a source has the type that the graph gives it. */
static void describe(const reel_module *module, module_source *source)
{
    const fx_type *type = type_of(module, source);
    reel_tensor_info *info = &source->stored.info;
    *info = (reel_tensor_info){.name = source->name,
                               .dtype = type->dtype,
                               .shape = type->shape,
                               .bytes = dtype_bytes(type->dtype)};
    for (int axis = 0; axis < type->shape.rank; axis++)
        if (__builtin_mul_overflow(info->bytes, type->shape.sizes[axis], &info->bytes))
            fx_damaged(source->path, module->memory.error, "\"%.100s\" is too large", source->name);
    source->stored.supported = true;
    source->has_values = info->bytes == 0;
}

static void find_weight(reel_module *module, module_source *source, const json_t *payload,
                        const char *folder)
{
    error_slot *error = module->memory.error;
    const char *entry = json_string_value(json_object_get(payload, "path_name"));
    if (!entry)
        fx_damaged(source->path, error, "it does not say where \"%.100s\" is", source->name);
    if (json_is_true(json_object_get(payload, "use_pickle")))
        error_escape(error, REEL_FILE_ERROR,
                     "%s: \"%s\" is a pickled object, not a plain tensor, and would be code",
                     source->path, source->name);
    fx_type type =
        fx_read_type(json_object_get(payload, "tensor_meta"), source->path, &module->memory);
    if (type.unsupported || !same_type(&source->stored.info, type.dtype, &type.shape))
        fx_damaged(source->path, error, "\"%.100s\" is stored with another dtype or shape",
                   source->name);
    if (source->kind == SOURCE_PARAMETER && !type.requires_grad)
        source->kind = SOURCE_STATE;
    file_range storage;
    if (!zip_contents(&module->archive, arena_printf(&module->memory, "data/%s/%s", folder, entry),
                      &storage, error))
        error_unwind(error);
    if (storage.bytes == 0)
        return;
    source->stored.is_short = type.is_short;
    source->has_values = stored_tensor_place(&source->stored, type.strides, storage,
                                             type.offset * stored_element_bytes(&source->stored));
    if (!source->has_values)
        fx_damaged(source->path, error, "the values of \"%.100s\" are cut short", source->name);
}

/* Weights are tied if they are the same elements of the file, in the same order. */
static void tie(module_source *source, map *by_place)
{
    const stored_tensor *stored = &source->stored;
    int64_t place[2 + 2 * REEL_MAX_RANK] = {(int64_t)stored->values.start, stored->info.shape.rank};
    for (int axis = 0; axis < stored->info.shape.rank; axis++) {
        place[2 + 2 * axis] = stored->info.shape.sizes[axis];
        place[3 + 2 * axis] = stored->strides[axis];
    }
    source->tied_to = map_find(by_place, place, sizeof place);
    if (!source->tied_to)
        map_set(by_place, place, sizeof place, source);
}

void module_find_weights(reel_module *module, const json_t *weights, const json_t *constants)
{
    map by_place = {.memory = &module->memory};
    for (int i = 0; i < module->graph->inputs.count; i++) {
        module_source *source = &module->sources[i];
        if (source->kind == SOURCE_FIXED || source->kind == SOURCE_INPUT)
            continue;
        describe(module, source);
        source->reader.read = read_first_values;
        bool in_state_dict = source->kind == SOURCE_PARAMETER || source->kind == SOURCE_STATE;
        find_weight(module, source,
                    json_object_get(in_state_dict ? weights : constants, source->name),
                    in_state_dict ? "weights" : "constants");
        if (in_state_dict && source->stored.values.bytes > 0)
            tie(source, &by_place);
    }
}

typedef struct {
    reel_module *module;
    torch_file file;
    int found, visited;
} sample_search;

static void take_sample(sample_search *search, const py_value *value)
{
    reel_module *module = search->module;
    error_slot *error = module->memory.error;
    if (search->found >= module->inputs.count)
        fx_damaged(module->file.path, error, "it has more samples than inputs");
    module_source *source = &module->sources[module->inputs.items[search->found++]];
    stored_tensor sample;
    if (!torch_file_tensor(&search->file, value, source->name, &sample, error))
        error_unwind(error);
    if (!sample.supported && !sample.is_short)
        return;
    if (!same_type(&sample.info, source->stored.info.dtype, &source->stored.info.shape))
        fx_damaged(source->path, error, "the sample of \"%.100s\" has another dtype or shape",
                   source->name);
    source->stored = sample;
    source->has_values = true;
}

/* PyTorch flattens (args, kwargs) in this order to make the graph's inputs. */
static void search_samples(sample_search *search, const py_value *value, int depth)
{
    const reel_module *module = search->module;
    if (depth > DEEPEST_SAMPLE || ++search->visited > MOST_SAMPLE_VALUES)
        fx_damaged(module->file.path, module->memory.error, "its sample inputs have no end");
    if (is_torch_tensor(value)) {
        take_sample(search, value);
    } else if (py_is(value, PY_CALL) || py_is(value, PY_NAME)) {
        const py_value *called = py_is(value, PY_CALL) ? value->items[0] : value;
        if (py_is(called, PY_NAME) && strcmp(called->string, meta_tensor) == 0) {
            search->found++;
            return;
        }
        error_escape(module->memory.error, REEL_FILE_ERROR,
                     "%s: its sample inputs hold a pickled %.100s, which is not a tensor; set "
                     "example_inputs to None before saving",
                     module->file.path, py_is(called, PY_NAME) ? called->string : "object");
    } else if (py_is(value, PY_LIST) || py_is(value, PY_DICT)) {
        for (int i = 0; i < value->count; i++)
            search_samples(search, value->items[i], depth + 1);
    }
}

void module_find_samples(reel_module *module)
{
    error_slot *error = module->memory.error;
    FOR_EACH (input, module->inputs)
        describe(module, &module->sources[*input]);
    const zip_entry *entry = zip_find(&module->archive, samples_name);
    if (!entry || entry->bytes == 0)
        return;
    sample_search search = {.module = module};
    file_range samples;
    if (zip_contents(&module->archive, samples_name, &samples, error) &&
        torch_file_open(&search.file, samples, &module->memory))
        search_samples(&search, search.file.root, 0);
    else
        error_unwind(error);
}

static const module_source *input_at(reel_module *module, const char *call, int index)
{
    if (!module || !error_ok(module->memory.error))
        return NULL;
    if (index >= 0 && index < module->inputs.count)
        return &module->sources[module->inputs.items[index]];
    error_set(module->memory.error, REEL_INVALID, "%s: index %d is out of range for %d inputs",
              call, index, module->inputs.count);
    return NULL;
}

reel_status reel_module_describe_input(reel_module *module, int index, reel_tensor_info *info)
{
    const module_source *input = input_at(module, "reel_module_describe_input", index);
    if (info)
        *info = input ? input->stored.info : (reel_tensor_info){0};
    return module ? module->memory.error->status : REEL_INVALID;
}

reel_status reel_module_read_sample(reel_module *module, int index, void *data, size_t bytes)
{
    const module_source *input = input_at(module, "reel_module_read_sample", index);
    if (input && (bytes != input->stored.info.bytes || (bytes && !data)))
        error_set(module->memory.error, REEL_INVALID,
                  "reel_module_read_sample: \"%s\" takes %zu bytes, but %zu were given",
                  input->name, input->stored.info.bytes, data ? bytes : 0);
    else if (input)
        module_read(input, data, module->memory.error);
    return module ? module->memory.error->status : REEL_INVALID;
}
