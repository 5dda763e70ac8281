/* Strided views: how the graph's view ops act on them. */
#include "inductor/plan/view.h"

#include "core/integers.h"

view view_dense(buffer *in, reel_dtype dtype, const shape *extents)
{
    view dense = {.buffer = in, .dtype = dtype, .shape = *extents};
    size stride = size_of(1);
    for (int axis = extents->rank - 1; axis >= 0; axis--) {
        dense.strides[axis] = stride;
        stride = size_mul(stride, extents->sizes[axis]);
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

bool view_is_dense(const view *tensor)
{
    view dense = view_dense(NULL, tensor->dtype, &tensor->shape);
    return same_strides(tensor, &dense);
}

/* Where in its base the element lies that is number `flat` of a chain of views, at the dims'
 * bounds. */
static int64_t place_in_base(const node *x, int64_t flat)
{
    for (; node_class(x) == CLASS_VIEW; x = x->in[0]) {
        view layout = view_dense(NULL, x->dtype, x->in[0]->shape);
        if (x->op == OP_RESHAPE || !view_apply(&layout, x))
            continue;
        int64_t place = size_most(layout.offset);
        for (int axis = x->shape->rank - 1; axis >= 0; axis--) {
            const int64_t length = larger(size_most(x->shape->sizes[axis]), 1);
            place += flat % length * size_most(layout.strides[axis]);
            flat /= length;
        }
        flat = place;
    }
    return flat;
}

int64_t view_step(const node *through)
{
    return place_in_base(through, 1) - place_in_base(through, 0);
}

bool view_over_dense_base(view *layout, const node *through)
{
    *layout = view_dense(NULL, through->dtype, view_base(through)->shape);
    return view_from_base(layout, through);
}

bool view_has_strides(const node *through)
{
    view layout;
    return view_over_dense_base(&layout, through);
}

bool view_equal(const view *a, const view *b)
{
    return a->buffer == b->buffer && size_equal(a->offset, b->offset) &&
           shape_equal(&a->shape, &b->shape) && same_strides(a, b);
}

bool view_is_aligned(const view *tensor, int axis, int bytes)
{
    size elements = size_max(size_of(bytes / (int)dtype_bytes(tensor->dtype)), size_of(1));
    for (int other = 0; other < tensor->shape.rank; other++) {
        size stride = tensor->strides[other];
        bool fits = other == axis ? size_is(stride, 1) : size_divides(elements, stride, NULL);
        if (!fits && !size_is(tensor->shape.sizes[other], 1))
            return false;
    }
    return size_divides(elements, tensor->offset, NULL);
}

/* From the start of the buffer to the end of the last row. */
static size_t extent_bytes(const view *tensor)
{
    size end = size_add(tensor->offset, shape_elements(&tensor->shape));
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        size span =
            size_add(tensor->offset, size_mul(tensor->strides[axis], tensor->shape.sizes[axis]));
        if (size_most(span) > size_most(end))
            end = span;
    }
    return (size_t)size_most(size_mul(end, size_of((int64_t)dtype_bytes(tensor->dtype))));
}

view view_in_new_buffer(view layout, buffer_kind kind, const char *name, program *into,
                        arena *memory)
{
    layout.buffer = NEW(memory, buffer);
    *layout.buffer = (buffer){.id = into->buffers.count,
                              .kind = kind,
                              .bytes = extent_bytes(&layout),
                              .name = name,
                              .dtype = layout.dtype,
                              .shape = layout.shape};
    LIST_PUSH(memory, into->buffers, layout.buffer);
    return layout;
}

const node *view_base(const node *op)
{
    while (node_class(op) == CLASS_VIEW)
        op = op->in[0];
    return op;
}

/* From the right, each run of axes that is contiguous in itself is dealt out to the new axes. */
bool view_reshape(view *tensor, const shape *to)
{
    view result = *tensor;
    result.shape = *to;
    int old = tensor->shape.rank - 1;
    size stride = size_of(1), left = size_of(1);
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        size wanted = to->sizes[axis];
        while (!size_is(wanted, 1) && !size_divides(wanted, left, NULL)) {
            if (old < 0)
                return false;
            size next = tensor->shape.sizes[old], next_stride = tensor->strides[old--];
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
    *tensor = result;
    return true;
}

static bool reshape_any(view *tensor, const shape *to)
{
    if (!view_is_dense(tensor))
        return view_reshape(tensor, to);
    size offset = tensor->offset;
    *tensor = view_dense(tensor->buffer, tensor->dtype, to);
    tensor->offset = offset;
    return true;
}

void view_permute(view *tensor, const int8_t *order)
{
    view old = *tensor;
    for (int axis = 0; axis < old.shape.rank; axis++) {
        tensor->shape.sizes[axis] = old.shape.sizes[order[axis]];
        tensor->strides[axis] = old.strides[order[axis]];
    }
}

void view_expand(view *tensor, const shape *to)
{
    view old = *tensor;
    tensor->shape = *to;
    for (int axis = 0; axis < to->rank; axis++) {
        int from = axis - (to->rank - old.shape.rank);
        bool kept = from >= 0 && size_equal(old.shape.sizes[from], to->sizes[axis]);
        tensor->strides[axis] = kept ? old.strides[from] : size_of(0);
    }
}

view view_of_first_step(const view *steps)
{
    view step = *steps;
    step.shape.rank--;
    for (int axis = 0; axis < step.shape.rank; axis++) {
        step.shape.sizes[axis] = steps->shape.sizes[axis + 1];
        step.strides[axis] = steps->strides[axis + 1];
    }
    return step;
}

bool view_apply(view *tensor, const node *op)
{
    if (op->op == OP_RESHAPE)
        return reshape_any(tensor, op->shape);
    if (op->op == OP_PERMUTE) {
        view_permute(tensor, op->is.order);
    } else if (op->op == OP_EXPAND) {
        view_expand(tensor, op->shape);
    } else {
        size *stride = &tensor->strides[op->is.window.axis];
        tensor->offset = size_add(tensor->offset, size_mul(op->is.window.start, *stride));
        *stride = size_mul(*stride, size_of(op->is.window.stride));
        tensor->shape = *op->shape;
    }
    return true;
}

bool view_from_base(view *storage, const node *through)
{
    return node_class(through) != CLASS_VIEW ||
           (view_from_base(storage, through->in[0]) && view_apply(storage, through));
}

bool view_to_base(view *tensor, const node *through)
{
    for (; node_class(through) == CLASS_VIEW; through = through->in[0]) {
        if (through->op == OP_PERMUTE) {
            int8_t inverse[REEL_MAX_RANK] = {0};
            for (int axis = 0; axis < through->shape->rank; axis++)
                inverse[through->is.order[axis]] = (int8_t)axis;
            view_permute(tensor, inverse);
        } else if (through->op != OP_RESHAPE || !reshape_any(tensor, through->in[0]->shape)) {
            return false;
        }
    }
    return true;
}

double view_bytes(const view *tensor)
{
    double bytes = (double)dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!size_is(tensor->strides[axis], 0))
            bytes *= (double)size_most(tensor->shape.sizes[axis]);
    return bytes;
}
