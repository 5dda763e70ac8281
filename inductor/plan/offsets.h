/* Lays temporaries out in one block, so that no two which live at the same time overlap. */
#pragma once

#include "core/integers.h"
#include "inductor/plan/view.h"

/* A temporary's life begins, or ends. Some never end. */
typedef struct {
    buffer *buffer;
    bool frees;
} memory_event;

typedef LIST(memory_event) timeline;

/* Sets the offsets, and returns the size of the block. The buffers' ids are below `ids`. */
size_t choose_offsets(const timeline *events, int ids, arena *memory);

static inline size_t padded_bytes(const buffer *storage)
{
    return storage->bytes ? round_up(storage->bytes, BUFFER_ALIGNMENT) : BUFFER_ALIGNMENT;
}
