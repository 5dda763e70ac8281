/* Whole-file reads and writes, and private folders for scratch files. */
#pragma once

#include <limits.h>

#include "core/text.h"

/* These leave the cause of a failure in errno. `folder` is a descriptor, or AT_FDCWD. */
bool file_read_rest(int file, text *out);
bool file_read(int folder, const char *name, text *out);
bool file_write_all(int file, const void *data, size_t bytes);
bool file_create(int folder, const char *name, const void *data, size_t bytes);

/* A new folder that only this user can enter, on a file system that allows running code. */
typedef struct {
    char path[PATH_MAX - 64];
    int descriptor;
} scratch_folder;

typedef struct {
    char text[PATH_MAX];
} scratch_path;

bool scratch_open(scratch_folder *out, error_slot *error);
scratch_path scratch_file(const scratch_folder *folder, const char *name);
void scratch_remove(scratch_folder *folder); /* with its files */

/* Removes the folders that this user's killed processes left behind. */
void scratch_sweep(void);
