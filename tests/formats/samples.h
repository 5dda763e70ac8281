/* Sample files for the tests of readers: zip archives, and good files damaged at random. */
#pragma once

#include "core/arena.h"

typedef struct {
    const char *name; /* as an entry of an archive */
    const void *data;
    size_t bytes;
} sample;
#define SAMPLE_OF(name, literal) ((sample){name, literal, sizeof(literal) - 1})

/* An archive, named "a/inner", whose entries are stored and whose offsets take the 64-bit form. */
sample sample_zip(arena *memory, const sample *entries, int count);

/* A copy with a few seeded edits. */
sample sample_damaged(arena *memory, sample good, uint64_t *random);

void sample_write(sample contents, const char *path);
