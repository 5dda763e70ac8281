/* What the files that define layers share. */
#pragma once

#include "autograd/record.h"

/* A whole-number option's value: `usual` for zero. */
static inline int64_t count_or(int64_t given, int64_t usual)
{
    return given ? given : usual;
}

/* A layer records in a scope of its name. Its call has the one operand *x. */
call layer_begin(const char *kind, const char *name, reel_tensor *const *x);
reel_tensor *layer_end(const call *op, reel_tensor *result);

reel_dtype layer_dtype(const call *op, reel_dtype asked); /* of its variables */
/* "weight", or `tied` if that is not NULL, which is a name in the scope around the layer. */
const char *layer_weight_name(const call *op, const char *tied);

/* What was asked for, or else the usual start, or else uniform within 1 / sqrt(inputs). */
reel_init layer_init(reel_init asked, reel_init usual);
reel_init layer_fan_in(reel_init asked, double inputs);

/* An input that was recorded in 16 bits is multiplied in 16 bits. */
reel_tensor *layer_match(reel_tensor *weight, reel_tensor *x);
