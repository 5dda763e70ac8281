/* The tensors of a model by name, whatever files and formats hold them. */
#pragma once

#include "apps/common/pool.h"
#include "core/map.h"
#include "formats/tensor_files.h"
#include "formats/torch_file.h"

/* Start one as {.memory = pool}. The files stay open as long as the pool. */
typedef struct {
    pool *memory;
    LIST(const stored_tensor *) all;
    map by_name;
} tensor_store;

/* Both give the open file, or NULL on failure. The second takes only the tensors that a file of
 * torch.save has in its dictionary under `key`. */
const tensor_files *store_add_file(tensor_store *store, const char *path);
const torch_file *store_add_torch(tensor_store *store, const char *path, const char *key);

/* A hash of each tensor's name and first values, whatever shards hold them. NULL on failure. */
const char *store_fingerprint(const tensor_store *store);

/* NULL, with no error, if there is none. The parts that wrappers add to a name do not count. */
const stored_tensor *store_find(const tensor_store *store, const char *name);
