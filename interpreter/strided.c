/* The ops that walk one shape while reading or writing others through strides: generators,
 * pointwise ops, reductions, views and pad. */
#include "core/random.h"
#include "interpreter/machine.h"

#include <inttypes.h>

enum { MOST_OPERANDS = 3 };

/* Counts through a shape in row-major order, and keeps each operand's offset in step. */
typedef struct {
    const tensor *over;
    int64_t index[REEL_MAX_RANK];
    int64_t strides[MOST_OPERANDS][REEL_MAX_RANK];
    int64_t offsets[MOST_OPERANDS];
} walk;

static void advance(walk *place)
{
    for (int axis = place->over->rank - 1; axis >= 0; axis--) {
        bool wraps = ++place->index[axis] == place->over->sizes[axis];
        int64_t steps = wraps ? 1 - place->index[axis] : 1;
        for (int i = 0; i < MOST_OPERANDS; i++)
            place->offsets[i] += steps * place->strides[i][axis];
        if (!wraps)
            return;
        place->index[axis] = 0;
    }
}

/* The strides of `of` when it is broadcast to `rank` axes. */
static void broadcast_strides(const tensor *operand, int rank, int64_t *strides)
{
    int64_t stride = 1;
    for (int axis = operand->rank - 1; axis >= 0; axis--) {
        strides[axis + rank - operand->rank] = operand->sizes[axis] == 1 ? 0 : stride;
        stride *= operand->sizes[axis];
    }
}

static scalar checked(const operation *at, const node *op, scalar index)
{
    int64_t limit = size_evaluate(op->is.check.limit, at->dims);
    if (index.integer < 0 || index.integer >= limit)
        error_escape(at->scratch->error, REEL_INVALID,
                     "%s%s%s: index %" PRId64 " is out of range for size %" PRId64, op->scope,
                     *op->scope ? ": " : "", op->is.check.what, index.integer, limit);
    return index;
}

scalar compute_element(const operation *at, const node *op, scalar *operands)
{
    if (op->op == OP_CONSTANT)
        return at->wide ? op->is.constant.value : constant_element(op);
    if (op->op == OP_SIZE)
        return (scalar){.integer = size_evaluate(op->is.size, at->dims)};
    if (op->op == OP_CHECK)
        return checked(at, op, operands[0]);
    reel_dtype from = held_dtype(op->in[op->in_count - 1]->dtype, at->wide);
    for (int i = 0; i < op->in_count && dtype_is_narrow(from); i++)
        if (op->in[i]->op == OP_CONSTANT)
            operands[i] = constant_operand(op->in[i]);
    if (op->op == OP_BITCAST)
        return scalar_bitcast(operands[0], op->in[0]->dtype, op->dtype);
    if (op->op == OP_CAST)
        return scalar_cast(operands[0], from, held_dtype(op->dtype, at->wide));
    return op_evaluate(op->op, from, operands);
}

void run_elementwise(const operation *at)
{
    const node *op = at->op;
    walk place = {.over = at->out};
    for (int i = 0; i < op->in_count; i++)
        broadcast_strides(at->in[i], at->out->rank, place.strides[i]);
    uint64_t seed = 0;
    if (op->op == OP_RANDOM)
        seed = random_seed((uint64_t)tensor_get(at->in[0], 0).integer, op->is.stream);
    for (int64_t n = 0; n < at->out->count; n++, advance(&place)) {
        scalar operands[MOST_OPERANDS] = {0};
        for (int i = 0; i < op->in_count; i++)
            operands[i] = tensor_get(at->in[i], place.offsets[i]);
        if (op->op == OP_IOTA)
            tensor_set(at->out, n, (scalar){.integer = place.index[op->is.axis]});
        else if (op->op == OP_RANDOM)
            tensor_set(at->out, n, (scalar){.real = random_uniform(seed, (uint64_t)n)});
        else
            tensor_set(at->out, n, compute_element(at, op, operands));
    }
}

void run_peak(const operation *at)
{
    scalar pair[2] = {tensor_get(at->in[1], 0)};
    for (int64_t n = 0; n < at->in[0]->count; n++) {
        pair[1] = op_evaluate(OP_ABS, REEL_F64, (scalar[]){tensor_get(at->in[0], n)});
        pair[0] = op_evaluate(OP_MAXIMUM, REEL_F64, pair);
    }
    tensor_set(at->out, 0, pair[0]);
}

void run_reduction(const operation *at)
{
    const tensor *from = at->in[0];
    reel_dtype dtype = held_dtype(from->dtype, true);
    scalar *totals = NEW_ARRAY(at->scratch, scalar, at->out->count);
    for (int64_t n = 0; n < at->out->count; n++)
        totals[n] = op_identity(at->op->op, dtype);
    walk place = {.over = from};
    broadcast_strides(at->out, from->rank, place.strides[0]);
    for (int64_t n = 0; n < from->count; n++, advance(&place)) {
        scalar *total = &totals[place.offsets[0]];
        *total = op_evaluate(at->op->op, dtype, (scalar[]){*total, tensor_get(from, n)});
    }
    for (int64_t n = 0; n < at->out->count; n++)
        tensor_set(at->out, n, totals[n]);
}

static void enter_window(const operation *at, const tensor *whole, walk *place)
{
    int axis = at->op->is.window.axis;
    int64_t start = size_evaluate(at->op->is.window.start, at->dims);
    int64_t steps = place->over->sizes[axis] - 1;
    int64_t stride = steps > 0 ? at->op->is.window.stride : 0;
    int64_t end = start + (steps * stride);
    if (start < 0 || end < 0 || start >= whole->sizes[axis] || end >= whole->sizes[axis])
        op_fail(at->op, "at these run-time sizes the window does not lie within axis %d", axis);
    place->offsets[0] = start * place->strides[0][axis];
    place->strides[0][axis] *= stride;
}

/* Walks the part, which for a pad is the input, and finds each element in the whole. */
void run_view(const operation *at)
{
    const node *op = at->op;
    const tensor *part = op->op == OP_PAD ? at->in[0] : at->out;
    const tensor *whole = op->op == OP_PAD ? at->out : at->in[0];
    int64_t strides[REEL_MAX_RANK] = {0};
    walk place = {.over = part};
    broadcast_strides(whole, part->rank, strides);
    for (int axis = 0; axis < part->rank; axis++)
        place.strides[0][axis] = strides[op->op == OP_PERMUTE ? op->is.order[axis] : axis];
    if (part->count && (op->op == OP_SLICE || op->op == OP_PAD))
        enter_window(at, whole, &place);
    for (int64_t n = 0; op->op == OP_PAD && n < whole->count; n++)
        tensor_set(whole, n, op->is.window.fill);
    for (int64_t n = 0; n < part->count; n++, advance(&place))
        if (op->op == OP_PAD)
            tensor_set(whole, place.offsets[0], tensor_get(part, n));
        else
            tensor_set(part, n, tensor_get(whole, place.offsets[0]));
}
