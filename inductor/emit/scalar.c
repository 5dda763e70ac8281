/* Scalar expressions as source text that both preludes understand. */
#include "inductor/emit/scalar.h"

#include "core/evaluate.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

const char *stored_type(reel_dtype dtype)
{
    return dtype == REEL_BOOL ? "u8" : dtype_name(dtype);
}

/* A byte is as wide as an f32, so that loops that mix the two vectorise. */
const char *computed_type(reel_dtype dtype)
{
    return dtype_is_narrow(dtype) ? "f32" : dtype_bytes(dtype) == 1 ? "i32" : dtype_name(dtype);
}

static bool is_in_name(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

const char *code_for_op(arena *memory, op_kind op, reel_dtype dtype, const char *const *operands)
{
    const char *code = dtype_is_real(dtype) ? op_table[op].real_code : op_table[op].integer_code;
    bool needs_cast =
        !dtype_is_real(dtype) && dtype != REEL_I64 && !op_compares(op) && op != OP_WHERE;
    text out = {.memory = memory};
    if (needs_cast)
        text_printf(&out, dtype == REEL_BOOL ? "0 != (" : "(%s)(", dtype_name(dtype));
    for (const char *at = code; *at; at++) {
        bool alone = (at == code || !is_in_name(at[-1])) && !is_in_name(at[1]);
        if (alone && *at >= 'a' && *at <= 'c')
            text_printf(&out, "%s", operands[*at - 'a']);
        else
            text_append(&out, at, 1);
    }
    text_printf(&out, "%s", needs_cast ? ")" : "");
    return text_string(&out);
}

static const char *code_for_real(arena *memory, reel_dtype dtype, double value)
{
    const char *type = computed_type(dtype), *suffix = dtype == REEL_F64 ? "" : "F";
    if (isnan(value))
        return arena_printf(memory, "((%s)F32_NAN)", type);
    if (isinf(value))
        return arena_printf(memory, "((%s)%sF32_INFINITY)", type, value < 0 ? "-" : "");
    /* Digits are printed as integers, since the locale decides what %g and %a put between them. */
    int exponent;
    double fraction = frexp(fabs(value), &exponent);
    uint64_t digits = (uint64_t)ldexp(fraction, 53);
    for (exponent -= 53; digits && digits % 2 == 0; digits /= 2)
        exponent++;
    const char *number = value == floor(value) && fabs(value) < 1e9
                             ? arena_printf(memory, "%" PRId64 ".0%s", (int64_t)fabs(value), suffix)
                             : arena_printf(memory, "0x%" PRIx64 "p%d%s", digits, exponent, suffix);
    return signbit(value) ? arena_printf(memory, "(-%s)", number) : number;
}

const char *code_for_constant(arena *memory, reel_dtype dtype, scalar value)
{
    if (dtype_is_real(dtype))
        return code_for_real(memory, dtype, dtype == REEL_F64 ? value.real : (float)value.real);
    const char *suffix = dtype == REEL_I64 ? "LL" : "";
    if (value.integer >= 0)
        return arena_printf(memory, "%" PRId64 "%s", value.integer, suffix);
    /* The least integer has no literal. */
    return arena_printf(memory, "(-%" PRId64 "%s - 1)", -(value.integer + 1), suffix);
}

const char *code_for_size(arena *memory, size value)
{
    if (size_is_constant(value))
        return arena_printf(memory, value.constant < 0 ? "(%" PRId64 ")" : "%" PRId64,
                            value.constant);
    text out = {.memory = memory};
    size_emit(value, &out);
    return text_string(&out);
}

const char *code_for_cast(arena *memory, const char *x, reel_dtype from, reel_dtype to)
{
    if (to == REEL_BOOL)
        return arena_printf(memory, "%s != 0", x);
    if (dtype_is_narrow(to))
        return arena_printf(memory, "round_%s(%s)", dtype_name(to), x);
    if (dtype_is_real(from) && !dtype_is_real(to))
        return arena_printf(memory, "saturate_%s(%s)", dtype_name(to), x);
    return arena_printf(memory, "(%s)%s", dtype_name(to), x);
}

const char *code_for_bitcast(arena *memory, const char *x, reel_dtype from, reel_dtype to)
{
    const char *element = arena_printf(memory, "BITCAST(%s, %s, %s)", stored_type(to),
                                       stored_type(from), code_for_narrowing(memory, x, from));
    return code_for_widening(memory, element, to);
}

const char *code_for_widening(arena *memory, const char *element, reel_dtype dtype)
{
    if (dtype == REEL_BOOL) /* a caller's bytes may hold any value */
        return arena_printf(memory, "(%s != 0)", element);
    return dtype_is_narrow(dtype) ? arena_printf(memory, "from_%s(%s)", dtype_name(dtype), element)
                                  : element;
}

const char *code_for_narrowing(arena *memory, const char *x, reel_dtype dtype)
{
    return dtype_is_narrow(dtype) ? arena_printf(memory, "to_%s(%s)", dtype_name(dtype), x) : x;
}
