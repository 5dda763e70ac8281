/* Recognises a cell, and puts its nodes into stages. */
#include "inductor/scan/cell.h"

#include "core/scan.h"

enum { MOST_PIECES = 8 }; /* a thread keeps its part of each in registers */

static bool is_matrix_of(const node *value, int64_t rows)
{
    const shape *extents = value->shape;
    for (int axis = 0; axis < extents->rank; axis++)
        if (!size_is_constant(extents->sizes[axis]) || size_is(extents->sizes[axis], 0))
            return false;
    return extents->rank <= 2 && (!has_rows(value) || size_is(extents->sizes[0], rows));
}

static bool stays_in_its_row(const node *op)
{
    const int last = op->shape->rank - 1;
    switch (op->op) {
    case OP_RESHAPE:
        return columns_of(op) == columns_of(op->in[0]);
    case OP_SLICE:
    case OP_PAD:
        return op->is.window.axis == last && op->is.window.stride == 1 &&
               size_is_constant(op->is.window.start);
    case OP_CAT:
        return op->is.axis == last;
    case OP_SUM:
    case OP_MAX:
    case OP_MIN:
        return op->is.axes == (last == 1 ? 2U : 1U) && !op->is.partial &&
               columns_of(op->in[0]) > 1 && (op->dtype == REEL_F32 || dtype_is_half(op->dtype));
    default:
        return is_elementwise(op);
    }
}

static const node *find_product(const scan_attributes *is)
{
    FOR_EACH (each, is->body->nodes) {
        const node *op = *each;
        if (is_matrix_product(op) && dtype_is_half(op->in[0]->dtype) &&
            op->in[1]->op == OP_ARGUMENT && op->in[1]->is.number >= is->carries + is->slices)
            return op;
    }
    return NULL;
}

/* The matrix is not among them. */
static int count_row_inputs(const cell *self, const node *op)
{
    return op == self->product ? 1 : op->in_count;
}

static void assign_stages(cell *self, arena *memory)
{
    const graph *body = self->is->body;
    cell_stage *stages = self->stages = NEW_ARRAY(memory, cell_stage, body->nodes.count);
    FOR_EACH (output, body->outputs)
        stages[output->value->id] = STAGE_OVERLAP;
    for (int id = body->nodes.count - 1; id >= 0; id--) {
        const node *op = body->nodes.items[id];
        const bool feeds = op == self->product || stages[id] == STAGE_PREPARE;
        for (int i = 0; stages[id] && i < count_row_inputs(self, op); i++)
            if (stages[op->in[i]->id] != STAGE_PREPARE)
                stages[op->in[i]->id] = feeds ? STAGE_PREPARE : STAGE_OVERLAP;
    }
    FOR_EACH (each, body->nodes) {
        const node *op = *each;
        if (op->op == OP_ARGUMENT && op->is.number < self->is->carries)
            stages[op->id] = STAGE_START;
        if (op == self->product && stages[op->id])
            stages[op->id] = STAGE_FINISH;
        for (int i = 0; stages[op->id] && i < op->in_count; i++)
            if (stages[op->in[i]->id] > stages[op->id])
                stages[op->id] = stages[op->in[i]->id];
    }
}

static void cut_at(cell *self, int64_t column)
{
    while (column) {
        const int64_t rest = self->width % column;
        self->width = column;
        column = rest;
    }
}

static void cut_for(cell *self, const node *op)
{
    const bool windowed = op->op == OP_SLICE || op->op == OP_PAD;
    const bool moves_columns = windowed || op->op == OP_CAT || op == self->product;
    if (moves_columns || columns_of(op) > 1)
        cut_at(self, columns_of(op));
    for (int i = 0; moves_columns && i < count_row_inputs(self, op); i++)
        cut_at(self, columns_of(op->in[i]));
    if (windowed)
        cut_at(self, op->is.window.start.constant);
}

bool find_cell(const scan_attributes *is, arena *memory, cell *found)
{
    *found = (cell){.is = is, .product = find_product(is)};
    if (!found->product)
        return false;
    found->rows = found->product->shape->sizes[0].constant;
    assign_stages(found, memory);
    int64_t widest = 0;
    int carries = 0; /* one that the body never reads may have no node to hold it */
    FOR_EACH (each, is->body->nodes) {
        const node *op = *each;
        if (!found->stages[op->id])
            continue;
        if (!is_matrix_of(op, found->rows) || (op != found->product && !stays_in_its_row(op)))
            return false;
        cut_for(found, op);
        carries += op->op == OP_ARGUMENT && op->is.number < is->carries;
        found->reductions += node_class(op) == CLASS_REDUCTION;
        widest = columns_of(op) > widest ? columns_of(op) : widest;
    }
    return carries == is->carries && found->stages[found->product->id] && found->width > 1 &&
           widest <= MOST_PIECES * found->width;
}
