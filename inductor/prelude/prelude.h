/* What every C kernel starts with: element types and scalar math. The common f32 functions are
 * written without branches or calls, so that the loops around them vectorise. */
#ifndef REEL_PRELUDE_H
#define REEL_PRELUDE_H

#define INLINE static inline __attribute__((always_inline, unused))

#include "common.h"

#define saturate_i32(x) saturate(i32, 0x7fffffff, x)

typedef u16 bf16;
typedef u16 f16;
typedef u8 e4m3;
typedef u8 e5m2;

#define BITCAST(to, from, x)                                                                       \
    ((union {                                                                                      \
         from given;                                                                               \
         to read;                                                                                  \
     }){(from)(x)}                                                                                 \
         .read)

#include "fp8.h"

#define from_e4m3(x) widen_fp8(x, 3)
#define from_e5m2(x) widen_fp8(x, 2)
#define to_e4m3(x) ((e4m3)narrow_fp8(x, 3))
#define to_e5m2(x) ((e5m2)narrow_fp8(x, 2))
#define round_e4m3(x) widen_fp8(narrow_fp8(x, 3), 3)
#define round_e5m2(x) widen_fp8(narrow_fp8(x, 2), 2)

#define F32_INFINITY __builtin_inff()
#define F32_NAN __builtin_nanf("")

/* Kernels are compiled without contraction; this is for where it is wanted. */
#ifdef __FP_FAST_FMAF
#define fma_f32(a, b, c) __builtin_fmaf(a, b, c)
#else
#define fma_f32(a, b, c) ((a) * (b) + (c))
#endif

/* Between the rows of a product: gcc would load all their factors first, and spill the sums. */
#define KEEP_ORDER __asm__ volatile("" ::: "memory")

INLINE u32 bits_of(f32 x)
{
    u32 bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE f32 from_bits(u32 bits)
{
    f32 x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

/* A choice that is no branch to gcc, which would otherwise copy all that follows into both arms. */
INLINE f32 pick_f32(int first, f32 a, f32 b)
{
    u32 mask = -(u32)first;
    return from_bits((bits_of(a) & mask) | (bits_of(b) & ~mask));
}

INLINE f32 from_bf16(bf16 x)
{
    return from_bits((u32)x << 16);
}

INLINE f32 round_bf16(f32 x)
{
    u32 bits = bits_of(x);
    return from_bits(x != x ? 0x7fff0000 : (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

INLINE bf16 to_bf16(f32 x)
{
    return (bf16)(bits_of(round_bf16(x)) >> 16);
}

INLINE f32 from_f16(f16 x)
{
    u32 rest = x & 0x7fffU;
    u32 normal = (rest << 13) + (rest >= 0x7c00 ? 0x70000000 : 0x38000000);
    u32 magnitude = rest < 0x400 ? bits_of((f32)(i32)rest * 0x1p-24F) : normal;
    return from_bits(magnitude | (u32)(x & 0x8000U) << 16);
}

INLINE f16 to_f16(f32 x)
{
    u32 bits = bits_of(x), rest = bits & 0x7fffffff;
    u32 normal = (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
    /* Adding 0.5 rounds to multiples of 2^-24, the spacing of subnormals. */
    u32 subnormal = bits_of(from_bits(rest) + 0.5F) - bits_of(0.5F);
    u32 finite = rest < 0x38800000 ? subnormal : rest >= 0x47800000 ? 0x7c00 : normal;
    return (f16)((rest > 0x7f800000 ? 0x7fff : finite) | (bits >> 16 & 0x8000));
}

INLINE f32 round_f16(f32 x)
{
    return from_f16(to_f16(x));
}

/* Gives 0 below 2^-126, as the GPU does: subnormal results would stall the vector unit. */
INLINE f32 exp_f32(f32 x)
{
    f32 bounded = pick_f32(x < -87.4F, -87.4F, pick_f32(x > 89.0F, 89.0F, x));
    f32 shifted = fma_f32(bounded, 1.44269504F, 0x1.8p23F); /* an integer in the low bits */
    f32 twos = shifted - 0x1.8p23F;
    f32 r = fma_f32(twos, 2.12194440e-4F, fma_f32(twos, -0.693359375F, bounded));
    f32 series = fma_f32(r, 1.0F / 5040, 1.0F / 720);
    series = fma_f32(r, series, 1.0F / 120);
    series = fma_f32(r, series, 1.0F / 24);
    series = fma_f32(r, series, 1.0F / 6);
    series = fma_f32(r, series, 0.5F);
    series = fma_f32(r, series, 1.0F);
    series = fma_f32(r, series, 1.0F);
    /* 2^128 is no f32, so the power is applied in two halves. */
    u32 whole = bits_of(shifted) << 23, half = bits_of(shifted) >> 1 << 23;
    f32 scale = pick_f32(x < -87.33654F, 0, from_bits(whole - half + bits_of(1.0F)));
    return series * from_bits(half + bits_of(1.0F)) * scale;
}

/* For x up to 0, with an absolute error below 2e-7. It is 0 from -126.5 down. */
INLINE f32 fast_exp2(f32 x)
{
    f32 bounded = pick_f32(x < -127, -127, x), shifted = bounded + 0x1.8p23F;
    f32 r = bounded - (shifted - 0x1.8p23F), square = r * r;
    f32 odd = fma_f32(square, fma_f32(square, 0.00134004417F, 0.0555032719F), 0.693147207F);
    f32 even = fma_f32(
        square, fma_f32(square, fma_f32(square, 0.000154673731F, 0.00961803593F), 0.240226511F),
        1.0F);
    return fma_f32(odd, r, even) * from_bits((bits_of(shifted) << 23) + bits_of(1.0F));
}

INLINE f32 log_f32(f32 x)
{
    i32 subnormal = x < 0x1p-126F;
    u32 offset = bits_of(subnormal ? x * 0x1p23F : x) - bits_of(0.70710678F);
    f32 twos = (f32)(((i32)offset >> 23) - (subnormal ? 23 : 0));
    f32 mantissa = from_bits((offset & 0x7fffff) + bits_of(0.70710678F));
    f32 s = (mantissa - 1) / (mantissa + 1), square = s * s; /* log m = 2 atanh s */
    f32 series = fma_f32(square, 2.0F / 9, 2.0F / 7);
    series = fma_f32(square, series, 2.0F / 5);
    series = fma_f32(square, series, 2.0F / 3);
    f32 result = fma_f32(twos, 0.693147181F, fma_f32(s * square, series, s + s));
    return pick_f32(x > 0, pick_f32(x == F32_INFINITY, x, result),
                    pick_f32(x == 0, -F32_INFINITY, F32_NAN));
}

INLINE f32 tanh_f32(f32 x)
{
    f32 square = x * x, magnitude = __builtin_fabsf(x);
    f32 series = fma_f32(square, 62.0F / 2835, -17.0F / 315);
    series = fma_f32(square, series, 2.0F / 15);
    series = fma_f32(square, series, -1.0F / 3);
    f32 near_zero = fma_f32(magnitude * square, series, magnitude);
    f32 beyond = 1 - 2 / (exp_f32(2 * magnitude) + 1);
    return __builtin_copysignf(pick_f32(magnitude < 0.3F, near_zero, beyond), x);
}

/* Least-squares fits of erf(x) / x on [0, 1] and of log erfc(x) on [1, 4]. */
INLINE f32 erf_f32(f32 x)
{
    f32 magnitude = __builtin_fabsf(x), a = pick_f32(magnitude > 4, 4, magnitude), square = a * a;
    f32 ratio = fma_f32(square, 7.88249711e-5F, -8.01885499e-4F);
    ratio = fma_f32(square, ratio, 5.18931194e-3F);
    ratio = fma_f32(square, ratio, -2.68543288e-2F);
    ratio = fma_f32(square, ratio, 0.112835975F);
    ratio = fma_f32(square, ratio, -0.376126269F);
    ratio = fma_f32(square, ratio, 1.12837917F);
    f32 tail = fma_f32(a, 1.67904428e-4F, -2.77249406e-3F);
    tail = fma_f32(a, tail, 2.11605091e-2F);
    tail = fma_f32(a, tail, -0.101737128F);
    tail = fma_f32(a, tail, -0.639672055F);
    tail = fma_f32(a, tail, -1.12619771F);
    tail = fma_f32(a, tail, -5.54553116e-4F);
    return __builtin_copysignf(pick_f32(a < 1, a * ratio, 1 - exp_f32(tail)), x);
}

#define FOR_BOTH_WIDTHS(name, expression)                                                          \
    INLINE f32 name##_f32(f32 a, f32 b)                                                            \
    {                                                                                              \
        return expression;                                                                         \
    }                                                                                              \
    INLINE f64 name##_f64(f64 a, f64 b)                                                            \
    {                                                                                              \
        return expression;                                                                         \
    }
FOR_BOTH_WIDTHS(maximum, (a > b) | (a != a) ? a : b)
FOR_BOTH_WIDTHS(minimum, (a < b) | (a != a) ? a : b)
/* The remainder a takes the sign of the divisor b, as in Python. */
FOR_BOTH_WIDTHS(signed_like, a != 0 && (a < 0) != (b < 0) ? a + b : a)
#undef FOR_BOTH_WIDTHS

#define BY_WIDTH(a, single, double_) _Generic((a), f32 : single, default : double_)
#define real_abs(a) BY_WIDTH(a, __builtin_fabsf, __builtin_fabs)(a)
#define real_floor(a) BY_WIDTH(a, __builtin_floorf, __builtin_floor)(a)
#define real_round(a) BY_WIDTH(a, __builtin_rintf, __builtin_rint)(a)
#define real_exp(a) BY_WIDTH(a, exp_f32(a), __builtin_exp(a))
#define real_expm1(a) BY_WIDTH(a, __builtin_expm1f, __builtin_expm1)(a)
#define real_log(a) BY_WIDTH(a, log_f32(a), __builtin_log(a))
#define real_log1p(a) BY_WIDTH(a, __builtin_log1pf, __builtin_log1p)(a)
#define real_sqrt(a) BY_WIDTH(a, __builtin_sqrtf, __builtin_sqrt)(a)
#define real_rsqrt(a) (1 / real_sqrt(a))
#define real_sin(a) BY_WIDTH(a, __builtin_sinf, __builtin_sin)(a)
#define real_cos(a) BY_WIDTH(a, __builtin_cosf, __builtin_cos)(a)
#define real_tanh(a) BY_WIDTH(a, tanh_f32(a), __builtin_tanh(a))
#define real_erf(a) BY_WIDTH(a, erf_f32(a), __builtin_erf(a))
#define real_normal_cdf(a)                                                                         \
    BY_WIDTH(a, normal_cdf_f32(a), __builtin_erfc(-0.70710678118654752 * (a)) / 2)
#define real_gelu_slope(a)                                                                         \
    BY_WIDTH(a, gelu_slope_f32(a),                                                                 \
             real_normal_cdf((f64)(a)) + 0.3989422804014327 * (a)*__builtin_exp(-0.5 * (a) * (a)))
#define real_pow(a, b) BY_WIDTH(a, __builtin_powf, __builtin_pow)(a, b)
#define real_atan2(a, b) BY_WIDTH(a, __builtin_atan2f, __builtin_atan2)(a, b)
#define real_maximum(a, b) BY_WIDTH(a, maximum_f32(a, b), maximum_f64(a, b))
#define real_minimum(a, b) BY_WIDTH(a, minimum_f32(a, b), minimum_f64(a, b))
#define real_mod(a, b)                                                                             \
    BY_WIDTH(a, signed_like_f32(__builtin_fmodf(a, b), b), signed_like_f64(__builtin_fmod(a, b), b))

#define with_sign_f32 __builtin_copysignf
#include "erf.h"

#endif
