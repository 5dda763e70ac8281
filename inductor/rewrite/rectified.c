/* Spares forward the saving of a product whose ReLU is squared or goes through dropout. The next
 * product keeps the result anyway, and that tells backward all that it needs. */
#include "core/build.h"
#include "core/evaluate.h"
#include "inductor/rewrite/rewrite.h"

/* Of a ReLU. */
typedef struct {
    const node *square, *dropped; /* what is stored of it */
    node *root;                   /* of that square, in backward */
} node_facts;

/* What `where(mask, 0, value)` keeps, or NULL. */
static node *unless_masked(const node *op)
{
    return op->op == OP_WHERE && node_is_constant(op->in[1], 0) &&
                   shape_equal(op->in[2]->shape, op->shape)
               ? op->in[2]
               : NULL;
}

/* The x of `where(x <= 0, 0, value)`, or NULL. */
static const node *tested_by(const node *op)
{
    const node *mask = unless_masked(op) ? op->in[0] : NULL;
    return mask && mask->op == OP_LESS_EQUAL && node_is_constant(mask->in[1], 0) ? mask->in[0]
                                                                                 : NULL;
}

/* Not after a norm, whose backward has to read the product too. */
static bool is_rectified_product(const node *op)
{
    const node *x = tested_by(op);
    if (!x || x != op->in[2])
        return false;
    while (x->op == OP_CAST || x->op == OP_ADD || node_class(x) == CLASS_VIEW)
        x = x->in[0];
    return op_table[x->op].cost == COST_PRODUCT;
}

static const node *before_cast(const node *value)
{
    return value->op == OP_CAST && (value->dtype == REEL_F32 || value->in[0]->dtype == REEL_F32)
               ? value->in[0]
               : value;
}

/* What `value * c` scales up, or NULL. That cannot make it 0. */
static node *scaled_up(const node *op)
{
    return op && op->op == OP_MUL && op->in[1]->op == OP_CONSTANT && dtype_is_real(op->dtype) &&
                   constant_operand(op->in[1]).real >= 1 && shape_equal(op->in[0]->shape, op->shape)
               ? op->in[0]
               : NULL;
}

/* The root of a rounded square is exact, unless that has left the range, as it soon would in f16.
 */
static bool note_stored(const node *op, const target *on, node_facts *facts)
{
    const node *square = before_cast(op), *kept = scaled_up(unless_masked(op));
    const node *root =
        square->op == OP_MUL && square->in[0] == square->in[1] ? before_cast(square->in[0]) : NULL;
    if (kept && is_rectified_product(kept))
        facts[kept->id].dropped = op;
    else if (root && on->cuda && op->dtype == REEL_BF16 && root->dtype == REEL_BF16 &&
             is_rectified_product(root))
        facts[root->id].square = op;
    else
        return false;
    return true;
}

/* Backward passes on the gradients of elements that were positive and not dropped. Those are the
 * positive ones of the result, so it has no numbers to draw. */
static node *masked_by_result(const node *op, const node_facts *facts, node *const *now)
{
    const node *tested = tested_by(op), *result = tested ? facts[tested->id].dropped : NULL;
    const node *scaled = result ? scaled_up(op->in[2]) : NULL;
    if (!scaled || !now[result->id] || !unless_masked(scaled) || scaled->in[0] != result->in[0])
        return NULL;
    node *zero = now[op->in[1]->id], *scale = now[op->in[2]->in[1]->id];
    return node_where(node_binary(OP_LESS_EQUAL, now[result->id], now[op->in[0]->in[1]->id]), zero,
                      node_binary(OP_MUL, now[scaled->in[2]->id], scale));
}

static node *copy_over_roots(graph *into, const node *op, node_facts *facts, node *const *now)
{
    node **inputs = graph_renamed_inputs(into, op, now);
    for (int i = 0; i < op->in_count; i++) {
        node_facts *its = &facts[before_cast(op->in[i])->id];
        if (!its->square || !now[its->square->id])
            continue;
        if (!its->root)
            its->root = node_unary(OP_SQRT, now[its->square->id]);
        inputs[i] = node_convert(its->root, op->in[i]->dtype);
    }
    return graph_copy(into, op, inputs);
}

const graph *read_rectified_results(const graph *joint, const target *on)
{
    node_facts *facts = NEW_ARRAY(joint->memory, node_facts, joint->nodes.count);
    const bool *stored = find_forward_operands(joint);
    bool found = false;
    FOR_EACH (at, joint->nodes)
        found |= stored[(*at)->id] && note_stored(*at, on, facts);
    if (!found)
        return joint;
    graph *into = graph_like(joint);
    node **now = NEW_ARRAY(joint->memory, node *, joint->nodes.count);
    FOR_EACH (at, joint->nodes) {
        const node *op = *at;
        graph_stamp_like(into, op);
        if (op->phase != PHASE_BACKWARD)
            now[op->id] = graph_copy_renamed(into, op, now);
        else if (!(now[op->id] = masked_by_result(op, facts, now)))
            now[op->id] = copy_over_roots(into, op, facts, now);
    }
    graph_copy_outputs(into, joint, now);
    return graph_trim(into);
}
