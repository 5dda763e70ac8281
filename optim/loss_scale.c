/* Dynamic loss scaling for f16, with torch.amp.GradScaler's policy: halve the scale and skip the
 * update after an overflow, and double it after a long streak without one. */
#include "optim/optimizer.h"

enum { FIRST_SCALE = 65536, STREAK_TO_GROW = 2000 };

loss_scaler loss_scaler_declare(reel_tape *tape, const char *prefix)
{
    loss_scaler scaler;
    scaler.stored = optimizer_scalar(tape, prefix, "loss_scale", REEL_F32, FIRST_SCALE);
    scaler.streak = optimizer_scalar(tape, prefix, "loss_scale_streak", REEL_I64, 0);
    scaler.scale = tape_if_f16(scaler.stored, reel_full(tape, REEL_F32, REEL_SCALAR, 1));
    return scaler;
}

reel_tensor *loss_scaler_update(const loss_scaler *scaler, reel_tensor *grad_norm,
                                reel_tensor *last)
{
    reel_tape *tape = reel_tape_of(last);
    reel_tensor *finite = reel_isfinite(grad_norm);
    reel_tensor *streak =
        reel_where(finite, reel_add(scaler->streak, reel_int(tape, 1)), reel_int(tape, 0));
    reel_tensor *grows = reel_ge(streak, reel_int(tape, STREAK_TO_GROW));
    reel_tensor *scale = reel_where(grows, reel_mul_scalar(scaler->stored, 2), scaler->stored);
    scale = reel_where(finite, scale, reel_mul_scalar(scaler->stored, 0.5));
    /* Neither 0 nor infinity would ever be left again. */
    scale = reel_clamp(scale, 0x1p-60, 0x1p60);

    tape_begin_update(tape_if_f16(last, reel_full(tape, REEL_BOOL, REEL_SCALAR, 0)));
    reel_copy_(scaler->stored, scale);
    reel_copy_(scaler->streak, reel_masked_fill(streak, grows, 0));
    tape_end_update(tape);
    /* Even without a scale the answer follows the gradients until it is folded, which puts every
     * write that it guards in the update phase. */
    reel_tensor *unscaled = reel_where(reel_full(tape, REEL_BOOL, REEL_SCALAR, 1), last, finite);
    return tape_if_f16(reel_where(last, finite, last), unscaled);
}
