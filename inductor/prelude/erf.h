/* The end of both preludes, which define what it calls. */
#ifndef REEL_ERF_H
#define REEL_ERF_H

/* The chance that a standard normal variable exceeds t >= 0, with an absolute error below 1e-7. It
 * is 2^p(t), with p fitted for the least absolute error. */
INLINE f32 normal_tail(f32 t)
{
    f32 p = fma_f32(t, -2.83490755e-06F, 3.93776306e-05F);
    p = fma_f32(p, t, -0.000186179966F);
    p = fma_f32(p, t, -0.000136936993F);
    p = fma_f32(p, t, 0.00706342088F);
    p = fma_f32(p, t, -0.0524961788F);
    p = fma_f32(p, t, -0.459208196F);
    p = fma_f32(p, t, -1.1511052F);
    return fast_exp2(fma_f32(p, t, -1));
}

INLINE f32 normal_cdf_f32(f32 x)
{
    const f32 tail = normal_tail(real_abs(x));
    return pick_f32(x > 0, 1 - tail, tail);
}

/* erf in under half the instructions, with twice that absolute error but no bound on the relative
 * one near 0. */
INLINE f32 erf_near_one(f32 x)
{
    return with_sign_f32(fma_f32(normal_tail(real_abs(x) * 1.41421356F), -2, 1), x);
}

#endif
