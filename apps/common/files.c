/* Paths, folders and read-only mappings. */
#include "apps/common/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

char *path_join(pool *memory, const char *folder, const char *name)
{
    size_t length = strlen(folder);
    bool separated = length == 0 || folder[length - 1] == '/';
    return pool_format(memory, "%s%s%s", folder, separated ? "" : "/", name);
}

bool path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool folder_make(pool *memory, const char *path)
{
    int cause = ENOTDIR;
    for (size_t end = 1, length = strlen(path); end <= length; end++) {
        bool at_boundary = path[end] == '/' || end == length;
        if (at_boundary && mkdir(pool_string(memory, path, end), 0777) != 0 && errno != EEXIST)
            cause = errno;
    }
    if (!path_is_folder(path))
        return refuse(memory->error, "cannot create the folder '%s': %s", path, strerror(cause));
    if (access(path, W_OK | X_OK) != 0)
        return refuse(memory->error, "cannot write in the folder '%s': %s", path, strerror(errno));
    return true;
}

const char *first_word(pool *memory, const char *string)
{
    static const char space[] = " \t\r\n";
    string += strspn(string, space);
    return *string ? pool_string(memory, string, strcspn(string, space)) : NULL;
}

const char *file_first_word(pool *memory, const char *path)
{
    char start[4096] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    start[fread(start, 1, sizeof start - 1, file)] = '\0';
    fclose(file);
    return first_word(memory, start);
}

static void unmap(void *resource)
{
    const span *contents = resource;
    munmap((void *)contents->bytes, contents->size);
}

static bool spool_and_map(pool *memory, FILE *pipe, const char *name, span *contents)
{
    FILE *copy = tmpfile();
    bool copied = copy != NULL;
    while (copied && !feof(pipe)) {
        char block[1 << 16];
        size_t size = fread(block, 1, sizeof block, pipe);
        copied = !ferror(pipe) && fwrite(block, 1, size, copy) == size;
    }
    bool mapped = copied ? stream_map(memory, copy, name, contents)
                         : refuse(memory->error, "cannot read %s: %s", name, strerror(errno));
    if (copy)
        fclose(copy);
    return mapped;
}

bool stream_map(pool *memory, FILE *stream, const char *name, span *contents)
{
    struct stat status;
    if (fflush(stream) != 0 || fstat(fileno(stream), &status) != 0)
        return refuse(memory->error, "cannot read %s: %s", name, strerror(errno));
    if (S_ISFIFO(status.st_mode))
        return spool_and_map(memory, stream, name, contents);
    if (!S_ISREG(status.st_mode))
        return refuse(memory->error, "%s is %s, not a file", name,
                      S_ISDIR(status.st_mode) ? "a folder" : "a device");
    *contents = (span){(const unsigned char *)"", 0};
    if (status.st_size == 0)
        return true;
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fileno(stream), 0);
    if (bytes == MAP_FAILED)
        return refuse(memory->error, "cannot map %s: %s", name, strerror(errno));
    span *mapping = POOL_NEW(memory, span, 1);
    *contents = *mapping = (span){bytes, (size_t)status.st_size};
    pool_defer(memory, unmap, mapping);
    return true;
}

bool file_map(pool *memory, const char *path, span *contents)
{
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return refuse(memory->error, "cannot open %s: %s", path, strerror(errno));
    bool mapped = stream_map(memory, stream, path, contents);
    fclose(stream);
    return mapped;
}

void file_release(span contents, size_t start, size_t stop)
{
    /* A fault also maps its neighbours, up to a huge page of them. */
    const size_t reach = (size_t)2 << 20;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const unsigned char *first = contents.bytes + (start > reach ? start - reach : 0);
    const unsigned char *end =
        contents.bytes + (stop + reach < contents.size ? stop + reach : contents.size);
    first -= (uintptr_t)first % page;
    if (contents.size > 0)
        madvise((void *)first, (size_t)(end - first), MADV_DONTNEED);
}
