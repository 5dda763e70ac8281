/* Paths, read-only mappings and atomic replacement. */
#include "base/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t little_endian(const unsigned char *bytes, size_t width)
{
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number |= (uint64_t)bytes[i] << (8 * i);
    return number;
}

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

bool folder_make(const char *path)
{
    pool memory = {0};
    int cause = ENOTDIR;
    for (size_t end = 1, length = strlen(path); end <= length; end++) {
        bool at_boundary = path[end] == '/' || end == length;
        if (at_boundary && mkdir(pool_string(&memory, path, end), 0777) != 0 && errno != EEXIST)
            cause = errno;
    }
    pool_free(&memory);
    if (!path_is_folder(path))
        return refuse("cannot create the folder '%s': %s", path, strerror(cause));
    if (access(path, W_OK | X_OK) != 0)
        return refuse("cannot write in the folder '%s': %s", path, strerror(errno));
    return true;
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
                         : refuse("cannot read %s: %s", name, strerror(errno));
    if (copy)
        fclose(copy);
    return mapped;
}

bool stream_map(pool *memory, FILE *stream, const char *name, span *contents)
{
    struct stat status;
    if (fflush(stream) != 0 || fstat(fileno(stream), &status) != 0)
        return refuse("cannot read %s: %s", name, strerror(errno));
    if (S_ISFIFO(status.st_mode))
        return spool_and_map(memory, stream, name, contents);
    if (!S_ISREG(status.st_mode))
        return refuse("%s is %s, not a file", name,
                      S_ISDIR(status.st_mode) ? "a folder" : "a device");
    *contents = (span){(const unsigned char *)"", 0};
    if (status.st_size == 0)
        return true;
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fileno(stream), 0);
    if (bytes == MAP_FAILED)
        return refuse("cannot map %s: %s", name, strerror(errno));
    span *mapping = POOL_NEW(memory, span, 1);
    *contents = *mapping = (span){bytes, (size_t)status.st_size};
    pool_defer(memory, unmap, mapping);
    return true;
}

bool file_map(pool *memory, const char *path, span *contents)
{
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return refuse("cannot open %s: %s", path, strerror(errno));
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

static void release_json(void *json)
{
    json_decref(json);
}

json_t *pool_own_json(pool *memory, json_t *json)
{
    pool_defer(memory, release_json, json);
    return json;
}

json_t *file_read_json(pool *memory, const char *path)
{
    span file;
    if (!file_map(memory, path, &file))
        return NULL;
    size_t mark = file.size >= 3 && memcmp(file.bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    json_t *json = json_loadb((const char *)file.bytes + mark, file.size - mark, 0, &error);
    if (!json)
        problem_set("%s:%d: not valid JSON: %s", path, error.line, error.text);
    return pool_own_json(memory, json);
}

static void discard(void *resource)
{
    draft *file = resource;
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
}

draft *draft_open(pool *memory, const char *path)
{
    char *temporary = pool_format(memory, "%s.XXXXXX", path);
    int descriptor = mkstemp(temporary);
    if (descriptor < 0) {
        problem_set("cannot write %s: %s", path, strerror(errno));
        return NULL;
    }
    mode_t mask = umask(022);
    umask(mask);
    fchmod(descriptor, 0666 & ~mask);
    draft *file = POOL_NEW(memory, draft, 1);
    *file = (draft){fdopen(descriptor, "wb"), path, temporary};
    pool_defer(memory, discard, file);
    if (!file->stream) {
        problem_set("cannot write %s: %s", path, strerror(errno));
        close(descriptor);
        return NULL;
    }
    return file;
}

bool draft_write(draft *file, const void *bytes, size_t size)
{
    if ((size && fwrite(bytes, 1, size, file->stream) != size) || fflush(file->stream) != 0)
        return refuse("cannot write %s: %s", file->path, strerror(errno));
    return true;
}

bool draft_commit(draft *file)
{
    bool written = !ferror(file->stream);
    written = fclose(file->stream) == 0 && written;
    file->stream = NULL;
    if (!written || rename(file->temporary, file->path) != 0)
        return refuse("cannot write %s: %s", file->path, strerror(errno));
    file->temporary = NULL;
    return true;
}

bool file_replace(const char *path, const void *bytes, size_t size)
{
    pool memory = {0};
    draft *file = draft_open(&memory, path);
    bool replaced = file && draft_write(file, bytes, size) && draft_commit(file);
    pool_free(&memory);
    return replaced;
}

bool file_write_json(const char *path, const json_t *json)
{
    pool memory = {0};
    draft *file = draft_open(&memory, path);
    bool written =
        file && json_dumpf(json, file->stream, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) == 0
            ? draft_write(file, "\n", 1) && draft_commit(file)
            : refuse("cannot write %s: %s", path, strerror(errno));
    pool_free(&memory);
    return written;
}
