/* Arithmetic on indices, simplified as far as the ranges of their atoms allow. */
#include "inductor/loops/index.h"

#include <string.h>

static size_t index_bytes(int64_t count)
{
    return sizeof(loop_index) + (size_t)count * sizeof(index_term);
}

static loop_index *new_index(loop *in, int64_t capacity)
{
    return arena_array(in->memory, 1, index_bytes(capacity));
}

static const loop_index *intern(loop *in, loop_index *made)
{
    const loop_index *known = map_find(&in->interned_indices, made, index_bytes(made->count));
    if (!known)
        map_set(&in->interned_indices, made, index_bytes(made->count), made);
    return known ? known : made;
}

/* Terms stay sorted by atom, and none has the factor 0. */
static void add_term(loop_index *to, const loop_value *atom, size factor)
{
    int at = 0;
    while (at < to->count && to->terms[at].atom->id < atom->id)
        at++;
    if (at < to->count && to->terms[at].atom == atom) {
        factor = size_add(factor, to->terms[at].factor);
        to->count--;
        memmove(&to->terms[at], &to->terms[at + 1], (size_t)(to->count - at) * sizeof(index_term));
    }
    if (size_is(factor, 0))
        return;
    memmove(&to->terms[at + 1], &to->terms[at], (size_t)(to->count - at) * sizeof(index_term));
    to->terms[at] = (index_term){atom, factor};
    to->count++;
}

const loop_index *index_constant(loop *in, size constant)
{
    loop_index *made = new_index(in, 0);
    made->constant = constant;
    return intern(in, made);
}

const loop_index *index_of(loop *in, const loop_value *atom)
{
    loop_index *made = new_index(in, 1);
    if (!size_is(atom->extent, 1))
        add_term(made, atom, size_of(1));
    return intern(in, made);
}

static loop_index *plain_sum(loop *in, const loop_index *a, const loop_index *b, size b_factor)
{
    loop_index *sum = new_index(in, a->count + b->count);
    memcpy(sum, a, index_bytes(a->count));
    sum->constant = size_add(a->constant, size_mul(b->constant, b_factor));
    for (int i = 0; i < b->count; i++)
        add_term(sum, b->terms[i].atom, size_mul(b->terms[i].factor, b_factor));
    return sum;
}

/* Whether `high` is the digit of the same number just above `low`, and weighs accordingly. */
static bool digits_join(const index_term *low, const index_term *high)
{
    const loop_value *a = low->atom, *b = high->atom;
    return a->kind == VALUE_DIGIT && b->kind == VALUE_DIGIT && a->at == b->at && a->wraps &&
           size_equal(b->divisor, size_mul(a->divisor, a->extent)) &&
           size_equal(high->factor, size_mul(low->factor, a->extent));
}

const loop_index *index_add(loop *in, const loop_index *a, const loop_index *b, size b_factor)
{
    loop_index *sum = plain_sum(in, a, b, b_factor);
    for (int i = 0; i < sum->count; i++) {
        for (int j = 0; j < sum->count; j++) {
            index_term low = sum->terms[i], high = sum->terms[j];
            if (i == j || !digits_join(&low, &high))
                continue;
            const loop_index *joined = index_divide(in, low.atom->at, low.atom->divisor);
            if (high.atom->wraps)
                joined = index_modulo(in, joined, size_mul(low.atom->extent, high.atom->extent));
            add_term(sum, low.atom, size_sub(size_of(0), low.factor));
            add_term(sum, high.atom, size_sub(size_of(0), high.factor));
            /* Digits that would only come apart again are left joined as far as they are. */
            return joined->count > 1 && joined != low.atom->at
                       ? intern(in, plain_sum(in, sum, joined, low.factor))
                       : index_add(in, sum, joined, low.factor);
        }
    }
    return intern(in, sum);
}

/* False if the sign of a factor is not known. */
static bool find_bounds(const loop_index *a, size *least, size *most)
{
    *least = *most = a->constant;
    for (int i = 0; i < a->count; i++) {
        size factor = a->terms[i].factor;
        bool rises = size_at_most(size_of(0), factor);
        if (!rises && !size_at_most(factor, size_of(0)))
            return false;
        size *end = rises ? most : least;
        *end = size_add(*end, size_mul(factor, size_sub(a->terms[i].atom->extent, size_of(1))));
    }
    return true;
}

static bool never_negative(const loop_index *a)
{
    size least, most;
    return find_bounds(a, &least, &most) && size_at_most(size_of(0), least);
}

bool index_is_within(const loop_index *a, size extent)
{
    size least, most;
    return find_bounds(a, &least, &most) && size_at_most(size_of(0), least) &&
           size_at_most(size_add(most, size_of(1)), extent);
}

bool index_is_outside(const loop_index *a, size extent)
{
    size least, most;
    return find_bounds(a, &least, &most) &&
           (size_at_most(most, size_of(-1)) || size_at_most(extent, least));
}

/* a = unit * quotient + rest, term by term. */
typedef struct {
    const loop_index *quotient, *rest;
} parts;

static parts split(loop *in, const loop_index *a, size unit)
{
    loop_index *quotient = new_index(in, a->count), *rest = new_index(in, a->count);
    for (int i = 0; i < a->count; i++) {
        size factor = a->terms[i].factor;
        bool whole = size_divides(unit, factor, &factor);
        add_term(whole ? quotient : rest, a->terms[i].atom, factor);
    }
    if (size_is_constant(unit) && size_is_constant(a->constant))
        quotient->constant = size_floor_div(a->constant, unit);
    else
        size_divides(unit, a->constant, &quotient->constant);
    rest->constant = size_sub(a->constant, size_mul(quotient->constant, unit));
    return (parts){intern(in, quotient), intern(in, rest)};
}

/* Looks for a factor of `whole` below which a's other terms stay: a = unit * quotient + rest. */
static bool split_at_a_factor(loop *in, const loop_index *a, size whole, size *unit, parts *found)
{
    for (int i = 0; i < a->count; i++) {
        *unit = a->terms[i].factor;
        if (size_is(*unit, 1) || size_least(*unit) < 0 || !size_divides(*unit, whole, NULL))
            continue;
        *found = split(in, a, *unit);
        if (index_is_within(found->rest, *unit) && never_negative(found->quotient))
            return true;
    }
    return false;
}

static const loop_index *digit(loop *in, const loop_index *index, size divisor, size extent,
                               bool wraps)
{
    loop_value wanted = {.kind = VALUE_DIGIT,
                         .dtype = REEL_I64,
                         .at = index,
                         .divisor = divisor,
                         .extent = extent,
                         .wraps = wraps};
    return index_of(in, loop_add(in, &wanted));
}

static const loop_value *lone_digit(const loop_index *a)
{
    bool lone = a->count == 1 && size_is(a->constant, 0) && size_is(a->terms[0].factor, 1);
    return lone && a->terms[0].atom->kind == VALUE_DIGIT ? a->terms[0].atom : NULL;
}

static const loop_index *divide_whole(loop *in, const loop_index *a, size divisor)
{
    size unit, smaller, least, most;
    parts found;
    if (index_is_within(a, divisor))
        return index_constant(in, size_of(0));
    if (!a->count)
        return index_constant(in, size_floor_div(a->constant, divisor));
    if (split_at_a_factor(in, a, divisor, &unit, &found) && size_divides(unit, divisor, &smaller))
        return index_divide(in, found.quotient, smaller);
    const loop_value *inner = lone_digit(a);
    if (inner && size_divides(divisor, inner->extent, &smaller))
        return digit(in, inner->at, size_mul(inner->divisor, divisor), smaller, inner->wraps);
    size extent = size_of(INT64_MAX / 4);
    if (find_bounds(a, &least, &most) &&
        !size_divides(divisor, size_add(most, size_of(1)), &extent))
        extent = size_ceil_div(size_add(most, size_of(1)), divisor);
    return digit(in, a, divisor, extent, false);
}

const loop_index *index_divide(loop *in, const loop_index *a, size divisor)
{
    if (size_is(divisor, 1))
        return a;
    parts found = split(in, a, divisor);
    if (!never_negative(found.rest))
        return divide_whole(in, a, divisor);
    return index_add(in, found.quotient, divide_whole(in, found.rest, divisor), size_of(1));
}

const loop_index *index_modulo(loop *in, const loop_index *a, size modulus)
{
    if (size_is(modulus, 1))
        return index_constant(in, size_of(0));
    if (index_is_within(a, modulus))
        return a;
    parts found = split(in, a, modulus);
    if (found.rest != a && never_negative(found.rest))
        return index_modulo(in, found.rest, modulus);
    size unit, smaller;
    if (split_at_a_factor(in, a, modulus, &unit, &found) && size_divides(unit, modulus, &smaller))
        return intern(in,
                      plain_sum(in, found.rest, index_modulo(in, found.quotient, smaller), unit));
    const loop_value *inner = lone_digit(a);
    if (inner && (!inner->wraps || size_divides(modulus, inner->extent, NULL)))
        return digit(in, inner->at, inner->divisor, modulus, true);
    return digit(in, a, size_of(1), modulus, true);
}

const loop_index *index_assume(loop *in, const loop_index *a, size extent)
{
    return index_is_within(a, extent) ? a : digit(in, a, size_of(1), extent, false);
}

const loop_index *index_through(loop *in, const loop_index *flat, const view *layout)
{
    const shape *extents = &layout->shape;
    const loop_index *place = index_constant(in, layout->offset);
    size below = size_of(1);
    for (int axis = extents->rank - 1; axis >= 0;) {
        /* Axes that follow each other in memory are one digit. */
        size run = size_of(1), stride = size_of(0);
        for (; axis >= 0; axis--) {
            if (size_is(extents->sizes[axis], 1))
                continue;
            if (size_is(run, 1))
                stride = layout->strides[axis];
            else if (!size_equal(layout->strides[axis], size_mul(stride, run)))
                break;
            run = size_mul(run, extents->sizes[axis]);
        }
        if (!size_is(stride, 0)) {
            const loop_index *along = index_divide(in, flat, below);
            place = index_add(in, place, axis < 0 ? along : index_modulo(in, along, run), stride);
        }
        below = size_mul(below, run);
    }
    return place;
}
