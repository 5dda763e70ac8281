/* The zip archives that torch.save and torch.export.save write. Their entries are not compressed,
 * so each is simply a range of the file. */
#pragma once

#include "formats/file_range.h"

typedef struct {
    const char *name; /* without the one folder that holds all of a PyTorch archive */
    uint64_t header;  /* the offset of the header that comes before its contents */
    uint64_t bytes;
    bool compressed;
} zip_entry;

typedef struct {
    file_range file;
    zip_entry *entries; /* sorted by name */
    size_t count;
} zip_archive;

/* Whether the range starts as a zip archive does. It sets no error. */
bool is_zip(file_range file);

/* Reads the directory, in its plain or its 64-bit form. The file must stay open. */
bool zip_open(zip_archive *archive, file_range file, arena *memory);

const zip_entry *zip_find(const zip_archive *archive, const char *name); /* NULL if absent */
/* Fails if the entry is absent, compressed or outside the file. */
bool zip_contents(const zip_archive *archive, const char *name, file_range *contents,
                  error_slot *error);
