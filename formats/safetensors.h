/* The safetensors format: a little-endian u64, that many bytes of JSON, then the tensors' data. */
#pragma once

#include "core/map.h"
#include "formats/atomic_file.h"
#include "formats/stored_tensor.h"

#include <reel/file.h>

enum { SAFETENSORS_MAX_HEADER = 100000000 }; /* in bytes; the format's own limit */

const char *safetensors_dtype(reel_dtype dtype);

typedef struct {
    file_range file;
    struct json_t *header;       /* owns the names */
    LIST(stored_tensor) tensors; /* by offset */
    map by_name;
} safetensors;

/* Reads and checks the header. Close the file even after a failure; a zeroed one may be closed. */
bool safetensors_open(safetensors *opened, const char *path, arena *memory);
void safetensors_close(safetensors *opened);

/* Both give NULL, with no error, for a name that the file lacks. */
const stored_tensor *safetensors_find(const safetensors *opened, const char *name);
const char *safetensors_metadata(const safetensors *opened, const char *key);

typedef struct {
    const reel_tensor_info *tensors; /* in the order in which their values will be written */
    int tensor_count;
    const reel_metadata *metadata; /* a later entry replaces an earlier one of the same key */
    int metadata_count;
} safetensors_header;

/* Starts a file with its header. The caller writes each tensor's values, and ends the file. */
bool safetensors_begin(atomic_file *file, const char *path, const safetensors_header *header,
                       arena *memory);
