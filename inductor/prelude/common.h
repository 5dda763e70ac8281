/* What the CUDA and the C prelude share: type names, integer arithmetic and index checks. Each
 * prelude defines INLINE first. */
#ifndef REEL_COMMON_H
#define REEL_COMMON_H

#include "random.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

/* Signed overflow is undefined in C, and tensors wrap. */
#define wrap_add(a, b) ((i64)((u64)(a) + (u64)(b)))
#define wrap_sub(a, b) ((i64)((u64)(a) - (u64)(b)))
#define wrap_mul(a, b) ((i64)((u64)(a) * (u64)(b)))

INLINE i64 floor_div(i64 a, i64 b)
{
    if (b == 0 || b == -1)
        return wrap_mul(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE i64 floor_mod(i64 a, i64 b)
{
    if (b == 0 || b == -1)
        return 0;
    i64 rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE i64 wrap_pow(i64 base, i64 exponent)
{
    if (exponent < 0)
        return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    i64 result = 1;
    for (; exponent; exponent /= 2, base = wrap_mul(base, base))
        result = exponent % 2 ? wrap_mul(result, base) : result;
    return result;
}

INLINE i64 shift_left(i64 a, i64 count)
{
    return (u64)count < 64 ? (i64)((u64)a << count) : 0;
}

INLINE i64 shift_right(i64 a, i64 count)
{
    return a >> ((u64)count < 64 ? count : 63);
}

INLINE i64 minimum_integer(i64 a, i64 b)
{
    return a < b ? a : b;
}

INLINE i64 maximum_integer(i64 a, i64 b)
{
    return a > b ? a : b;
}

/* Casts from reals truncate and saturate, and NaN becomes 0. */
#define saturate(type, most, x)                                                                    \
    ((x) != (x) ? (type)0 : (x) >= (most) ? (most) : (x) <= -(most)-1 ? -(most)-1 : (type)(x))
#define clamp_between(x, least, most) ((x) < (least) ? (least) : (x) > (most) ? (most) : (x))
#define saturate_u8(x) clamp_between(saturate_i32(x), 0, 0xff)
#define saturate_i8(x) clamp_between(saturate_i32(x), -0x80, 0x7f)
#define saturate_i64(x) saturate(i64, 0x7fffffffffffffffLL, x)

/* A real constant that came as an argument. */
INLINE f64 real_of_word(u64 word)
{
    union {
        u64 word;
        f64 real;
    } same = {word};
    return same.real;
}

/* A bad index becomes 0, so that the kernel stays in bounds, and the host reads `record` later. */
INLINE i64 checked_index(i64 index, i64 limit, i64 *record)
{
    if ((u64)index < (u64)limit)
        return index;
    record[0] = 1;
    record[1] = index;
    return 0;
}

#endif
