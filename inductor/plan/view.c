/* Strided views: how the graph's view ops act on them. */
#include "inductor/plan/view.h"

view view_dense(buffer *in, reel_dtype dtype, const shape *of)
{
    view dense = {.buffer = in, .dtype = dtype, .shape = *of};
    size stride = size_of(1);
    for (int axis = of->rank - 1; axis >= 0; axis--) {
        dense.strides[axis] = stride;
        stride = size_mul(stride, of->sizes[axis]);
    }
    return dense;
}

static bool same_strides(const view *a, const view *b)
{
    for (int axis = 0; axis < a->shape.rank; axis++)
        if (!size_is(a->shape.sizes[axis], 1) && !size_equal(a->strides[axis], b->strides[axis]))
            return false;
    return true;
}

bool view_is_dense(const view *of)
{
    view dense = view_dense(NULL, of->dtype, &of->shape);
    return same_strides(of, &dense);
}

bool view_equal(const view *a, const view *b)
{
    return a->buffer == b->buffer && size_equal(a->offset, b->offset) &&
           shape_equal(&a->shape, &b->shape) && same_strides(a, b);
}

bool view_is_aligned(const view *of, int axis, int bytes)
{
    size elements = size_max(size_of(bytes / (int)dtype_bytes(of->dtype)), size_of(1));
    for (int other = 0; other < of->shape.rank; other++) {
        size stride = of->strides[other];
        bool fits = other == axis ? size_is(stride, 1) : size_divides(elements, stride, NULL);
        if (!fits && !size_is(of->shape.sizes[other], 1))
            return false;
    }
    return size_divides(elements, of->offset, NULL);
}

size_t view_extent_bytes(const view *of)
{
    size end = size_add(of->offset, shape_elements(&of->shape));
    for (int axis = 0; axis < of->shape.rank; axis++) {
        size span = size_add(of->offset, size_mul(of->strides[axis], of->shape.sizes[axis]));
        if (size_most(span) > size_most(end))
            end = span;
    }
    return (size_t)size_most(size_mul(end, size_of((int64_t)dtype_bytes(of->dtype))));
}

const node *view_base(const node *of)
{
    while (node_class(of) == CLASS_VIEW)
        of = of->in[0];
    return of;
}

/* From the right, each run of axes that is contiguous in itself is dealt out to the new axes. */
bool view_reshape(view *of, const shape *to)
{
    view result = *of;
    result.shape = *to;
    int old = of->shape.rank - 1;
    size stride = size_of(1), left = size_of(1);
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        size wanted = to->sizes[axis];
        while (!size_is(wanted, 1) && !size_divides(wanted, left, NULL)) {
            if (old < 0)
                return false;
            size next = of->shape.sizes[old], next_stride = of->strides[old--];
            if (size_is(next, 1))
                continue;
            if (size_is(left, 1))
                stride = next_stride;
            else if (!size_equal(next_stride, size_mul(stride, left)))
                return false;
            left = size_mul(left, next);
        }
        result.strides[axis] = stride;
        size_divides(wanted, left, &left);
        stride = size_mul(stride, wanted);
    }
    *of = result;
    return true;
}

static bool reshape_any(view *of, const shape *to)
{
    if (!view_is_dense(of))
        return view_reshape(of, to);
    size offset = of->offset;
    *of = view_dense(of->buffer, of->dtype, to);
    of->offset = offset;
    return true;
}

void view_permute(view *of, const int8_t *order)
{
    view old = *of;
    for (int axis = 0; axis < old.shape.rank; axis++) {
        of->shape.sizes[axis] = old.shape.sizes[order[axis]];
        of->strides[axis] = old.strides[order[axis]];
    }
}

void view_expand(view *of, const shape *to)
{
    view old = *of;
    of->shape = *to;
    for (int axis = 0; axis < to->rank; axis++) {
        int from = axis - (to->rank - old.shape.rank);
        bool kept = from >= 0 && size_equal(old.shape.sizes[from], to->sizes[axis]);
        of->strides[axis] = kept ? old.strides[from] : size_of(0);
    }
}

bool view_apply(view *of, const node *op)
{
    if (op->op == OP_RESHAPE)
        return reshape_any(of, &op->shape);
    if (op->op == OP_PERMUTE) {
        view_permute(of, op->is.order);
    } else if (op->op == OP_EXPAND) {
        view_expand(of, &op->shape);
    } else {
        size *stride = &of->strides[op->is.window.axis];
        of->offset = size_add(of->offset, size_mul(op->is.window.start, *stride));
        *stride = size_mul(*stride, size_of(op->is.window.stride));
        of->shape = op->shape;
    }
    return true;
}

bool view_from_base(view *storage, const node *through)
{
    return node_class(through) != CLASS_VIEW ||
           (view_from_base(storage, through->in[0]) && view_apply(storage, through));
}

bool view_to_base(view *of, const node *through)
{
    for (; node_class(through) == CLASS_VIEW; through = through->in[0]) {
        if (through->op == OP_PERMUTE) {
            int8_t inverse[REEL_MAX_RANK] = {0};
            for (int axis = 0; axis < through->shape.rank; axis++)
                inverse[through->is.order[axis]] = (int8_t)axis;
            view_permute(of, inverse);
        } else if (through->op != OP_RESHAPE || !reshape_any(of, &through->in[0]->shape)) {
            return false;
        }
    }
    return true;
}
