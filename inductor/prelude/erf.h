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

INLINE f32 normal_cdf_from(f32 x, f32 tail)
{
    return pick_f32(x > 0, 1 - tail, tail);
}

INLINE f32 normal_cdf_f32(f32 x)
{
    return normal_cdf_from(x, normal_tail(real_abs(x)));
}

/* GELU's slopes at x and -x add up to 1, and at -|x| it is (root - |x|) 2^p, with p fitted alike.
 */
INLINE f32 gelu_slope_f32(f32 x)
{
    const f32 t = real_abs(x), root = 0.751791525F;
    f32 p = fma_f32(t, -1.92192988e-05F, 0.000345555635F);
    p = fma_f32(p, t, -0.00284344368F);
    p = fma_f32(p, t, 0.0146529539F);
    p = fma_f32(p, t, -0.0547240724F);
    p = fma_f32(p, t, -0.560717133F);
    p = fma_f32(p, t, -0.383184317F);
    p = fma_f32(p, t, -0.588404823F);
    return 0.5F + with_sign_f32(fma_f32(t - root, fast_exp2(p), 0.5F), x);
}

/* The rough forms, for where lower.c finds that the difference is rounded away. The first two have
 * absolute errors of 5e-7. */
INLINE f32 rough_normal_cdf(f32 x)
{
    const f32 t = real_abs(x);
    f32 p = fma_f32(t, -0.000520448708F, 0.00739746461F);
    p = fma_f32(p, t, -0.0525611668F);
    p = fma_f32(p, t, -0.459254722F);
    p = fma_f32(p, t, -1.15109135F);
    return normal_cdf_from(x, fast_exp2(fma_f32(p, t, -1)));
}

/* It is mostly wanted beside GELU itself, and then takes four instructions more. */
INLINE f32 rough_gelu_slope(f32 x)
{
    return fma_f32(x, fast_exp2(fma_f32(x * x, -0.72134752F, -1.32574806F)), rough_normal_cdf(x));
}

/* It has an absolute error of 2e-7, but no bound on the relative one near 0. */
INLINE f32 rough_erf(f32 x)
{
    return with_sign_f32(fma_f32(normal_tail(real_abs(x) * 1.41421356F), -2, 1), x);
}

#endif
