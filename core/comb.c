/* Arithmetic on the part of a tensor that one rank holds. */
#include "core/comb.h"

#include <string.h>

uint64_t comb_place(comb part, uint64_t held)
{
    uint64_t at = part.first + held;
    return part.tooth ? (at / part.tooth * part.period) + part.phase + (at % part.tooth) : at;
}

uint64_t comb_end(comb part)
{
    return part.bytes ? comb_place(part, part.bytes - 1) + 1 : comb_place(part, 0);
}

static uint64_t clamped(uint64_t at, uint64_t first, uint64_t count)
{
    return at < first ? 0 : at - first < count ? at - first : count;
}

uint64_t comb_held_before(comb part, uint64_t offset)
{
    if (part.tooth)
        offset = (offset / part.period * part.tooth) +
                 clamped(offset % part.period, part.phase, part.tooth);
    return clamped(offset, part.first, part.bytes);
}

/* How many of the part's bytes from `held` up to `end` lie side by side in the tensor. */
static size_t run_from(comb part, uint64_t held, uint64_t end)
{
    uint64_t in_tooth = part.tooth ? part.tooth - ((part.first + held) % part.tooth) : end - held;
    return in_tooth < end - held ? in_tooth : end - held;
}

void comb_pack(comb part, uint64_t offset, size_t bytes, const void *span, void *packed)
{
    uint64_t begin = comb_held_before(part, offset), end = comb_held_before(part, offset + bytes);
    for (uint64_t held = begin; held < end; held += run_from(part, held, end))
        memcpy((char *)packed + (held - begin),
               (const char *)span + (comb_place(part, held) - offset), run_from(part, held, end));
}

void comb_unpack(comb part, uint64_t offset, size_t bytes, const void *packed, void *span)
{
    uint64_t begin = comb_held_before(part, offset), end = comb_held_before(part, offset + bytes);
    for (uint64_t held = begin; held < end; held += run_from(part, held, end))
        memcpy((char *)span + (comb_place(part, held) - offset),
               (const char *)packed + (held - begin), run_from(part, held, end));
}
