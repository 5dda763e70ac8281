/* Reading safetensors files. Nothing in a header is trusted until it has been checked here. */
#include "formats/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const char *const dtype_names[] = {
#define DTYPE(id, name, bytes, order, computed, fraction, largest, safetensors, ...)               \
    [REEL_##id] = (safetensors),
#include "core/dtypes.def"
#undef DTYPE
};

const char *safetensors_dtype(reel_dtype dtype)
{
    return dtype_names[dtype];
}

typedef struct {
    safetensors *opened;
    arena *memory;
    file_range data;
} reading;

PRINTF_LIKE(2, 3) static bool damaged(const reading *job, const char *format, ...)
{
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return error_set(job->memory->error, REEL_FILE_ERROR, "%s is not a whole safetensors file: %s",
                     job->opened->file.path, reason);
}

static bool parse_header(const reading *job, const char *header, size_t bytes)
{
    json_error_t problem;
    errno = 0;
    job->opened->header =
        json_loadb(header, bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
    /* jansson goes on after some failed allocations, with a piece of a name missing. But malloc may
     * set errno and still succeed, so a second reading decides. */
    if (errno == ENOMEM) {
        json_t *again = json_loadb(header, bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
        bool same = json_equal(job->opened->header, again);
        json_decref(again);
        if (!same)
            return error_out_of_memory(job->memory->error);
    }
    if (!job->opened->header)
        return damaged(job, "its header is not JSON (%s)", problem.text);
    return json_is_object(job->opened->header) || damaged(job, "its header is not a JSON object");
}

static bool read_header(reading *job)
{
    file_range file = job->opened->file;
    error_slot *error = job->memory->error;
    uint64_t bytes = 0;
    if (file.bytes < sizeof bytes)
        return damaged(job, "it ends after %" PRIu64 " bytes", file.bytes);
    if (!range_read(file, 0, &bytes, sizeof bytes, error))
        return false;
    if (bytes > SAFETENSORS_MAX_HEADER)
        return damaged(job, "its header claims %" PRIu64 " bytes, and the most is %d", bytes,
                       SAFETENSORS_MAX_HEADER);
    if (!range_holds(file, sizeof bytes, bytes))
        return damaged(job, "it ends inside its header");
    job->data = range_part(file, sizeof bytes + bytes, file.bytes - sizeof bytes - bytes);
    char *header = malloc(bytes + 1);
    bool parsed = header ? range_read(file, sizeof bytes, header, bytes, error) &&
                               parse_header(job, header, bytes)
                         : error_out_of_memory(error);
    free(header);
    return parsed;
}

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

/* Whether the sizes are counts, and for a supported tensor fill its bytes exactly. */
static bool read_shape(stored_tensor *tensor, const json_t *sizes)
{
    file_range given = tensor->values;
    tensor->supported &= json_array_size(sizes) <= REEL_MAX_RANK;
    for (size_t axis = 0; axis < json_array_size(sizes); axis++) {
        if (!is_count(json_array_get(sizes, axis)))
            return false;
        if (tensor->supported)
            tensor->info.shape.sizes[tensor->info.shape.rank++] =
                json_integer_value(json_array_get(sizes, axis));
    }
    return !tensor->supported ||
           (stored_tensor_place(tensor, NULL, given, 0) && tensor->info.bytes == given.bytes);
}

static bool add_tensor(const reading *job, const char *name, const json_t *entry)
{
    const json_t *sizes = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0);
    const json_t *end = json_array_get(offsets, 1);
    stored_tensor tensor = {.info.name = name,
                            .stored_as = json_string_value(json_object_get(entry, "dtype"))};
    if (!tensor.stored_as || !json_is_array(sizes) || json_array_size(offsets) != 2 ||
        !is_count(begin) || !is_count(end) || json_integer_value(begin) > json_integer_value(end))
        return damaged(job, "\"%s\" lacks a proper dtype, shape or data_offsets", name);
    size_t bytes = (size_t)(json_integer_value(end) - json_integer_value(begin));
    tensor.info.bytes = bytes;
    tensor.values = range_part(job->data, (uint64_t)json_integer_value(begin), bytes);
    for (int dtype = 0; dtype < COUNT_OF(dtype_names); dtype++) {
        if (strcmp(tensor.stored_as, dtype_names[dtype]) == 0) {
            tensor.info.dtype = (reel_dtype)dtype;
            tensor.supported = true;
        }
    }
    if (!read_shape(&tensor, sizes))
        return damaged(job, "the shape of \"%s\" does not fit its %zu bytes", name, bytes);
    return LIST_PUSH(job->memory, job->opened->tensors, tensor);
}

static int compare_places(const void *left, const void *right)
{
    const stored_tensor *a = left;
    const stored_tensor *b = right;
    if (a->values.start != b->values.start)
        return a->values.start < b->values.start ? -1 : 1;
    if (a->info.bytes != b->info.bytes)
        return a->info.bytes < b->info.bytes ? -1 : 1;
    return strcmp(a->info.name, b->info.name);
}

/* The tensors must cover the data with no gap or overlap, so together they are no larger. */
static bool index_tensors(const reading *job)
{
    if (job->opened->tensors.count > 1)
        qsort(job->opened->tensors.items, job->opened->tensors.count, sizeof(stored_tensor),
              compare_places);
    uint64_t end = 0;
    FOR_EACH (tensor, job->opened->tensors) {
        if (tensor->values.start != job->data.start + end)
            return damaged(job, "\"%s\" does not start where the tensor before it ends",
                           tensor->info.name);
        end += tensor->info.bytes;
        if (!map_set(&job->opened->by_name, tensor->info.name, strlen(tensor->info.name), tensor))
            return false;
    }
    return end == job->data.bytes ||
           damaged(job, "it has %" PRIu64 " bytes of data, and its header describes %" PRIu64,
                   job->data.bytes, end);
}

static bool read_entries(const reading *job)
{
    const char *name;
    json_t *entry;
    json_object_foreach (job->opened->header, name, entry)
        if (strcmp(name, "__metadata__") != 0 && !add_tensor(job, name, entry))
            return false;
    return index_tensors(job);
}

bool safetensors_open(safetensors *opened, const char *path, arena *memory)
{
    *opened = (safetensors){.by_name = {.memory = memory}};
    reading job = {.opened = opened, .memory = memory};
    const char *kept = arena_string(memory, path);
    return kept && range_open(&opened->file, kept, memory->error) && read_header(&job) &&
           read_entries(&job);
}

void safetensors_close(safetensors *opened)
{
    range_close(&opened->file);
    json_decref(opened->header);
    opened->header = NULL;
}

const stored_tensor *safetensors_find(const safetensors *opened, const char *name)
{
    return map_find(&opened->by_name, name, strlen(name));
}

const char *safetensors_metadata(const safetensors *opened, const char *key)
{
    return json_string_value(json_object_get(json_object_get(opened->header, "__metadata__"), key));
}
