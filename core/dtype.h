/* Facts about element types, and conversion of single elements on the host. */
#pragma once

#include <reel/types.h>

bool dtype_is_valid(reel_dtype dtype);    /* whether it is one of the enum's values */
const char *dtype_name(reel_dtype dtype); /* "f32", "bf16", "i64", "bool" */
size_t dtype_bytes(reel_dtype dtype);     /* a bool is one byte, 0 or 1 */
bool dtype_is_real(reel_dtype dtype);
bool dtype_is_half(reel_dtype dtype);        /* bf16 or f16 */
bool dtype_is_fp8(reel_dtype dtype);         /* e4m3 or e5m2 */
bool dtype_is_narrow(reel_dtype dtype);      /* any of those four */
reel_dtype dtype_computed(reel_dtype dtype); /* f32 for them, else itself */
int dtype_fraction_bits(reel_dtype dtype);
double dtype_largest(reel_dtype dtype); /* finite value */
double dtype_least(reel_dtype dtype);
reel_dtype dtype_promote(reel_dtype a, reel_dtype b);

/* One element: `real` for the floating dtypes, `integer` for the others. */
typedef union {
    double real;
    int64_t integer;
} scalar;

/* Reals round to nearest even, and those of 8 bits saturate. A real becomes an integer by
 * truncation, saturating, with NaN as 0. Integers wrap. Anything but zero is true. */
scalar scalar_cast(scalar value, reel_dtype from, reel_dtype to);
scalar scalar_bitcast(scalar value, reel_dtype from, reel_dtype to);
scalar scalar_load(const void *elements, reel_dtype dtype, int64_t at);
void scalar_store(void *elements, reel_dtype dtype, int64_t at, scalar value);
