/* Checkpoints: variables as safetensors files. A file that is missing, damaged, from a newer reel
 * or cannot be written is REEL_FILE_ERROR; one that does not fit the variables is REEL_INVALID. */
#ifndef REEL_FILE_H
#define REEL_FILE_H

#include <reel/context.h>

REEL_BEGIN_API

typedef struct {
    const char *key, *value; /* UTF-8; keys that start with "reel." are reserved */
} reel_metadata;

typedef struct {
    const char *only;     /* a glob over the variables' names; default: all */
    bool allow_missing;   /* loading: a parameter that the file lacks keeps its value */
    bool parameters_only; /* leaves out all state: moments, counters and running statistics */
    const reel_metadata *metadata; /* saving: text to keep in the file's header */
    int metadata_count;
    /* Names in the file that begin with the first, such as "module.", stand for the variables whose
     * names begin with the second instead. All other names, on both sides, are left alone. */
    const char *file_prefix, *variable_prefix;
    /* Saving: each rank writes its own parts of sharded variables, into the folder PATH.parts. */
    bool sharded;
    uint64_t reserved[5];
} reel_file_options;

/* Waits, then writes the variables, optimizer and random state included. The file appears whole or
 * not at all, and an earlier one at `path` survives any failure. With several ranks all call it,
 * and rank 0 writes, unless `sharded` is set. */
reel_status reel_save(reel_context *ctx, const char *path, const reel_file_options *options);

/* Sets variables from a file, before or after recording; compiled steps stay valid. `path` is a
 * safetensors file, a file of torch.save, an index of shards, or a model's folder. Shapes must
 * match, and floats are converted. A parameter that the file lacks is an error unless allowed:
 * here, or in reel_compile if it is declared later. A bad file changes nothing.
 *
 * Large tensors that no tape has declared yet are read when they are first used. Until then the
 * file may be deleted or replaced, as by reel_save, but writing into it makes that use fail. */
reel_status reel_load(reel_context *ctx, const char *path, const reel_file_options *options);

/* Any file that reel_load takes, open for looking at without touching any variable. */
typedef struct reel_file reel_file;

/* Reads and checks the header. The context owns the file, and the file owns the strings that it
 * gives. NULL on failure; closing NULL is fine. */
reel_file *reel_file_open(reel_context *ctx, const char *path);
void reel_file_close(reel_file *file);

/* NULL, with no error, if the header has no such key. */
const char *reel_file_metadata(const reel_file *file, const char *key);

/* The tensors in file order. The name is NULL, with no error, past the end. */
int reel_file_tensor_count(const reel_file *file);
const char *reel_file_tensor_name(const reel_file *file, int index);
bool reel_file_has_tensor(const reel_file *file, const char *name);

/* Both fail with REEL_INVALID if there is no such tensor, and with REEL_UNSUPPORTED if reel lacks
 * its dtype. `data` is host memory, and `bytes` must match. */
reel_status reel_file_describe(reel_file *file, const char *name, reel_tensor_info *info);
reel_status reel_file_read(reel_file *file, const char *name, void *data, size_t bytes);

REEL_END_API

#endif
