/* Reading safetensors files. Nothing in a header is trusted until it has been checked here. */
#include "runtime/checkpoint/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are stored little-endian");

static const char *const dtype_names[] = {
    [REEL_F32] = "F32", [REEL_F64] = "F64", [REEL_BF16] = "BF16", [REEL_F16] = "F16",
    [REEL_I32] = "I32", [REEL_I64] = "I64", [REEL_BOOL] = "BOOL",
};

const char *safetensors_dtype(reel_dtype dtype)
{
    return dtype_names[dtype];
}

PRINTF_LIKE(2, 3) static bool damaged(const reel_file *file, const char *format, ...)
{
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return error_set(file->memory.error, REEL_FILE_ERROR, "%s is not a whole safetensors file: %s",
                     file->path, reason);
}

static bool unreadable(const reel_file *file, int cause)
{
    return error_set(file->memory.error, REEL_FILE_ERROR, "cannot read %s: %s", file->path,
                     strerror(cause));
}

static bool read_at(const reel_file *file, uint64_t offset, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count =
            pread(file->descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (count == 0)
            return damaged(file, "it ends after %" PRIu64 " bytes", offset + done);
        if (count < 0 && errno != EINTR)
            return unreadable(file, errno);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static bool parse_header(reel_file *file, const char *header, size_t bytes)
{
    json_error_t problem;
    errno = 0;
    file->header = json_loadb(header, bytes, JSON_REJECT_DUPLICATES, &problem);
    /* jansson goes on after some failed allocations, with a piece of a name missing. But malloc may
     * set errno and still succeed, so a second reading decides. */
    if (errno == ENOMEM) {
        json_t *again = json_loadb(header, bytes, JSON_REJECT_DUPLICATES, NULL);
        bool same = json_equal(file->header, again);
        json_decref(again);
        if (!same)
            return error_out_of_memory(file->memory.error);
    }
    if (!file->header)
        return damaged(file, "its header is not JSON (%s)", problem.text);
    return json_is_object(file->header) || damaged(file, "its header is not a JSON object");
}

static bool read_header(reel_file *file)
{
    struct stat status;
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return unreadable(file, errno);
    if (!S_ISREG(status.st_mode))
        return unreadable(file, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
    uint64_t bytes = 0;
    if (!read_at(file, 0, &bytes, sizeof bytes))
        return false;
    if (bytes > MAX_HEADER_BYTES)
        return damaged(file, "its header claims %" PRIu64 " bytes, and the most is %d", bytes,
                       MAX_HEADER_BYTES);
    file->data_start = sizeof bytes + bytes;
    if (file->data_start > (uint64_t)status.st_size)
        return damaged(file, "it ends inside its header");
    file->data_bytes = (uint64_t)status.st_size - file->data_start;
    char *header = malloc(bytes + 1);
    bool parsed =
        header ? read_at(file, sizeof bytes, header, bytes) && parse_header(file, header, bytes)
               : error_out_of_memory(file->memory.error);
    free(header);
    return parsed;
}

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

/* Whether the sizes are counts, and for a supported tensor fill its bytes exactly. */
static bool read_shape(file_tensor *tensor, const json_t *sizes)
{
    uint64_t bytes = dtype_bytes(tensor->info.dtype);
    uint64_t extent = bytes; /* without the empty axes, so that no product of sizes overflows */
    tensor->supported &= json_array_size(sizes) <= REEL_MAX_RANK;
    for (size_t axis = 0; axis < json_array_size(sizes); axis++) {
        if (!is_count(json_array_get(sizes, axis)))
            return false;
        int64_t length = json_integer_value(json_array_get(sizes, axis));
        if (!tensor->supported)
            continue;
        if (__builtin_mul_overflow(extent, length ? length : 1, &extent) || extent > INT64_MAX)
            return false;
        bytes *= (uint64_t)length;
        tensor->info.shape.sizes[tensor->info.shape.rank++] = length;
    }
    return !tensor->supported || bytes == tensor->info.bytes;
}

static bool add_tensor(reel_file *file, const char *name, const json_t *entry)
{
    const json_t *sizes = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0);
    const json_t *end = json_array_get(offsets, 1);
    file_tensor tensor = {.info.name = name,
                          .stored_as = json_string_value(json_object_get(entry, "dtype"))};
    if (!tensor.stored_as || !json_is_array(sizes) || json_array_size(offsets) != 2 ||
        !is_count(begin) || !is_count(end) || json_integer_value(begin) > json_integer_value(end))
        return damaged(file, "\"%s\" lacks a proper dtype, shape or data_offsets", name);
    tensor.offset = (uint64_t)json_integer_value(begin);
    tensor.info.bytes = (size_t)(json_integer_value(end) - json_integer_value(begin));
    for (int dtype = 0; dtype < COUNT_OF(dtype_names); dtype++) {
        if (strcmp(tensor.stored_as, dtype_names[dtype]) == 0) {
            tensor.info.dtype = (reel_dtype)dtype;
            tensor.supported = true;
        }
    }
    if (!read_shape(&tensor, sizes))
        return damaged(file, "the shape of \"%s\" does not fit its %zu bytes", name,
                       tensor.info.bytes);
    return LIST_PUSH(&file->memory, file->tensors, tensor);
}

static int compare_places(const void *left, const void *right)
{
    const file_tensor *a = left;
    const file_tensor *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->info.bytes != b->info.bytes)
        return a->info.bytes < b->info.bytes ? -1 : 1;
    return strcmp(a->info.name, b->info.name);
}

/* The tensors must cover the data with no gap or overlap, so together they are no larger. */
static bool index_tensors(reel_file *file)
{
    if (file->tensors.count > 1)
        qsort(file->tensors.items, file->tensors.count, sizeof(file_tensor), compare_places);
    uint64_t end = 0;
    FOR_EACH (tensor, file->tensors) {
        if (tensor->offset != end)
            return damaged(file, "\"%s\" does not start where the tensor before it ends",
                           tensor->info.name);
        end += tensor->info.bytes;
        if (!map_set(&file->by_name, tensor->info.name, strlen(tensor->info.name), tensor))
            return false;
    }
    return end == file->data_bytes ||
           damaged(file, "it has %" PRIu64 " bytes of data, and its header describes %" PRIu64,
                   file->data_bytes, end);
}

static bool read_entries(reel_file *file)
{
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry)
        if (strcmp(name, "__metadata__") != 0 && !add_tensor(file, name, entry))
            return false;
    return index_tensors(file);
}

reel_file *reel_file_open(reel_context *ctx, const char *path)
{
    if (!context_ok(ctx))
        return NULL;
    reel_file *file = path ? calloc(1, sizeof *file) : NULL;
    if (!file) {
        if (!path)
            error_set(&ctx->error, REEL_INVALID, "the path of the file is NULL");
        error_out_of_memory(&ctx->error);
        return NULL;
    }
    *file = (reel_file){.context = ctx,
                        .memory = {.error = &ctx->error},
                        .descriptor = -1,
                        .by_name = {.memory = &file->memory}};
    file->path = arena_string(&file->memory, path);
    if (file->path && read_header(file) && read_entries(file) &&
        context_adopt(ctx, OWNED_FILE, file))
        return file;
    reel_file_close(file);
    return NULL;
}

void reel_file_close(reel_file *file)
{
    if (!file)
        return;
    context_disown(file->context, file);
    if (file->descriptor >= 0)
        close(file->descriptor);
    json_decref(file->header);
    arena_release(&file->memory);
    free(file);
}

const char *reel_file_metadata(const reel_file *file, const char *key)
{
    if (!file || !key)
        return NULL;
    return json_string_value(json_object_get(json_object_get(file->header, "__metadata__"), key));
}

int reel_file_tensor_count(const reel_file *file)
{
    return file ? file->tensors.count : 0;
}

const char *reel_file_tensor_name(const reel_file *file, int index)
{
    bool there = index >= 0 && index < reel_file_tensor_count(file);
    return there ? file->tensors.items[index].info.name : NULL;
}

const file_tensor *file_find(const reel_file *file, const char *name)
{
    return file && name ? map_find(&file->by_name, name, strlen(name)) : NULL;
}

bool reel_file_has_tensor(const reel_file *file, const char *name)
{
    return file_find(file, name) != NULL;
}

static const file_tensor *find_usable(reel_file *file, const char *name)
{
    if (!file || !context_ok(file->context))
        return NULL;
    const file_tensor *found = file_find(file, name);
    if (!found)
        error_set(file->memory.error, REEL_INVALID, "%s has no tensor \"%s\"", file->path,
                  name ? name : "(NULL)");
    else if (!found->supported)
        error_set(file->memory.error, REEL_UNSUPPORTED,
                  "\"%s\" in %s has a dtype that reel lacks, or more than %d axes: it is %s", name,
                  file->path, REEL_MAX_RANK, found->stored_as);
    return context_ok(file->context) ? found : NULL;
}

reel_status reel_file_describe(reel_file *file, const char *name, reel_tensor_info *info)
{
    const file_tensor *found = find_usable(file, name);
    if (info)
        *info = found ? found->info : (reel_tensor_info){0};
    return file ? reel_error_status(file->context) : REEL_INVALID;
}

bool file_read_tensor(reel_file *file, const file_tensor *tensor, void *data)
{
    if (!read_at(file, file->data_start + tensor->offset, data, tensor->info.bytes))
        return false;
    /* Kernels take a bool to be 0 or 1. */
    for (size_t i = 0; tensor->info.dtype == REEL_BOOL && i < tensor->info.bytes; i++)
        ((uint8_t *)data)[i] = ((uint8_t *)data)[i] != 0;
    return true;
}

reel_status reel_file_read(reel_file *file, const char *name, void *data, size_t bytes)
{
    const file_tensor *found = find_usable(file, name);
    if (found && check_buffer(file->memory.error, "reel_file_read", &found->info, data, bytes))
        file_read_tensor(file, found, data);
    return file ? reel_error_status(file->context) : REEL_INVALID;
}
