/* A run of bytes in an open file. It is read by offset, so that no file is ever held whole, and a
 * part of one is a range too, so that one archive can be read inside another. */
#pragma once

#include "core/arena.h"
#include "core/comb.h"

typedef struct {
    const char *path; /* for messages */
    int descriptor;
    uint64_t start, bytes;
    int64_t modified; /* when the file was, as it was opened, in nanoseconds */
    const char *copy; /* if set, `start` counts from here, and the file is not needed */
    /* Or it counts in bytes that these stretches of other files make up together. */
    const struct range_stretch *stretches;
    int stretch_count;
} file_range;

typedef struct range_stretch {
    comb part;
    file_range held;
} range_stretch;

/* The whole of a plain file. `path` must outlast it. Closing is harmless after a failure. */
bool range_open(file_range *file, const char *path, error_slot *error);
void range_close(file_range *file);

bool range_holds(file_range range, uint64_t offset, uint64_t bytes);
file_range range_part(file_range range, uint64_t offset, uint64_t bytes); /* which it must hold */

bool range_read(file_range range, uint64_t offset, void *data, size_t bytes, error_slot *error);
/* Fails if the file has been written since it was opened. Replacing it by rename does no harm. */
bool range_check_unchanged(file_range range, error_slot *error);
/* All of it, followed by a zero; NULL on failure. */
void *range_load(file_range range, arena *memory);

/* An unsigned little-endian number of up to 8 bytes. */
uint64_t little_endian(const unsigned char *bytes, size_t width);
