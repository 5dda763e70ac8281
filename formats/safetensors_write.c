/* Writing the header of a safetensors file. */
#include "formats/safetensors.h"

#include "core/text.h"

#include <errno.h>
#include <jansson.h>

typedef struct {
    const char *path;
    error_slot *error;
    json_t *root;
} writing;

/* Takes `value`. jansson fails alike for want of memory and for text that is not UTF-8. */
static bool put(const writing *job, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return true;
    if (errno == ENOMEM)
        return error_out_of_memory(job->error);
    return error_set(job->error, REEL_INVALID,
                     "cannot write %s: names and metadata must be UTF-8, and \"%s\" is not",
                     job->path, key);
}

static bool add_metadata(const writing *job, const safetensors_header *header)
{
    json_t *metadata = json_object();
    /* transformers refuses a file whose metadata names no format. */
    bool added = put(job, job->root, "__metadata__", metadata) &&
                 put(job, metadata, "format", json_string("pt"));
    for (int i = 0; added && i < header->metadata_count; i++)
        added = put(job, metadata, header->metadata[i].key, json_string(header->metadata[i].value));
    return added;
}

static bool add_entry(const writing *job, const reel_tensor_info *tensor, json_int_t begin)
{
    if (json_object_get(job->root, tensor->name))
        return error_set(job->error, REEL_INVALID,
                         "cannot write %s: safetensors cannot hold a tensor named \"%s\"",
                         job->path, tensor->name);
    json_t *entry = json_pack("{s:s, s:[], s:[II]}", "dtype", safetensors_dtype(tensor->dtype),
                              "shape", "data_offsets", begin, begin + (json_int_t)tensor->bytes);
    if (!put(job, job->root, tensor->name, entry))
        return false;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (json_array_append_new(json_object_get(entry, "shape"),
                                  json_integer(tensor->shape.sizes[axis])) != 0)
            return error_out_of_memory(job->error);
    return true;
}

static int append_json(const char *data, size_t length, void *out)
{
    text_append(out, data, length);
    return 0;
}

static bool spell_header(const writing *job, const safetensors_header *header, text *out)
{
    if (!add_metadata(job, header))
        return false;
    json_int_t offset = 0;
    for (int i = 0; i < header->tensor_count; i++) {
        if (!add_entry(job, &header->tensors[i], offset))
            return false;
        offset += (json_int_t)header->tensors[i].bytes;
    }
    if (json_dump_callback(job->root, append_json, out, JSON_COMPACT) != 0)
        return error_out_of_memory(job->error);
    text_printf(out, "%*s", (int)(-out->length % 8), "");
    if (out->length > SAFETENSORS_MAX_HEADER)
        return error_set(job->error, REEL_INVALID,
                         "cannot write %s: the header takes %zu bytes, and the most is %d",
                         job->path, out->length, SAFETENSORS_MAX_HEADER);
    return error_ok(job->error);
}

bool safetensors_begin(atomic_file *file, const char *path, const safetensors_header *header,
                       arena *memory)
{
    *file = (atomic_file){.error = memory->error};
    errno = 0;
    writing job = {path, memory->error, json_object()};
    text spelt = {.memory = memory};
    bool whole = spell_header(&job, header, &spelt);
    json_decref(job.root);
    uint64_t bytes = spelt.length;
    return whole && atomic_file_begin(file, path, memory) &&
           atomic_file_write(file, &bytes, sizeof bytes) &&
           atomic_file_write(file, spelt.data, spelt.length);
}
