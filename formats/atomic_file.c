/* A file that appears whole or not at all: it is written aside, flushed, and renamed. Where the
 * file system allows, it has no name until it is whole, so that a kill leaves nothing behind. */
#include "formats/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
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
    *file = (atomic_file){.error = memory->error, .path = path};
    if (!choose_names(file, memory))
        return false;
    struct stat old;
    bool replaces = stat(file->target, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return error_set(file->error, REEL_FILE_ERROR, "cannot write %s: it is not a plain file",
                         path);
    int descriptor = -1;
    if (access("/proc/self/fd", X_OK) == 0)
        descriptor = open(file->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        file->named = true;
    }
    if (descriptor < 0)
        return fail(file, errno);
    if (replaces)
        fchmod(descriptor, old.st_mode & ACCESSPERMS);
    file->stream = fdopen(descriptor, "wb");
    if (file->stream)
        return true;
    close(descriptor);
    unlink(file->temporary);
    return error_out_of_memory(file->error);
}

bool atomic_file_write(atomic_file *file, const void *data, size_t bytes)
{
    return bytes == 0 || fwrite(data, 1, bytes, file->stream) == bytes || fail(file, errno);
}

static bool give_name(atomic_file *file)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fileno(file->stream));
    file->named = linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
    return file->named;
}

static bool flush_file(const atomic_file *file)
{
    return fflush(file->stream) == 0 && !ferror(file->stream) &&
           (file->expendable || fsync(fileno(file->stream)) == 0);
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
    if (!file->stream)
        return error_ok(file->error);
    if (error_ok(file->error) && !(flush_file(file) && (file->named || give_name(file))))
        fail(file, errno);
    if (fclose(file->stream) != 0)
        fail(file, errno);
    file->stream = NULL;
    if (error_ok(file->error) && rename(file->temporary, file->target) != 0)
        fail(file, errno);
    if (error_ok(file->error) && !file->expendable)
        flush_folder(file->folder);
    if (!error_ok(file->error) && file->named)
        unlink(file->temporary);
    return error_ok(file->error);
}

bool atomic_file_replace(const char *path, const void *data, size_t bytes, arena *memory)
{
    atomic_file file;
    if (atomic_file_begin(&file, path, memory))
        atomic_file_write(&file, data, bytes);
    return atomic_file_end(&file);
}
