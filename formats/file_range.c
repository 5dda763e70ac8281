/* Reads parts of files by their offsets. */
#include "formats/file_range.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool unreadable(const char *path, int cause, error_slot *error)
{
    return error_set(error, REEL_FILE_ERROR, "cannot read %s: %s", path, strerror(cause));
}

static int64_t modified_at(const struct stat *status)
{
    return (int64_t)((uint64_t)status->st_mtim.tv_sec * 1000000000 + status->st_mtim.tv_nsec);
}

bool range_open(file_range *file, const char *path, error_slot *error)
{
    struct stat status = {0};
    *file = (file_range){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    int cause = 0;
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        cause = errno;
    else if (!S_ISREG(status.st_mode))
        cause = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    else
        file->bytes = (uint64_t)status.st_size;
    file->modified = modified_at(&status);
    if (cause)
        range_close(file);
    return !cause || unreadable(path, cause, error);
}

void range_close(file_range *file)
{
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

bool range_holds(file_range range, uint64_t offset, uint64_t bytes)
{
    return offset <= range.bytes && bytes <= range.bytes - offset;
}

file_range range_part(file_range range, uint64_t offset, uint64_t bytes)
{
    range.start += offset;
    range.bytes = bytes;
    return range;
}

static bool ends_early(file_range range, uint64_t offset, error_slot *error)
{
    return error_set(error, REEL_FILE_ERROR, "cannot read %s: it ends after %" PRIu64 " bytes",
                     range.path, range.start + offset);
}

static bool read_stretch(const range_stretch *from, uint64_t offset, char *data, size_t bytes,
                         error_slot *error)
{
    uint64_t begin = comb_held_before(from->part, offset);
    size_t count = comb_held_before(from->part, offset + bytes) - begin;
    if (count == 0)
        return true;
    void *packed = malloc(count);
    bool read =
        packed ? range_read(from->held, begin, packed, count, error) : error_out_of_memory(error);
    if (read)
        comb_unpack(from->part, offset, bytes, packed, data);
    free(packed);
    return read;
}

bool range_read(file_range range, uint64_t offset, void *data, size_t bytes, error_slot *error)
{
    if (!range_holds(range, offset, bytes))
        return ends_early(range, range.bytes, error);
    for (int i = 0; i < range.stretch_count; i++)
        if (!read_stretch(&range.stretches[i], range.start + offset, data, bytes, error))
            return false;
    if (range.copy)
        memcpy(data, range.copy + range.start + offset, bytes);
    for (size_t done = 0; !range.copy && !range.stretches && done < bytes;) {
        ssize_t count = pread(range.descriptor, (char *)data + done, bytes - done,
                              (off_t)(range.start + offset + done));
        if (count == 0)
            return ends_early(range, offset + done, error);
        if (count < 0 && errno != EINTR)
            return unreadable(range.path, errno, error);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool range_check_unchanged(file_range range, error_slot *error)
{
    struct stat status;
    for (int i = 0; i < range.stretch_count; i++)
        if (!range_check_unchanged(range.stretches[i].held, error))
            return false;
    if (range.copy || range.stretches)
        return true;
    if (fstat(range.descriptor, &status) != 0)
        return unreadable(range.path, errno, error);
    return modified_at(&status) == range.modified ||
           error_set(error, REEL_FILE_ERROR,
                     "%s was overwritten while it was still being read; load it again", range.path);
}

void *range_load(file_range range, arena *memory)
{
    void *data = arena_array(memory, range.bytes + 1, 1);
    return data && range_read(range, 0, data, range.bytes, memory->error) ? data : NULL;
}

uint64_t little_endian(const unsigned char *bytes, size_t width)
{
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number |= (uint64_t)bytes[i] << (8 * i);
    return number;
}
