/* Values that reel_load has given a variable which has no device memory yet. They stay in the file
 * until it gets some, or as a copy in host memory if they are few. */
#pragma once

#include "core/comb.h"
#include "device/device.h"
#include "formats/tensor_files.h"

/* The files of one load, open for as long as any values wait in them. */
typedef struct {
    arena memory;
    tensor_files contents;
    int users;
} loaded_files;

loaded_files *loaded_files_open(const char *path, error_slot *error); /* with one user */
void loaded_files_release(loaded_files *files);                       /* takes NULL */

typedef struct waiting_values {
    stored_tensor tensor;
    loaded_files *source; /* NULL for a copy */
    char copy[];
} waiting_values;

/* With a NULL `source`, it makes a copy. */
waiting_values *waiting_new(const stored_tensor *tensor, loaded_files *source, error_slot *error);
void waiting_drop(waiting_values **values); /* takes NULL, and leaves it */

/* Memory of the device or the host, for a dense tensor or a rank's part of one. */
typedef struct {
    device *on;
    reel_dtype dtype;
    void *memory;
    comb part;
} tensor_window;

/* A piece_sink's function, for a tensor_window: takes what belongs there of a piece of the whole.
 */
bool window_take(void *window, size_t offset, const void *piece, size_t bytes);

/* These convert on the way, and fail if the file was overwritten. `room` is as for
 * stored_tensor_stream, or NULL to have it allocated. */
bool window_fill(tensor_window to, const stored_tensor *from, void *room);
bool sink_fill(piece_sink to, reel_dtype dtype, const stored_tensor *from, void *room,
               error_slot *error);
