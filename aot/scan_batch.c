/* The rules that give an op a first axis of steps, and that sum it over them. */
#include "aot/scan_batch.h"

#include "core/evaluate.h"

static bool has_spare_axis(const node *op)
{
    bool spare = op->shape->rank < REEL_MAX_RANK;
    for (int i = 0; i < op->in_count; i++)
        spare &= op->in[i]->shape->rank < REEL_MAX_RANK;
    return spare;
}

bool can_batch(const node *op)
{
    const op_class class = node_class(op);
    return has_spare_axis(op) &&
           (class == CLASS_POINTWISE || class == CLASS_REDUCTION || class == CLASS_VIEW ||
            class == CLASS_MOVE || node_attributes(op) == ATTRIBUTES_AXIS || op->op == OP_RANDOM ||
            is_lone_matmul(op));
}

node *all_steps(const batching *self, const node *op)
{
    const shape steps = shape_of_steps(self->length, op->shape);
    return self->fixed[op->id] ? node_expand(self->values[op->id], &steps) : self->values[op->id];
}

/* Broadcasting aligns the last axes, so the steps must stay clear of those that it adds. */
static node *broadcast_operand(const batching *self, const node *op, const node *operand)
{
    if (self->fixed[operand->id])
        return self->values[operand->id];
    shape raised = {op->shape->rank + 1, {self->length}};
    for (int axis = 0, added = op->shape->rank - operand->shape->rank; axis < op->shape->rank;
         axis++)
        raised.sizes[axis + 1] = axis < added ? size_of(1) : operand->shape->sizes[axis - added];
    return node_reshape(self->values[operand->id], &raised);
}

/* The same bits as OP_RANDOM draws, with a key for each step. */
static node *draws(const batching *self, const node *op, const shape *steps)
{
    graph *into = self->into;
    node *in[] = {
        node_reshape(self->values[op->in[0]->id], &(shape){2, {self->length, size_of(1)}}),
        node_constant(into, REEL_I64, &no_axes, (scalar){.integer = (int64_t)op->is.stream}),
        node_iota(into, &(shape){1, {shape_elements(op->shape)}}, 0)};
    node *bits = node_make(into, (node){.op = OP_RANDOM_BITS, .in = in, .in_count = 3});
    node *top = node_convert(node_binary(OP_DIV, bits, node_integer(into, 1 << 8)), REEL_F32);
    return node_reshape(node_binary(OP_MUL, top, node_real(into, 0x1p-24)), steps);
}

/* Moves the steps next to `axis` of one step, and merges the two. */
static node *steps_along(node *steps, int axis)
{
    int8_t order[REEL_MAX_RANK];
    for (int i = 0; i < REEL_MAX_RANK; i++)
        order[i] = (int8_t)(i < axis ? i + 1 : i == axis ? 0 : i);
    shape merged = shape_of_one_step(steps->shape);
    merged.sizes[axis] = size_mul(merged.sizes[axis], steps->shape->sizes[0]);
    return node_reshape(node_permute(steps, order), &merged);
}

static void shift_axes(node *op)
{
    attributes *is = &op->is;
    switch (node_attributes(op)) {
    case ATTRIBUTES_AXES:
        is->axes <<= 1;
        break;
    case ATTRIBUTES_AXIS:
        is->axis++;
        break;
    case ATTRIBUTES_WINDOW:
        is->window.axis++;
        break;
    case ATTRIBUTES_ORDER:
        for (int axis = op->shape->rank - 1; axis > 0; axis--)
            is->order[axis] = (int8_t)(is->order[axis - 1] + 1);
        is->order[0] = 0;
        break;
    default:
        break;
    }
}

node *batched(const batching *self, const node *op)
{
    const shape steps = shape_of_steps(self->length, op->shape);
    if (op->op == OP_RANDOM)
        return draws(self, op, &steps);
    if (is_matrix_product(op) && self->fixed[op->in[1]->id]) {
        node *rows = steps_along(self->values[op->in[0]->id], 0);
        return node_reshape(node_matmul_as(rows, self->values[op->in[1]->id], op->dtype), &steps);
    }
    node all = *op;
    all.shape = &steps;
    all.in = NEW_ARRAY(self->into->memory, node *, op->in_count);
    const bool broadcasts = node_class(op) == CLASS_POINTWISE || op->op == OP_EXPAND;
    for (int i = 0; i < op->in_count; i++)
        all.in[i] =
            broadcasts ? broadcast_operand(self, op, op->in[i]) : all_steps(self, op->in[i]);
    shift_axes(&all);
    return node_make(self->into, all);
}

bool scales_total(const node *op, int input, const bool *fixed)
{
    const bool scales =
        op->op == OP_MUL || (op->op == OP_DIV && input == 1) || (op->op == OP_WHERE && input == 0);
    return scales && fixed[op->in[input]->id];
}

static bool is_linear(const node *op, const bool *fixed)
{
    switch (op->op) {
    case OP_MUL:
        return fixed[op->in[0]->id] != fixed[op->in[1]->id];
    case OP_DIV:
        return fixed[op->in[1]->id];
    case OP_WHERE:
        return fixed[op->in[0]->id];
    case OP_PAD:
        return op->is.window.fill.real == 0;
    default:
        return node_class(op) == CLASS_VIEW || op->op == OP_CAST || op->op == OP_NEG ||
               op->op == OP_ADD || op->op == OP_SUB || op->op == OP_CAT || op->op == OP_SUM;
    }
}

total_kind total_kind_of(const node *op, const bool *fixed, const total_kind *earlier)
{
    if (!dtype_is_real(op->dtype))
        return TOTAL_NONE;
    bool linear = node_is_constant(op, 0) || is_linear(op, fixed);
    for (int i = 0; i < op->in_count; i++)
        linear &= scales_total(op, i, fixed) || earlier[op->in[i]->id] != TOTAL_NONE;
    if (linear)
        return TOTAL_OF_TOTALS;
    const bool sums = op->op == OP_MATMUL || op->op == OP_SUM ||
                      (op->op == OP_SCATTER_ADD && node_is_constant(op->in[0], 0));
    return sums && can_batch(op) ? TOTAL_OF_VALUES : TOTAL_NONE;
}

static node *total_of_totals(const batching *self, const node *op, reel_dtype wide)
{
    node total = *op;
    total.dtype = wide;
    total.in = NEW_ARRAY(self->into->memory, node *, op->in_count);
    for (int i = 0; i < op->in_count; i++) {
        node *const *from = scales_total(op, i, self->fixed) ? self->values : self->totals;
        node *operand = from[op->in[i]->id];
        total.in[i] = dtype_is_real(operand->dtype) ? node_convert(operand, wide) : operand;
    }
    return node_make(self->into, total);
}

node *totalled(const batching *self, const node *op, total_kind kind)
{
    const reel_dtype wide = dtype_computed(op->dtype);
    if (kind == TOTAL_OF_TOTALS)
        return total_of_totals(self, op, wide);
    if (op->op == OP_SUM) {
        node *terms = node_convert(all_steps(self, op->in[0]), wide);
        return node_reshape(node_reduce(OP_SUM, terms, op->is.axes << 1 | 1), op->shape);
    }
    if (op->op == OP_SCATTER_ADD)
        return node_scatter(OP_SCATTER_ADD, node_full(self->into, wide, op->shape, 0), op->is.axis,
                            steps_along(all_steps(self, op->in[1]), op->is.axis),
                            steps_along(all_steps(self, op->in[2]), op->is.axis));
    /* The left operand of a weight's gradient is a transpose, which this undoes. */
    const int last = op->shape->rank - 1;
    node *left = steps_along(node_transpose(all_steps(self, op->in[0]), last, last + 1), last - 1);
    return node_matmul_as(node_transpose(left, last - 1, last),
                          steps_along(all_steps(self, op->in[1]), last - 1), wide);
}
