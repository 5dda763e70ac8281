/* Moves the slope of an activation between two products into forward.
 *
 * Backward would save the first product, and work through most of the activation again to find its
 * slope. Beside the activation that takes a few more instructions, and saving the slope takes the
 * same bytes. Backward is then one multiplication. The partitioner can still save the product
 * instead, as it does under a budget, and gets the same bits.
 *
 * No activation is known by name. Backward's ops must be linear in one gradient, with factors that
 * follow from the product, and the slope is what they make of a gradient of 1. It is computed in
 * f32 and rounded once, to bf16, which has the same range. */
#include "core/build.h"
#include "core/evaluate.h"
#include "inductor/launch/provider.h"
#include "inductor/rewrite/rewrite.h"

typedef struct {
    const node *last;   /* of its ops in forward */
    const node *result; /* the op of backward that ends the linear work */
    bool needs_product; /* backward reads a costly value that is not `known` */
    bool refused;       /* the product would have to be stored anyway */
    node *slope;
} activation;

typedef struct {
    activation *of;       /* it follows from that product, element by element */
    const node *gradient; /* if set, it is this times a value that so follows */
    bool costly;          /* an op on the way is worth doing only once */
    bool known;           /* it follows from what forward has to store anyway */
    node *early;          /* its copy in forward; with a gradient, its slope */
} node_facts;

static bool is_factor(const node_facts *its)
{
    return its->of && !its->gradient;
}

static bool is_rearranged(const node *op)
{
    return op->op == OP_RESHAPE || op->op == OP_PERMUTE;
}

const bool *find_forward_operands(const graph *joint)
{
    bool *stored = NEW_ARRAY(joint->memory, bool, joint->nodes.count);
    for (int id = joint->nodes.count - 1; id >= 0; id--) {
        const node *op = joint->nodes.items[id];
        for (int i = 0; op->phase == PHASE_FORWARD && i < op->in_count; i++)
            stored[op->in[i]->id] |= is_opaque(op) || (is_rearranged(op) && stored[id]);
    }
    return stored;
}

static bool starts_activation(const node *op, const inductor_options *options)
{
    const provider *by = is_opaque(op) ? provider_of(op) : NULL;
    return op->phase == PHASE_FORWARD && op->dtype == REEL_BF16 && by && by->takes_epilogue &&
           by->takes_epilogue(options, op);
}

/* Forward may also add a bias or an adapter's product first, and drop elements. */
static bool may_join(const node *op, int input, const node_facts *facts)
{
    const node *operand = op->in[input];
    const node_facts *its = &facts[operand->id];
    if (operand->op == OP_CONSTANT || op->phase != PHASE_FORWARD)
        return operand->op == OP_CONSTANT;
    if (op->op == OP_ADD)
        return its->of ? !its->costly && !its->known : node_elements(operand) < node_elements(op);
    return op->op == OP_WHERE && input == 0;
}

static bool follows_as_factor(const node *op, node_facts *facts)
{
    const op_cost cost = op_table[op->op].cost;
    node_facts made = {.costly = cost == COST_QUICK || cost == COST_SLOW, .known = true};
    for (int i = 0; i < op->in_count; i++) {
        const node_facts *its = &facts[op->in[i]->id];
        if (is_factor(its) && (!made.of || made.of == its->of) &&
            node_elements(op->in[i]) == node_elements(op)) {
            made.of = its->of;
            made.costly |= its->costly;
            made.known &= its->known;
        } else if (!may_join(op, i, facts)) {
            return false;
        }
    }
    if (!made.of)
        return false;
    made.known |= facts[op->id].known;
    facts[op->id] = made;
    if (op->phase == PHASE_FORWARD)
        made.of->last = op;
    return true;
}

static const node *before_widening(const node *value)
{
    while (value->op == OP_CAST && dtype_is_half(value->in[0]->dtype) && value->dtype == REEL_F32)
        value = value->in[0];
    return value;
}

/* A multiplication by a factor starts the linear work, with its other operand as the gradient. */
static bool follows_linearly(const node *op, node_facts *facts)
{
    const bool scales = op->op == OP_MUL || op->op == OP_DIV;
    const bool swapped =
        op->op == OP_MUL && (op->in[0]->op == OP_CONSTANT || is_factor(&facts[op->in[0]->id]));
    const node *first = op->in[swapped], *second = op->in[swapped ? 0 : op->in_count - 1];
    const node_facts *a = &facts[first->id], *b = &facts[second->id];
    node_facts made = {.of = a->of, .gradient = a->gradient};
    if (scales && is_factor(b) && a->of != b->of) {
        made = (node_facts){.of = b->of, .gradient = before_widening(first)};
        if (!shape_equal(first->shape, second->shape))
            return false;
    } else if (scales) {
        if (second->op != OP_CONSTANT && !(is_factor(b) && shape_equal(second->shape, op->shape)))
            return false;
    } else if (op->op == OP_ADD || op->op == OP_SUB) {
        if (a->of != b->of || a->gradient != b->gradient)
            return false;
    } else if (op->op != OP_NEG && op->op != OP_CAST) {
        return false;
    }
    if (!made.gradient || (op->dtype != REEL_F32 && op->dtype != REEL_BF16))
        return false;
    facts[op->id] = made;
    made.of->needs_product |= is_factor(b) && !b->known && b->costly;
    return true;
}

/* For a reader that is no part of the value's activation. */
static void note_other_use(const node *value, const node_facts *facts)
{
    const node_facts *its = &facts[value->id];
    if (!its->gradient) {
        its->of->refused |= !its->known || !its->costly;
        return;
    }
    while (value->op == OP_CAST)
        value = value->in[0];
    its->of->refused |= its->of->result && its->of->result != value;
    its->of->result = value;
}

static void survey(const node *op, const inductor_options *options, node_facts *facts)
{
    const bool pointwise = node_class(op) == CLASS_POINTWISE;
    node_facts *own = &facts[op->id];
    if (starts_activation(op, options))
        *own = (node_facts){.of = NEW(op->graph->memory, activation)};
    else if ((pointwise || is_rearranged(op)) && op->phase != PHASE_UPDATE &&
             !follows_as_factor(op, facts) && pointwise && op->phase == PHASE_BACKWARD)
        follows_linearly(op, facts);
    for (int i = 0; i < op->in_count; i++) {
        const activation *of = facts[op->in[i]->id].of;
        if (of && of != own->of)
            note_other_use(op->in[i], facts);
    }
}

static bool gains(const activation *each)
{
    return each && each->needs_product && !each->refused && each->result && each->last &&
           each->last->id < each->result->id;
}

typedef struct {
    graph *into;
    node **now;
    node_facts *facts;
} moving;

static node *in_forward(const moving *work, const node *op)
{
    if (op->phase == PHASE_FORWARD && work->now[op->id])
        return work->now[op->id];
    node **early = &work->facts[op->id].early;
    if (*early)
        return *early;
    node *inputs[3], made = *op;
    for (int i = 0; i < op->in_count; i++)
        inputs[i] = in_forward(work, op->in[i]);
    made.in = inputs;
    return *early = graph_add(work->into, &made);
}

static node *slope_of(const moving *work, const node *op);

static node *with_gradient_of_one(const moving *work, const node *op, const node *operand)
{
    const node_facts *its = &work->facts[operand->id];
    if (its->of == work->facts[op->id].of)
        return its->gradient ? slope_of(work, operand)
                             : node_convert(in_forward(work, operand), REEL_F32);
    const double value = operand->op == OP_CONSTANT ? constant_operand(operand).real : 1;
    return node_full(work->into, REEL_F32, &(shape){0}, value);
}

static node *slope_of(const moving *work, const node *op)
{
    node **early = &work->facts[op->id].early;
    if (*early)
        return *early;
    node *a = with_gradient_of_one(work, op, op->in[0]);
    if (op->in_count == 1)
        return *early = op->op == OP_CAST ? a : node_unary(op->op, a);
    node *b = with_gradient_of_one(work, op, op->in[1]);
    if (op->op == OP_MUL && (node_is_constant(a, 1) || node_is_constant(b, 1)))
        return *early = node_is_constant(a, 1) ? b : a;
    return *early = node_binary(op->op, a, b);
}

static node *times_slope(const moving *work, const node *result, node *slope)
{
    node *gradient = node_convert(work->now[work->facts[result->id].gradient->id], REEL_F32);
    return node_convert(node_binary(OP_MUL, gradient, node_convert(slope, REEL_F32)),
                        result->dtype);
}

const graph *save_slopes(const graph *joint, const inductor_options *options)
{
    if (!options->target.has_wgmma)
        return joint;
    node_facts *facts = NEW_ARRAY(joint->memory, node_facts, joint->nodes.count);
    const bool *stored = find_forward_operands(joint);
    FOR_EACH (at, joint->nodes) {
        facts[(*at)->id].known = stored[(*at)->id];
        survey(*at, options, facts);
    }
    FOR_EACH (output, joint->outputs)
        if (facts[output->value->id].of)
            note_other_use(output->value, facts);
    bool found = false;
    for (int id = 0; id < joint->nodes.count; id++)
        found |= gains(facts[id].of);
    if (!found)
        return joint;

    const moving work = {graph_like(joint), NEW_ARRAY(joint->memory, node *, joint->nodes.count),
                         facts};
    FOR_EACH (at, joint->nodes) {
        const node *op = *at;
        activation *each = gains(facts[op->id].of) ? facts[op->id].of : NULL;
        graph_stamp_like(work.into, op);
        work.now[op->id] = each && op == each->result ? times_slope(&work, op, each->slope)
                                                      : graph_copy_renamed(work.into, op, work.now);
        if (each && op == each->last)
            each->slope = node_cast(slope_of(&work, each->result), REEL_BF16);
    }
    graph_copy_outputs(work.into, joint, work.now);
    return graph_trim(work.into);
}
