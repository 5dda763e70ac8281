/* The steps of a random program that move elements: views, copies, indexing and writes.
 *
 * No call has two arguments that draw, because C leaves their order open. */
#include "tests/fuzz/program.h"

#include <math.h>

static bool has_room(const program *p, const value *x, int64_t times)
{
    return most_elements(x) * times <= 2 * p->most_elements;
}

reel_tensor *new_indices(program *p, reel_shape shape, int64_t limit)
{
    reel_tensor *a = new_source(p, one_in(p, 4) ? REEL_I32 : REEL_I64, shape)->tensor;
    reel_tensor *b = new_source(p, REEL_I64, shape)->tensor;
    reel_tensor *spread = reel_add(reel_mul(a, reel_int(p->tape, 37)), b);
    return reel_remainder(spread, reel_int(p->tape, limit));
}

/* One bound for all of x, or one for each line along the axis. */
static reel_shape shape_of_bounds(program *p, const value *x, int axis)
{
    reel_shape shape = reel_shape_of(x->tensor);
    shape.sizes[axis] = 1;
    return one_in(p, 2) ? shape : REEL_SCALAR;
}

static void view_by_tensors(program *p, value *x, int axis)
{
    reel_shape shape = shape_of_bounds(p, x, axis);
    if (is_fixed(x, axis) && one_in(p, 2)) {
        int64_t length = 1 + below(p, size_at(x, axis));
        reel_tensor *start = new_indices(p, shape, size_at(x, axis) - length + 1);
        view(p, x, reel_narrow(x->tensor, axis, start, length), true, false);
        return;
    }
    reel_tensor *start = new_source(p, REEL_I64, shape)->tensor;
    reel_tensor *stop = reel_mul(new_source(p, REEL_I64, shape)->tensor, reel_int(p->tape, 3));
    view(p, x, reel_window(x->tensor, axis, start, stop), true, false);
}

static void view_reshaped(program *p, value *x, int axis)
{
    int64_t factor = 2 + below(p, 3);
    reel_tensor *reshaped;
    if (is_fixed(x, axis) && size_at(x, axis) % factor == 0 && rank_of(x) < 6)
        reshaped = reel_unflatten(x->tensor, axis, REEL_SHAPE(size_at(x, axis) / factor, factor));
    else
        reshaped = reel_flatten(x->tensor, axis, axis + below(p, rank_of(x) - axis));
    view(p, x, reshaped, x->contiguous, true);
}

static void view_expanded(program *p, value *x)
{
    int axis = below(p, rank_of(x) + 1);
    if (rank_of(x) >= 5)
        return;
    reel_tensor *raised = reel_unsqueeze(x->tensor, axis);
    reel_shape shape = reel_shape_of(raised);
    shape.sizes[axis] = any_size(p, 1 + (p->most_elements / most_elements(x)));
    view(p, x, reel_expand(raised, shape), false, false);
}

void step_view(program *p, value *x)
{
    int axis = below(p, rank_of(x));
    int other = below(p, rank_of(x));
    int64_t most = rank_of(x) ? most_at(x, axis) : 0;
    int64_t start = one_in(p, 3) ? 0 : below(p, (most / 2) + 1);
    int64_t stop = one_in(p, 2) ? REEL_END : one_in(p, 2) ? -1 : start + 1 + below(p, most);
    switch (rank_of(x) ? below(p, 9) : 0) {
    case 0:
        view_expanded(p, x);
        break;
    case 1:
    case 2:
        view(p, x, reel_transpose(x->tensor, axis, other == axis ? -1 : other), true, false);
        break;
    case 3:
    case 4:
        view(p, x, reel_slice(x->tensor, axis, start, stop, one_in(p, 3) ? 2 + below(p, 2) : 1),
             true, false);
        break;
    case 5:
    case 6:
        view_reshaped(p, x, axis);
        break;
    case 7:
        if (is_fixed(x, axis))
            view(p, x, reel_select(x->tensor, axis, below(p, most)), true, axis == 0);
        break;
    default:
        view_by_tensors(p, x, axis);
    }
}

static void concatenate(program *p, value *x, int axis)
{
    reel_shape shape = reel_shape_of(x->tensor);
    shape.sizes[axis] = any_size(p, most_at(x, axis) + 1);
    value *other = new_source(p, one_in(p, 4) ? any_dtype(p) : reel_dtype_of(x->tensor), shape);
    reel_tensor *parts[] = {x->tensor, other->tensor, reel_slice(x->tensor, axis, 1, REEL_END, 2)};
    int first = below(p, 2);
    result(p, reel_cat(parts + first, 2 + below(p, 2 - first), axis), either(x, other));
}

void step_arrange(program *p, value *x)
{
    int axis = below(p, rank_of(x));
    int before = below(p, 4);
    int after = below(p, 3);
    precision known = *x->known;
    known.bound = fmax(known.bound, 1);
    if (rank_of(x) == 0 || !has_room(p, x, 2))
        return;
    switch (below(p, 9)) {
    case 0:
        if (is_fixed(x, axis) && size_at(x, axis) > 3 && one_in(p, 2))
            result(p, reel_pad_with(x->tensor, axis, before, after, 1 + below(p, 3)), known);
        else
            result(p, reel_pad(x->tensor, axis, before, after, below(p, 2)), known);
        break;
    case 1:
        result(p, reel_flip(x->tensor, axis), known);
        break;
    case 2:
        if (is_fixed(x, axis))
            result(p, reel_roll(x->tensor, axis, before - after), known);
        break;
    case 3:
        if (rank_of(x) > 1)
            result(p, (one_in(p, 2) ? reel_tril : reel_triu)(x->tensor, before - after), known);
        break;
    case 4:
        if (rank_of(x) < 5)
            result(p, reel_stack((reel_tensor *[]){x->tensor, reel_flip(x->tensor, 0)}, 2, axis),
                   known);
        break;
    case 5:
        result(p, reel_repeat_interleave(x->tensor, axis, 2), known);
        break;
    default:
        concatenate(p, x, axis);
    }
}

static void scatter(program *p, value *x, int axis, reel_shape shape)
{
    value *source = new_source(p, reel_dtype_of(x->tensor), shape);
    reel_tensor *index = new_indices(p, shape, size_at(x, axis));
    precision known = either(x, source);
    if (shape.sizes[axis] == 1 || is_bool(x)) {
        /* One index a line, since plain scatter may keep any of those that repeat. */
        index = reel_slice(index, axis, 0, 1, 1);
        reel_tensor *first = reel_slice(source->tensor, axis, 0, 1, 1);
        result(p, reel_scatter(x->tensor, axis, index, first), known);
        return;
    }
    known.bound += source->known->bound * (double)most_at(source, axis);
    /* A 16-bit sum may round at each step. */
    known.exact &= reel_dtype_of(x->tensor) != REEL_BF16 && reel_dtype_of(x->tensor) != REEL_F16;
    result(p, reel_scatter_add(x->tensor, axis, index, source->tensor), known);
}

void step_index(program *p, value *x)
{
    int axis = below(p, rank_of(x));
    if (rank_of(x) == 0 || !is_fixed(x, axis))
        return;
    reel_shape shape = reel_shape_of(x->tensor);
    int64_t length = size_at(x, axis);
    shape.sizes[axis] = any_size(p, 1 + (p->most_elements / (most_elements(x) / length)));
    switch (below(p, 5)) {
    case 0:
        result(p, reel_gather(x->tensor, axis, new_indices(p, shape, length)), *x->known);
        break;
    case 1: {
        reel_tensor *index = new_indices(p, REEL_SHAPE(shape.sizes[axis]), length);
        bool is_table = rank_of(x) == 2 && axis == 0 && is_real(x);
        result(p,
               is_table ? reel_embedding_padded(index, x->tensor, 0)
                        : reel_index_select(x->tensor, axis, index),
               *x->known);
        break;
    }
    case 2:
        if (x->known->exact) {
            x = as_number(p, x);
            reel_sorted sorted = one_in(p, 2) ? reel_sort(x->tensor, axis, one_in(p, 2))
                                              : reel_topk(x->tensor, axis, 1 + below(p, length));
            output(p, sorted.indices, *x->known);
            result(p, sorted.values, *x->known);
        }
        break;
    default:
        scatter(p, x, axis, shape);
    }
}

void step_write(program *p, value *x)
{
    if (!x->writable)
        return;
    value *y = partner(p, x, true);
    precision known = either(x, y);
    bool computes = !is_bool(x) && !is_bool(y) && (is_real(x) || !is_real(y)) && known.bound < 32;
    int choice = below(p, computes ? 6 : 3);
    if (choice == 0 || (!is_real(x) && !y->known->exact)) {
        reel_fill_(x->tensor, 1);
    } else if (choice == 1 && y->known->exact) {
        reel_masked_fill_(x->tensor, reel_gt(y->tensor, reel_int(p->tape, 0)), 0);
    } else if (choice < 3) {
        reel_copy_(x->tensor, y->tensor);
    } else if (choice < 5 || known.bound > 8) {
        reel_add_(x->tensor, y->tensor);
        known.bound *= 2;
    } else {
        reel_mul_(x->tensor, y->tensor);
        known.bound *= fmax(known.bound, 1);
        known.fraction_bits *= 2;
    }
    known.bound = fmax(known.bound, 1);
    *x->known = settled(p, x->tensor, known);
    /* What shares its storage is worth looking at again. */
    FOR_EACH (item, p->values)
        (*item)->used &= (*item)->known != x->known || one_in(p, 2);
}
