// What the two passes of the GPU's sort share.
//
// Parameters, beside those of sort_keys.h:
//     LAST, a->output  whether this pass writes the order, or pairs for the next one
#include "sort_keys.h"

INLINE bool precedes(pair x, pair y)
{
#if WIDE
    return x.key < y.key || (x.key == y.key && x.place < y.place);
#else
    return ((u64)x.key << 32 | x.place) < ((u64)y.key << 32 | y.place);
#endif
}

INLINE void put(const arguments *a, i64 row, i64 rank, pair sorted)
{
#if LAST
    a->output[ORDER_ROW(row) + rank * ORDER_STEP] = sorted.place;
#else
    reinterpret_cast<pair *>(a->output)[row * LENGTH + rank] = sorted;
#endif
}
