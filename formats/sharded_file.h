/* A checkpoint whose large tensors lie in one file for each rank; docs/checkpoints.md has the
 * format. Its own file lists them, so replacing that one replaces the whole. */
#pragma once

#include "formats/safetensors.h"

#define SHARDS_KEY "reel.parts"
#define SHARDED_VERSION "2"

/* A tensor, of which rank r holds a stretch of part r % part_count under the name `held_as`. Runs
 * of `run` elements go to each part in turn. */
typedef struct {
    const char *name, *held_as;
    reel_shape shape;
    int part_count;
    int64_t run;
} sharded_tensor;

/* One save. Its number keeps its files apart from those of the save before. */
typedef struct {
    const char *path;
    uint64_t number;
    int rank_count;
} sharded_save;

/* These give NULL on failure. The first also makes the folder, and the second, which is the value
 * for SHARDS_KEY, checks that every rank's file is there. */
const char *sharded_prepare_rank_file(sharded_save save, int rank, arena *memory);
const char *sharded_index(sharded_save save, const sharded_tensor *tensors, int count,
                          arena *memory);

/* Removes the ranks' files that lie beside `path`: those of one save, or those of all others. No
 * save has the number 0. */
void sharded_remove(const char *path, uint64_t number, bool others);

typedef struct {
    LIST(safetensors *) rank_files;
    LIST(stored_tensor *) tensors;
} sharded_file;

/* Opens the ranks' files, if `own` lists any. Close it even after a failure. */
bool sharded_open(sharded_file *opened, const safetensors *own, arena *memory);
void sharded_close(sharded_file *opened);
