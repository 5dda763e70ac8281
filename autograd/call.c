/* Checking a public op's arguments, and saying what is wrong with them. */
#include "autograd/record.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_OPERANDS_SHOWN = 6 };

call call_on(reel_tape *tape, const char *name)
{
    return (call){.tape = tape_ready(tape) ? tape : NULL, .name = name};
}

call call_with(const char *name, reel_tensor *const *operands, int count)
{
    call op = {.name = name, .operands = operands, .count = count};
    for (int i = 0; operands && i < count && !op.tape; i++)
        op.tape = operands[i] ? operands[i]->tape : NULL;
    for (int i = 0; op.tape && i < count; i++) {
        if (!call_require(&op, operands[i] != NULL, "operand %d is NULL", i) ||
            !call_require(&op, operands[i]->tape == op.tape, "operand %d is on another tape", i))
            op.tape = NULL;
    }
    return op;
}

static void fail(const call *op, const char *format, va_list arguments)
{
    if (!tape_ready(op->tape))
        return;
    char reason[1536];
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    const char *path = op->tape->scope->path;
    text message = {.memory = &op->tape->memory};
    text_printf(&message, "%s%s%s", path, path[0] ? ": " : "", op->name);
    for (int i = 0; i < op->count && i < MOST_OPERANDS_SHOWN; i++)
        text_printf(&message, "%s%s", i ? ", " : "(", reel_describe(op->operands[i]));
    if (op->count)
        text_printf(&message, "%s)", op->count > MOST_OPERANDS_SHOWN ? ", ..." : "");
    error_set(op->tape->setup.error, REEL_INVALID, "%s: %s", text_string(&message), reason);
    op->tape->failed = true;
}

reel_tensor *call_fail(const call *op, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(op, format, arguments);
    va_end(arguments);
    return NULL;
}

bool tape_require(reel_tape *tape, bool condition, const char *op, const char *format, ...)
{
    if (condition)
        return tape_ready(tape);
    va_list arguments;
    va_start(arguments, format);
    fail(&(call){.tape = tape, .name = op}, format, arguments);
    va_end(arguments);
    return false;
}

reel_status call_status(const call *op)
{
    for (int i = 0; !op->tape && op->operands && i < op->count; i++)
        if (op->operands[i])
            return tape_status(op->operands[i]->tape);
    return tape_status(op->tape);
}

bool call_axis(const call *op, int *axis, int rank)
{
    if (!call_require(op, *axis >= -rank && *axis < rank, "axis %d is out of range for %d axes",
                      *axis, rank))
        return false;
    if (*axis < 0)
        *axis += rank;
    return true;
}

bool call_in_range(const call *op, const char *what, int64_t value, int64_t least, int64_t most)
{
    return call_require(op, value >= least && value <= most,
                        "the %s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64, what,
                        value, least, most);
}

bool call_dtype(const call *op, reel_dtype dtype)
{
    return call_require(op, dtype_is_valid(dtype), "%d is not a dtype", (int)dtype);
}

bool call_real(const call *op, const reel_tensor *x)
{
    return call_require(op, tensor_is_real(x), "it needs floating-point values, not %s",
                        dtype_name(reel_dtype_of(x)));
}

bool call_integer(const call *op, const reel_tensor *x)
{
    reel_dtype dtype = reel_dtype_of(x);
    return call_require(op, dtype == REEL_I32 || dtype == REEL_I64,
                        "indices must be i32 or i64, not %s", dtype_name(dtype));
}

bool call_name(const call *op, const char *name)
{
    if (!name || !name[0])
        return call_require(op, false, "the name is %s", name ? "empty" : "NULL");
    return call_require(op, strnlen(name, REEL_MAX_NAME + 1) <= REEL_MAX_NAME,
                        "with its scopes, a name may have at most %d bytes", REEL_MAX_NAME);
}

bool call_broadcast(const call *op)
{
    shape so_far = {0};
    for (int i = 0; op->tape && i < op->count; i++)
        if (!shape_broadcast(&so_far, tensor_shape(op->operands[i]), &so_far))
            return call_require(op, false, "the shapes do not broadcast");
    return tape_ready(op->tape);
}

bool call_fits(const call *op, const reel_tensor *x, const shape *into)
{
    if (!x || !tape_ready(op->tape))
        return false;
    shape joint;
    if (shape_broadcast(into, tensor_shape(x), &joint) && shape_equal(&joint, into))
        return true;
    text wanted = {.memory = &op->tape->memory};
    shape_dump(into, &wanted);
    return call_require(op, false, "%s does not broadcast to %s", reel_describe(x),
                        text_string(&wanted));
}
