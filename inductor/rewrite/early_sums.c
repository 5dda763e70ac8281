/* Lets a sum start before an earlier one has ended, so that it needs no pass of its own.
 *
 * After squeeze-and-excitation, a norm's gradient sums f(u + p). Here p is the same for all the
 * pixels of a sample, and follows from a sum over them. As f is linear, that is the sum of f(u),
 * and of p times each sample's sum of f(1). Neither of these waits for p. */
#include "core/build.h"
#include "core/evaluate.h"
#include "inductor/rewrite/rewrite.h"

enum { LEAST_REPEATS = 16 }; /* of each element of p, for the work on those to be negligible */
enum { DEEPEST_COPY = 32 };
enum { OF_EARLY, OF_ONE, FORMS }; /* f(u), and f(1) with no rounding to 16 bits */

typedef struct {
    const node *last_sum; /* the latest on the way to it */
    const node *late;     /* if it is such an f(u + p): that p */
    node *forms[FORMS];   /* in the new graph */
} relation;

static bool is_ready_before(const node *x, const node *late, const relation *all)
{
    const node *own = all[x->id].last_sum;
    return !own || own->id < all[late->id].last_sum->id;
}

static bool is_late_term(const node *p, const node *u, const relation *all)
{
    const node *sum = all[p->id].last_sum;
    return sum && sum->phase == PHASE_BACKWARD && shape_equal(sum->in[0]->shape, u->shape) &&
           shape_equal(sum->shape, p->shape) &&
           node_elements(u) / LEAST_REPEATS >= node_elements(p) && is_ready_before(u, p, all);
}

static const node *late_term_of(const node *op, const relation *all)
{
    if (node_class(op) != CLASS_POINTWISE || (op->dtype != REEL_F32 && !dtype_is_half(op->dtype)))
        return NULL;
    const node *a = op->in[op->op == OP_WHERE], *b = op->in[op->in_count - 1];
    const node *in_a = all[a->id].late, *in_b = all[b->id].late, *late = in_a ? in_a : in_b;
    if (!late && op->op == OP_ADD)
        return is_late_term(a, b, all) ? a : is_late_term(b, a, all) ? b : NULL;
    if (!late || !shape_equal(op->shape, (in_a ? a : b)->shape))
        return NULL;
    const node *other = in_a ? b : a;
    bool linear = in_a == in_b;
    if (op->op == OP_MUL)
        linear = !all[other->id].late && is_ready_before(other, late, all);
    else if (op->op == OP_WHERE)
        linear = (linear || node_is_constant(other, 0)) && is_ready_before(op->in[0], late, all);
    else
        linear &= op->op == OP_CAST || op->op == OP_NEG || op->op == OP_ADD || op->op == OP_SUB;
    return linear ? late : NULL;
}

/* The axes along which the late term repeats, if `op` sums over those and more; or else 0. */
static unsigned repeated_axes(const node *op, const relation *all)
{
    const node *late = op->op == OP_SUM ? all[op->in[0]->id].late : NULL;
    const unsigned axes = late ? all[late->id].last_sum->is.axes : 0;
    return axes && (op->is.axes & axes) == axes && op->is.axes != axes ? axes : 0;
}

/* Each form has copies of the factors that backward computes. Shared, they might be stored. */
static node *form_of(const node *op, int form, int depth, relation *all, node *const *now)
{
    node **made = &all[op->id].forms[form];
    if (*made)
        return *made;
    if (op->phase != PHASE_BACKWARD || node_class(op) != CLASS_POINTWISE || depth == DEEPEST_COPY)
        return now[op->id];
    node *inputs[3];
    for (int i = 0; i < op->in_count; i++) {
        const node *input = op->in[i];
        const bool large = node_elements(input) == node_elements(op) && !all[input->id].late;
        inputs[i] = large ? form_of(input, form, depth + 1, all, now) : now[input->id];
    }
    return *made = graph_copy(now[op->id]->graph, op, inputs);
}

static void substitute(graph *into, const node *op, relation *all, node *const *now)
{
    relation *its = &all[op->id];
    if (op->op == OP_ADD && !all[op->in[0]->id].late) {
        its->forms[OF_EARLY] = now[op->in[op->in[0] == its->late]->id];
        its->forms[OF_ONE] = node_full(into, REEL_F32, op->shape, 1);
        return;
    }
    node *early[3] = {NULL}, *one[3] = {NULL};
    for (int i = 0; i < op->in_count; i++) {
        early[i] = form_of(op->in[i], OF_EARLY, 0, all, now);
        one[i] = form_of(op->in[i], OF_ONE, 0, all, now);
        one[i] = one[i]->dtype == REEL_BOOL ? one[i] : node_convert(one[i], REEL_F32);
    }
    node wide = *op;
    wide.dtype = REEL_F32;
    its->forms[OF_EARLY] = graph_copy(into, op, early);
    its->forms[OF_ONE] = op->op == OP_CAST ? one[0] : graph_copy(into, &wide, one);
}

/* Where a mask hides all of a sample, it hides an infinite p too. */
static node *early_sum(const node *op, const relation *all, node *const *now)
{
    const relation *summed = &all[op->in[0]->id];
    const unsigned axes = repeated_axes(op, all);
    node *early = node_reduce(OP_SUM, node_convert(summed->forms[OF_EARLY], REEL_F32), axes);
    node *weights = node_reduce(OP_SUM, summed->forms[OF_ONE], axes);
    node *zero = node_real(early->graph, 0);
    node *late = node_where(node_binary(OP_EQUAL, weights, zero), zero,
                            node_binary(OP_MUL, weights, now[summed->late->id]));
    node *samples = node_binary(OP_ADD, early, late);
    return node_convert(node_reduce(OP_SUM, samples, op->is.axes & ~axes), op->dtype);
}

const graph *start_sums_early(const graph *old)
{
    relation *all = NEW_ARRAY(old->memory, relation, old->nodes.count);
    bool found = false;
    FOR_EACH (at, old->nodes) {
        const node *op = *at, *last = NULL;
        for (int i = 0; i < op->in_count; i++) {
            const node *sum = all[op->in[i]->id].last_sum;
            last = sum && (!last || sum->id > last->id) ? sum : last;
        }
        all[op->id].last_sum = op->op == OP_SUM ? op : last;
        all[op->id].late = late_term_of(op, all);
        found |= repeated_axes(op, all) != 0;
    }
    if (!found)
        return old;
    graph *into = graph_like(old);
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    FOR_EACH (at, old->nodes) {
        const node *op = *at;
        graph_stamp_like(into, op);
        now[op->id] =
            repeated_axes(op, all) ? early_sum(op, all, now) : graph_copy_renamed(into, op, now);
        if (all[op->id].late)
            substitute(into, op, all, now);
    }
    graph_copy_outputs(into, old, now);
    return graph_trim(into);
}
