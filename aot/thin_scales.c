/* Moves a scalar from a bf16 product onto a thin operand, so that neither the product nor, in
 * backward, its gradient needs a pass or a copy for it. f16 is left alone, since the operand could
 * overflow.
 *
 *     s (x A) B            becomes (s x A) B, as low-rank adapters are written either way
 *     gather(q P) / s      becomes gather(q (P / s)), as in the scores of relative positions
 */
#include "aot/aot.h"
#include "core/build.h"

enum { THINNER = 4 };

/* Whether the source is a product that nothing else reads, of which that operand is thin beside
 * `value`. */
static bool has_thin_operand(const node *source, int operand, const node *value, const int *uses)
{
    while (source->op == OP_RESHAPE && uses[source->id] == 1)
        source = source->in[0];
    return is_lone_matmul(source) && uses[source->id] == 1 && source->dtype == REEL_BF16 &&
           source->in[0]->dtype == REEL_BF16 &&
           THINNER * node_elements(source->in[operand]) <= node_elements(value);
}

static bool rearranges(const node *op)
{
    return op->op == OP_RESHAPE || op->op == OP_PERMUTE;
}

static bool views_table(const node *op)
{
    return rearranges(op) || op->op == OP_EXPAND;
}

/* The table's views are replaced, so none may have another use, which could ask for its gradient.
 */
static bool gathers_from_thin_product(const node *value, const int *uses)
{
    while (rearranges(value) && uses[value->id] == 1)
        value = value->in[0];
    if (value->op != OP_GATHER || uses[value->id] != 1 ||
        !has_thin_operand(value->in[0], 1, value, uses))
        return false;
    const node *table = without_reshapes(value->in[0])->in[1];
    while (views_table(table) && uses[table->id] == 1)
        table = table->in[0];
    return !views_table(table);
}

/* The number of the operand that the other, a scalar, can be moved into, or -1. */
static int scaled_operand(const node *op, const int *uses)
{
    const int candidates = op->op == OP_MUL ? 2 : op->op == OP_DIV;
    for (int i = 0; i < candidates; i++)
        if (op->in[1 - i]->shape->rank == 0 &&
            (gathers_from_thin_product(op->in[i], uses) ||
             (op->op == OP_MUL && has_thin_operand(op->in[i], 0, op, uses))))
            return i;
    return -1;
}

static bool scales_thin_product(const node *op, const void *uses)
{
    return scaled_operand(op, uses) >= 0;
}

/* A table that is repeated for a batch is scaled before that. */
static node *scale_table(node *table, op_kind scaling, node *scalar)
{
    if (!views_table(table))
        return node_binary(scaling, table, scalar);
    node *scaled = scale_table(table->in[0], scaling, scalar);
    return graph_copy(table->graph, table, &scaled);
}

/* Repeats the ops from the product to `value`. `gathered` says that a gather came after it. */
static node *scale_product(const node *value, bool gathered, op_kind scaling, node *scalar)
{
    node *inputs[] = {value->in[0], rearranges(value) ? NULL : value->in[1]};
    if (value->op != OP_MATMUL)
        inputs[0] = scale_product(inputs[0], gathered || value->op == OP_GATHER, scaling, scalar);
    else if (gathered)
        inputs[1] = scale_table(inputs[1], scaling, scalar);
    else
        inputs[0] = node_binary(scaling, inputs[0], scalar);
    return graph_copy(value->graph, value, inputs);
}

static node *scale_operand(const node *op, node *const *inputs, const void *uses)
{
    const int scaled = scaled_operand(op, uses);
    return scale_product(inputs[scaled], false, op->op, inputs[1 - scaled]);
}

const graph *aot_scale_thin_operands(const graph *tape)
{
    return graph_expand(tape, scales_thin_product, scale_operand, graph_count_uses(tape, NULL));
}
