/* Tells the formats apart, and lists the tensors of one file or of many. */
#include "formats/tensor_files.h"

#include "formats/sharded_file.h"
#include "formats/torch_file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum {
    DEEPEST_NESTING = 16,
    LONGEST_NAME = 1024,
    MOST_ENTRIES = 1 << 20,
    MOST_NAME_BYTES = 64 << 20
};

typedef struct tensor_file {
    file_range whole;
    safetensors plain; /* zero for another format */
    sharded_file shards;
    torch_file saved;
    LIST(stored_tensor *) tensors;
    map by_name;
} tensor_file;

static bool add_tensor(tensor_file *file, stored_tensor *tensor, arena *memory)
{
    const char *name = tensor->info.name;
    if (map_find(&file->by_name, name, strlen(name)))
        return error_set(memory->error, REEL_FILE_ERROR, "%s has two tensors named \"%s\"",
                         file->whole.path, name);
    return map_set(&file->by_name, name, strlen(name), tensor) &&
           LIST_PUSH(memory, file->tensors, tensor);
}

typedef struct {
    tensor_file *file;
    arena *memory;
    /* A pickle's dictionaries may hold each other, and one may stand in many places. */
    const py_value *entered[DEEPEST_NESTING];
    size_t entries, name_bytes;
} flattening;

/* NULL, with no error, for a key that can be no part of a name. */
static const char *name_below(const char *outer, const py_value *key, arena *memory)
{
    const char *dot = outer[0] ? "." : "";
    if (py_is(key, PY_INT))
        return arena_printf(memory, "%s%s%" PRId64, outer, dot, key->integer);
    bool usable = py_is(key, PY_STRING) && strlen(outer) + key->length < LONGEST_NAME &&
                  strlen(key->string) == key->length;
    return usable ? arena_printf(memory, "%s%s%s", outer, dot, key->string) : NULL;
}

static void flatten(flattening *job, const py_value *dict, const char *outer, int depth)
{
    arena *memory = job->memory;
    for (int i = 0; i < depth; i++)
        if (job->entered[i] == dict || depth == DEEPEST_NESTING)
            return;
    job->entered[depth] = dict;
    for (int i = 0; i < dict->count && error_ok(memory->error); i += 2) {
        const py_value *value = dict->items[i + 1];
        bool is_dict = py_is(value, PY_DICT);
        const char *name =
            is_dict || is_torch_tensor(value) ? name_below(outer, dict->items[i], memory) : NULL;
        stored_tensor *tensor = name && !is_dict ? NEW(memory, stored_tensor) : NULL;
        job->name_bytes += name ? strlen(name) : 0;
        if (++job->entries > MOST_ENTRIES || job->name_bytes > MOST_NAME_BYTES)
            error_set(memory->error, REEL_FILE_ERROR, "%s has too many entries; save less in it",
                      job->file->whole.path);
        else if (name && is_dict)
            flatten(job, value, name, depth + 1);
        else if (tensor && torch_file_tensor(&job->file->saved, value, name, tensor, memory->error))
            add_tensor(job->file, tensor, memory);
    }
}

static bool list_torch_tensors(tensor_file *file, arena *memory)
{
    if (!torch_file_open(&file->saved, file->whole, memory))
        return false;
    if (!py_is(file->saved.root, PY_DICT))
        return error_set(memory->error, REEL_FILE_ERROR,
                         "%s holds no dictionary of tensors; save the model's state_dict()",
                         file->whole.path);
    flatten(&(flattening){.file = file, .memory = memory}, file->saved.root, "", 0);
    return error_ok(memory->error);
}

static bool list_safetensors(tensor_file *file, arena *memory)
{
    if (!safetensors_open(&file->plain, file->whole.path, memory))
        return false;
    range_close(&file->whole);
    FOR_EACH (tensor, file->plain.tensors)
        if (!add_tensor(file, tensor, memory))
            return false;
    if (!sharded_open(&file->shards, &file->plain, memory))
        return false;
    FOR_EACH (tensor, file->shards.tensors)
        if (!add_tensor(file, *tensor, memory))
            return false;
    return true;
}

/* The start of a file, if that is text. In safetensors it is a small number, with zero bytes. */
typedef struct {
    char text[48];
} opening_text;

static opening_text opening_of(file_range file)
{
    opening_text start = {{0}};
    size_t bytes = file.bytes < sizeof start.text ? file.bytes : sizeof start.text - 1;
    range_read(file, 0, start.text, bytes, &(error_slot){0});
    return bytes >= sizeof(uint64_t) && strlen(start.text) == bytes ? start : (opening_text){{0}};
}

static size_t byte_order_mark(const char *start)
{
    return strncmp(start, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

static bool is_index(file_range file)
{
    opening_text start = opening_of(file);
    const char *first = start.text + byte_order_mark(start.text);
    return first[strspn(first, " \t\r\n")] == '{';
}

static bool list_tensors(tensor_file *file, arena *memory)
{
    opening_text start = opening_of(file->whole);
    if (strstr(start.text, "git-lfs"))
        return error_set(memory->error, REEL_FILE_ERROR,
                         "%s is only a pointer of Git LFS; fetch the file with `git lfs pull`",
                         file->whole.path);
    if (start.text[0] >= ' ' && start.text[0] <= '~')
        return error_set(memory->error, REEL_FILE_ERROR,
                         "%s is text, and holds no tensors: it begins \"%.*s\"", file->whole.path,
                         (int)strcspn(start.text, "\r\n"), start.text);
    return is_torch_file(file->whole) ? list_torch_tensors(file, memory)
                                      : list_safetensors(file, memory);
}

static tensor_file *open_file(tensor_files *opened, const char *path, arena *memory)
{
    tensor_file *file = path ? NEW(memory, tensor_file) : NULL;
    if (!file || !LIST_PUSH(memory, opened->files, file))
        return NULL;
    file->by_name.memory = memory;
    return range_open(&file->whole, path, memory->error) ? file : NULL;
}

static bool publish(tensor_files *opened, stored_tensor *tensor, arena *memory)
{
    return map_set(&opened->by_name, tensor->info.name, strlen(tensor->info.name), tensor) &&
           LIST_PUSH(memory, opened->tensors, tensor);
}

/* An index may name only files beside it or below. */
static tensor_file *open_shard(tensor_files *opened, const char *index, const char *name,
                               arena *memory)
{
    if (!name || name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../")) {
        error_set(memory->error, REEL_FILE_ERROR, "%s names a shard that is no file in its folder",
                  index);
        return NULL;
    }
    const char *slash = strrchr(index, '/');
    int folder = slash ? (int)(slash + 1 - index) : 0;
    tensor_file *shard =
        open_file(opened, arena_printf(memory, "%.*s%s", folder, index, name), memory);
    return shard && list_tensors(shard, memory) ? shard : NULL;
}

static bool follow_index(tensor_files *opened, const char *path, json_t *places, arena *memory)
{
    map shards = {.memory = memory};
    const char *name;
    json_t *place;
    if (!json_is_object(places))
        return error_set(memory->error, REEL_FILE_ERROR,
                         "%s is JSON, but no index of shards: it has no weight_map", path);
    json_object_foreach (places, name, place) {
        const char *file = json_string_value(place);
        tensor_file *shard = file ? map_find(&shards, file, strlen(file)) : NULL;
        if (!shard && (!(shard = open_shard(opened, path, file, memory)) ||
                       !map_set(&shards, file, strlen(file), shard)))
            return false;
        stored_tensor *tensor = map_find(&shard->by_name, name, strlen(name));
        if (!tensor)
            return error_set(memory->error, REEL_FILE_ERROR,
                             "%s places \"%s\" in %s, which lacks it", path, name, file);
        if (!publish(opened, tensor, memory))
            return false;
    }
    return true;
}

static bool read_index(tensor_files *opened, file_range file, arena *memory)
{
    if (file.bytes > SAFETENSORS_MAX_HEADER)
        return error_set(memory->error, REEL_FILE_ERROR, "%s is too long for an index of shards",
                         file.path);
    const char *contents = range_load(file, memory);
    if (!contents)
        return false;
    json_error_t problem;
    size_t mark = byte_order_mark(contents);
    json_t *index =
        json_loadb(contents + mark, file.bytes - mark, JSON_REJECT_DUPLICATES, &problem);
    bool read = index
                    ? follow_index(opened, file.path, json_object_get(index, "weight_map"), memory)
                    : error_set(memory->error, REEL_FILE_ERROR, "%s, line %d: %s", file.path,
                                problem.line, problem.text);
    json_decref(index);
    return read;
}

/* The one file that matches the first of these patterns that any file matches. */
static const char *choose_in_folder(DIR *listing, const char *folder, arena *memory)
{
    static const char *const patterns[] = {
        "model.safetensors",        "model.safetensors.index.json",
        "*.safetensors.index.json", "*.safetensors",
        "pytorch_model.bin",        "pytorch_model.bin.index.json"};
    const char *chosen = NULL;
    for (int i = 0; i < COUNT_OF(patterns) && !chosen; i++) {
        rewinddir(listing);
        for (const struct dirent *entry; (entry = readdir(listing));) {
            if (fnmatch(patterns[i], entry->d_name, FNM_PERIOD) != 0)
                continue;
            if (chosen)
                error_set(memory->error, REEL_FILE_ERROR, "several files match %s; name one",
                          patterns[i]);
            chosen = arena_printf(memory, "%s/%s", folder, entry->d_name);
        }
    }
    if (!chosen)
        error_set(memory->error, REEL_FILE_ERROR,
                  "there is no safetensors file and no pytorch_model.bin");
    return error_ok(memory->error) ? chosen : NULL;
}

static bool open_named(tensor_files *opened, const char *path, arena *memory)
{
    tensor_file *file = open_file(opened, path, memory);
    if (file && is_index(file->whole))
        return read_index(opened, file->whole, memory);
    if (!file || !list_tensors(file, memory))
        return false;
    FOR_EACH (tensor, file->tensors)
        if (!publish(opened, *tensor, memory))
            return false;
    return true;
}

bool tensor_files_open(tensor_files *opened, const char *path, arena *memory)
{
    *opened = (tensor_files){.by_name = {.memory = memory}};
    DIR *listing = opendir(path);
    if (!listing)
        return open_named(opened, arena_string(memory, path), memory);
    const char *chosen = choose_in_folder(listing, path, memory);
    closedir(listing);
    if (open_named(opened, chosen, memory))
        return true;
    error_slot cause = *memory->error;
    memory->error->status = REEL_OK;
    return error_set(memory->error, cause.status, "in the directory %s: %s", path, cause.message);
}

void tensor_files_close(tensor_files *opened)
{
    FOR_EACH (file, opened->files) {
        range_close(&(*file)->whole);
        safetensors_close(&(*file)->plain);
        sharded_close(&(*file)->shards);
    }
}

const stored_tensor *tensor_files_find(const tensor_files *opened, const char *name)
{
    return map_find(&opened->by_name, name, strlen(name));
}

const char *tensor_files_metadata(const tensor_files *opened, const char *key)
{
    const char *value = NULL;
    FOR_EACH (file, opened->files)
        value = value ? value : safetensors_metadata(&(*file)->plain, key);
    return value;
}
