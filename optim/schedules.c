/* Learning rates as functions of the update count, computed on the device. */
#include "optim/optimizer.h"

#include <inttypes.h>
#include <math.h>

/* `decayed` once the warm-up is over. */
static reel_tensor *after_warmup(reel_tensor *count, double peak, int64_t warmup,
                                 reel_tensor *decayed)
{
    reel_tensor *rising = reel_mul_scalar(reel_add_scalar(count, 1), peak / ((double)warmup + 1));
    return reel_where(reel_lt(count, reel_int(reel_tape_of(count), warmup)), rising, decayed);
}

/* `shape` takes the share of the decay that is left, from 1 to 0, to the share of the height. */
static reel_tensor *decay(const char *name, reel_tensor *shape(reel_tensor *), reel_tensor *count,
                          double peak, int64_t total, reel_schedule_options options)
{
    reel_tape *tape = reel_tape_of(count);
    if (!tape_require(tape, options.warmup >= 0 && total >= 0, name,
                      "the warm-up (%" PRId64 ") and the total (%" PRId64 ") must not be negative",
                      options.warmup, total))
        return NULL;
    double span = fmax(1, (double)(total - options.warmup));
    reel_tensor *left =
        reel_clamp(reel_div_scalar(reel_sub(reel_int(tape, total), count), span), 0, 1);
    reel_tensor *decayed =
        reel_add_scalar(reel_mul_scalar(shape(left), peak - options.floor), options.floor);
    return after_warmup(count, peak, options.warmup, decayed);
}

/* (1 - cos(pi left)) / 2, in the form that stays exact as it nears zero. */
static reel_tensor *half_cosine(reel_tensor *left)
{
    return reel_square(reel_sin(reel_mul_scalar(left, M_PI_2)));
}

reel_tensor *reel_schedule_cosine(reel_tensor *count, double peak, int64_t total,
                                  const reel_schedule_options *options)
{
    return decay("schedule_cosine", half_cosine, count, peak, total,
                 OPTIONS(reel_schedule_options, options));
}

reel_tensor *reel_schedule_linear(reel_tensor *count, double peak, int64_t total,
                                  const reel_schedule_options *options)
{
    return decay("schedule_linear", reel_clone, count, peak, total,
                 OPTIONS(reel_schedule_options, options));
}

reel_tensor *reel_schedule_step(reel_tensor *count, double peak, int64_t period, double factor,
                                const reel_schedule_options *options)
{
    reel_tape *tape = reel_tape_of(count);
    reel_schedule_options chosen = OPTIONS(reel_schedule_options, options);
    if (!tape_require(tape, period > 0 && chosen.warmup >= 0 && factor >= 0, "schedule_step",
                      "the period must be positive, and the warm-up and the factor not negative"))
        return NULL;
    reel_tensor *falls = reel_floor_divide(count, reel_int(tape, period));
    reel_tensor *decayed = reel_mul_scalar(reel_pow(reel_scalar(tape, factor), falls), peak);
    return after_warmup(count, peak, chosen.warmup, reel_clamp(decayed, chosen.floor, INFINITY));
}
