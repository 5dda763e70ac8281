/* Finds a softmax loss behind a product by what its ops compute, however they were written. */
#include "inductor/rewrite/loss_region.h"

#include "core/evaluate.h"

#include <math.h>
#include <string.h>

enum { MOST_WIDE_OPS = 64 }; /* so that an epilogue can take them */

static loss_form form_of(const loss_region *in, const node *value)
{
    return in->forms[value->id];
}

static const node *without_views(const node *value)
{
    while (value->op == OP_RESHAPE || value->op == OP_EXPAND)
        value = value->in[0];
    return value;
}

/* With `rounding`, it looks through every cast; otherwise only through those that lose nothing. */
static const node *without_casts(const node *value, bool rounding)
{
    while (value->op == OP_RESHAPE || (value->op == OP_CAST && dtype_is_real(value->in[0]->dtype) &&
                                       (rounding || value->dtype == REEL_F32)))
        value = value->in[0];
    return value;
}

static bool is_wide(const loss_region *in, const node *value)
{
    return size_equal(node_width(value), node_width(in->product)) &&
           size_equal(shape_elements(value->shape), shape_elements(in->product->shape));
}

static bool is_logits(const loss_region *in, const node *value)
{
    return without_casts(value, false) == in->logits;
}

static bool is_targets(const loss_region *in, const node *index)
{
    return in->targets && size_is(node_width(index), 1) &&
           without_casts(index, false) == without_casts(in->targets, false) &&
           size_equal(shape_elements(index->shape), in->product->shape->sizes[0]);
}

static bool counts_columns(const loss_region *in, const node *value)
{
    const size width = node_width(in->product);
    const node *count = without_views(value);
    if (count->op != OP_IOTA || !size_equal(node_width(value), width))
        return false;
    return count == value ? count->is.axis == count->shape->rank - 1
                          : size_equal(count->shape->sizes[count->is.axis], width) &&
                                size_equal(shape_elements(count->shape), width);
}

/* Whether the condition holds in each row's target column, and nowhere else. */
static bool marks_targets(const loss_region *in, const node *condition)
{
    return condition->op == OP_EQUAL && is_wide(in, condition) &&
           ((counts_columns(in, condition->in[0]) && is_targets(in, condition->in[1])) ||
            (counts_columns(in, condition->in[1]) && is_targets(in, condition->in[0])));
}

static bool is_row_value(const loss_region *in, const node *operand)
{
    return !is_wide_form(form_of(in, operand)) && serves_all_columns(operand);
}

static bool is_zero(const loss_region *in, const node *operand)
{
    return form_of(in, operand) == FORM_ZERO || node_is_constant(without_views(operand), 0);
}

/* Whether an epilogue could compute the op before any row's sum is known. */
static bool follows_from_product(const loss_region *in, const node *op)
{
    for (int i = 0; i < op->in_count; i++) {
        const node *operand = without_expansion(op->in[i]);
        if (form_of(in, operand) == FORM_OF_PRODUCT || operand->op == OP_CONSTANT)
            continue;
        if (form_of(in, operand) != FORM_OUTSIDE || operand->phase != PHASE_FORWARD ||
            !size_equal(shape_elements(operand->shape), node_width(operand)))
            return false;
    }
    return op->op != OP_CHECK;
}

static loss_form same_form(loss_region *in, const node *op, const node *operand)
{
    in->slopes[op->id] = in->slopes[operand->id];
    return form_of(in, operand);
}

static bool has_exponential(const loss_region *in, const node *value)
{
    return form_of(in, value) == FORM_EXPONENTIAL || form_of(in, value) == FORM_RAISED;
}

/* Whether multiples of it have the same form. */
static bool is_linear(const loss_region *in, const node *value)
{
    return has_exponential(in, value) || form_of(in, value) == FORM_ZERO;
}

/* For a sum or a choice of two values. */
static loss_form form_of_either(loss_region *in, const node *op, const node *a, const node *b)
{
    if (is_zero(in, a) && is_linear(in, b))
        return same_form(in, op, b);
    if (is_zero(in, b) && is_linear(in, a))
        return same_form(in, op, a);
    if ((!is_linear(in, a) && !is_row_value(in, a)) ||
        (!is_linear(in, b) && !is_row_value(in, b)) || in->slopes[a->id] != in->slopes[b->id])
        return FORM_OUTSIDE;
    return form_of(in, a) == form_of(in, b) ? same_form(in, op, a) : FORM_RAISED;
}

static loss_form form_of_multiple(loss_region *in, const node *op, const node *x, const node *by)
{
    if (is_linear(in, x) && is_row_value(in, by))
        return same_form(in, op, x);
    if (form_of(in, x) == FORM_ZERO && is_wide_form(form_of(in, by)))
        return FORM_ZERO;
    if (form_of(in, x) != FORM_EXPONENTIAL || form_of(in, by) != FORM_OF_PRODUCT)
        return FORM_OUTSIDE;
    const slope_factor longer = {by, in->slopes[x->id]};
    in->slopes[op->id] = arena_copy(op->graph->memory, &longer, sizeof longer);
    return FORM_EXPONENTIAL;
}

static loss_form form_of_pointwise(loss_region *in, const node *op)
{
    const node *a = op->in[0], *b = op->in[op->in_count > 1];
    if (follows_from_product(in, op))
        return FORM_OF_PRODUCT;
    if (!dtype_is_real(op->dtype) || op->dtype == REEL_F64)
        return FORM_OUTSIDE;
    switch (op->op) {
    case OP_CAST:
        return op->dtype == REEL_F32 || op->dtype == REEL_BF16 ? same_form(in, op, a)
                                                               : FORM_OUTSIDE;
    case OP_NEG:
        return is_linear(in, a) ? same_form(in, op, a) : FORM_OUTSIDE;
    case OP_EXP:
        return form_of(in, a) == FORM_SHIFTED ? FORM_EXPONENTIAL : FORM_OUTSIDE;
    case OP_ADD:
    case OP_SUB:
        if ((form_of(in, a) == FORM_SHIFTED || is_logits(in, a)) && is_row_value(in, b))
            return FORM_SHIFTED;
        return form_of_either(in, op, a, b);
    case OP_MUL: {
        const loss_form form = form_of_multiple(in, op, a, b);
        return form != FORM_OUTSIDE ? form : form_of_multiple(in, op, b, a);
    }
    case OP_DIV:
        return is_linear(in, a) && is_row_value(in, b) ? same_form(in, op, a) : FORM_OUTSIDE;
    case OP_WHERE:
        if (marks_targets(in, a))
            return is_wide_form(form_of(in, b)) && is_linear(in, op->in[2])
                       ? same_form(in, op, op->in[2])
                       : FORM_OUTSIDE;
        return is_row_value(in, a) ? form_of_either(in, op, b, op->in[2]) : FORM_OUTSIDE;
    default:
        return FORM_OUTSIDE;
    }
}

/* The first value to be asked about becomes the gradient. */
static bool is_gradient(loss_region *in, const node *value)
{
    if (!has_exponential(in, value))
        return false;
    if (!in->gradient)
        in->gradient = without_casts(value, true);
    return in->gradient == without_casts(value, true);
}

static loss_form form_of_reduction(loss_region *in, const node *op)
{
    const node *x = op->in[0];
    const unsigned last = 1U << (x->shape->rank - 1);
    if (op->dtype != REEL_F32 && op->dtype != REEL_BF16)
        return FORM_OUTSIDE;
    if (op->op == OP_SUM && !(op->is.axes & last))
        return size_equal(shape_elements(op->shape), node_width(x)) && is_gradient(in, x)
                   ? FORM_COLUMN_SUM
                   : FORM_OUTSIDE;
    if (op->is.axes != last)
        return FORM_OUTSIDE;
    if (op->op == OP_SUM) {
        in->sums_logits |= form_of(in, x) == FORM_SHIFTED;
        return form_of(in, x) == FORM_SHIFTED || (is_linear(in, x) && !in->slopes[x->id])
                   ? FORM_ROW_SUM
                   : FORM_OUTSIDE;
    }
    if (op->op != OP_MAX || op->dtype != REEL_F32 || form_of(in, x) != FORM_OF_PRODUCT)
        return FORM_OUTSIDE;
    if (!in->logits)
        in->logits = without_casts(x, false);
    return is_logits(in, x) ? FORM_LARGEST : FORM_OUTSIDE;
}

static loss_form form_of_product(loss_region *in, const node *op)
{
    const node *a = op->in[0], *b = op->in[1];
    if (!is_matrix_product(op) || a->dtype != REEL_BF16)
        return FORM_OUTSIDE;
    if (form_of(in, b) != FORM_OUTSIDE)
        return form_of(in, a) == FORM_OUTSIDE && is_gradient(in, b) ? FORM_PRODUCT_OVER_ROWS
                                                                    : FORM_OUTSIDE;
    return form_of(in, a) == FORM_TRANSPOSED ? FORM_PRODUCT_OVER_ROWS
           : is_gradient(in, a)              ? FORM_PRODUCT_OVER_COLUMNS
                                             : FORM_OUTSIDE;
}

static loss_form form_of_gather(loss_region *in, const node *op)
{
    const node *x = op->in[0], *index = op->in[1];
    if (!in->targets)
        in->targets = index;
    return op->is.axis == x->shape->rank - 1 && is_wide_form(form_of(in, x)) &&
                   dtype_is_real(op->dtype) && is_targets(in, index)
               ? FORM_PICKED
               : FORM_OUTSIDE;
}

/* For an op that reads a wide value of the region. FORM_OUTSIDE means that it needs all of it. */
static loss_form form_of_reader(loss_region *in, const node *op)
{
    if (op->op == OP_MATMUL)
        return form_of_product(in, op);
    for (int i = 0; i < op->in_count; i++)
        if (form_of(in, op->in[i]) == FORM_TRANSPOSED)
            return FORM_OUTSIDE;
    if (node_class(op) == CLASS_REDUCTION)
        return form_of_reduction(in, op);
    if (op->op == OP_GATHER)
        return form_of_gather(in, op);
    if (op->op == OP_PERMUTE)
        return op->shape->rank == 2 && op->is.order[0] == 1 && is_gradient(in, op->in[0])
                   ? FORM_TRANSPOSED
                   : FORM_OUTSIDE;
    if (!is_wide(in, op))
        return FORM_OUTSIDE;
    if (op->op == OP_RESHAPE)
        return same_form(in, op, op->in[0]);
    return node_class(op) == CLASS_POINTWISE ? form_of_pointwise(in, op) : FORM_OUTSIDE;
}

/* As the gradient of a gather is. */
static bool is_zero_but_at_targets(const loss_region *in, const node *op)
{
    return op->op == OP_WHERE && (op->dtype == REEL_F32 || op->dtype == REEL_BF16) &&
           is_wide(in, op) && marks_targets(in, op->in[0]) && is_row_value(in, op->in[1]) &&
           is_zero(in, op->in[2]);
}

static bool stays_inside(const loss_region *in, const node *value)
{
    return is_wide_form(form_of(in, value)) || form_of(in, value) == FORM_TRANSPOSED;
}

static bool find_forms(loss_region *in, const graph *old)
{
    int wide_ops = 0;
    in->forms[in->product->id] = FORM_OF_PRODUCT;
    for (int id = in->product->id + 1; id < old->nodes.count; id++) {
        const node *op = old->nodes.items[id];
        bool reads_region = false;
        for (int i = 0; i < op->in_count; i++)
            reads_region |= stays_inside(in, op->in[i]);
        if (reads_region)
            in->forms[id] = form_of_reader(in, op);
        else if (is_zero_but_at_targets(in, op))
            in->forms[id] = FORM_ZERO;
        wide_ops += stays_inside(in, op);
        if ((reads_region && in->forms[id] == FORM_OUTSIDE) || wide_ops > MOST_WIDE_OPS)
            return false;
    }
    FOR_EACH (output, old->outputs)
        if (stays_inside(in, output->value))
            return false;
    return in->logits && in->targets && in->targets->phase == PHASE_FORWARD;
}

/* What becomes of a value if d is added to the largest logit of its row: it grows by `shift` times
 * d, or it is multiplied by exp(`power` times d), or it changes in some other way. */
typedef struct {
    double shift, power;
    bool unknown;
} response;

static bool is_steady(response its)
{
    return its.shift == 0 && its.power == 0 && !its.unknown;
}

/* Shares such as 0.9 and 0.1 add up to 1 only roughly. */
static double net(double a, double b)
{
    return fabs(a + b) < 1e-6 * fabs(a) ? 0 : a + b;
}

/* As in a log-sum-exp. A stand-in is infinite just where the largest logit is. */
static bool replaces_infinities(const node *where)
{
    const node *test = where->in[0];
    return test->op == OP_EQUAL && test->in[0]->op == OP_ABS &&
           test->in[0]->in[0] == where->in[2] && node_is_constant(test->in[1], INFINITY) &&
           where->in[1]->op == OP_CONSTANT;
}

/* Whether each element stays with its row, so that the responses of operands can cancel. */
static bool lines_up_rows(const loss_region *in, const node *op)
{
    const node *value = without_expansion(op);
    return is_wide_form(form_of(in, op)) ||
           (size_equal(shape_elements(value->shape), in->product->shape->sizes[0]) &&
            (value == op || (is_wide(in, op) && serves_all_columns(op))));
}

static response response_of_multiple(const node *op, response a, response b)
{
    const node *by = op->in[op->op == OP_DIV || !is_steady(a)];
    if (a.shift == 0 && b.shift == 0)
        return (response){.power = net(a.power, op->op == OP_DIV ? -b.power : b.power)};
    if (by->op != OP_CONSTANT)
        return (response){.unknown = true};
    const double factor = constant_operand(by).real;
    return (response){.shift = (a.shift + b.shift) * (op->op == OP_DIV ? 1 / factor : factor)};
}

/* For operands of which one is not steady. No response has both a shift and a power. */
static response response_to(const loss_region *in, const node *op, response a, response b)
{
    const response unknown = {.unknown = true};
    switch (op->op) {
    case OP_RESHAPE:
    case OP_EXPAND:
        return a;
    case OP_CAST: /* The largest logit might fit a dtype in which its stand-in does not. */
        return op->dtype == REEL_F32 || (op->dtype == REEL_BF16 && a.shift == 0) ? a : unknown;
    case OP_GATHER:
        return form_of(in, op) == FORM_PICKED ? a : unknown;
    case OP_SUM:
        a.shift *= (double)node_width(in->product).constant;
        return form_of(in, op) == FORM_ROW_SUM ? a : unknown;
    case OP_NEG:
        return (response){-a.shift, a.power, false};
    case OP_EXP:
        return a.power == 0 ? (response){.power = a.shift} : unknown;
    case OP_LOG:
        return a.shift == 0 ? (response){.shift = a.power} : unknown;
    case OP_ADD:
    case OP_SUB:
        a.shift = net(a.shift, op->op == OP_SUB ? -b.shift : b.shift);
        return a.power == b.power ? a : unknown;
    case OP_MUL:
    case OP_DIV:
        return response_of_multiple(op, a, b);
    default:
        return unknown;
    }
}

static response response_of(const loss_region *in, const node *op, const response *all)
{
    enum { HIGHEST_POWER = 2 }; /* beyond which the stand-in might make a value overflow */
    bool steady = true, unknown = false;
    for (int i = 0; i < op->in_count; i++) {
        steady &= is_steady(all[op->in[i]->id]);
        unknown |= all[op->in[i]->id].unknown;
    }
    if (steady)
        return (response){.shift = form_of(in, op) == FORM_LARGEST};
    if (op->op == OP_WHERE && replaces_infinities(op))
        return all[op->in[2]->id];
    if (unknown || !lines_up_rows(in, op))
        return (response){.unknown = true};
    response its = response_to(in, op, all[op->in[0]->id], all[op->in[op->in_count - 1]->id]);
    its.unknown |= fabs(its.power) > HIGHEST_POWER;
    return its;
}

static bool any_reference_serves(const loss_region *in, const graph *old)
{
    response *all = NEW_ARRAY(old->memory, response, old->nodes.count);
    for (int id = in->product->id + 1; id < old->nodes.count; id++)
        all[id] = response_of(in, old->nodes.items[id], all);
    FOR_EACH (output, old->outputs)
        if (!is_steady(all[output->value->id]))
            return false;
    return true;
}

static bool find_early_values(loss_region *in, const graph *old)
{
    in->early = NEW_ARRAY(old->memory, bool, old->nodes.count);
    in->early[in->targets->id] = true;
    for (int id = in->product->id + 1; id < old->nodes.count; id++) {
        const node *op = old->nodes.items[id];
        for (int i = 0; in->forms[id] == FORM_OF_PRODUCT && i < op->in_count; i++) {
            const node *operand = without_expansion(op->in[i]);
            in->early[operand->id] |=
                form_of(in, operand) == FORM_OUTSIDE && operand->op != OP_CONSTANT;
        }
    }
    graph_mark_ancestors(old, in->early);
    for (int id = in->product->id; id < old->nodes.count; id++)
        if (in->early[id] && in->forms[id] != FORM_OUTSIDE)
            return false;
    return true;
}

bool find_loss_region(const graph *old, const node *product, loss_region *found)
{
    const int count = old->nodes.count;
    if (!found->forms) {
        found->forms = NEW_ARRAY(old->memory, loss_form, count);
        found->slopes = NEW_ARRAY(old->memory, const slope_factor *, count);
    }
    memset(found->forms, 0, (size_t)count * sizeof *found->forms);
    memset((void *)found->slopes, 0, (size_t)count * sizeof(slope_factor *));
    *found = (loss_region){.product = product, .forms = found->forms, .slopes = found->slopes};
    return find_forms(found, old) && any_reference_serves(found, old) &&
           find_early_values(found, old);
}
