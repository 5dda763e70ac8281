/* The end of both preludes, which define what it calls. */
#ifndef REEL_ERF_H
#define REEL_ERF_H

/* erf with an absolute error below 2e-7, in under half the instructions: erfc(t) = 2^(t p(t)), with
 * p fitted for the least absolute error. Its relative error near 0 is unbounded. */
INLINE f32 erf_near_one(f32 x)
{
    const f32 t = real_abs(x);
    f32 p = fma_f32(t, -4.53585208e-05F, 0.000445507034F);
    p = fma_f32(p, t, -0.00148943973F);
    p = fma_f32(p, t, -0.000774632609F);
    p = fma_f32(p, t, 0.0282536835F);
    p = fma_f32(p, t, -0.148481616F);
    p = fma_f32(p, t, -0.918416393F);
    p = fma_f32(p, t, -1.62790859F);
    return with_sign_f32(1 - fast_exp2(p * t), x);
}

#endif
