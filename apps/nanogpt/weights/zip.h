/* The uncompressed zip archives that torch.save writes, read in place. */
#ifndef NANOGPT_ZIP_H
#define NANOGPT_ZIP_H

#include "base/files.h"

typedef struct {
    const char *name; /* without the one folder that holds all of a PyTorch archive */
    span contents;
} zip_entry;

typedef struct {
    zip_entry *entries; /* sorted by name */
    size_t count;
} zip_archive;

bool zip_read(pool *memory, span file, zip_archive *archive);
const span *zip_find(const zip_archive *archive, const char *name);

#endif
