/* Element types: their facts, promotion, and the narrow reals in portable C. */
#include "core/dtype.h"

#include "core/float_bits.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
    int order;
    reel_dtype computed;
    int fraction_bits;
    double largest;
} facts[] = {
#define DTYPE(id, name, bytes, order, computed, fraction_bits, largest, ...)                       \
    [REEL_##id] = {name, bytes, order, REEL_##computed, fraction_bits, largest},
#include "core/dtypes.def"
#undef DTYPE
};

bool dtype_is_valid(reel_dtype dtype)
{
    return (unsigned)dtype < sizeof facts / sizeof *facts;
}

const char *dtype_name(reel_dtype dtype)
{
    return dtype_is_valid(dtype) ? facts[dtype].name : "invalid";
}

size_t dtype_bytes(reel_dtype dtype)
{
    return facts[dtype].bytes;
}

bool dtype_is_real(reel_dtype dtype)
{
    return dtype == REEL_F32 || dtype == REEL_F64 || dtype_is_narrow(dtype);
}

bool dtype_is_half(reel_dtype dtype)
{
    return dtype == REEL_BF16 || dtype == REEL_F16;
}

bool dtype_is_fp8(reel_dtype dtype)
{
    return dtype == REEL_E4M3 || dtype == REEL_E5M2;
}

bool dtype_is_narrow(reel_dtype dtype)
{
    return dtype_is_half(dtype) || dtype_is_fp8(dtype);
}

reel_dtype dtype_computed(reel_dtype dtype)
{
    return dtype_is_valid(dtype) ? facts[dtype].computed : dtype;
}

int dtype_fraction_bits(reel_dtype dtype)
{
    return facts[dtype].fraction_bits;
}

double dtype_largest(reel_dtype dtype)
{
    return facts[dtype].largest;
}

double dtype_least(reel_dtype dtype)
{
    if (dtype == REEL_BOOL || dtype == REEL_U8)
        return 0;
    return -facts[dtype].largest - !dtype_is_real(dtype);
}

reel_dtype dtype_promote(reel_dtype a, reel_dtype b)
{
    if (a != b && facts[a].order == facts[b].order)
        return dtype_is_real(a) ? REEL_F32 : REEL_I32;
    return facts[a].order > facts[b].order ? a : b;
}

enum { F16_SIGN = 0x8000, F16_INFINITY = 0x7c00, F16_NAN = 0x7e00, F16_LEAST_NORMAL = 0x400 };
enum { F16_REBIAS = (127 - 15) << 23, F16_DROPPED_BITS = 13 };

static uint16_t to_f16(float value)
{
    uint32_t sign = bits_of(value) >> 16 & F16_SIGN;
    float magnitude = fabsf(value);
    if (isnan(value))
        return F16_NAN;
    if (magnitude >= 65520.0F)
        return (uint16_t)(sign | F16_INFINITY);
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)rintf(magnitude * 0x1p24F));
    return (uint16_t)(sign | shift_rounding(bits_of(magnitude) - F16_REBIAS, F16_DROPPED_BITS));
}

static float from_f16(uint16_t bits)
{
    uint32_t rest = bits & (F16_SIGN - 1);
    float magnitude = from_bits((rest << F16_DROPPED_BITS) + F16_REBIAS);
    if (rest < F16_LEAST_NORMAL)
        magnitude = (float)rest * 0x1p-24F;
    else if (rest >= F16_INFINITY)
        magnitude = rest == F16_INFINITY ? INFINITY : NAN;
    return bits & F16_SIGN ? -magnitude : magnitude;
}

enum { FP8_SIGN = 0x80, FP8_NAN = 0x7f, E5M2_INFINITY = 0x7c };

/* Of the normal numbers. The subnormal ones have the same spacing. */
static int least_exponent(reel_dtype fp8)
{
    return fp8 == REEL_E4M3 ? -6 : -14;
}

static uint8_t to_fp8(float value, reel_dtype to)
{
    if (isnan(value))
        return FP8_NAN;
    int least = least_exponent(to), fraction = facts[to].fraction_bits;
    float magnitude = fminf(fabsf(value), (float)facts[to].largest);
    int exponent = magnitude < ldexpf(1, least) ? least : ilogbf(magnitude);
    int steps = (int)rintf(ldexpf(magnitude, fraction - exponent));
    return (uint8_t)((signbit(value) ? FP8_SIGN : 0) + ((exponent - least) << fraction) + steps);
}

static float from_fp8(uint8_t bits, reel_dtype from)
{
    int rest = bits % FP8_SIGN, fraction = facts[from].fraction_bits;
    int above = rest >> fraction ? (rest >> fraction) - 1 : 0;
    float magnitude =
        ldexpf((float)(rest - (above << fraction)), least_exponent(from) + above - fraction);
    if (magnitude > facts[from].largest)
        magnitude = rest == E5M2_INFINITY ? INFINITY : NAN;
    return bits & FP8_SIGN ? -magnitude : magnitude;
}

static double round_to(double value, reel_dtype to)
{
    switch (to) {
    case REEL_F32:
        return (float)value;
    case REEL_BF16:
        return from_bf16(to_bf16((float)value));
    case REEL_F16:
        return from_f16(to_f16((float)value));
    case REEL_E4M3:
    case REEL_E5M2:
        return from_fp8(to_fp8((float)value, to), to);
    default:
        return value;
    }
}

static int64_t truncate_to(double value, reel_dtype to)
{
    if (isnan(value))
        return 0;
    if (value >= 0x1p63 && to == REEL_I64)
        return INT64_MAX;
    return (int64_t)fmax(dtype_least(to), fmin(value, dtype_largest(to)));
}

static int64_t signed_byte(uint8_t byte)
{
    return byte > INT8_MAX ? byte - 256 : byte;
}

scalar scalar_cast(scalar value, reel_dtype from, reel_dtype to)
{
    if (dtype_is_real(from)) {
        if (dtype_is_real(to))
            return (scalar){.real = round_to(value.real, to)};
        if (to == REEL_BOOL)
            return (scalar){.integer = value.real != 0};
        return (scalar){.integer = truncate_to(value.real, to)};
    }
    switch (to) {
    case REEL_BOOL:
        return (scalar){.integer = value.integer != 0};
    case REEL_I32:
        return (scalar){.integer = (int32_t)value.integer};
    case REEL_U8:
        return (scalar){.integer = (uint8_t)value.integer};
    case REEL_I8:
        return (scalar){.integer = signed_byte((uint8_t)value.integer)};
    case REEL_I64:
        return value;
    case REEL_F64:
        return (scalar){.real = (double)value.integer};
    default:
        return (scalar){.real = round_to((float)value.integer, to)};
    }
}

scalar scalar_bitcast(scalar value, reel_dtype from, reel_dtype to)
{
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
        uint16_t half;
    } written = {0}, read;
    scalar_store(&written, from, 0, value);
    memcpy(&read, &written, sizeof read);
    return scalar_load(&read, to, 0);
}

scalar scalar_load(const void *elements, reel_dtype dtype, int64_t at)
{
    switch (dtype) {
    case REEL_F32:
        return (scalar){.real = ((const float *)elements)[at]};
    case REEL_F64:
        return (scalar){.real = ((const double *)elements)[at]};
    case REEL_BF16:
        return (scalar){.real = from_bf16(((const uint16_t *)elements)[at])};
    case REEL_F16:
        return (scalar){.real = from_f16(((const uint16_t *)elements)[at])};
    case REEL_I32:
        return (scalar){.integer = ((const int32_t *)elements)[at]};
    case REEL_I64:
        return (scalar){.integer = ((const int64_t *)elements)[at]};
    case REEL_E4M3:
    case REEL_E5M2:
        return (scalar){.real = from_fp8(((const uint8_t *)elements)[at], dtype)};
    case REEL_U8:
        return (scalar){.integer = ((const uint8_t *)elements)[at]};
    case REEL_I8:
        return (scalar){.integer = signed_byte(((const uint8_t *)elements)[at])};
    default:
        return (scalar){.integer = ((const uint8_t *)elements)[at] != 0};
    }
}

void scalar_store(void *elements, reel_dtype dtype, int64_t at, scalar value)
{
    switch (dtype) {
    case REEL_F32:
        ((float *)elements)[at] = (float)value.real;
        break;
    case REEL_F64:
        ((double *)elements)[at] = value.real;
        break;
    case REEL_BF16:
        ((uint16_t *)elements)[at] = to_bf16((float)value.real);
        break;
    case REEL_F16:
        ((uint16_t *)elements)[at] = to_f16((float)value.real);
        break;
    case REEL_I32:
        ((int32_t *)elements)[at] = (int32_t)value.integer;
        break;
    case REEL_I64:
        ((int64_t *)elements)[at] = value.integer;
        break;
    case REEL_E4M3:
    case REEL_E5M2:
        ((uint8_t *)elements)[at] = to_fp8((float)value.real, dtype);
        break;
    case REEL_U8:
    case REEL_I8:
        ((uint8_t *)elements)[at] = (uint8_t)value.integer;
        break;
    default:
        ((uint8_t *)elements)[at] = value.integer != 0;
    }
}
