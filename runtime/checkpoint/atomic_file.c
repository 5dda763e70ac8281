/* A file that appears whole or not at all: it is written aside, flushed, and renamed. Where the
 * file system allows, it has no name until it is whole, so that a kill leaves nothing behind. */
#include "runtime/checkpoint/atomic_file.h"

#include "device/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail(const atomic_file *file, int cause)
{
    return error_set(file->error, REEL_FILE_ERROR, "cannot write %s: %s", file->path,
                     strerror(cause));
}

static bool choose_names(atomic_file *file, arena *memory)
{
    char resolved[PATH_MAX];
    unsigned long long unique = 0;
    if (getrandom(&unique, sizeof unique, GRND_NONBLOCK) != sizeof unique)
        unique = (uintptr_t)file;
    file->target = arena_string(memory, realpath(file->path, resolved) ? resolved : file->path);
    char *copy = file->target ? arena_string(memory, file->target) : NULL;
    if (!copy)
        return false;
    file->folder = dirname(copy);
    file->temporary = arena_printf(memory, "%s/.reel-%d-%llx", file->folder, getpid(), unique);
    return file->temporary != NULL;
}

bool atomic_file_begin(atomic_file *file, const char *path, arena *memory)
{
    *file = (atomic_file){.error = memory->error, .path = path, .descriptor = -1};
    if (!choose_names(file, memory))
        return false;
    struct stat old;
    bool replaces = stat(file->target, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return error_set(file->error, REEL_FILE_ERROR, "cannot write %s: it is not a plain file",
                         path);
    if (access("/proc/self/fd", X_OK) == 0)
        file->descriptor = open(file->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file->descriptor < 0) {
        file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        file->named = true;
    }
    if (file->descriptor < 0)
        return fail(file, errno);
    if (replaces)
        fchmod(file->descriptor, old.st_mode & ACCESSPERMS);
    return true;
}

bool atomic_file_write(atomic_file *file, const void *data, size_t bytes)
{
    return file_write_all(file->descriptor, data, bytes) || fail(file, errno);
}

static bool give_name(atomic_file *file)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    file->named = linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
    return file->named;
}

/* So that the rename outlasts a power cut. Not every file system can. */
static void flush_folder(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    fsync(folder);
    close(folder);
}

bool atomic_file_end(atomic_file *file)
{
    if (error_ok(file->error) &&
        (fsync(file->descriptor) != 0 || !(file->named || give_name(file))))
        fail(file, errno);
    if (close(file->descriptor) != 0)
        fail(file, errno);
    if (error_ok(file->error) && rename(file->temporary, file->target) != 0)
        fail(file, errno);
    if (error_ok(file->error))
        flush_folder(file->folder);
    else if (file->named)
        unlink(file->temporary);
    return error_ok(file->error);
}
