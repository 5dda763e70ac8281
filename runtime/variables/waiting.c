/* Keeps loaded values until they are needed, and moves them a piece at a time. */
#include "runtime/variables/waiting.h"

#include <stdlib.h>

loaded_files *loaded_files_open(const char *path, error_slot *error)
{
    loaded_files *files = malloc(sizeof *files);
    if (!files) {
        error_out_of_memory(error);
        return NULL;
    }
    *files = (loaded_files){.memory = {.error = error}, .users = 1};
    if (tensor_files_open(&files->contents, path, &files->memory))
        return files;
    loaded_files_release(files);
    return NULL;
}

void loaded_files_release(loaded_files *files)
{
    if (!files || --files->users > 0)
        return;
    tensor_files_close(&files->contents);
    arena_release(&files->memory);
    free(files);
}

waiting_values *waiting_new(const stored_tensor *tensor, loaded_files *source, error_slot *error)
{
    size_t copied = source ? 0 : tensor->values.bytes;
    waiting_values *made = malloc(sizeof *made + copied);
    if (!made) {
        error_out_of_memory(error);
        return NULL;
    }
    *made = (waiting_values){*tensor, source};
    if (source) {
        source->users++;
        return made;
    }
    made->tensor.info.name = made->tensor.stored_as = NULL;
    made->tensor.values =
        (file_range){.path = "", .descriptor = -1, .bytes = copied, .copy = made->copy};
    if (!range_read(tensor->values, 0, made->copy, copied, error))
        waiting_drop(&made);
    return made;
}

void waiting_drop(waiting_values **values)
{
    if (*values)
        loaded_files_release((*values)->source);
    free(*values);
    *values = NULL;
}

bool sink_fill(piece_sink to, reel_dtype dtype, const stored_tensor *from, void *room,
               error_slot *error)
{
    void *own = room ? NULL : malloc(stored_tensor_room(from));
    bool filled = room || own
                      ? range_check_unchanged(from->values, error) &&
                            stored_tensor_stream(from, dtype, room ? room : own, to, error) &&
                            range_check_unchanged(from->values, error)
                      : error_out_of_memory(error);
    free(own);
    return filled;
}

bool window_take(void *window, size_t offset, const void *piece, size_t bytes)
{
    const tensor_window *to = window;
    device *on = to->on;
    size_t begin = comb_held_before(to->part, offset);
    size_t count = comb_held_before(to->part, offset + bytes) - begin;
    if (count == 0)
        return true;
    char *place = (char *)to->memory + begin;
    if (!to->part.tooth)
        return on->does->copy(on, place,
                              (const char *)piece + (comb_place(to->part, begin) - offset), count,
                              on->stream);
    void *packed = malloc(count);
    if (!packed)
        return error_out_of_memory(on->error);
    comb_pack(to->part, offset, bytes, piece, packed);
    bool taken = on->does->copy(on, place, packed, count, on->stream);
    free(packed);
    return taken;
}

/* A window that is given only what lies from the tensor's byte `skipped` on. */
typedef struct {
    tensor_window window;
    size_t skipped;
} late_window;

static bool take_late(void *user, size_t offset, const void *piece, size_t bytes)
{
    late_window *to = user;
    return window_take(&to->window, to->skipped + offset, piece, bytes);
}

bool window_fill(tensor_window to, const stored_tensor *from, void *room)
{
    size_t element = dtype_bytes(to.dtype), first = comb_place(to.part, 0);
    late_window late = {to, first};
    stored_tensor wanted = *from;
    if (!stored_tensor_stretch(&wanted, (int64_t)(first / element),
                               (int64_t)((comb_end(to.part) - first) / element)))
        late.skipped = 0;
    return sink_fill((piece_sink){take_late, &late}, to.dtype, &wanted, room, to.on->error);
}
