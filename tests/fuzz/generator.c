/* The frame of a random program: its values, inputs, outputs and gradients. */
#include "tests/fuzz/program.h"

#include "autograd/record.h"
#include "core/random.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const dim_names[DIM_COUNT] = {"few", "many"};
const int64_t dim_bounds[DIM_COUNT] = {6, 40};

enum { INPUT_BOUND = 2, INPUT_FRACTION_BITS = 2, USUAL_BOUND = 64 };

int below(program *p, int64_t limit)
{
    return (int)(random_seed(p->seed, p->draws++) % (uint64_t)(limit > 0 ? limit : 1));
}

bool one_in(program *p, int odds)
{
    return below(p, odds) == 0;
}

int rank_of(const value *x)
{
    return reel_shape_of(x->tensor).rank;
}

int64_t size_at(const value *x, int axis)
{
    return reel_size(x->tensor, axis);
}

int64_t most_at(const value *x, int axis)
{
    return x->tensor ? size_most(tensor_shape(x->tensor)->sizes[axis]) : 0;
}

int64_t most_elements(const value *x)
{
    int64_t count = 1;
    for (int axis = 0; axis < rank_of(x); axis++)
        count *= most_at(x, axis) ? most_at(x, axis) : 1;
    return count;
}

bool is_fixed(const value *x, int axis)
{
    return size_at(x, axis) > 0 && size_at(x, axis) == most_at(x, axis);
}

bool is_real(const value *x)
{
    return dtype_is_real(reel_dtype_of(x->tensor));
}

bool is_bool(const value *x)
{
    return reel_dtype_of(x->tensor) == REEL_BOOL;
}

int64_t any_size(program *p, int64_t most)
{
    static const int64_t small[] = {1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16};
    static const int64_t large[] = {15, 17,  24,  31,  32,  33,   63,  64,
                                    65, 128, 129, 257, 768, 1025, 4100};
    int dim = below(p, DIM_COUNT);
    if (one_in(p, 7) && dim_bounds[dim] <= most)
        return p->batch->dims[dim];
    if (one_in(p, 40))
        return 0;
    int64_t wanted =
        one_in(p, p->most_elements > 10000 ? 2 : 4) ? ANY_OF(p, large) : ANY_OF(p, small);
    return wanted <= most ? wanted : 1 + below(p, most);
}

reel_dtype any_dtype(program *p)
{
    static const reel_dtype dtypes[] = {REEL_F32,  REEL_F32, REEL_F32, REEL_F32, REEL_F32, REEL_F64,
                                        REEL_BF16, REEL_F16, REEL_I32, REEL_I64, REEL_BOOL};
    return ANY_OF(p, dtypes);
}

double port_value(const port *which, reel_dtype dtype, int run, int64_t index)
{
    uint64_t seed = hash_bytes((uint64_t)run, which->name, strlen(which->name));
    unsigned bits = random_bits(seed, (uint64_t)index);
    if (dtype == REEL_BOOL)
        return bits % 2;
    int steps = dtype_is_real(dtype) ? 1 << INPUT_FRACTION_BITS : 1;
    return ((double)(bits % (2 * INPUT_BOUND * steps + 1)) / steps) - INPUT_BOUND;
}

static const char *new_name(program *p)
{
    return arena_printf(p->batch->memory, "p%" PRIu64 "_%d", p->seed, p->names++);
}

static precision *kept(program *p, precision known)
{
    return arena_copy(p->batch->memory, &known, sizeof known);
}

static value *add_value(program *p, value added)
{
    value *copy = arena_copy(p->batch->memory, &added, sizeof added);
    p->has_half |= dtype_is_half(reel_dtype_of(added.tensor));
    LIST_PUSH(p->batch->memory, p->values, copy);
    return copy;
}

value *new_source(program *p, reel_dtype dtype, reel_shape shape)
{
    precision *known = kept(
        p, (precision){INPUT_BOUND, dtype_is_real(dtype) * INPUT_FRACTION_BITS, .exact = true});
    port added = {new_name(p), one_in(p, 4) ? PORT_VARIABLE : PORT_INPUT, known, p->seed};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] < 0 || shape.sizes[axis] > INT32_MAX)
            added.kind = PORT_INPUT;
    LIST_PUSH(p->batch->memory, p->batch->ports, added);
    reel_tensor *tensor =
        added.kind == PORT_INPUT
            ? reel_input(p->tape, added.name, dtype, shape)
            : reel_state(p->tape, arena_printf(p->batch->memory, "/%s", added.name), dtype, shape,
                         reel_init_constant(0));
    return add_value(p, (value){tensor, known, true, true, true});
}

static void add_first_source(program *p)
{
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5};
    reel_shape shape = {.rank = ANY_OF(p, ranks)};
    int64_t room = p->most_elements;
    for (int done = 0, axis = below(p, shape.rank); done < shape.rank; done++) {
        int64_t length = shape.sizes[(axis + done) % shape.rank] = any_size(p, room);
        for (int dim = 0; dim < DIM_COUNT; dim++)
            length = length == p->batch->dims[dim] ? dim_bounds[dim] : length;
        room /= length ? length : 1;
    }
    new_source(p, any_dtype(p), shape);
}

/* Mostly a recent one, which makes chains. */
value *pick(program *p)
{
    int count = p->values.count;
    value *x = p->values.items[count - 1 - below(p, one_in(p, 3) || count < 2 ? count : 2)];
    x->used = true;
    return x;
}

value *partner(program *p, const value *x, bool fits_in)
{
    for (int attempt = 0; attempt < 3; attempt++) {
        value *other = p->values.items[below(p, p->values.count)];
        shape both;
        if (x->tensor && other->tensor &&
            shape_broadcast(tensor_shape(x->tensor), tensor_shape(other->tensor), &both) &&
            (fits_in ? shape_equal(&both, tensor_shape(x->tensor))
                     : size_most(shape_elements(&both)) <= p->most_elements)) {
            other->used = true;
            return other;
        }
    }
    int dropped = one_in(p, 3) ? below(p, rank_of(x) + 1) : 0;
    reel_shape shape = {.rank = rank_of(x) - dropped};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = one_in(p, 4) ? 1 : size_at(x, dropped + axis);
    return new_source(p, one_in(p, 3) ? any_dtype(p) : reel_dtype_of(x->tensor), shape);
}

static value *converted(program *p, value *x, reel_dtype dtype)
{
    value *made = result(p, reel_cast(x->tensor, dtype), *x->known);
    made->used = true;
    return made;
}

value *as_number(program *p, value *x)
{
    return is_bool(x) ? converted(p, x, one_in(p, 2) ? REEL_I32 : REEL_F32) : x;
}

value *as_real(program *p, value *x)
{
    return is_real(x) ? x : converted(p, x, REEL_F32);
}

precision either(const value *a, const value *b)
{
    const precision *x = a->known;
    const precision *y = b->known;
    return (precision){fmax(x->bound, y->bound),
                       x->fraction_bits > y->fraction_bits ? x->fraction_bits : y->fraction_bits,
                       x->exact && y->exact, x->coarse || y->coarse};
}

precision inexact(precision from, double bound)
{
    return (precision){.bound = bound, .coarse = from.coarse};
}

precision settled(const program *p, reel_tensor *tensor, precision known)
{
    reel_dtype dtype = reel_dtype_of(tensor);
    if (!dtype_is_real(dtype))
        return (precision){dtype == REEL_BOOL ? 1 : known.bound, .exact = true};
    known.exact &= ldexp(known.bound, known.fraction_bits) <= 0x1p23;
    known.coarse |= !known.exact && (dtype_is_half(dtype) || p->batch->mixed);
    return known;
}

value *at_most(program *p, value *x, double bound)
{
    precision known = *x->known;
    if (known.bound <= bound)
        return x;
    x->used = true;
    if (!is_real(x)) {
        known.bound = bound;
        return result(p, reel_remainder(x->tensor, reel_int(p->tape, (int64_t)bound - 1)), known);
    }
    int halvings = (int)ceil(log2(known.bound / bound));
    known.bound = ldexp(known.bound, -halvings);
    known.fraction_bits += halvings;
    return result(p, reel_mul_scalar(x->tensor, ldexp(1, -halvings)), known);
}

value *result(program *p, reel_tensor *tensor, precision known)
{
    /* A composite's result may be a view of something, so only some are written to. */
    bool own = tensor && tensor->base == tensor && !tensor->read_only;
    value *made =
        add_value(p, (value){tensor, kept(p, settled(p, tensor, known)), own, own, false});
    return at_most(p, made, USUAL_BOUND);
}

value *view(program *p, value *base, reel_tensor *tensor, bool writable, bool contiguous)
{
    return add_value(p, (value){tensor, base->known, base->writable && writable,
                                base->contiguous && contiguous, false});
}

void output(program *p, reel_tensor *tensor, precision known)
{
    port added = {new_name(p), PORT_OUTPUT, kept(p, settled(p, tensor, known)), p->seed};
    reel_output(tensor, added.name);
    LIST_PUSH(p->batch->memory, p->batch->ports, added);
}

static reel_tensor *weighted_sum(program *p, reel_tensor *x)
{
    if (one_in(p, 4))
        return reel_sum_all(x);
    return reel_sum_all(reel_mul(x, new_source(p, REEL_F32, reel_shape_of(x))->tensor));
}

static void add_gradients(program *p)
{
    int count = p->values.count;
    reel_tensor *loss = weighted_sum(p, as_real(p, p->values.items[count - 1])->tensor);
    reel_tensor *last = NULL;
    precision known = {.bound = USUAL_BOUND, .coarse = p->has_half};
    for (int order = 0; order < 2; order++) {
        for (int i = 0; i < count; i++)
            if (is_real(p->values.items[i]) && (i == 0 || one_in(p, 4)))
                output(p, last = reel_grad(loss, p->values.items[i]->tensor), known);
        if (!last || p->first_order_only || !one_in(p, 4))
            return;
        loss = weighted_sum(p, last);
    }
}

batch batch_start(arena *memory, reel_tape *tape, bool mixed)
{
    batch started = {.memory = memory, .tape = tape, .mixed = mixed};
    for (int dim = 0; dim < DIM_COUNT; dim++)
        started.dims[dim] = reel_dim(tape, dim_names[dim], dim_bounds[dim]);
    return started;
}

void batch_add_program(batch *into, uint64_t seed)
{
    static step *const steps[] = {
        step_arithmetic, step_arithmetic, step_arithmetic, step_discontinuous, step_discontinuous,
        step_smooth,     step_edge,       step_cast,       step_generate,      step_reduce,
        step_reduce,     step_reduce,     step_normalise,  step_matmul,        step_convolve,
        step_resample,   step_loss,       step_attention,  step_view,          step_view,
        step_view,       step_view,       step_arrange,    step_arrange,       step_index,
        step_write,      step_write,      step_write,      step_scan,          step_bytes,
        step_route};
    program p = {.batch = into, .tape = into->tape, .seed = seed};
    p.most_elements = one_in(&p, 12) && !into->small ? 100000 : 2000;
    reel_scope_begin(p.tape, "p%" PRIu64, seed);
    add_first_source(&p);
    for (int left = 2 + below(&p, one_in(&p, 8) ? 24 : 8); left > 0; left--) {
        step *next = ANY_OF(&p, steps);
        next(&p, pick(&p));
    }
    FOR_EACH (item, p.values)
        if (!(*item)->used || one_in(&p, 10))
            output(&p, (*item)->tensor, *(*item)->known);
    if (one_in(&p, 2))
        add_gradients(&p);
    reel_scope_end(p.tape);
}
