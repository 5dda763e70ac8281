/* From kernel sources to functions that can be launched: from the disk cache where possible, and
 * otherwise many to a compiler call, on several threads. */
#pragma once

#include "device/device.h"

typedef struct {
    const char *name;
    const char *source; /* may include embedded files */
    size_t shared_bytes;
    bool alone; /* gets a translation unit to itself */
    /* The template of which it is an instance, or NULL. A unit holds one family, and so parses
     * its template once: NVRTC parses on one thread at a time. */
    const char *family;
} kernel_source;

typedef struct kernel_set kernel_set;

/* Gives each source's function, which lasts as long as the set. Safe under error_guard. */
kernel_set *kernels_load(device *on, const kernel_source *sources, int count,
                         device_function **functions);
void kernels_free(kernel_set *set); /* takes NULL; the kernels must have finished */

/* Only fills the cache, so the device may be one from gpu_open_compiler. */
bool kernels_compile(device *on, const kernel_source *sources, int count);

/* Whether kernels_load would need no compiler. */
bool kernels_are_cached(device *on, const kernel_source *sources, int count);

/* One translation unit as the device's `load` takes it. */
typedef struct {
    const void *data;
    size_t bytes;
} kernel_binary;
typedef LIST(kernel_binary) binary_list;

/* Appends binaries that hold these kernels and no others, and gives the number of each source's.
 * The device may be one that only builds. Not under error_guard. */
bool kernels_export(device *on, const kernel_source *sources, int count, arena *memory,
                    binary_list *binaries, int *binary_numbers);

/* For a device's `build`: sets the error from the first lines of a compiler's log that matter. */
bool kernels_refused(error_slot *error, const char *compiler, const char *log);
