/* The 8-bit reals in plain arithmetic, without branches, for devices that have no instructions for
 * them. FRACTION is 3 for e4m3 and 2 for e5m2. Rounding is to nearest even, and saturates. */
#ifndef REEL_FP8_H
#define REEL_FP8_H

INLINE u32 narrow_fp8(f32 x, u32 fraction)
{
    const u32 bias = fraction == 3 ? 7 : 15, dropped = 23 - fraction;
    const u32 bits = BITCAST(u32, f32, x), magnitude = bits & 0x7fffffff;
    const u32 largest = BITCAST(u32, f32, fraction == 3 ? 448.0F : 57344.0F);
    const u32 rest = magnitude < largest ? magnitude : largest;
    const u32 half = (1U << (dropped - 1)) - 1 + (rest >> dropped & 1);
    const u32 normal = (rest - ((127 - bias) << 23) + half) >> dropped;
    /* The last bit of this power of two is the spacing of subnormals, so adding it rounds. */
    const u32 rounder = (128 - bias + dropped) << 23;
    const f32 sum = BITCAST(f32, u32, rest) + BITCAST(f32, u32, rounder);
    const u32 finite = rest < (128 - bias) << 23 ? BITCAST(u32, f32, sum) - rounder : normal;
    return magnitude > 0x7f800000 ? 0x7f : finite | (bits >> 24 & 0x80);
}

INLINE f32 widen_fp8(u32 bits, u32 fraction)
{
    const u32 bias = fraction == 3 ? 7 : 15, rest = bits & 0x7f;
    const u32 normal = (rest << (23 - fraction)) + ((127 - bias) << 23);
    const f32 subnormal = (f32)(i32)rest * (fraction == 3 ? 0x1p-9F : 0x1p-16F);
    const u32 finite = rest < 1U << fraction ? BITCAST(u32, f32, subnormal) : normal;
    const u32 special = rest == 0x7c ? 0x7f800000 : 0x7fc00000;
    const u32 magnitude = rest >= (fraction == 3 ? 0x7fU : 0x7cU) ? special : finite;
    return BITCAST(f32, u32, magnitude | (bits & 0x80) << 24);
}

#endif
