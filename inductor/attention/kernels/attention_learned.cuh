/* The gradient of a tensor that the score callback reads, summed in an order that does not matter.
 *
 * The backward pass visits every score twice. The first visit finds the largest exponent among each
 * element's addends, and the second adds them as integers at that scale, which is exact. */
#ifndef REEL_ATTENTION_LEARNED_CUH
#define REEL_ATTENTION_LEARNED_CUH

#include "attention.cuh"

namespace attention
{

/* Stored exponents are biased, so that 0 means that no addend came. */
constexpr int EXPONENT_BIAS = 2048;
constexpr u32 NOT_FINITE = 2 * EXPONENT_BIAS;

template <typename Real>
INLINE void note_exponent(learned_sum to, i64 index, Real addend)
{
    if (addend == 0)
        return;
    const u32 exponent = addend - addend == 0 ? ilogb(addend) + EXPONENT_BIAS : NOT_FINITE;
    if (to.exponents[index] < exponent)
        atomicMax(&to.exponents[index], exponent);
}

/* `bits` lie below the largest addend's leading one; the rest of the word is room for the sum. */
template <typename Real>
INLINE void add_scaled(learned_sum to, i64 index, Real addend, int bits)
{
    const u32 exponent = addend == 0 ? 0 : to.exponents[index];
    if (exponent == 0 || exponent == NOT_FINITE)
        return;
    /* The two visits may round differently, but must not overflow the sum. */
    const Real limit = (Real)(4ULL << bits);
    const Real scaled = ldexp(addend, bits + EXPONENT_BIAS - (int)exponent);
    atomicAdd(&to.sums[index], (u64)llrint(fmin(fmax(scaled, -limit), limit)));
}

INLINE void clear_sum(learned_sum sum, i64 index)
{
    sum.sums[index] = 0;
    sum.exponents[index] = 0;
}

template <typename Real>
INLINE Real finished_sum(learned_sum sum, i64 index, int bits)
{
    const u32 exponent = sum.exponents[index];
    if (exponent == NOT_FINITE)
        return F32_NAN;
    return ldexp((Real)(i64)sum.sums[index], (int)exponent - EXPONENT_BIAS - bits);
}

} // namespace attention

#endif
