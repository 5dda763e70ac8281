/* Reads a zip file's central directory, in the plain and the 64-bit form. */
#include "weights/zip.h"

#include <stdlib.h>
#include <string.h>

enum {
    END_SIZE = 22,
    LOCATOR_SIZE = 20,
    END64_SIZE = 56,
    ENTRY_SIZE = 46,
    LOCAL_SIZE = 30,
    LONGEST_COMMENT = 0xffff
};

static bool holds(span file, uint64_t offset, uint64_t size)
{
    return offset <= file.size && size <= file.size - offset;
}

/* The record at `offset`, if it is whole and has this signature. */
static const unsigned char *record(span file, uint64_t offset, size_t size, const char *signature)
{
    return holds(file, offset, size) && memcmp(file.bytes + offset, signature, 4) == 0
               ? file.bytes + offset
               : NULL;
}

static bool find_directory(span file, uint64_t *offset, uint64_t *count)
{
    const unsigned char *end = NULL;
    for (size_t back = END_SIZE; !end && back <= file.size && back <= END_SIZE + LONGEST_COMMENT;
         back++)
        end = record(file, file.size - back, END_SIZE, "PK\5\6");
    if (!end)
        return refuse("it is cut short: its zip directory is missing");
    *count = little_endian(end + 10, 2);
    *offset = little_endian(end + 16, 4);
    const unsigned char *locator =
        record(file, (uint64_t)(end - file.bytes) - LOCATOR_SIZE, LOCATOR_SIZE, "PK\6\7");
    const unsigned char *end64 =
        locator ? record(file, little_endian(locator + 8, 8), END64_SIZE, "PK\6\6") : NULL;
    if (end64) {
        *count = little_endian(end64 + 32, 8);
        *offset = little_endian(end64 + 48, 8);
    }
    return *count <= file.size / ENTRY_SIZE || refuse("its zip directory is damaged");
}

/* Those of the three numbers that overflowed 32 bits follow, in order, in the extra field 1. */
static void widen(span extra, uint64_t numbers[3])
{
    for (size_t at = 0; holds(extra, at, 4); at += 4 + little_endian(extra.bytes + at + 2, 2)) {
        if (little_endian(extra.bytes + at, 2) != 1)
            continue;
        for (size_t i = 0, next = at + 4; i < 3 && holds(extra, next, 8); i++) {
            if (numbers[i] == UINT32_MAX) {
                numbers[i] = little_endian(extra.bytes + next, 8);
                next += 8;
            }
        }
    }
}

/* Reads the directory entry at `offset`, and moves that past it. */
static bool read_entry(pool *memory, span file, uint64_t *offset, zip_entry *entry)
{
    const unsigned char *header = record(file, *offset, ENTRY_SIZE, "PK\1\2");
    size_t name_size = header ? little_endian(header + 28, 2) : 0;
    size_t extra_size = header ? little_endian(header + 30, 2) : 0;
    if (!header || !holds(file, *offset + ENTRY_SIZE, name_size + extra_size))
        return refuse("its zip directory is damaged");
    *offset += ENTRY_SIZE + name_size + extra_size + little_endian(header + 32, 2);
    const char *name = pool_string(memory, (const char *)header + ENTRY_SIZE, name_size);
    if (little_endian(header + 10, 2) != 0)
        return refuse("%s in it is compressed, which torch.save never does", name);

    enum { SIZE, STORED_SIZE, POSITION };
    uint64_t numbers[] = {little_endian(header + 24, 4), little_endian(header + 20, 4),
                          little_endian(header + 42, 4)};
    widen((span){header + ENTRY_SIZE + name_size, extra_size}, numbers);
    const unsigned char *local = record(file, numbers[POSITION], LOCAL_SIZE, "PK\3\4");
    uint64_t start = local ? numbers[POSITION] + LOCAL_SIZE + little_endian(local + 26, 2) +
                                 little_endian(local + 28, 2)
                           : 0;
    if (!local || !holds(file, start, numbers[SIZE]))
        return refuse("%s lies outside the file", name);
    const char *slash = strchr(name, '/');
    *entry = (zip_entry){slash ? slash + 1 : name, {file.bytes + start, numbers[SIZE]}};
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const zip_entry *)a)->name, ((const zip_entry *)b)->name);
}

bool zip_read(pool *memory, span file, zip_archive *archive)
{
    uint64_t offset = 0;
    uint64_t count = 0;
    if (!record(file, 0, 4, "PK\3\4"))
        return refuse("it is not the zip archive that torch.save has written since PyTorch 1.6");
    if (!find_directory(file, &offset, &count))
        return false;
    *archive = (zip_archive){POOL_NEW(memory, zip_entry, count), count};
    for (size_t i = 0; i < count; i++)
        if (!read_entry(memory, file, &offset, &archive->entries[i]))
            return false;
    qsort(archive->entries, count, sizeof(zip_entry), compare_names);
    return true;
}

const span *zip_find(const zip_archive *archive, const char *name)
{
    const zip_entry *entry = bsearch(&(zip_entry){.name = name}, archive->entries, archive->count,
                                     sizeof(zip_entry), compare_names);
    return entry ? &entry->contents : NULL;
}
