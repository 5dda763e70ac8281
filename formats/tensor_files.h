/* A model's tensors by name, whatever files hold them: safetensors, what torch.save writes, an
 * index of shards of either kind, or a folder with one of those. A file's content decides which. */
#pragma once

#include "formats/safetensors.h"

typedef struct {
    LIST(struct tensor_file *) files;
    LIST(stored_tensor *) tensors; /* in the order of the file, or of the index */
    map by_name;
} tensor_files;

/* Reads and checks all that describes the tensors, and none of their values. In a file of
 * torch.save, the keys of nested dictionaries are joined by dots, and what is no tensor is left
 * out. Close it even after a failure; a zeroed one may be closed. */
bool tensor_files_open(tensor_files *opened, const char *path, arena *memory);
void tensor_files_close(tensor_files *opened);

/* Both give NULL, with no error, for a name that is not there. Only safetensors has metadata. */
const stored_tensor *tensor_files_find(const tensor_files *opened, const char *name);
const char *tensor_files_metadata(const tensor_files *opened, const char *key);
