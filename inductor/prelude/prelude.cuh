/* What every CUDA kernel starts with: element types, vector accesses and scalar math. It needs no
 * header of the toolkit. Kernels are compiled without contraction, so that a value has the same
 * bits wherever it is computed; where a fused multiply-add is wanted, it is written out. */
#ifndef REEL_PRELUDE_CUH
#define REEL_PRELUDE_CUH

#define INLINE static __device__ __forceinline__
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

#include "common.h"

template <typename To, typename From>
INLINE To same_bits(From x)
{
    To read;
    memcpy(&read, &x, sizeof read);
    return read;
}
#define BITCAST(to, from, x) (same_bits<to, from>(x))

#include "fp8.h"
#include "ptx_scalar.cuh"

struct bf16 {
    u16 bits;
};
struct f16 {
    u16 bits;
};
template <int FRACTION>
struct fp8 {
    u8 bits;
};
typedef fp8<3> e4m3;
typedef fp8<2> e5m2;

#define F32_INFINITY __int_as_float(0x7f800000)
#define F32_NAN __int_as_float(0x7fffffff)

INLINE f32 from_bf16(bf16 x)
{
    return __uint_as_float((u32)x.bits << 16);
}

INLINE f32 from_f16(f16 x)
{
    return widen_f16(x.bits);
}

INLINE bf16 to_bf16(f32 x)
{
    return {(u16)pack_bf16(x, 0)};
}

INLINE f16 to_f16(f32 x)
{
    return {(u16)pack_f16(x, 0)};
}

INLINE f32 round_bf16(f32 x)
{
    return __uint_as_float(pack_bf16(0, x));
}

INLINE f32 round_f16(f32 x)
{
    return from_f16(to_f16(x));
}

#define from_e4m3(x) unpack_fp8<3>((x).bits, 0)
#define from_e5m2(x) unpack_fp8<2>((x).bits, 0)
#define to_e4m3(x) (e4m3{(u8)pack_fp8<3>(x, 0)})
#define to_e5m2(x) (e5m2{(u8)pack_fp8<2>(x, 0)})
#define round_e4m3(x) unpack_fp8<3>(pack_fp8<3>(x, 0), 0)
#define round_e5m2(x) unpack_fp8<2>(pack_fp8<2>(x, 0), 0)

/* From an f32 the conversion saturates by itself, which spares two branches. */
INLINE i32 saturate_i32(f32 x)
{
    return __float2int_rz(x);
}

INLINE i32 saturate_i32(f64 x)
{
    return saturate(i32, 0x7fffffff, x);
}

INLINE int lane_index()
{
    return threadIdx.x % 32;
}

/* N neighbouring elements, moved in accesses of up to 16 bytes. */
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) vec {
    T at[N];
};

#define UNARY(name, single, double_)                                                               \
    INLINE f32 name(f32 a)                                                                         \
    {                                                                                              \
        return single;                                                                             \
    }                                                                                              \
    INLINE f64 name(f64 a)                                                                         \
    {                                                                                              \
        return double_;                                                                            \
    }
#define BINARY(name, single, double_)                                                              \
    INLINE f32 name(f32 a, f32 b)                                                                  \
    {                                                                                              \
        return single;                                                                             \
    }                                                                                              \
    INLINE f64 name(f64 a, f64 b)                                                                  \
    {                                                                                              \
        return double_;                                                                            \
    }

/* The remainder takes the sign of the divisor, as in Python. */
template <typename T>
INLINE T signed_like(T rest, T divisor)
{
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

UNARY(real_abs, fabsf(a), fabs(a))
UNARY(real_floor, floorf(a), floor(a))
UNARY(real_round, rintf(a), rint(a))
/* Two instructions, with a relative error of about (2 + |a|) / 2^23, and 0 below 2^-126. */
UNARY(real_exp, fast_exp2(a * 1.4426950408889634F), exp(a))
UNARY(real_expm1, expm1f(a), expm1(a))
UNARY(real_log, logf(a), log(a))
UNARY(real_log1p, log1pf(a), log1p(a))
UNARY(real_sqrt, sqrtf(a), sqrt(a))
UNARY(real_rsqrt, rsqrtf(a), rsqrt(a))
UNARY(real_sin, sinf(a), sin(a))
UNARY(real_cos, cosf(a), cos(a))
UNARY(real_tanh, tanhf(a), tanh(a))
UNARY(real_erf, erff(a), erf(a))
BINARY(real_mod, signed_like(fmodf(a, b), b), signed_like(fmod(a, b), b))
BINARY(real_pow, powf(a, b), pow(a, b))
BINARY(real_atan2, atan2f(a, b), atan2(a, b))
BINARY(real_maximum, maximum_or_nan(a, b), a > b || a != a ? a : b)
BINARY(real_minimum, minimum_or_nan(a, b), a < b || a != a ? a : b)

#define fma_f32 fmaf
#define with_sign_f32 copysignf
#define pick_f32(condition, a, b) ((condition) ? (a) : (b))
#include "erf.h"

/* As rough_erf. */
INLINE f32 rough_tanh(f32 x)
{
    return fmaf(fast_inverse(1 + fast_exp2(x * -2.88539008F)), 2, -1);
}

UNARY(real_normal_cdf, normal_cdf_f32(a), erfc(-0.70710678118654752 * a) / 2)
UNARY(real_gelu_slope, gelu_slope_f32(a),
      real_normal_cdf(a) + 0.3989422804014327 * a * exp(-0.5 * a * a))

#undef UNARY
#undef BINARY

#endif
