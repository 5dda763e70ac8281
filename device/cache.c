/* One file an entry, named by its key, in a folder that is this user's alone. The folder is checked
 * and then used through its descriptor, so that nobody can swap it for another. An entry ends with
 * a checksum, and appears by rename. */
#include "device/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/map.h"
#include "device/files.h"

enum { DEFAULT_LIMIT_MIB = 1024, KEY_DIGITS = 32, NAME_BYTES = 80, DISK_BLOCK = 4096 };

typedef struct {
    char text[NAME_BYTES];
} entry_name;

static bool is_private(const struct stat *status)
{
    return status->st_uid == geteuid() && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

static bool choose_path(char *path, size_t room)
{
    const char *own = getenv("REEL_CACHE_DIR");
    const char *xdg = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    unsigned user = geteuid();
    int length = -1;
    if (own && own[0])
        length = snprintf(path, room, "%s/user-%u", own, user);
    else if (xdg && xdg[0] == '/')
        length = snprintf(path, room, "%s/reel/user-%u", xdg, user);
    else if (home && home[0] == '/')
        length = snprintf(path, room, "%s/.cache/reel/user-%u", home, user);
    return length > 0 && (size_t)length < room;
}

static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    mkdir(path, 0700);
}

static uint64_t choose_limit(void)
{
    const char *given = getenv("REEL_CACHE_MIB");
    char *end = NULL;
    long long mib = given ? strtoll(given, &end, 10) : -1;
    bool valid = given && end != given && !*end && mib >= 0 && mib <= INT_MAX;
    return (uint64_t)(valid ? mib : DEFAULT_LIMIT_MIB) << 20;
}

void cache_open(disk_cache *out)
{
    *out = (disk_cache){.folder = -1, .limit_bytes = choose_limit()};
    if (out->limit_bytes == 0)
        return;
    if (!choose_path(out->path, sizeof out->path)) {
        out->problem = "has no place";
        return;
    }
    make_folders(out->path);
    struct stat status;
    out->folder = open(out->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (out->folder < 0) {
        out->problem = "cannot be opened";
    } else if (fstat(out->folder, &status) != 0 || !is_private(&status)) {
        cache_close(out);
        out->problem = "can be written by other users";
    }
}

void cache_close(disk_cache *cache)
{
    if (cache->folder >= 0)
        close(cache->folder);
    cache->folder = -1;
}

const char *cache_problem(const disk_cache *cache)
{
    return cache->problem ? cache->problem : "is read-only or full";
}

cache_key cache_key_add(cache_key key, const void *data, size_t bytes)
{
    uint64_t first = hash_bytes(key.words[0] + bytes, data, bytes);
    return (cache_key){{first, hash_bytes(key.words[1] ^ ~first, data, bytes)}};
}

static entry_name name_of(cache_key key)
{
    entry_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 "%016" PRIx64, key.words[0],
                   key.words[1]);
    return name;
}

/* The key goes into it, so that one entry cannot stand in for another. */
static uint64_t checksum_of(cache_key key, const void *data, size_t bytes)
{
    return hash_bytes(key.words[0] ^ key.words[1], data, bytes);
}

static bool strip_checksum(cache_key key, text *entry)
{
    uint64_t stored;
    if (entry->length < sizeof stored)
        return false;
    entry->length -= sizeof stored;
    memcpy(&stored, entry->data + entry->length, sizeof stored);
    entry->data[entry->length] = '\0';
    return stored == checksum_of(key, entry->data, entry->length);
}

bool cache_load(const disk_cache *cache, cache_key key, text *out)
{
    if (cache->folder < 0)
        return false;
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int file = openat(cache->folder, name_of(key).text, flags);
    if (file < 0)
        return false;
    struct stat status;
    bool found = fstat(file, &status) == 0 && S_ISREG(status.st_mode) && is_private(&status) &&
                 (uint64_t)status.st_size <= cache->limit_bytes && file_read_rest(file, out) &&
                 strip_checksum(key, out);
    if (found)
        futimens(file, NULL); /* the entries used longest ago are the first to go */
    else
        *out = (text){.memory = out->memory};
    close(file);
    return found;
}

typedef struct {
    entry_name name;
    uint64_t bytes;
    int64_t used_ns;
} entry;

typedef struct {
    error_slot error;
    arena memory;
    LIST(entry) entries;
    uint64_t bytes;
} listing;

/* Entries, and what killed writers left behind; never a file of another name. */
static void list_entries(const disk_cache *cache, listing *out)
{
    *out = (listing){.memory = {.error = &out->error}};
    int again = openat(cache->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = again < 0 ? NULL : fdopendir(again);
    for (struct dirent *item; folder && (item = readdir(folder));) {
        struct stat status;
        size_t length = strlen(item->d_name);
        if (strspn(item->d_name, "0123456789abcdef") != KEY_DIGITS || length >= NAME_BYTES ||
            fstatat(again, item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        entry found = {.bytes = ((uint64_t)status.st_size / DISK_BLOCK + 1) * DISK_BLOCK,
                       .used_ns = status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec};
        memcpy(found.name.text, item->d_name, length + 1);
        out->bytes += found.bytes;
        LIST_PUSH(&out->memory, out->entries, found);
    }
    if (folder)
        closedir(folder);
    else if (again >= 0)
        close(again);
}

uint64_t cache_bytes_used(const disk_cache *cache)
{
    listing all;
    list_entries(cache, &all);
    arena_release(&all.memory);
    return all.bytes;
}

static int by_age(const void *first, const void *second)
{
    const entry *a = first, *b = second;
    return (a->used_ns > b->used_ns) - (a->used_ns < b->used_ns);
}

static void trim(const disk_cache *cache, uint64_t to_bytes)
{
    listing all;
    list_entries(cache, &all);
    if (all.bytes > to_bytes && all.entries.items)
        qsort(all.entries.items, (size_t)all.entries.count, sizeof(entry), by_age);
    FOR_EACH (oldest, all.entries) {
        if (all.bytes <= to_bytes)
            break;
        unlinkat(cache->folder, oldest->name.text, 0);
        all.bytes -= oldest->bytes;
    }
    arena_release(&all.memory);
}

static entry_name temporary_name(cache_key key)
{
    /* Thread numbers repeat among containers that share a folder; the clock tells those apart. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    entry_name name = name_of(key);
    (void)snprintf(name.text + KEY_DIGITS, sizeof name.text - KEY_DIGITS, ".%d.%ld", gettid(),
                   now.tv_nsec);
    return name;
}

bool cache_store(const disk_cache *cache, cache_key key, const void *data, size_t bytes)
{
    if (cache->folder < 0 || bytes > cache->limit_bytes / 4)
        return false;
    /* Listing the folder on every store would make filling it quadratic. This does so once in each
     * 1/64 of the limit written, on average, and then leaves a quarter free. */
    uint64_t checksum = checksum_of(key, data, bytes);
    if (checksum % (cache->limit_bytes / 64) < bytes + DISK_BLOCK)
        trim(cache, cache->limit_bytes / 4 * 3);

    entry_name temporary = temporary_name(key);
    int file = openat(cache->folder, temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    bool whole =
        file_write_all(file, data, bytes) && file_write_all(file, &checksum, sizeof checksum);
    if (close(file) == 0 && whole &&
        renameat(cache->folder, temporary.text, cache->folder, name_of(key).text) == 0)
        return true;
    unlinkat(cache->folder, temporary.text, 0);
    return false;
}
