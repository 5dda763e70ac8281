/* Reads a zip file's central directory. The offsets are those of PKWARE's APPNOTE, section 4.3. */
#include "formats/zip.h"

#include <stdlib.h>
#include <string.h>

enum {
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    ENTRY_BYTES = 46,
    LOCAL_BYTES = 30,
    LONGEST_COMMENT = 0xffff
};

static bool damaged(file_range file, const char *reason, error_slot *error)
{
    return error_set(error, REEL_FILE_ERROR, "%s: %s", file.path, reason);
}

/* Whether a whole record with this signature stands at `offset`. */
static bool read_record(file_range file, uint64_t offset, const char *signature,
                        unsigned char *record, size_t bytes)
{
    error_slot absent = {0};
    return range_read(file, offset, record, bytes, &absent) && memcmp(record, signature, 4) == 0;
}

bool is_zip(file_range file)
{
    unsigned char start[4];
    return read_record(file, 0, "PK\3\4", start, sizeof start);
}

static bool find_directory(file_range file, file_range *directory, uint64_t *count, arena *scratch)
{
    uint64_t most = END_BYTES + LONGEST_COMMENT;
    uint64_t skipped = file.bytes > most ? file.bytes - most : 0;
    const unsigned char *tail =
        range_load(range_part(file, skipped, file.bytes - skipped), scratch);
    int64_t at = (int64_t)(file.bytes - skipped) - END_BYTES;
    while (tail && at >= 0 && memcmp(tail + at, "PK\5\6", 4) != 0)
        at--;
    if (!tail || at < 0)
        return damaged(file, "it is cut short: its zip directory is missing", scratch->error);
    *count = little_endian(tail + at + 10, 2);
    uint64_t bytes = little_endian(tail + at + 12, 4);
    uint64_t offset = little_endian(tail + at + 16, 4);
    unsigned char locator[LOCATOR_BYTES];
    unsigned char end[END64_BYTES];
    if (read_record(file, skipped + at - LOCATOR_BYTES, "PK\6\7", locator, sizeof locator) &&
        read_record(file, little_endian(locator + 8, 8), "PK\6\6", end, sizeof end)) {
        *count = little_endian(end + 32, 8);
        bytes = little_endian(end + 40, 8);
        offset = little_endian(end + 48, 8);
    }
    *directory = range_part(file, offset, bytes);
    return (range_holds(file, offset, bytes) && *count <= bytes / ENTRY_BYTES) ||
           damaged(file, "its zip directory is damaged", scratch->error);
}

/* Those of the three numbers that overflowed 32 bits follow, in order, in the extra field 1. */
static void widen(const unsigned char *extra, size_t bytes, uint64_t numbers[3])
{
    for (size_t at = 0; at + 4 <= bytes; at += 4 + little_endian(extra + at + 2, 2)) {
        if (little_endian(extra + at, 2) != 1)
            continue;
        for (size_t i = 0, next = at + 4; i < 3 && next + 8 <= bytes; i++) {
            if (numbers[i] == UINT32_MAX) {
                numbers[i] = little_endian(extra + next, 8);
                next += 8;
            }
        }
    }
}

/* Returns the bytes that the entry takes of the `room` left in the directory; 0 if it is damaged.
 */
static size_t read_entry(const unsigned char *record, size_t room, zip_entry *entry, arena *memory)
{
    if (room < ENTRY_BYTES || memcmp(record, "PK\1\2", 4) != 0)
        return 0;
    size_t name_bytes = little_endian(record + 28, 2);
    size_t extra_bytes = little_endian(record + 30, 2);
    size_t bytes = ENTRY_BYTES + name_bytes + extra_bytes + little_endian(record + 32, 2);
    const char *name =
        bytes <= room ? arena_printf(memory, "%.*s", (int)name_bytes, record + ENTRY_BYTES) : NULL;
    if (!name)
        return 0;
    enum { SIZE, STORED_SIZE, POSITION };
    uint64_t numbers[] = {little_endian(record + 24, 4), little_endian(record + 20, 4),
                          little_endian(record + 42, 4)};
    widen(record + ENTRY_BYTES + name_bytes, extra_bytes, numbers);
    const char *slash = strchr(name, '/');
    *entry = (zip_entry){slash ? slash + 1 : name, numbers[POSITION], numbers[SIZE],
                         little_endian(record + 10, 2) != 0};
    return bytes;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const zip_entry *)a)->name, ((const zip_entry *)b)->name);
}

static bool read_directory(zip_archive *archive, arena *memory, arena *scratch)
{
    file_range directory = {0};
    uint64_t count = 0;
    if (!find_directory(archive->file, &directory, &count, scratch))
        return false;
    const unsigned char *records = range_load(directory, scratch);
    archive->entries = records ? NEW_ARRAY(memory, zip_entry, count) : NULL;
    if (!archive->entries)
        return false;
    for (size_t at = 0, bytes; archive->count < count; at += bytes, archive->count++) {
        bytes = read_entry(records + at, directory.bytes - at, &archive->entries[archive->count],
                           memory);
        if (!bytes)
            return damaged(archive->file, "its zip directory is damaged", memory->error);
    }
    qsort(archive->entries, archive->count, sizeof(zip_entry), compare_names);
    return true;
}

bool zip_open(zip_archive *archive, file_range file, arena *memory)
{
    *archive = (zip_archive){.file = file};
    if (!is_zip(file))
        return damaged(file, "it is not the zip archive that PyTorch has written since version 1.6",
                       memory->error);
    arena scratch = {.error = memory->error};
    bool read = read_directory(archive, memory, &scratch);
    arena_release(&scratch);
    return read;
}

const zip_entry *zip_find(const zip_archive *archive, const char *name)
{
    return bsearch(&(zip_entry){.name = name}, archive->entries, archive->count, sizeof(zip_entry),
                   compare_names);
}

bool zip_contents(const zip_archive *archive, const char *name, file_range *contents,
                  error_slot *error)
{
    file_range file = archive->file;
    const zip_entry *entry = zip_find(archive, name);
    if (!entry)
        return error_set(error, REEL_FILE_ERROR, "%s: it holds no %s", file.path, name);
    if (entry->compressed)
        return error_set(error, REEL_FILE_ERROR,
                         "%s: %s in it is compressed, which PyTorch never does", file.path, name);
    unsigned char local[LOCAL_BYTES] = {0};
    bool found = read_record(file, entry->header, "PK\3\4", local, sizeof local);
    uint64_t start =
        entry->header + LOCAL_BYTES + little_endian(local + 26, 2) + little_endian(local + 28, 2);
    *contents = range_part(file, start, entry->bytes);
    return (found && range_holds(file, start, entry->bytes)) ||
           error_set(error, REEL_FILE_ERROR, "%s: %s lies outside the file", file.path, name);
}
