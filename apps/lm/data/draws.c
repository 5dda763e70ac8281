/* A hash, and a shuffle that needs no table. */
#include "apps/lm/data/draws.h"

enum { SHUFFLE_ROUNDS = 8 };

uint64_t scramble(uint64_t state, uint64_t word)
{
    state += (word + 1) * 0x9e3779b97f4a7c15U;
    state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9U;
    state = (state ^ state >> 27) * 0x94d049bb133111ebU;
    return state ^ state >> 31;
}

/* A Feistel network permutes the numbers below a power of four. It is applied until the result is
 * in range. */
int64_t shuffled(uint64_t state, int64_t count, int64_t place)
{
    int half_bits = 2;
    while (INT64_C(1) << 2 * half_bits < count)
        half_bits++;
    uint64_t mask = (UINT64_C(1) << half_bits) - 1;
    uint64_t at = (uint64_t)place;
    do {
        for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint64_t low = at & mask;
            at = low << half_bits |
                 ((at >> half_bits ^ scramble(scramble(state, round), low)) & mask);
        }
    } while (at >= (uint64_t)count);
    return (int64_t)at;
}
