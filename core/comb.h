/* Which bytes of a dense tensor one rank holds.
 *
 * Splitting a tensor along an axis leaves a rank the teeth of a comb. Those teeth, end to end, may
 * be sharded further, which leaves it one stretch of them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t first, bytes; /* the stretch */
    /* Of every `period` bytes, the `tooth` from `phase` on. With no tooth, all of the tensor. */
    uint64_t tooth, period, phase;
} comb;

/* Where the part's byte `held` lies in the tensor, and where the last one ends. */
uint64_t comb_place(comb part, uint64_t held);
uint64_t comb_end(comb part);

/* How many of the part's bytes lie before the tensor's byte `offset`. */
uint64_t comb_held_before(comb part, uint64_t offset);

/* `span` has the tensor's `bytes` from `offset` on, and `packed` those of them that are held. */
void comb_pack(comb part, uint64_t offset, size_t bytes, const void *span, void *packed);
void comb_unpack(comb part, uint64_t offset, size_t bytes, const void *packed, void *span);
