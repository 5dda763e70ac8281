/* The rules of tensor parallelism, op by op. An op without one takes its operands whole. */
#include "dist/division.h"

enum { HEAD_AXIS = 1 };

static const local_way NO_WAY;

static bool is_whole_rounds(size length, division how, int ranks)
{
    return size_is_constant(length) && length.constant % (how.run * ranks) == 0;
}

static bool fits(const shape *extents, division how, int ranks)
{
    return how.axis >= 0 && how.axis < extents->rank &&
           is_whole_rounds(extents->sizes[how.axis], how, ranks);
}

/* In row-major order a division is a length of run alone, so it may suit another shape too. */
static division reshaped(division how, const shape *from, const shape *to, int ranks)
{
    size elements = size_mul(size_of(how.run), shape_product(from, how.axis + 1, from->rank));
    for (int axis = 0; axis < to->rank; axis++) {
        size run;
        if (size_divides(shape_product(to, axis + 1, to->rank), elements, &run) &&
            size_is_constant(run) && run.constant > 0 && fits(to, along(axis, run.constant), ranks))
            return along(axis, run.constant);
    }
    return (division){.kind = WHOLE};
}

static local_way all_whole(const node *op, division result)
{
    return (local_way){result, NEW_ARRAY(op->graph->memory, division, op->in_count)};
}

/* Axes correspond from the last, and an operand that is broadcast along the axis stays whole. */
static local_way alike(const node *op, division result, int ranks)
{
    local_way way = all_whole(op, result);
    bool broadcasts = node_class(op) == CLASS_POINTWISE || op->op == OP_EXPAND;
    for (int i = 0; i < op->in_count; i++) {
        const shape *own = op->in[i]->shape;
        division same = along(result.axis - (op->shape->rank - own->rank), result.run);
        if (fits(own, same, ranks))
            way.operands[i] = same;
        else if (!broadcasts)
            return NO_WAY;
    }
    return way;
}

static local_way only(const node *op, division result, int input, division operand)
{
    if (operand.kind != DIVIDED)
        return NO_WAY;
    local_way way = all_whole(op, result);
    way.operands[input] = operand;
    return way;
}

static local_way for_matmul(const node *op, division result, int ranks)
{
    int rows = op->shape->rank - 2;
    if (op->in_count != 2)
        return NO_WAY;
    return result.axis < rows ? alike(op, result, ranks)
                              : only(op, result, result.axis - rows, result);
}

/* Each rank does a stretch of the groups. */
static local_way by_groups(const node *op, int ranks)
{
    const node *ends = op->in[GROUPED_ENDS];
    division stack = along(0, size_most(ends->shape->sizes[0]) / ranks);
    if (stack.run == 0 || !size_is(ends->shape->sizes[0], stack.run * ranks))
        return NO_WAY;
    division rows = {ROUTED, .run = stack.run, .ends = ends};
    bool outer = op->op == OP_GROUPED_OUTER;
    local_way way = all_whole(op, outer ? stack : rows);
    way.operands[0] = rows;
    way.operands[1] = outer ? rows : stack;
    if (op->in_count > GROUPED_PICKS) {
        way.operands[op->is.gathered] = (division){.kind = WHOLE};
        way.operands[GROUPED_PICKS] = rows;
    }
    return way;
}

static local_way for_grouped(const node *op, division result, int ranks)
{
    if (result.axis == 0) {
        local_way way = by_groups(op, ranks);
        return division_equal(way.result, result) ? way : NO_WAY;
    }
    return op->op == OP_GROUPED_MATMUL ? only(op, result, 1, along(2, result.run))
                                       : only(op, result, result.axis - 1, along(1, result.run));
}

static int64_t queries_per_key(const node *attention)
{
    int64_t keys = size_most(attention->in[1]->shape->sizes[HEAD_AXIS]);
    return keys ? size_most(attention->in[0]->shape->sizes[HEAD_AXIS]) / keys : 1;
}

/* Dropout draws by a head's number within the op, so it would differ from a single rank's. */
static local_way for_attention(const node *op, division result, int ranks)
{
    division keys = along(HEAD_AXIS, result.run / queries_per_key(op));
    if (result.axis != HEAD_AXIS || op->is.attention->dropout > 0 ||
        result.run % queries_per_key(op) != 0 || !fits(op->in[1]->shape, keys, ranks))
        return NO_WAY;
    local_way way = only(op, result, 0, result);
    way.operands[1] = way.operands[2] = keys;
    for (int i = ATTENTION_CAPTURES; op->op != OP_ATTENTION && i < ATTENTION_BACKWARD_CAPTURES; i++)
        way.operands[i] = result;
    return way;
}

static local_way for_window(const node *op, division result, int ranks)
{
    bool keeps_rounds =
        op->is.window.stride == 1 && is_whole_rounds(op->is.window.start, result, ranks);
    return op->is.window.axis != result.axis || keeps_rounds ? alike(op, result, ranks) : NO_WAY;
}

local_way way_to_make(const node *op, division result, int ranks)
{
    if (result.kind != DIVIDED || !fits(op->shape, result, ranks))
        return NO_WAY;
    switch (op->op) {
    case OP_RESHAPE:
        return only(op, result, 0, reshaped(result, op->shape, op->in[0]->shape, ranks));
    case OP_PERMUTE:
        return only(op, result, 0, along(op->is.order[result.axis], result.run));
    case OP_SLICE:
    case OP_PAD:
        return for_window(op, result, ranks);
    case OP_GATHER:
        return op->is.axis == result.axis ? only(op, result, 1, result) : alike(op, result, ranks);
    case OP_SCATTER_ADD:
        return op->is.axis == result.axis ? only(op, result, 0, result) : alike(op, result, ranks);
    case OP_SCATTER:
    case OP_CUMSUM:
    case OP_ARGSORT:
        return op->is.axis == result.axis ? NO_WAY : alike(op, result, ranks);
    case OP_MATMUL:
        return for_matmul(op, result, ranks);
    case OP_GROUPED_MATMUL:
    case OP_GROUPED_OUTER:
        return for_grouped(op, result, ranks);
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        return for_attention(op, result, ranks);
    case OP_EXPAND:
    case OP_CAT:
    case OP_ALL_REDUCE:
    case OP_BROADCAST:
        return alike(op, result, ranks);
    default:
        return node_class(op) == CLASS_POINTWISE || node_class(op) == CLASS_REDUCTION
                   ? alike(op, result, ranks)
                   : NO_WAY;
    }
}

/* The ways in which the divided axis is gone from the result. */
static local_way way_to_contract(const node *op, int input, division given)
{
    const division partial = {.kind = PARTIAL};
    if (node_class(op) == CLASS_REDUCTION && (op->is.axes >> given.axis & 1))
        return only(op, op->op == OP_SUM ? partial : (division){.kind = WHOLE}, 0, given);
    if (op->op == OP_GATHER && input == 0 && op->is.axis == given.axis && dtype_is_real(op->dtype))
        return only(op, partial, 0, given);
    if (input > 1 || (op->op != OP_GROUPED_MATMUL && !is_lone_matmul(op)))
        return NO_WAY;
    local_way way = only(op, partial, 0, along(op->in[0]->shape->rank - 1, given.run));
    way.operands[1] = along(op->in[1]->shape->rank - 2, given.run);
    return way;
}

static division carried(const node *op, int input, division given, int ranks)
{
    const shape *from = op->in[input]->shape;
    if (op->op == OP_RESHAPE)
        return reshaped(given, from, op->shape, ranks);
    for (int axis = 0; op->op == OP_PERMUTE && axis < from->rank; axis++)
        if (op->is.order[axis] == given.axis)
            return along(axis, given.run);
    if (op->op == OP_GROUPED_OUTER)
        return along(1 + input, given.run);
    if (node_attributes(op) == ATTRIBUTES_ATTENTION && (input == 1 || input == 2))
        return along(given.axis, given.run * queries_per_key(op));
    return along(given.axis + op->shape->rank - from->rank, given.run);
}

static bool has_rows_of(const node *op, const node *operand)
{
    return op->shape->rank > 0 && operand->shape->rank > 0 &&
           size_equal(op->shape->sizes[0], operand->shape->sizes[0]) &&
           (op->op == OP_RESHAPE || op->shape->rank == operand->shape->rank);
}

/* The rows that are not the rank's own hold anything, so no integer may be made of them. */
static local_way row_by_row(const node *op, division rows)
{
    bool keeps_rows = node_class(op) == CLASS_POINTWISE || op->op == OP_RESHAPE ||
                      op->op == OP_EXPAND || (op->op == OP_CAT && op->is.axis != 0) ||
                      (node_attributes(op) == ATTRIBUTES_WINDOW && op->is.window.axis != 0) ||
                      (node_class(op) == CLASS_REDUCTION && !(op->is.axes & 1));
    if (!keeps_rows || !(dtype_is_real(op->dtype) || op->dtype == REEL_BOOL))
        return NO_WAY;
    local_way way = all_whole(op, rows);
    for (int i = 0; i < op->in_count; i++)
        if (has_rows_of(op, op->in[i]) && op->in[i]->op != OP_CONSTANT)
            way.operands[i] = rows;
    return way;
}

static bool takes(local_way way, int input, division given)
{
    return way.operands && division_equal(way.operands[input], given);
}

local_way way_to_take(const node *op, int input, division given, int ranks)
{
    local_way way;
    if (node_attributes(op) == ATTRIBUTES_GROUPED && given.axis == 0)
        way = by_groups(op, ranks);
    else if (given.kind == ROUTED)
        way = row_by_row(op, given);
    else if (!takes(way = way_to_contract(op, input, given), input, given))
        way = way_to_make(op, carried(op, input, given, ranks), ranks);
    return takes(way, input, given) ? way : NO_WAY;
}

division division_of_result(const node *op, int number, local_way way)
{
    if (way.result.kind == WHOLE || op->op != OP_ATTENTION_BACKWARD)
        return way.result;
    return number < 3 ? way.operands[number] : (division){.kind = PARTIAL};
}
