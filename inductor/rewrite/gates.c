/* Makes the two halves of a product apart where one gates the other, as in a packed SwiGLU. The
 * gating is then the epilogue of the second, instead of a pass over both. */
#include "core/build.h"
#include "inductor/launch/provider.h"
#include "inductor/rewrite/rewrite.h"

enum { BOTH_HALVES = 3 };

typedef struct {
    bool read_whole;     /* by something other than a half's slice, however indirectly */
    const node *product; /* that it follows from, element by element */
    int halves;          /* a bit for each that it follows from; none before the slices */
    bool gated;          /* for a product */
} node_facts;

static bool is_half_slice(const node *op)
{
    return op->op == OP_SLICE && op->is.window.axis == op->shape->rank - 1 &&
           op->is.window.stride == 1 &&
           size_equal(size_mul(node_width(op), size_of(2)), node_width(op->in[0])) &&
           (size_is(op->is.window.start, 0) || size_equal(op->is.window.start, node_width(op)));
}

static int half_number(const node *slice)
{
    return !size_is(slice->is.window.start, 0);
}

static bool keeps_columns(const node *op, const node *input)
{
    return (node_class(op) == CLASS_POINTWISE || op->op == OP_RESHAPE) &&
           size_equal(node_width(op), node_width(input)) &&
           size_equal(shape_elements(op->shape), shape_elements(input->shape));
}

static void find_whole_reads(const graph *old, node_facts *facts)
{
    FOR_EACH (output, old->outputs)
        facts[output->value->id].read_whole = true;
    for (int id = old->nodes.count - 1; id >= 0; id--) {
        const node *op = old->nodes.items[id];
        for (int i = 0; i < op->in_count && !is_half_slice(op); i++)
            facts[op->in[i]->id].read_whole |=
                facts[id].read_whole || !keeps_columns(op, op->in[i]);
    }
}

static bool is_candidate(const node *op, const target *on)
{
    if (op->op == OP_SCALED_MATMUL)
        return op->dtype == REEL_BF16 && target_multiplies(on, op->in[0]->dtype) &&
               size_divides(size_of(2 * (int64_t)ROW_ALIGNMENT), node_width(op), NULL);
    return is_matrix_product(op) && provider_of(op)->can_be_term(on, op) &&
           size_divides(size_of(ROW_ALIGNMENT), node_width(op), NULL);
}

static bool find_gates(const graph *old, const target *on, node_facts *facts)
{
    bool found = false;
    FOR_EACH (at, old->nodes) {
        const node *op = *at;
        node_facts *its = &facts[op->id];
        if (!its->read_whole && is_candidate(op, on))
            its->product = op;
        for (int i = 0; i < op->in_count; i++) {
            const node_facts *input = &facts[op->in[i]->id];
            bool sliced = is_half_slice(op) && !input->halves;
            if (!input->product || !(sliced || keeps_columns(op, op->in[i])) ||
                (its->product && its->product != input->product))
                continue;
            its->product = input->product;
            its->halves |= sliced ? 1 << half_number(op) : input->halves;
        }
        if (its->halves == BOTH_HALVES && op->phase == its->product->phase)
            found = facts[its->product->id].gated = true;
    }
    return found;
}

/* A product that is added to a gated one, as an adapter's is, must be split with it. */
static void spread_to_terms(const graph *old, node_facts *facts)
{
    for (int id = old->nodes.count - 1; id >= 0; id--) {
        const node *op = old->nodes.items[id];
        if (!facts[id].product || facts[id].halves || !facts[facts[id].product->id].gated)
            continue;
        for (int i = 0; i < op->in_count; i++)
            if (facts[op->in[i]->id].product && !facts[op->in[i]->id].halves)
                facts[facts[op->in[i]->id].product->id].gated = true;
    }
}

/* By node id: what it became, whole or in halves. */
typedef struct {
    graph *into;
    node **whole, **halves[2];
} splitting;

static node *half_of(const splitting *work, const node *old, int number, size width)
{
    if (work->halves[number][old->id])
        return work->halves[number][old->id];
    node *whole = work->whole[old->id];
    if (size_is(node_width(old), 1))
        return whole;
    return node_slice(whole, old->shape->rank - 1, size_mul(width, size_of(number)), width, 1);
}

static node *make_half(const splitting *work, const node *op, int number)
{
    const size width = size_ceil_div(node_width(op), size_of(2));
    shape narrowed = *op->shape;
    narrowed.sizes[narrowed.rank - 1] = width;
    node half = *op, *inputs[4];
    half.shape = graph_shape(work->into, narrowed);
    graph_stamp_like(work->into, op);
    for (int i = 0; i < op->in_count; i++)
        inputs[i] = is_opaque(op) && i == 0 ? work->whole[op->in[0]->id]
                                            : half_of(work, op->in[i], number, width);
    return graph_copy(work->into, &half, inputs);
}

const graph *split_gated_products(const graph *old, const target *on)
{
    node_facts *facts = NEW_ARRAY(old->memory, node_facts, old->nodes.count);
    find_whole_reads(old, facts);
    if (!find_gates(old, on, facts))
        return old;
    spread_to_terms(old, facts);
    const int count = old->nodes.count;
    node **now = NEW_ARRAY(old->memory, node *, 3 * count);
    const splitting work = {graph_like(old), now, {now + count, now + count + count}};
    FOR_EACH (at, old->nodes) {
        const node *op = *at;
        bool split = facts[op->id].gated;
        for (int i = 0; i < op->in_count; i++)
            split |= work.halves[0][op->in[i]->id] != NULL;
        if (!split)
            now[op->id] = graph_copy_renamed(work.into, op, now);
        else if (is_half_slice(op))
            now[op->id] = work.halves[half_number(op)][op->in[0]->id];
        else
            for (int number = 0; number < 2; number++)
                work.halves[number][op->id] = make_half(&work, op, number);
    }
    graph_copy_outputs(work.into, old, now);
    return work.into;
}
