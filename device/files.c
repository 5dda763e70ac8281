/* Plain file operations that survive interrupts and short counts. */
#include "device/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "core/map.h"

#define SCRATCH_STEM "reel-scratch-"

enum { ROOM_NEEDED = 8 << 20, A_DAY = 24 * 60 * 60, MOST_ATTEMPTS = 8 };

bool file_read_rest(int file, text *out)
{
    char chunk[1 << 14];
    for (;;) {
        ssize_t count = read(file, chunk, sizeof chunk);
        if (count == 0)
            return error_ok(out->memory->error);
        if (count > 0)
            text_append(out, chunk, (size_t)count);
        else if (errno != EINTR)
            return false;
    }
}

bool file_read(int folder, const char *name, text *out)
{
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool whole = file_read_rest(file, out);
    close(file);
    return whole;
}

bool file_write_all(int file, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(file, (const char *)data + done, bytes - done);
        if (count < 0 && errno != EINTR)
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool file_create(int folder, const char *name, const void *data, size_t bytes)
{
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    bool whole = file_write_all(file, data, bytes);
    return close(file) == 0 && whole;
}

typedef struct {
    char text[32];
} scratch_stem;

/* On a shared file system, a lock may not be seen from another host. */
static scratch_stem stem_of_this_host(void)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    scratch_stem stem;
    (void)snprintf(stem.text, sizeof stem.text, SCRATCH_STEM "%08x-",
                   (unsigned)hash_bytes(0, host, strlen(host)));
    return stem;
}

/* A folder is locked while it is in use. A sweep may take a new one before its maker has the lock.
 */
static bool make_locked_folder(scratch_folder *out, const char *parent)
{
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        int length =
            snprintf(out->path, sizeof out->path, "%s/%sXXXXXX", parent, stem_of_this_host().text);
        if (length >= (int)sizeof out->path || !mkdtemp(out->path))
            return false;
        out->descriptor = open(out->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (out->descriptor < 0) {
            rmdir(out->path);
            continue;
        }
        bool taken = flock(out->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!taken && access(out->path, F_OK) == 0)
            return true;
        close(out->descriptor);
    }
    return false;
}

/* Calls `use` with each folder that could hold scratch folders, until it returns true. */
static bool in_first_parent(bool (*use)(scratch_folder *out, const char *parent),
                            scratch_folder *out)
{
    const char *parents[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm", getenv("HOME")};
    for (int i = 0; i < COUNT_OF(parents); i++) {
        struct statvfs system;
        if (parents[i] && parents[i][0] == '/' && statvfs(parents[i], &system) == 0 &&
            !(system.f_flag & ST_NOEXEC) &&
            (system.f_blocks == 0 || system.f_bavail * system.f_frsize >= ROOM_NEEDED) &&
            use(out, parents[i]))
            return true;
    }
    return false;
}

bool scratch_open(scratch_folder *out, error_slot *error)
{
    return in_first_parent(make_locked_folder, out) ||
           error_set(error, REEL_FILE_ERROR,
                     "there is no folder to compile in; set TMPDIR to one that is writable, has "
                     "room and is not mounted noexec");
}

static bool is_abandoned(int folder, bool of_this_host)
{
    struct stat status;
    return fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
           (of_this_host || time(NULL) - status.st_mtime > A_DAY) &&
           flock(folder, LOCK_EX | LOCK_NB) == 0;
}

static bool sweep(scratch_folder *found, const char *parent)
{
    DIR *listing = access(parent, W_OK) == 0 ? opendir(parent) : NULL;
    if (!listing)
        return false;
    scratch_stem own = stem_of_this_host();
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strncmp(name, SCRATCH_STEM, strlen(SCRATCH_STEM)) != 0 ||
            strlen(name) != strlen(own.text) + strlen("XXXXXX") ||
            snprintf(found->path, sizeof found->path, "%s/%s", parent, name) >=
                (int)sizeof found->path)
            continue;
        found->descriptor = open(found->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (is_abandoned(found->descriptor, strncmp(name, own.text, strlen(own.text)) == 0))
            scratch_remove(found);
        else if (found->descriptor >= 0)
            close(found->descriptor);
    }
    closedir(listing);
    return true;
}

void scratch_sweep(void)
{
    in_first_parent(sweep, &(scratch_folder){.descriptor = -1});
}

scratch_path scratch_file(const scratch_folder *folder, const char *name)
{
    scratch_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%.62s", folder->path, name);
    return path;
}

void scratch_remove(scratch_folder *folder)
{
    DIR *listing = fdopendir(folder->descriptor);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        unlinkat(folder->descriptor, entry->d_name, 0);
    rmdir(folder->path);
    if (listing)
        closedir(listing);
    else
        close(folder->descriptor);
}
