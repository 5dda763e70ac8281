/* The safetensors format: a little-endian u64, that many bytes of JSON, then the tensors' data. */
#ifndef REEL_RUNTIME_CHECKPOINT_SAFETENSORS_H
#define REEL_RUNTIME_CHECKPOINT_SAFETENSORS_H

#include "runtime/context/context.h"

#include <jansson.h>
#include <reel/file.h>

enum { MAX_HEADER_BYTES = 100000000 }; /* the format's own limit */

typedef struct {
    reel_tensor_info info;
    const char *stored_as; /* the header's name for its dtype */
    bool supported;        /* whether reel has that dtype, and so many axes */
    uint64_t offset;       /* from the start of the data */
} file_tensor;

struct reel_file {
    reel_context *context;
    arena memory;
    const char *path;
    int descriptor;
    json_t *header; /* owns the names */
    uint64_t data_start, data_bytes;
    LIST(file_tensor) tensors; /* by offset */
    map by_name;
};

const char *safetensors_dtype(reel_dtype dtype);

const file_tensor *file_find(const reel_file *file, const char *name);
bool file_read_tensor(reel_file *file, const file_tensor *tensor, void *data);

#endif
