/* Scalar expressions as source text that both preludes understand. Operands must be plain names, or
 * in parentheses. */
#pragma once

#include "inductor/launch/provider.h"

/* The code of ops.def, for operands of `dtype`. A 16-bit result is not rounded yet. */
const char *code_for_op(arena *memory, op_kind op, reel_dtype dtype, const char *const *operands);

const char *code_for_constant(arena *memory, reel_dtype dtype, scalar value);
const char *code_for_size(arena *memory, size value);

/* From one computed type to another, and on to the nearest value of `to` if that is narrow. */
const char *code_for_cast(arena *memory, const char *x, reel_dtype from, reel_dtype to);

const char *code_for_bitcast(arena *memory, const char *x, reel_dtype from, reel_dtype to);

/* Between an element in memory and its computed type. */
const char *code_for_widening(arena *memory, const char *element, reel_dtype dtype);
const char *code_for_narrowing(arena *memory, const char *x, reel_dtype dtype);

static inline size_t computed_bytes(reel_dtype dtype)
{
    return dtype_bytes(dtype) > 4 ? 8 : 4;
}
