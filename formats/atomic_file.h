/* A file that appears whole or not at all. */
#pragma once

#include "core/arena.h"

#include <stdio.h>

typedef struct {
    error_slot *error;
    const char *path;            /* as the user gave it */
    const char *target, *folder; /* with a symbolic link followed */
    const char *temporary;
    bool named;      /* whether `temporary` exists yet */
    FILE *stream;    /* may be printed to; a failure shows when the file is ended */
    bool expendable; /* set this for a file that is not worth waiting for the disk */
} atomic_file;

/* If this succeeds, atomic_file_end must follow. Failures go to the arena's error slot. */
bool atomic_file_begin(atomic_file *file, const char *path, arena *memory);
bool atomic_file_write(atomic_file *file, const void *data, size_t bytes);

/* Puts the file in place if there is no error, and otherwise discards it. Ending a file twice,
 * or one that did not begin, does nothing. */
bool atomic_file_end(atomic_file *file);

/* All three at once. */
bool atomic_file_replace(const char *path, const void *data, size_t bytes, arena *memory);
