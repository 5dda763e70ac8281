/* The public views: each checks its arguments and adds one step to a chain. */
#include "autograd/record.h"

#include <inttypes.h>

static void set_dense_strides(view_step *step)
{
    size stride = size_of(1);
    for (int axis = step->shape.rank - 1; axis >= 0; axis--) {
        step->strides[axis] = stride;
        stride = size_mul(stride, step->shape.sizes[axis]);
    }
}

/* A step that changes nothing yet. */
static view_step step_over(const reel_tensor *x, view_kind kind)
{
    view_step step = {.kind = kind, .shape = *tensor_shape(x)};
    if (!x->view)
        set_dense_strides(&step);
    for (int axis = 0; x->view && axis < step.shape.rank; axis++)
        step.strides[axis] = x->view->strides[axis];
    return step;
}

/* Finds strides that show the same elements in `to`'s shape, if there are any: each run of axes
 * that is evenly spaced in `from` must be split or merged on its own. */
static bool find_strides(const view_step *from, view_step *to)
{
    set_dense_strides(to);
    if (size_is(shape_elements(&from->shape), 0))
        return true;
    int next = to->shape.rank - 1;
    for (int axis = from->shape.rank - 1; axis >= 0;) {
        if (size_is(from->shape.sizes[axis], 1)) {
            axis--;
            continue;
        }
        size stride = from->strides[axis];
        size run = size_of(1);
        for (; axis >= 0 && (size_is(from->shape.sizes[axis], 1) ||
                             size_equal(from->strides[axis], size_mul(stride, run)));
             axis--)
            run = size_mul(run, from->shape.sizes[axis]);
        for (size covered = size_of(1); !size_equal(covered, run); next--) {
            if (next < 0)
                return false;
            to->strides[next] = size_mul(stride, covered);
            covered = size_mul(covered, to->shape.sizes[next]);
        }
    }
    return true;
}

static reel_tensor *reshape(const call *op, reel_tensor *x, const shape *to)
{
    if (!x || !tape_ready(op->tape))
        return NULL;
    if (!size_equal(shape_elements(to), shape_elements(tensor_shape(x)))) {
        text wanted = {.memory = &op->tape->memory};
        shape_dump(to, &wanted);
        return call_fail(op, "%s has another number of elements", text_string(&wanted));
    }
    view_step from = step_over(x, VIEW_RESHAPE);
    view_step step = {.kind = VIEW_RESHAPE, .shape = *to};
    if (find_strides(&from, &step))
        return tensor_view(op, x, &step);
    reel_tensor *copy = call_result(op, node_reshape(tensor_read(x), to));
    if (copy)
        copy->read_only = true;
    return copy;
}

/* Reads a shape in which one size may be -1, standing for whatever makes `elements`. */
static bool infer_shape(const call *op, reel_shape given, size elements, shape *result)
{
    int open = -1;
    for (int axis = 0; axis < given.rank && axis < REEL_MAX_RANK; axis++) {
        if (given.sizes[axis] != -1)
            continue;
        if (!call_require(op, open < 0, "only one size may be -1"))
            return false;
        open = axis;
        given.sizes[axis] = 1;
    }
    if (!call_shape(op, given, result))
        return false;
    size known = shape_elements(result);
    return open < 0 ||
           call_require(op,
                        !size_is(known, 0) && size_divides(known, elements, &result->sizes[open]),
                        "no size in place of -1 gives the same number of elements");
}

/* Puts `sizes` in place of the axes first <= axis < end. */
static reel_tensor *replace_axes(const call *op, reel_tensor *x, int first, int end,
                                 const shape *sizes)
{
    if (!x)
        return NULL;
    const shape *from = tensor_shape(x);
    shape to = {.rank = from->rank - (end - first) + sizes->rank};
    if (to.rank > REEL_MAX_RANK)
        return call_fail(op, "the result has %d axes, and the limit is %d", to.rank, REEL_MAX_RANK);
    for (int axis = 0; axis < to.rank; axis++) {
        if (axis < first)
            to.sizes[axis] = from->sizes[axis];
        else if (axis < first + sizes->rank)
            to.sizes[axis] = sizes->sizes[axis - first];
        else
            to.sizes[axis] = from->sizes[axis - to.rank + from->rank];
    }
    return reshape(op, x, &to);
}

reel_tensor *reel_reshape(reel_tensor *x, reel_shape shape_given)
{
    call op = CALL("reshape", x);
    shape to;
    if (!op.tape || !infer_shape(&op, shape_given, shape_elements(tensor_shape(x)), &to))
        return NULL;
    return reshape(&op, x, &to);
}

reel_tensor *reel_flatten(reel_tensor *x, int first_axis, int last_axis)
{
    call op = CALL("flatten", x);
    if (op.tape && tensor_rank(x) == 0)
        x = reel_unsqueeze(x, 0);
    if (!call_axis(&op, &first_axis, tensor_rank(x)) ||
        !call_axis(&op, &last_axis, tensor_rank(x)) ||
        !call_require(&op, first_axis <= last_axis, "the first axis, %d, comes after the last, %d",
                      first_axis, last_axis))
        return NULL;
    shape merged = {1, {shape_product(tensor_shape(x), first_axis, last_axis + 1)}};
    return replace_axes(&op, x, first_axis, last_axis + 1, &merged);
}

reel_tensor *reel_unflatten(reel_tensor *x, int axis, reel_shape sizes)
{
    call op = CALL("unflatten", x);
    shape parts;
    if (!call_axis(&op, &axis, tensor_rank(x)) ||
        !infer_shape(&op, sizes, tensor_shape(x)->sizes[axis], &parts))
        return NULL;
    return replace_axes(&op, x, axis, axis + 1, &parts);
}

reel_tensor *reel_squeeze(reel_tensor *x, int axis)
{
    call op = CALL("squeeze", x);
    if (!call_axis(&op, &axis, tensor_rank(x)) ||
        !call_require(&op, size_is(tensor_shape(x)->sizes[axis], 1), "the size of axis %d is not 1",
                      axis))
        return NULL;
    return replace_axes(&op, x, axis, axis + 1, &(shape){0});
}

reel_tensor *reel_unsqueeze(reel_tensor *x, int axis)
{
    call op = CALL("unsqueeze", x);
    if (!call_axis(&op, &axis, tensor_rank(x) + 1))
        return NULL;
    return replace_axes(&op, x, axis, axis, &(shape){1, {size_of(1)}});
}

static reel_tensor *permute(const call *op, reel_tensor *x, const int *order)
{
    view_step from = step_over(x, VIEW_PERMUTE);
    view_step step = from;
    for (int axis = 0; axis < from.shape.rank; axis++) {
        step.order[axis] = (int8_t)order[axis];
        step.shape.sizes[axis] = from.shape.sizes[order[axis]];
        step.strides[axis] = from.strides[order[axis]];
    }
    return tensor_view(op, x, &step);
}

reel_tensor *reel_transpose(reel_tensor *x, int axis, int other_axis)
{
    call op = CALL("transpose", x);
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_axis(&op, &other_axis, tensor_rank(x)))
        return NULL;
    int order[REEL_MAX_RANK];
    for (int i = 0; i < REEL_MAX_RANK; i++)
        order[i] = i;
    order[axis] = other_axis;
    order[other_axis] = axis;
    return permute(&op, x, order);
}

reel_tensor *reel_permute(reel_tensor *x, reel_axes order)
{
    call op = CALL("permute", x);
    if (!call_require(&op, order.count == tensor_rank(x), "the order names %d axes", order.count))
        return NULL;
    unsigned seen = 0;
    for (int i = 0; i < order.count; i++) {
        if (!call_axis(&op, &order.axes[i], order.count) ||
            !call_require(&op, !(seen >> order.axes[i] & 1), "axis %d is named twice",
                          order.axes[i]))
            return NULL;
        seen |= 1U << order.axes[i];
    }
    return permute(&op, x, order.axes);
}

reel_tensor *reel_expand(reel_tensor *x, reel_shape shape_given)
{
    call op = CALL("expand", x);
    if (!op.tape)
        return NULL;
    int added = shape_given.rank <= REEL_MAX_RANK ? shape_given.rank - tensor_rank(x) : -1;
    for (int axis = 0; added >= 0 && axis < tensor_rank(x); axis++)
        if (shape_given.sizes[added + axis] == -1)
            shape_given.sizes[added + axis] = reel_size(x, axis);
    view_step step = {.kind = VIEW_EXPAND};
    if (!call_shape(&op, shape_given, &step.shape) || !call_fits(&op, x, &step.shape))
        return NULL;
    view_step from = step_over(x, VIEW_EXPAND);
    for (int axis = 0; axis < from.shape.rank; axis++)
        if (!size_is(from.shape.sizes[axis], 1))
            step.strides[added + axis] = from.strides[axis];
    return tensor_view(&op, x, &step);
}

static reel_tensor *slice(const call *op, reel_tensor *x, int axis, size start, size count,
                          int64_t stride)
{
    view_step step = step_over(x, VIEW_SLICE);
    step.axis = axis;
    step.start = start;
    step.step = stride;
    step.shape.sizes[axis] = count;
    step.strides[axis] = size_mul(step.strides[axis], size_of(stride));
    return tensor_view(op, x, &step);
}

static bool counts_from_end(size bound)
{
    return size_most(bound) <= 0 && size_least(bound) < 0;
}

static size wrap(size bound, size length)
{
    return counts_from_end(bound) ? size_add(length, bound) : bound;
}

/* Reads a slice's bound, which may be anything up to REEL_END. */
static bool read_bound(const call *op, int64_t given, size length, size *bound)
{
    if (given > REEL_MAX_ELEMENTS || given < -REEL_MAX_ELEMENTS) {
        *bound = given > 0 ? length : size_of(0);
        return true;
    }
    if (!call_offset(op, given, bound))
        return false;
    *bound = wrap(*bound, length);
    return true;
}

reel_tensor *reel_slice(reel_tensor *x, int axis, int64_t start, int64_t stop, int64_t stride)
{
    call op = CALL("slice", x);
    if (!call_axis(&op, &axis, tensor_rank(x)) ||
        !call_require(&op, stride > 0 && stride <= INT32_MAX,
                      "the stride is %" PRId64
                      ", and must be a plain number from 1 to %d; reel_flip reverses",
                      stride, INT32_MAX))
        return NULL;
    size length = tensor_shape(x)->sizes[axis];
    size first;
    size end;
    if (!read_bound(&op, start, length, &first) || !read_bound(&op, stop, length, &end))
        return NULL;
    /* Clamping the difference, not the bounds, gives x[1:] and x[:-1] one symbolic size. */
    first = size_max(first, size_of(0));
    size span = size_max(size_sub(size_min(end, length), first), size_of(0));
    if (size_is(span, 0))
        first = size_of(0);
    return slice(&op, x, axis, first, size_ceil_div(span, size_of(stride)), stride);
}

/* `start` has size 1 along the axis. The device checks every position. */
static reel_tensor *narrow(const call *op, reel_tensor *x, int axis, node *start, size length)
{
    view_step step = step_over(x, VIEW_INDEX);
    step.axis = axis;
    step.shape.sizes[axis] = length;
    shape line = {.rank = step.shape.rank};
    for (int other = 0; other < line.rank; other++)
        line.sizes[other] = other == axis ? length : size_of(1);
    node *positions =
        node_binary(OP_ADD, node_convert(start, REEL_I64), node_iota(op->tape->graph, &line, axis));
    step.selector =
        node_expand(node_check(positions, tensor_shape(x)->sizes[axis], op->name), &step.shape);
    return tensor_view(op, x, &step);
}

reel_tensor *reel_select(reel_tensor *x, int axis, int64_t index)
{
    call op = CALL("select", x);
    size at;
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_offset(&op, index, &at))
        return NULL;
    size length = tensor_shape(x)->sizes[axis];
    at = wrap(at, length);
    if (size_most(at) < 0 || size_at_most(length, at))
        return call_fail(&op, "index %" PRId64 " is out of range for axis %d", index, axis);
    size one = size_of(1);
    bool in_range = size_least(at) >= 0 && size_at_most(size_add(at, one), length);
    reel_tensor *kept = in_range ? slice(&op, x, axis, at, one, 1)
                                 : narrow(&op, x, axis, node_size(op.tape->graph, at), one);
    return replace_axes(&op, kept, axis, axis + 1, &(shape){0});
}

reel_tensor *reel_narrow(reel_tensor *x, int axis, reel_tensor *start, int64_t length)
{
    call op = CALL("narrow", x, start);
    size count;
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_integer(&op, start) ||
        !call_size(&op, length, &count))
        return NULL;
    shape rows = *tensor_shape(x);
    if (size_least(count) > size_most(rows.sizes[axis]))
        return call_fail(&op, "axis %d is shorter than %" PRId64, axis, size_least(count));
    rows.sizes[axis] = size_of(1);
    return call_fits(&op, start, &rows) ? narrow(&op, x, axis, tensor_read(start), count) : NULL;
}

static reel_tensor *wrap_on_device(reel_tensor *bound, reel_tensor *length)
{
    reel_tensor *wide = reel_cast(bound, REEL_I64);
    return reel_where(reel_lt_scalar(wide, 0), reel_add(wide, length), wide);
}

reel_tensor *reel_window(reel_tensor *x, int axis, reel_tensor *start, reel_tensor *stop)
{
    call op = CALL("window", x, start, stop);
    if (!call_axis(&op, &axis, tensor_rank(x)) || !call_integer(&op, start) ||
        !call_integer(&op, stop) || !call_fits(&op, start, tensor_shape(x)) ||
        !call_fits(&op, stop, tensor_shape(x)))
        return NULL;
    reel_tensor *length = reel_int(op.tape, reel_size(x, axis));
    reel_tensor *position = tensor_positions(x, axis);
    reel_tensor *begun = reel_ge(position, wrap_on_device(start, length));
    reel_tensor *not_ended = reel_lt(position, wrap_on_device(stop, length));
    view_step step = step_over(x, VIEW_MASK);
    step.selector = tensor_read(reel_logical_and(begun, not_ended));
    return tensor_view(&op, x, &step);
}

static bool parts_given(const call *op, int count, reel_tensor **parts)
{
    for (int i = 0; parts && i < count; i++)
        parts[i] = NULL;
    return call_require(op, count > 0 && parts, "it needs room for at least one part");
}

static reel_status parts_done(const call *op, int count, reel_tensor **parts)
{
    reel_status status = call_status(op);
    for (int i = 0; status != REEL_OK && parts && i < count; i++)
        parts[i] = NULL;
    return status;
}

reel_status reel_chunk(reel_tensor *x, int axis, int count, reel_tensor **parts)
{
    call op = CALL("chunk", x);
    size each;
    if (parts_given(&op, count, parts) && call_axis(&op, &axis, tensor_rank(x)) &&
        call_require(&op, size_divides(size_of(count), tensor_shape(x)->sizes[axis], &each),
                     "axis %d does not divide into %d equal parts", axis, count)) {
        for (int i = 0; i < count; i++)
            parts[i] = slice(&op, x, axis, size_mul(each, size_of(i)), each, 1);
    }
    return parts_done(&op, count, parts);
}

static bool sizes_add_up(const call *op, const int64_t *sizes, int count, int axis)
{
    size total = size_of(0);
    size each;
    for (int i = 0; sizes && i < count && call_size(op, sizes[i], &each); i++)
        total = size_add(total, each);
    return call_require(op, sizes && size_equal(total, tensor_shape(op->operands[0])->sizes[axis]),
                        "the sizes do not add up to that of axis %d", axis);
}

reel_status reel_split(reel_tensor *x, int axis, const int64_t *sizes, int count,
                       reel_tensor **parts)
{
    call op = CALL("split", x);
    if (parts_given(&op, count, parts) && call_axis(&op, &axis, tensor_rank(x)) &&
        sizes_add_up(&op, sizes, count, axis)) {
        size start = size_of(0);
        size each;
        for (int i = 0; i < count && call_size(&op, sizes[i], &each); i++) {
            parts[i] = slice(&op, x, axis, start, each, 1);
            start = size_add(start, each);
        }
    }
    return parts_done(&op, count, parts);
}
