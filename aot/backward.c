/* The backward sweep: from a value to its targets, in the reverse of the order of recording. */
#include "aot/backward.h"

#include <stdlib.h>

typedef struct {
    bool target, varies; /* it is, or depends on, a target */
    gradient_sum gradient;
    node **result_gradients; /* of an op whose results are served together */
} sweep_entry;

/* It knows only the value's ancestors, so that many small losses cost no more than one large one.
 */
typedef struct {
    graph *graph;
    map entries;
    LIST(node *) nodes; /* in graph order */
} sweep;

static sweep_entry *entry_of(const sweep *state, const node *x)
{
    return map_find(&state->entries, &x->id, sizeof x->id);
}

static void include(sweep *state, node *x)
{
    arena *memory = state->graph->memory;
    map_set(&state->entries, &x->id, sizeof x->id, NEW(memory, sweep_entry));
    LIST_PUSH(memory, state->nodes, x);
}

/* Nothing before the first target can depend on one. */
static void find_ancestors(sweep *state, int first_target)
{
    for (int next = 0; next < state->nodes.count; next++) {
        const node *op = state->nodes.items[next];
        for (int i = 0; i < op->in_count; i++)
            if (op->in[i]->id >= first_target && !entry_of(state, op->in[i]))
                include(state, op->in[i]);
    }
    qsort((void *)state->nodes.items, (size_t)state->nodes.count, sizeof(node *), node_compare_ids);
}

static bool is_wanted(const sweep *state, const node *op, int input)
{
    const sweep_entry *entry = entry_of(state, op->in[input]);
    if (op->op == OP_DETACH || (op->op == OP_CUSTOM_GRAD && (input == 0 || input % 2)))
        return false;
    return entry && entry->varies;
}

static void mark_varying(const sweep *state)
{
    FOR_EACH (item, state->nodes) {
        const node *op = *item;
        for (int i = 0; i < op->in_count && (dtype_is_real(op->dtype) || node_is_tuple(op)); i++)
            entry_of(state, op)->varies |= is_wanted(state, op, i);
    }
}

/* Undoes broadcasting. */
static node *fit_shape(node *gradient, const shape *to)
{
    shape both = *to;
    if (shape_equal(gradient->shape, to))
        return gradient;
    if (!shape_broadcast(gradient->shape, to, &both) || !shape_equal(&both, gradient->shape))
        gradient = node_expand(gradient, &both);
    unsigned axes = 0;
    for (int axis = 0, extra = both.rank - to->rank; axis < both.rank; axis++)
        if (!size_is(both.sizes[axis], 1) && (axis < extra || size_is(to->sizes[axis - extra], 1)))
            axes |= 1U << axis;
    return node_reshape(node_reduce(OP_SUM, gradient, axes), to);
}

static bool is_autocast(const node *x)
{
    return x->op == OP_CAST && x->is.cast == CAST_AUTOCAST && x->in[0]->dtype == REEL_F32;
}

/* In a scan's body, a weight is one of the arguments. */
static bool is_weight(const node *x)
{
    while (node_class(x) == CLASS_VIEW || (x->op == OP_CAST && x->dtype == x->in[0]->dtype))
        x = x->in[0];
    return x->op == OP_VARIABLE || (x->op == OP_ARGUMENT && x->is.number >= 0);
}

static bool is_transpose(const node *x)
{
    int last = x->shape->rank - 1;
    bool swaps = x->op == OP_PERMUTE && last > 0 && x->is.order[last] == last - 1;
    for (int axis = 0; swaps && axis < last - 1; axis++)
        swaps = x->is.order[axis] == axis;
    return swaps;
}

/* Carries a new product up through its operand's transpose and a weight's cast by changing the
 * product itself, so that it comes out in the weight's own layout and dtype. Returns the node that
 * it is then the gradient of. */
static node *fit_product(const sweep *state, node *x, node **product)
{
    for (; !entry_of(state, x)->target; x = x->in[0]) {
        node changed = **product;
        node *swapped[3];
        if (is_autocast(x) && is_weight(x->in[0])) {
            changed.dtype = REEL_F32;
        } else if (is_autocast(x) && is_transpose(x->in[0])) {
            continue;
        } else if (is_transpose(x) && changed.op == OP_GROUPED_OUTER) {
            swapped[0] = changed.in[1];
            swapped[1] = changed.in[0];
            swapped[GROUPED_ENDS] = changed.in[GROUPED_ENDS];
            changed.in = swapped;
        } else if (is_transpose(x)) {
            swapped[0] = node_permute(changed.in[1], x->is.order);
            swapped[1] = node_permute(changed.in[0], x->is.order);
            changed.in = swapped;
        } else {
            break;
        }
        *product = node_make(state->graph, changed);
    }
    return x;
}

static void contribute(const sweep *state, node *x, node *gradient)
{
    /* A bias that autocast narrowed gets its sum in f32, with no rounding on the way. */
    if (is_autocast(x) && !entry_of(state, x)->target && !shape_equal(gradient->shape, x->shape)) {
        x = x->in[0];
        gradient = node_convert(gradient, REEL_F32);
    }
    gradient = node_convert(fit_shape(gradient, x->shape), x->dtype);
    gradient_sum_add(&entry_of(state, x)->gradient, gradient);
}

/* Copies the recorded derivative, with the real gradient in its placeholder's place. The parts that
 * do not read the gradient are copied too, so that they are computed in backward. */
static void custom_derivative(node *op, node *gradient, node **contributions)
{
    graph *into = op->graph;
    const node *y = op->in[0];
    int first = op->in[1]->id;
    node **copies = NEW_ARRAY(into->memory, node *, op->id - first);
    copies[0] = node_convert(gradient, op->in[1]->dtype);
    for (int id = first + 1; id < op->id; id++) {
        const node *old = into->nodes.items[id];
        node description = *old;
        description.in = NEW_ARRAY(into->memory, node *, old->in_count);
        bool copied = id > y->id && (node_class(old) != CLASS_SOURCE || old->op == OP_ARGUMENT);
        for (int i = 0; i < old->in_count; i++) {
            node *input = old->in[i];
            node *copy = input->id >= first ? copies[input->id - first] : NULL;
            copied |= copy != NULL;
            /* Reading y through `op` lets a second derivative use the custom rule as well. */
            description.in[i] = copy ? copy : input == y ? op : input;
        }
        copies[id - first] = copied ? graph_add(into, &description) : NULL;
    }
    for (int i = 2; i < op->in_count; i += 2) {
        node *dx = op->in[i + 1];
        contributions[i] = dx->id >= first && copies[dx->id - first] ? copies[dx->id - first] : dx;
    }
}

static void cat_derivative(const node *op, node *gradient, node **contributions)
{
    size start = size_of(0);
    for (int i = 0; i < op->in_count; i++) {
        size length = op->in[i]->shape->sizes[op->is.axis];
        contributions[i] = node_slice(gradient, op->is.axis, start, length, 1);
        start = size_add(start, length);
    }
}

static void keep_result_gradient(const sweep *state, const node *result, node *gradient)
{
    sweep_entry *entry = entry_of(state, result->in[0]);
    if (!entry->result_gradients)
        entry->result_gradients =
            NEW_ARRAY(state->graph->memory, node *, node_result_count(result->in[0]));
    node **sum = &entry->result_gradients[result->is.number];
    *sum = *sum ? node_binary(OP_ADD, *sum, gradient) : gradient;
}

static void propagate_results(const sweep *state, node *op, node *const *gradients)
{
    node **contributions = NEW_ARRAY(state->graph->memory, node *, op->in_count);
    bool *wanted = NEW_ARRAY(state->graph->memory, bool, op->in_count);
    for (int i = 0; i < op->in_count; i++)
        wanted[i] = is_wanted(state, op, i);
    if (op->op == OP_SCAN)
        scan_derivative(op, gradients, wanted, contributions);
    else
        attention_backward_derivative(op, gradients, contributions);
    for (int i = 0; i < op->in_count; i++)
        if (contributions[i] && wanted[i])
            contribute(state, op->in[i], contributions[i]);
}

/* Looks through casts and reshapes that change nothing. NULL if a target is on the way. */
static node *unchanged_source(const sweep *state, node *x)
{
    for (; !entry_of(state, x)->target; x = x->in[0])
        if ((x->op != OP_CAST && x->op != OP_RESHAPE) || x->dtype != x->in[0]->dtype ||
            !shape_equal(x->shape, x->in[0]->shape))
            return x;
    return NULL;
}

/* Whether its derivative is where(y <= constant, 0, upstream), as a ReLU's is. */
static bool is_masked_by_value(const node *op)
{
    if (op->op != OP_CUSTOM_GRAD || op->in_count != 4 || op->in[3]->op != OP_WHERE ||
        !shape_equal(op->in[2]->shape, op->shape))
        return false;
    node *const *choice = op->in[3]->in;
    return choice[0]->op == OP_LESS_EQUAL && choice[0]->in[0] == op->in[0] &&
           choice[0]->in[1]->op == OP_CONSTANT && choice[0]->in[1]->shape->rank == 0 &&
           choice[1]->op == OP_CONSTANT && choice[1]->shape->rank == 0 &&
           choice[1]->is.constant.value.real == 0 && choice[2] == op->in[1];
}

/* A max pool's gradient reaches only elements that equal its results. So the mask of a ReLU before
 * it can be taken from those, and backward does not need the larger tensor. */
static bool propagate_past_mask(const sweep *state, node *op, node *gradient)
{
    if (op->op != OP_CUSTOM_GRAD || op->in[1]->is.number != ARGUMENT_ROUTED_UPSTREAM ||
        !is_wanted(state, op, 2))
        return false;
    const node *masked = unchanged_source(state, op->in[2]);
    if (!masked || !is_masked_by_value(masked))
        return false;
    node *const *choice = masked->in[3]->in;
    node *mask = node_binary(OP_LESS_EQUAL, op, choice[0]->in[1]), *contributions[4];
    custom_derivative(op, node_where(mask, choice[1], gradient), contributions);
    contribute(state, masked->in[2], contributions[2]);
    return true;
}

static void propagate(const sweep *state, node *op, node *gradient)
{
    if (propagate_past_mask(state, op, gradient))
        return;
    if (op->op == OP_RESULT) {
        if (!is_wanted(state, op, 0))
            return;
        if (op->in[0]->op == OP_ATTENTION_BACKWARD || op->in[0]->op == OP_SCAN) {
            keep_result_gradient(state, op, gradient);
            return;
        }
        if (op->is.number > 0 && op->in[0]->op == OP_ATTENTION)
            op_fail(op->in[0], "its log-sum-exp has no derivative");
        op = op->in[0];
    }
    bool *wanted = NEW_ARRAY(state->graph->memory, bool, op->in_count);
    node **contributions = NEW_ARRAY(state->graph->memory, node *, op->in_count);
    bool any = false;
    for (int i = 0; i < op->in_count; i++) {
        wanted[i] = is_wanted(state, op, i);
        any |= wanted[i];
    }
    bool at_once = op->op == OP_ATTENTION || op->op == OP_CUSTOM_GRAD || op->op == OP_CAT;
    if (any && op->op == OP_ATTENTION)
        attention_derivative(op, gradient, wanted, contributions);
    else if (any && op->op == OP_CUSTOM_GRAD)
        custom_derivative(op, gradient, contributions);
    else if (any && op->op == OP_CAT)
        cat_derivative(op, gradient, contributions);
    for (int i = 0; i < op->in_count; i++) {
        if (!wanted[i])
            continue;
        node *x = op->in[i];
        node *part = at_once ? contributions[i] : derivative(op, i, gradient);
        if ((op->op == OP_MATMUL && i < 2) || (op->op == OP_GROUPED_MATMUL && i == 1))
            x = fit_product(state, x, &part);
        if (part)
            contribute(state, x, part);
    }
}

node **backward_sweep_from(const gradient_seed *seeds, int seed_count, node *const *targets,
                           int count)
{
    const node *y = seeds->y;
    arena *memory = y->graph->memory;
    sweep state = {.graph = y->graph, .entries.memory = memory};
    int first_target = y->id;
    for (int i = 0; i < count; i++)
        first_target = targets[i]->id < first_target ? targets[i]->id : first_target;
    include(&state, seeds->y);
    for (int i = 1; i < seed_count; i++)
        if (!entry_of(&state, seeds[i].y))
            include(&state, seeds[i].y);
    find_ancestors(&state, first_target);
    for (int i = 0; i < count; i++)
        if (entry_of(&state, targets[i]))
            *entry_of(&state, targets[i]) = (sweep_entry){.target = true, .varies = true};
    mark_varying(&state);

    state.graph->scope = y->scope;
    for (const gradient_seed *seed = seeds; seed < seeds + seed_count; seed++)
        gradient_sum_add(&entry_of(&state, seed->y)->gradient,
                         node_expand(node_convert(seed->upstream, seed->y->dtype), seed->y->shape));
    for (int i = state.nodes.count - 1; i >= 0; i--) {
        node *op = state.nodes.items[i];
        state.graph->scope = op->scope;
        state.graph->without_autocast = op->without_autocast;
        node *gradient = gradient_sum_total(&entry_of(&state, op)->gradient);
        if (gradient)
            propagate(&state, op, gradient);
        else if (entry_of(&state, op)->result_gradients)
            propagate_results(&state, op, entry_of(&state, op)->result_gradients);
    }
    node **gradients = NEW_ARRAY(memory, node *, count);
    for (int i = 0; i < count; i++)
        gradients[i] =
            entry_of(&state, targets[i]) ? entry_of(&state, targets[i])->gradient.dense : NULL;
    return gradients;
}

node **backward_sweep(node *y, node *upstream, node *const *targets, int count)
{
    return backward_sweep_from(&(gradient_seed){y, upstream}, 1, targets, count);
}
