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

static bool take_into_window(void *user, size_t offset, const void *piece, size_t bytes)
{
    const tensor_window *to = user;
    size_t begin = offset > to->first ? offset : to->first;
    size_t end = offset + bytes < to->first + to->bytes ? offset + bytes : to->first + to->bytes;
    return begin >= end ||
           to->on->does->copy(to->on, (char *)to->memory + (begin - to->first),
                              (const char *)piece + (begin - offset), end - begin, to->on->stream);
}

bool window_fill(tensor_window to, const stored_tensor *from, void *room)
{
    return sink_fill((piece_sink){take_into_window, &to}, to.dtype, from, room, to.on->error);
}
