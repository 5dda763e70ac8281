/* Opening a .pt2 file: a zip archive with the program as JSON, raw weights and sample inputs. */
#include "import/module.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* A minor version only adds to the schema, and an operator fails on an argument that is new. */
enum { SCHEMA_MAJOR = 8, ATEN_VERSION = 10 };

enum { PROGRAM, WEIGHTS, CONSTANTS, DOCUMENT_COUNT };
static const char *const document_names[DOCUMENT_COUNT] = {
    [PROGRAM] = "models/model.json",
    [WEIGHTS] = "data/weights/model_weights_config.json",
    [CONSTANTS] = "data/constants/model_constants_config.json",
};

typedef struct {
    reel_module *module;
    const char *path;
    arena scratch;
    json_t *documents[DOCUMENT_COUNT];
    map input_by_name, weight_by_name; /* an input may have the name of a buffer */
} opening;

static _Noreturn void refuse(const opening *job, reel_status status, const char *reason)
{
    error_escape(job->scratch.error, status, "%s %s", job->path, reason);
}

static const char *load_entry(opening *job, const char *name, size_t *bytes)
{
    file_range entry = {0};
    const char *text = zip_contents(&job->module->archive, name, &entry, job->scratch.error)
                           ? range_load(entry, &job->scratch)
                           : NULL;
    if (!text)
        error_unwind(job->scratch.error);
    *bytes = entry.bytes;
    return text;
}

static bool entry_says(opening *job, const char *name, const char *expected)
{
    size_t bytes;
    return zip_find(&job->module->archive, name) &&
           strcmp(load_entry(job, name, &bytes), expected) == 0;
}

static void open_archive(opening *job)
{
    reel_module *module = job->module;
    error_slot *error = job->scratch.error;
    if (!range_open(&module->file, job->path, error) ||
        (is_zip(module->file) && !zip_open(&module->archive, module->file, &module->memory)))
        error_unwind(error);
    if (!is_zip(module->file) || !entry_says(job, "archive_format", "pt2"))
        refuse(job, REEL_FILE_ERROR,
               "is not an exported program; write one with torch.export.save, in PyTorch 2.11 or "
               "later");
    if (!entry_says(job, "archive_version", "0"))
        refuse(job, REEL_FILE_ERROR, "is an archive of a newer version; use a newer reel");
    if (zip_find(&module->archive, "byteorder") && !entry_says(job, "byteorder", "little"))
        refuse(job, REEL_FILE_ERROR, "was not written on a little-endian machine");
    for (int i = 0; i < DOCUMENT_COUNT; i++) {
        if (!zip_find(&module->archive, document_names[i]))
            error_escape(error, REEL_FILE_ERROR,
                         "%s lacks %s; write it with torch.export.save, in PyTorch 2.11 or later",
                         job->path, document_names[i]);
        size_t bytes;
        const char *text = load_entry(job, document_names[i], &bytes);
        json_error_t failure;
        job->documents[i] = json_loadb(text, bytes, 0, &failure);
        if (!job->documents[i])
            fx_damaged(job->path, error, "%s: %s", document_names[i], failure.text);
    }
}

static void check_version(const opening *job, const char *what, const json_t *version, int known)
{
    if (!json_is_integer(version))
        fx_damaged(job->path, job->scratch.error, "it has no %s", what);
    long long found = json_integer_value(version);
    if (found != known)
        error_escape(job->scratch.error, REEL_FILE_ERROR,
                     "%s has %s %lld, and reel " REEL_VERSION " reads only %d; %s", job->path, what,
                     found, known,
                     found > known ? "use a newer reel" : "export it with a newer PyTorch");
}

static const char *name_in(const opening *job, const json_t *spec, const char *key)
{
    const char *name = json_string_value(json_object_get(spec, key));
    if (!name)
        fx_damaged(job->path, job->scratch.error, "its signature lacks a \"%s\"", key);
    return arena_string(&job->module->memory, name);
}

/* A size's expression is "Symbol('s0', positive=True, integer=True)", and its range is kept under
 * "s0". One that is derived from other sizes is checked by the operators that rely on it. */
static void read_ranges(const opening *job, const fx_type *type, module_source *source)
{
    const json_t *ranges = json_object_get(job->documents[PROGRAM], "range_constraints");
    for (int axis = 0; axis < type->shape.rank; axis++) {
        char symbol[64] = "";
        if (type->symbols[axis])
            (void)sscanf(type->symbols[axis], "Symbol('%63[^']", symbol);
        const json_t *range = json_object_get(ranges, symbol);
        const json_t *most = json_object_get(range, "max_val");
        int64_t least = json_integer_value(json_object_get(range, "min_val"));
        /* PyTorch traces as if sizes were at least 2, and then accepts 0 and 1 as well. */
        source->least[axis] = least > 2 ? least : 0;
        source->most[axis] = json_is_integer(most) ? json_integer_value(most) : INT64_MAX;
    }
}

static module_source read_source(opening *job, const json_t *spec, const fx_value *input)
{
    const fx_type *type = input->kind == FX_SLOT ? input->slot->type : NULL;
    const json_t *parameter = json_object_get(spec, "parameter");
    const json_t *buffer = json_object_get(spec, "buffer");
    const json_t *constant = json_object_get(spec, "tensor_constant");
    if (!type && (parameter || buffer || constant))
        fx_damaged(job->path, job->scratch.error, "one of its weights is not a tensor");
    if (parameter)
        return (module_source){.kind = SOURCE_PARAMETER,
                               .name = name_in(job, parameter, "parameter_name")};
    if (constant)
        return (module_source){.kind = SOURCE_CONSTANT,
                               .name = name_in(job, constant, "tensor_constant_name")};
    if (buffer) {
        bool saved = json_is_true(json_object_get(buffer, "persistent"));
        return (module_source){.kind = saved ? SOURCE_STATE : SOURCE_TRANSIENT,
                               .name = name_in(job, buffer, "buffer_name")};
    }
    if (!json_object_get(spec, "user_input") && !json_object_get(spec, "constant_input"))
        refuse(job, REEL_UNSUPPORTED, "holds an object that is not a tensor, and would be code");
    if (!type && input->kind == FX_SLOT)
        refuse(job, REEL_UNSUPPORTED, "takes a dynamic number; export it with a tensor instead");
    if (!type)
        return (module_source){.kind = SOURCE_FIXED};
    module_source source = {.kind = SOURCE_INPUT, .name = input->slot->name};
    read_ranges(job, type, &source);
    return source;
}

static const json_t *specs_for(const opening *job, const char *key, int count)
{
    const json_t *graph_module = json_object_get(job->documents[PROGRAM], "graph_module");
    const json_t *specs = json_object_get(json_object_get(graph_module, "signature"), key);
    if (!json_is_array(specs) || json_array_size(specs) != (size_t)count)
        fx_damaged(job->path, job->scratch.error, "its %s do not match its graph", key);
    return specs;
}

static void read_sources(opening *job)
{
    reel_module *module = job->module;
    const fx_values *inputs = &module->graph->inputs;
    const json_t *specs = specs_for(job, "input_specs", inputs->count);
    module->sources = NEW_ARRAY(&module->memory, module_source, inputs->count);
    for (int i = 0; i < inputs->count; i++) {
        module_source *source = &module->sources[i];
        *source = read_source(job, json_array_get(specs, i), &inputs->items[i]);
        source->path = job->path;
        if (source->kind == SOURCE_FIXED)
            continue;
        const fx_type *type = inputs->items[i].slot->type;
        if (type->unsupported)
            error_escape(job->scratch.error, REEL_UNSUPPORTED, "%s: \"%s\" has %s", job->path,
                         source->name, type->unsupported);
        map_set(source->kind == SOURCE_INPUT ? &job->input_by_name : &job->weight_by_name,
                source->name, strlen(source->name), source);
        if (source->kind == SOURCE_INPUT)
            LIST_PUSH(&module->memory, module->inputs, i);
    }
}

static bool read_write(opening *job, const json_t *spec, int output)
{
    const struct {
        const char *key, *name_key;
        const map *targets;
    } kinds[] = {{"buffer_mutation", "buffer_name", &job->weight_by_name},
                 {"parameter_mutation", "parameter_name", &job->weight_by_name},
                 {"user_input_mutation", "user_input_name", &job->input_by_name}};
    reel_module *module = job->module;
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const json_t *mutation = json_object_get(spec, kinds[i].key);
        if (!mutation)
            continue;
        const char *name = name_in(job, mutation, kinds[i].name_key);
        const module_source *target = map_find(kinds[i].targets, name, strlen(name));
        if (!target)
            fx_damaged(job->path, job->scratch.error, "it writes to \"%.100s\", which it lacks",
                       name);
        return LIST_PUSH(&module->memory, module->writes,
                         (module_write){output, (int)(target - module->sources)});
    }
    return false;
}

static void read_outputs(opening *job)
{
    reel_module *module = job->module;
    const fx_values *outputs = &module->graph->outputs;
    const json_t *specs = specs_for(job, "output_specs", outputs->count);
    for (int i = 0; i < outputs->count; i++) {
        const fx_value *output = &outputs->items[i];
        if (output->kind == FX_SLOT && output->slot->type &&
            !read_write(job, json_array_get(specs, i), i))
            LIST_PUSH(&module->memory, module->outputs, i);
    }
}

static void open_module(void *data)
{
    opening *job = data;
    reel_module *module = job->module;
    job->path = arena_string(&module->memory, job->path);
    open_archive(job);
    const json_t *program = job->documents[PROGRAM];
    check_version(job, "schema version",
                  json_object_get(json_object_get(program, "schema_version"), "major"),
                  SCHEMA_MAJOR);
    check_version(job, "operator set version",
                  json_object_get(json_object_get(program, "opset_version"), "aten"), ATEN_VERSION);
    module->graph =
        fx_read_graph(json_object_get(json_object_get(program, "graph_module"), "graph"), job->path,
                      &module->memory);
    fx_bind_operators(module->graph, job->path, &module->memory);
    read_sources(job);
    read_outputs(job);
    module_find_weights(module, json_object_get(job->documents[WEIGHTS], "config"),
                        json_object_get(job->documents[CONSTANTS], "config"));
    module_find_samples(module);
}

reel_module *module_open(const char *path, variable_table *variables, error_slot *error)
{
    reel_module *module = calloc(1, sizeof *module);
    if (!module) {
        error_out_of_memory(error);
        return NULL;
    }
    *module = (reel_module){.memory.error = error, .variables = variables, .file.descriptor = -1};
    opening job = {.module = module, .path = path, .scratch.error = error};
    job.input_by_name.memory = job.weight_by_name.memory = &job.scratch;
    bool opened = error_guard(error, open_module, &job);
    for (int i = 0; i < DOCUMENT_COUNT; i++)
        json_decref(job.documents[i]);
    arena_release(&job.scratch);
    if (!opened)
        module_free(module);
    return opened ? module : NULL;
}

void module_free(reel_module *module)
{
    range_close(&module->file);
    arena_release(&module->memory);
    free(module);
}

int reel_module_input_count(const reel_module *module)
{
    return module ? module->inputs.count : 0;
}

int reel_module_output_count(const reel_module *module)
{
    return module ? module->outputs.count : 0;
}
