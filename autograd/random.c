/* Random ops. All those of a tape share one key, a counter in device memory that every run moves
 * on, and differ in their stream; core/random.h makes the draws. */
#include "autograd/record.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static uint64_t hash_string(uint64_t seed, const char *string)
{
    return hash_bytes(seed, string, strlen(string));
}

/* Tells tapes apart by the names that they have used, which another process will use again when it
 * resumes. Shapes stay out, so the batch size may change. */
static uint32_t fingerprint(const reel_tape *tape)
{
    uint64_t hash = hash_string(0, tape->scope->path);
    FOR_EACH (each, tape->graph->nodes) {
        if ((*each)->op == OP_INPUT)
            hash = hash_string(hash, (*each)->is.name);
        else if ((*each)->op == OP_VARIABLE && (*each)->is.variable->kind == VARIABLE_PARAMETER)
            hash = hash_string(hash, (*each)->is.variable->name);
    }
    return (uint32_t)hash;
}

/* The first counter under this fingerprint that no other tape or step holds. It starts at a hash of
 * the seed, so the seed is in no kernel's source, and a checkpoint carries it along. */
static reel_tensor *claim_counter(reel_tape *tape)
{
    uint32_t print = fingerprint(tape);
    char name[64];
    for (int twin = 0;; twin++) {
        (void)snprintf(name, sizeof name, "/" RANDOM_COUNTER_PREFIX "%08" PRIx32 ".%d", print,
                       twin);
        const variable *taken = variable_find(tape->setup.variables, name + 1);
        if (!taken || !taken->holders)
            break;
    }
    reel_tensor *counter = reel_state(tape, name, REEL_I64, REEL_SCALAR,
                                      random_counter_start(tape->setup.seed, name + 1));
    if (counter) {
        tape->random_counter = counter->source->is.variable;
        tape->random_counter->bookkeeping = true;
        tape->random_counter->holders++;
    }
    return counter;
}

/* The counter counts the micro-batches of all ranks, so each has the same key however they are
 * dealt out. */
node *tape_random_key(const call *op)
{
    reel_tape *tape = op->tape;
    if (!call_require(op, !tape->in_callback,
                      "it cannot go into an attention kernel; use the option `dropout`"))
        return NULL;
    if (tape->random_key || tape->random_counter)
        return tape->random_key;
    reel_tensor *counter = claim_counter(tape);
    tape->random_key = tensor_read(reel_add(counter, reel_int(tape, tape_rank(tape))));
    node *gate = tape->update_gate;
    const open_scan *scan = tape->scan;
    tape->update_gate = NULL;
    tape->scan = NULL;
    reel_add_(counter, reel_int(tape, tape_rank_count(tape)));
    tape->update_gate = gate;
    tape->scan = scan;
    return tape->random_key;
}

/* f32 in [0, 1), with 24 random bits. */
static reel_tensor *draw(const call *op, const shape *form)
{
    node *key = tape_random_key(op);
    return call_result(op, node_random(key, op->tape->random_streams++, form));
}

static reel_tensor *wide_uniform(const call *op, reel_dtype dtype, const shape *form)
{
    reel_tensor *first = draw(op, form);
    if (dtype != REEL_F64)
        return first;
    return reel_add(reel_cast(first, REEL_F64), reel_mul_scalar(draw(op, form), 0x1p-24));
}

static bool read_type(const call *op, reel_dtype dtype, reel_shape given, shape *form)
{
    return call_dtype(op, dtype) && call_shape(op, given, form) &&
           call_require(op, dtype_is_real(dtype), "it gives floating-point values, not %s",
                        dtype_name(dtype));
}

reel_tensor *reel_rand(reel_tape *tape, reel_dtype dtype, reel_shape shape_given)
{
    call op = call_on(tape, "rand");
    shape form;
    if (!read_type(&op, dtype, shape_given, &form))
        return NULL;
    reel_tensor *uniform = wide_uniform(&op, dtype, &form);
    if (!dtype_is_narrow(dtype))
        return uniform;
    /* Rounding to nearest could give 1. */
    double steps = 2 << dtype_fraction_bits(dtype);
    return reel_cast(reel_div_scalar(reel_floor(reel_mul_scalar(uniform, steps)), steps), dtype);
}

reel_tensor *reel_randint(reel_tape *tape, reel_shape shape_given, int64_t limit)
{
    call op = call_on(tape, "randint");
    shape form;
    size bound;
    if (!call_shape(&op, shape_given, &form) || !call_size(&op, limit, &bound) ||
        !call_require(&op, size_most(bound) > 0 && size_most(bound) <= INT64_C(1) << 32,
                      "the limit must be from 1 to 2^32"))
        return NULL;
    reel_tensor *drawn =
        reel_cast(reel_mul(wide_uniform(&op, REEL_F64, &form), reel_int(tape, limit)), REEL_I64);
    if (size_least(bound) > 0)
        return drawn;
    return call_result(&op, node_check(tensor_read(drawn), bound, "randint (whose limit is 0)"));
}

static reel_tensor *exponential(reel_tensor *uniform)
{
    return reel_neg(reel_log1p(reel_neg(uniform)));
}

/* Box and Muller's transform. */
reel_tensor *reel_randn(reel_tape *tape, reel_dtype dtype, reel_shape shape_given)
{
    call op = call_on(tape, "randn");
    shape form;
    if (!read_type(&op, dtype, shape_given, &form))
        return NULL;
    reel_tensor *radius =
        reel_sqrt(reel_mul_scalar(exponential(wide_uniform(&op, dtype, &form)), 2));
    reel_tensor *angle = reel_mul_scalar(wide_uniform(&op, dtype, &form), 2 * M_PI);
    return reel_cast(reel_mul(radius, reel_cos(angle)), dtype);
}

reel_tensor *reel_dropout(reel_tensor *x, double probability)
{
    call op = CALL("dropout", x);
    if (!call_real(&op, x) ||
        !call_require(&op, probability >= 0 && probability <= 1,
                      "the probability %g is not between 0 and 1", probability))
        return NULL;
    if (!op.tape->training || probability == 0)
        return x;
    reel_tensor *dropped = reel_lt(draw(&op, tensor_shape(x)), reel_scalar(op.tape, probability));
    return reel_masked_fill(reel_mul_scalar(x, probability < 1 ? 1 / (1 - probability) : 0),
                            dropped, 0);
}

/* A race: each class arrives after an exponential time with its weight as the rate. This gives the
 * speeds, and the fastest win in proportion to their weights. */
static reel_tensor *race(const call *op, reel_tensor *weights)
{
    if (!weights)
        return NULL;
    reel_tensor *uniform = reel_clamp(draw(op, tensor_shape(weights)), 0x1p-25, INFINITY);
    return reel_div(tensor_widen(weights), exponential(uniform));
}

static reel_tensor *winners(const call *op, reel_tensor *weights, int64_t count, bool replacement)
{
    if (count == 1)
        return reel_argmax(race(op, weights), -1);
    if (!replacement)
        return reel_topk(race(op, weights), -1, count).indices;
    reel_tensor *row = reel_unsqueeze(weights, -2);
    if (!row)
        return NULL;
    reel_shape rows = reel_shape_of(row);
    rows.sizes[rows.rank - 2] = count;
    return reel_squeeze(reel_argmax(race(op, reel_expand(row, rows)), -1), -1);
}

reel_tensor *reel_multinomial(reel_tensor *weights, int64_t count, bool replacement)
{
    call op = CALL("multinomial", weights);
    int axis = -1;
    size wanted;
    if (!call_real(&op, weights) || !call_axis(&op, &axis, tensor_rank(weights)) ||
        !call_size(&op, count, &wanted))
        return NULL;
    size classes = tensor_shape(weights)->sizes[axis];
    if (!replacement && size_least(wanted) > size_most(classes))
        return call_fail(&op, "without replacement it cannot draw more than there are classes");
    reel_tensor *zero = reel_scalar(op.tape, 0);
    reel_tensor *none_negative = reel_ge(reel_min(weights, axis), zero);
    reel_tensor *valid = reel_logical_and(none_negative, reel_gt(reel_max(weights, axis), zero));
    reel_tensor *drawn =
        reel_where(valid, winners(&op, weights, count, replacement), reel_int(op.tape, -1));
    return call_result(
        &op, node_check(tensor_read(drawn), classes,
                        "multinomial (whose weights must not be negative, NaN or all zero)"));
}
