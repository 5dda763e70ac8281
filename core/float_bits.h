/* A float's bits, and bf16. They are inline, so that loops over a whole model vectorise. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `count` bits, rounding to nearest even. */
static inline uint32_t shift_rounding(uint32_t bits, int count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static inline uint16_t to_bf16(float value)
{
    return isnan(value) ? 0x7fc0 : (uint16_t)shift_rounding(bits_of(value), 16);
}

static inline float from_bf16(uint16_t bits)
{
    return from_bits((uint32_t)bits << 16);
}
