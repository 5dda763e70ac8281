/* Plain file operations that survive interrupts and short counts. */
#include "device/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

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

static bool scratch_open_in(scratch_folder *out, const char *parent)
{
    enum { ROOM_NEEDED = 8 << 20 };
    struct statvfs system;
    if (!parent || parent[0] != '/' || statvfs(parent, &system) != 0 || system.f_flag & ST_NOEXEC ||
        (system.f_blocks > 0 && system.f_bavail * system.f_frsize < ROOM_NEEDED))
        return false;
    int length = snprintf(out->path, sizeof out->path, "%s/reel-XXXXXX", parent);
    if (length >= (int)sizeof out->path || !mkdtemp(out->path))
        return false;
    out->descriptor = open(out->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (out->descriptor < 0)
        rmdir(out->path);
    return out->descriptor >= 0;
}

bool scratch_open(scratch_folder *out, error_slot *error)
{
    const char *parents[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm", getenv("HOME")};
    for (int i = 0; i < COUNT_OF(parents); i++) {
        if (scratch_open_in(out, parents[i]))
            return true;
    }
    return error_set(error, REEL_FILE_ERROR,
                     "there is no folder to compile in; set TMPDIR to one that is writable, has "
                     "room and is not mounted noexec");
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
    if (listing)
        closedir(listing);
    else
        close(folder->descriptor);
    rmdir(folder->path);
}
