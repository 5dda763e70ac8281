/* The single instructions that the prelude builds on, with stand-ins for older cards. */
#ifndef REEL_PTX_SCALAR_CUH
#define REEL_PTX_SCALAR_CUH

/* Under dependent launch a kernel starts early, and must wait here before it touches memory. So no
 * pointer may be both const and __restrict__: the compiler could load through it too soon. */
INLINE void wait_for_producers()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE f32 fast_exp2(f32 x)
{
    f32 result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* Within one unit in the last place, and without a branch. */
INLINE f32 fast_inverse(f32 x)
{
    f32 result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* Likewise, and 0 below 2^-126. */
INLINE f32 fast_sqrt(f32 x)
{
    f32 result;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* With a relative error below 2^-11. */
INLINE f32 fast_tanh(f32 x)
{
    f32 result;
    asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

INLINE f32 widen_f16(u16 bits)
{
    f32 result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
}

/* Two 8-bit reals as fp8.h rounds them; `low` is the one at the lower address. */
template <int FRACTION>
INLINE u16 pack_fp8(f32 low, f32 high)
{
#if __CUDA_ARCH__ >= 890
    u16 pair;
    if constexpr (FRACTION == 3)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return (u16)(narrow_fp8(low, FRACTION) | narrow_fp8(high, FRACTION) << 8);
#endif
}

template <int FRACTION>
INLINE f32 unpack_fp8(u16 pair, int which)
{
    if constexpr (FRACTION == 2) { /* the upper byte of an f16 */
        return widen_f16((u16)(which ? pair & 0xff00 : pair << 8));
    } else {
#if __CUDA_ARCH__ >= 890
        u32 halves;
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
        return widen_f16((u16)(halves >> 16 * which));
#else
        return widen_fp8(pair >> 8 * which, FRACTION);
#endif
    }
}

#if __CUDA_ARCH__ >= 800

/* Two values rounded to nearest even; `low` is the one at the lower address. */
INLINE u32 pack_bf16(f32 low, f32 high)
{
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE u32 pack_f16(f32 low, f32 high)
{
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE f32 maximum_or_nan(f32 a, f32 b)
{
    f32 result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
}

INLINE f32 minimum_or_nan(f32 a, f32 b)
{
    f32 result;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
}

#else

INLINE u32 narrow_bf16(f32 x)
{
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE u32 pack_bf16(f32 low, f32 high)
{
    return narrow_bf16(low) | narrow_bf16(high) << 16;
}

INLINE u32 pack_f16(f32 low, f32 high)
{
    u16 first, second;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(first) : "f"(low));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(second) : "f"(high));
    return first | (u32)second << 16;
}

INLINE f32 maximum_or_nan(f32 a, f32 b)
{
    return a > b || a != a ? a : b;
}

INLINE f32 minimum_or_nan(f32 a, f32 b)
{
    return a < b || a != a ? a : b;
}

#endif

#endif
