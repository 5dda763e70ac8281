/* The gradient of a tensor that the score callback reads, summed atomically.
 *
 * In an `exact_sum` the order does not matter. The backward pass visits every score twice. The
 * first visit finds the largest exponent among each element's addends, and the second adds them as
 * integers at that scale, which is exact. */
#ifndef REEL_ATTENTION_LEARNED_CUH
#define REEL_ATTENTION_LEARNED_CUH

#include "attention_fragment.cuh"

namespace attention
{

/* What one score adds to a gradient. */
template <typename Real>
struct share {
    i64 index;
    Real addend;
};

struct exact_sum {
    u64 *sums;
    u32 *exponents;
};

/* Stored exponents are biased, so that 0 means that no addend came. */
constexpr int EXPONENT_BIAS = 2048;
constexpr u32 NOT_FINITE = 2 * EXPONENT_BIAS;

template <typename Real>
INLINE void note_exponent(exact_sum to, i64 index, Real addend)
{
    if (addend == 0)
        return;
    const u32 exponent = addend - addend == 0 ? ilogb(addend) + EXPONENT_BIAS : NOT_FINITE;
    if (to.exponents[index] < exponent)
        atomicMax(&to.exponents[index], exponent);
}

/* `bits` lie below the largest addend's leading one; the rest of the word is room for the sum. */
template <typename Real>
INLINE void add_scaled(exact_sum to, i64 index, Real addend, int bits)
{
    const u32 exponent = addend == 0 ? 0 : to.exponents[index];
    if (exponent == 0 || exponent == NOT_FINITE)
        return;
    /* The two visits may round differently, but must not overflow the sum. */
    const Real limit = (Real)(4ULL << bits);
    const Real scaled = ldexp(addend, bits + EXPONENT_BIAS - (int)exponent);
    atomicAdd(&to.sums[index], (u64)llrint(fmin(fmax(scaled, -limit), limit)));
}

/* At a score's first visit, or at its last. */
template <typename Job, bool Last, typename Real>
INLINE void add_share(exact_sum to, const share<Real> &part)
{
    if constexpr (Last)
        add_scaled(to, part.index, part.addend, Job::learned_bits);
    else
        note_exponent(to, part.index, part.addend);
}

template <typename Job, bool Last, typename Real>
INLINE void add_share(Real *to, const share<Real> &part)
{
    if (Last && part.addend != 0)
        atomicAdd(to + part.index, part.addend);
}

/* The next two add several shares for the price of one, or return false. Exact sums cannot. */
template <typename... Ignored>
INLINE bool add_neighbours(exact_sum, const Ignored &...)
{
    return false;
}

template <typename... Ignored>
INLINE bool add_by_rows(exact_sum, const Ignored &...)
{
    return false;
}

/* Adds two shares at once where they lie side by side and the card can. */
template <typename Real>
INLINE bool add_neighbours(Real *to, const share<Real> &first, const share<Real> &second)
{
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
    if constexpr (sizeof(Real) == 4) {
        if (second.index == first.index + 1 && (u64)(to + first.index) % 8 == 0) {
            atomicAdd((float2 *)(to + first.index), float2{first.addend, second.addend});
            return true;
        }
    }
#endif
    return false;
}

/* The compiler gives each conditional atomic a branch of its own, so here one test covers all the
 * shares of a row. */
template <typename Real, int Count, int Learned>
INLINE bool add_by_rows(Real *to, const share<Real> (&shares)[Count][Learned], int n)
{
    UNROLL
    for (int half = 0; half < 2; half++) {
        bool adds = false;
        UNROLL
        for (int i = 0; i < Count; i++)
            adds |= half_of(i) == half && shares[i][n].addend != 0;
        if (!adds)
            continue;
        UNROLL
        for (int i = 0; i < Count; i++)
            if (half_of(i) == half)
                atomicAdd(to + shares[i][n].index, shares[i][n].addend);
    }
    return true;
}

template <typename Real>
INLINE void clear_sum(Real *sum, i64 index)
{
    sum[index] = 0;
}

INLINE void clear_sum(exact_sum sum, i64 index)
{
    sum.sums[index] = 0;
    sum.exponents[index] = 0;
}

template <typename Real>
INLINE Real finished_sum(exact_sum sum, i64 index, int bits)
{
    const u32 exponent = sum.exponents[index];
    if (exponent == NOT_FINITE)
        return F32_NAN;
    return ldexp((Real)(i64)sum.sums[index], (int)exponent - EXPONENT_BIAS - bits);
}

} // namespace attention

#endif
