/* Run-time sizes, and the tokens that stand for them in the public API.
 *
 * A token is 2^32 plus a hash in [2^30, 2^31). It is positive, and stays so as an int, so a loop up
 * to it runs into an error instead of being skipped; and it is far from every other token and from
 * every plain size, so whatever C arithmetic makes of it can be told from both. */
#include "autograd/record.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define PLAIN_LIMIT (INT64_C(1) << 30)
#define TOKEN_BASE ((INT64_C(1) << 32) + PLAIN_LIMIT)
#define FAILED_SIZE (-1)

static const char misuse[] = "%" PRId64 " looks like C arithmetic on a size token, or a token from "
                             "another tape; use reel_size_add and its kin, and int64_t";

bool tape_find_token(const reel_tape *tape, int64_t token, size *result)
{
    const size *found =
        token >= TOKEN_BASE ? map_find(&tape->size_by_token, &token, sizeof token) : NULL;
    if (found)
        *result = *found;
    return found;
}

/* From the printed form, so that a program sees the same tokens every time it runs. */
static int64_t unused_token(reel_tape *tape, size extent)
{
    text printed = {.memory = &tape->memory};
    size_dump(extent, &printed);
    for (uint64_t seed = 0;; seed++) {
        uint64_t hash = hash_bytes(seed, text_string(&printed), printed.length);
        int64_t token = TOKEN_BASE + (int64_t)(hash % PLAIN_LIMIT);
        size taken;
        if (!tape_find_token(tape, token, &taken))
            return token;
    }
}

int64_t tape_token(reel_tape *tape, size extent)
{
    bool small = extent.constant > -PLAIN_LIMIT && extent.constant < PLAIN_LIMIT;
    if (size_is_constant(extent) && (small || !tape->tokens.count))
        return extent.constant;
    const int64_t *known = map_find(&tape->token_by_size, &extent, sizeof extent);
    if (known)
        return *known;
    int64_t token = unused_token(tape, extent);
    arena *memory = &tape->memory;
    map_set(&tape->size_by_token, &token, sizeof token, arena_copy(memory, &extent, sizeof extent));
    map_set(&tape->token_by_size, &extent, sizeof extent, arena_copy(memory, &token, sizeof token));
    LIST_PUSH(memory, tape->tokens, token);
    return tape_ready(tape) ? token : FAILED_SIZE;
}

/* Whether `value` is a token divided by, multiplied by or moved by a small number, or cut to int.
 */
static bool comes_from_token(const reel_tape *tape, double value)
{
    const double most_factor = 1024;
    const double most_shift = 65536;
    value = fabs(value);
    if (!isfinite(value) || value < (double)TOKEN_BASE / most_factor)
        return false;
    FOR_EACH (each, tape->tokens) {
        double token = (double)*each;
        double factor = round(value / token);
        if (fabs(value - (double)(int32_t)*each) < most_shift ||
            (factor <= most_factor && fabs(value - factor * token) < most_shift) ||
            floor(token / floor(token / value)) == floor(value))
            return true;
    }
    return false;
}

bool call_not_token(const call *op, double value)
{
    if (op->tape && comes_from_token(op->tape, value))
        return call_require(op, false,
                            "%.0f looks like a size token, or C arithmetic on one; use reel_int "
                            "and reel_size_add and its kin",
                            value);
    return tape_ready(op->tape);
}

bool call_offset(const call *op, int64_t given, size *result)
{
    *result = size_of(given);
    if (!tape_ready(op->tape))
        return false;
    if (!op->tape->tokens.count || tape_find_token(op->tape, given, result))
        return true;
    bool plain =
        given > -PLAIN_LIMIT && given < PLAIN_LIMIT && !comes_from_token(op->tape, (double)given);
    return call_require(op, plain, misuse, given);
}

bool call_size(const call *op, int64_t given, size *result)
{
    if (!call_offset(op, given, result) ||
        !call_require(op, size_most(*result) >= 0, "a size is negative (%" PRId64 ")",
                      size_most(*result)) ||
        !call_require(op, size_most(*result) <= REEL_MAX_ELEMENTS,
                      "a size of %" PRId64 " is beyond the limit of %" PRId64, size_most(*result),
                      REEL_MAX_ELEMENTS))
        return false;
    /* Such as `length - 1`, which every length down to 0 must survive. */
    *result = size_max(*result, size_of(0));
    return true;
}

bool call_shape(const call *op, reel_shape given, shape *result)
{
    *result = (shape){0};
    if (!call_require(op, given.rank >= 0 && given.rank <= REEL_MAX_RANK,
                      "a shape has %d axes, and the limit is %d", given.rank, REEL_MAX_RANK))
        return false;
    result->rank = given.rank;
    for (int axis = 0; axis < given.rank; axis++)
        if (!call_size(op, given.sizes[axis], &result->sizes[axis]))
            return false;
    return true;
}

int64_t reel_dim(reel_tape *tape, const char *name, int64_t most)
{
    call op = call_on(tape, "dim");
    if (!call_name(&op, name) || !call_require(&op, most >= 0 && most < PLAIN_LIMIT,
                                               "the bound of \"%s\" is %" PRId64
                                               ", and must be a plain number from 0 to %" PRId64,
                                               name, most, PLAIN_LIMIT - 1))
        return FAILED_SIZE;
    size_table *sizes = tape->graph->sizes;
    for (int dim = 0; dim < size_dim_count(sizes); dim++)
        if (!call_require(&op, strcmp(size_dim_at(sizes, dim).name, name) != 0,
                          "the tape already has a dim named \"%s\"", name))
            return FAILED_SIZE;
    size dim = size_new_dim(sizes, name, most);
    return tape_ready(tape) ? tape_token(tape, dim) : FAILED_SIZE;
}

static int64_t combine(reel_tape *tape, const char *name, size (*rule)(size, size), int64_t a,
                       int64_t b)
{
    call op = call_on(tape, name);
    size left;
    size right;
    if (!call_offset(&op, a, &left) || !call_offset(&op, b, &right))
        return FAILED_SIZE;
    size result = rule(left, right);
    if (!call_require(
            &op, size_least(result) >= -REEL_MAX_ELEMENTS && size_most(result) <= REEL_MAX_ELEMENTS,
            "the result is beyond the limit of %" PRId64, REEL_MAX_ELEMENTS))
        return FAILED_SIZE;
    return tape_token(tape, result);
}

int64_t reel_size_add(reel_tape *tape, int64_t a, int64_t b)
{
    return combine(tape, "size_add", size_add, a, b);
}

int64_t reel_size_sub(reel_tape *tape, int64_t a, int64_t b)
{
    return combine(tape, "size_sub", size_sub, a, b);
}

int64_t reel_size_mul(reel_tape *tape, int64_t a, int64_t b)
{
    return combine(tape, "size_mul", size_mul, a, b);
}

int64_t reel_size_div(reel_tape *tape, int64_t a, int64_t b)
{
    if (!tape_require(tape, b > 0, "size_div", "the divisor %" PRId64 " is not positive", b))
        return FAILED_SIZE;
    return combine(tape, "size_div", size_floor_div, a, b);
}

int64_t reel_size_min(reel_tape *tape, int64_t a, int64_t b)
{
    return combine(tape, "size_min", size_min, a, b);
}

int64_t reel_size_max(reel_tape *tape, int64_t a, int64_t b)
{
    return combine(tape, "size_max", size_max, a, b);
}

int64_t reel_size_most(reel_tape *tape, int64_t token)
{
    size found;
    return tape && tape_find_token(tape, token, &found) ? size_most(found) : token;
}

int64_t reel_size(const reel_tensor *x, int axis)
{
    call op = CALL("size", (reel_tensor *)x);
    if (!call_axis(&op, &axis, tensor_rank(x)))
        return FAILED_SIZE;
    return tape_token(op.tape, tensor_shape(x)->sizes[axis]);
}

reel_shape reel_shape_of(const reel_tensor *x)
{
    reel_shape result = {.rank = tensor_rank(x)};
    for (int axis = 0; axis < result.rank; axis++)
        result.sizes[axis] = tape_token(x->tape, tensor_shape(x)->sizes[axis]);
    return result;
}
