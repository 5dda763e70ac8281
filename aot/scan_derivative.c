/* The derivative of a scan is a scan the other way, whose body is the body's backward sweep.
 *
 * It carries the gradients of the carries, and sums those of the captures. The forward scan stacks
 * the carries and whatever its opaque ops and reductions put in memory anyway, and the backward
 * body computes the rest again. */
#include "aot/backward.h"
#include "core/scan.h"

typedef struct {
    node *op;
    arena *memory;
    scan_parts forward, backward;
    int forward_nodes; /* in the graph that both share */
    bool *active;      /* by input: it gets a gradient, or as a carry passes one on */
} differentiation;

static bool *new_marks(const differentiation *self)
{
    return NEW_ARRAY(self->memory, bool, self->forward.within->nodes.count);
}

static bool passes_gradient(const node *op, int input)
{
    if (op->op == OP_DETACH || (op->op == OP_CUSTOM_GRAD && (input == 0 || input % 2)))
        return false;
    return dtype_is_real(op->dtype) || node_is_tuple(op);
}

/* A carry can come to depend on a wanted input through other carries, a step for each. */
static const bool *find_varying(const differentiation *self, const bool *wanted)
{
    bool *varies = new_marks(self);
    for (int i = 0; i < self->op->in_count; i++)
        varies[i] = wanted[i];
    for (bool grew = true; grew;) {
        grew = false;
        FOR_EACH (each, self->forward.within->nodes)
            for (int i = 0; i < (*each)->in_count; i++)
                varies[(*each)->id] |= varies[(*each)->in[i]->id] && passes_gradient(*each, i);
        FOR_EACH (carry, self->forward.carries) {
            grew |= varies[carry->next->id] && !varies[carry->inside->id];
            varies[carry->inside->id] |= varies[carry->next->id];
        }
    }
    return varies;
}

/* A carry that no gradient reaches is left out: zero times an infinite slope would be NaN. */
static bool *find_active(const differentiation *self, node *const *gradients, const bool *wanted)
{
    const scan_parts *parts = &self->forward;
    bool *reached = new_marks(self);
    for (int i = 0; i < parts->carries.count + parts->outputs.count; i++)
        reached[i < parts->carries.count ? i
                                         : parts->outputs.items[i - parts->carries.count]->id] |=
            gradients[i] != NULL;
    for (bool grew = true; grew;) {
        grew = false;
        for (int id = self->forward_nodes - 1; id >= 0; id--) {
            const node *op = parts->within->nodes.items[id];
            for (int i = 0; reached[id] && i < op->in_count; i++)
                reached[op->in[i]->id] |= passes_gradient(op, i);
        }
        FOR_EACH (carry, parts->carries) {
            grew |= reached[carry->inside->id] && !reached[carry->next->id];
            reached[carry->next->id] |= reached[carry->inside->id];
        }
    }
    const bool *varies = find_varying(self, wanted);
    for (int i = 0; i < self->op->in_count; i++)
        reached[i] &= varies[i];
    return reached;
}

static node *add_operand(differentiation *self, scan_operands *kind, node *outside,
                         const shape *step)
{
    node *inside = node_argument(self->forward.within, 0, outside->dtype, step);
    LIST_PUSH(self->memory, *kind, (scan_operand){outside, inside, NULL});
    return inside;
}

/* Returns one step's gradient by each input, or NULL. */
static node **sweep_body(differentiation *self, node *const *gradients)
{
    const scan_parts *parts = &self->forward;
    const int results = parts->carries.count + parts->outputs.count;
    gradient_seed *seeds = NEW_ARRAY(self->memory, gradient_seed, results);
    int count = 0;
    for (int i = 0; i < results; i++) {
        const bool carried = i < parts->carries.count;
        node *y =
            carried ? parts->carries.items[i].next : parts->outputs.items[i - parts->carries.count];
        if (carried ? !self->active[i] : !gradients[i])
            continue;
        node *given = gradients[i] ? gradients[i] : node_zeros_like(self->op->in[i]);
        scan_operands *kind = carried ? &self->backward.carries : &self->backward.slices;
        seeds[count++] = (gradient_seed){y, add_operand(self, kind, given, y->shape)};
    }
    node **targets = NEW_ARRAY(self->memory, node *, self->op->in_count);
    int target_count = 0;
    for (int i = 0; i < self->op->in_count; i++)
        if (self->active[i])
            targets[target_count++] = scan_operand_at(parts, i)->inside;
    node **by_input = NEW_ARRAY(self->memory, node *, self->op->in_count);
    node **found = target_count ? backward_sweep_from(seeds, count, targets, target_count) : NULL;
    for (int i = 0; found && i < self->op->in_count; i++)
        by_input[i] = self->active[i] ? *found++ : NULL;
    return by_input;
}

/* Gives the backward scan its results, and returns each input's place among the carries, or else
 * -1 less its place among the outputs. */
static int *collect_gradients(differentiation *self, node *const *by_input)
{
    scan_parts *backward = &self->backward;
    const scan_attributes *is = self->op->is.scan;
    int *places = NEW_ARRAY(self->memory, int, self->op->in_count);
    for (int i = 0, carry = 0; i < self->op->in_count; i++) {
        if (i < is->carries && self->active[i]) {
            scan_operand *own = scan_operand_at(backward, places[i] = carry++);
            own->next = by_input[i] ? by_input[i] : node_zeros_like(own->inside);
        } else if (by_input[i] && i < is->carries + is->slices) {
            LIST_PUSH(self->memory, backward->outputs, by_input[i]);
            places[i] = -backward->outputs.count;
        } else if (by_input[i]) {
            const reel_dtype wide = dtype_computed(by_input[i]->dtype);
            node *zeros = node_full(self->op->graph, wide, by_input[i]->shape, 0);
            node *sum = add_operand(self, &backward->carries, zeros, zeros->shape);
            places[i] = backward->carries.count - 1;
            scan_operand_at(backward, places[i])->next =
                node_binary(OP_ADD, sum, node_convert(by_input[i], wide));
        }
    }
    return places;
}

/* The sweep reads further results of the forward body's ops, which are forward values too. */
static bool is_forward(const differentiation *self, const node *op)
{
    return (op->op == OP_RESULT ? op->in[0] : op)->id < self->forward_nodes;
}

/* What is worth stacking for the backward body, by id. */
static const bool *find_keepable(const differentiation *self)
{
    const scan_attributes *is = self->op->is.scan;
    bool *keepable = new_marks(self), *changes = new_marks(self), *unreal = new_marks(self);
    FOR_EACH (each, self->forward.within->nodes) {
        const node *op = *each;
        changes[op->id] = op->id < is->carries + is->slices;
        /* A custom derivative's recorded form, in terms of a placeholder, has no value. */
        unreal[op->id] = op->op == OP_ARGUMENT && op->is.number < 0;
        for (int i = 0; i < (op->op == OP_CUSTOM_GRAD ? 1 : op->in_count); i++) {
            changes[op->id] |= changes[op->in[i]->id];
            unreal[op->id] |= unreal[op->in[i]->id];
        }
        if (is->recomputes || !is_forward(self, op) || unreal[op->id])
            continue;
        keepable[op->id] =
            is_opaque(op) || op->op == OP_RESULT || node_class(op) == CLASS_REDUCTION;
        for (int i = 0; is_opaque(op) && i < op->in_count; i++) {
            const node *operand = op->in[i];
            while (node_class(operand) == CLASS_VIEW)
                operand = operand->in[0];
            keepable[operand->id] = true;
        }
    }
    FOR_EACH (each, self->forward.within->nodes) {
        const node *op = *each;
        keepable[op->id] &= changes[op->id] && op->op != OP_ARGUMENT && !node_is_tuple(op);
        keepable[op->id] |= op->id < is->carries;
    }
    return keepable;
}

/* The forward scan gains outputs, and keeps the numbers of those that it has. */
static void stack_for_backward(differentiation *self)
{
    scan_parts *forward = &self->forward, *backward = &self->backward;
    const bool *keepable = find_keepable(self);
    bool *needed = new_marks(self);
    FOR_EACH (carry, backward->carries)
        needed[carry->next->id] = true;
    FOR_EACH (output, backward->outputs)
        needed[(*output)->id] = true;
    const int first = forward->outputs.count;
    for (int id = forward->within->nodes.count - 1; id >= 0; id--) {
        node *op = forward->within->nodes.items[id];
        if (needed[id] && keepable[id] && op->shape->rank == REEL_MAX_RANK)
            op_fail(op, "a scan cannot keep a value of %d axes for its gradient", REEL_MAX_RANK);
        if (needed[id] && keepable[id])
            LIST_PUSH(self->memory, forward->outputs, op);
        for (int i = 0; needed[id] && !keepable[id] && i < op->in_count; i++)
            needed[op->in[i]->id] = true;
    }
    self->op->is.scan = scan_describe(forward);
    for (int i = first; i < forward->outputs.count; i++)
        LIST_PUSH(self->memory, backward->slices,
                  (scan_operand){.outside = node_result_of(self->op, forward->carries.count + i),
                                 .inside = forward->outputs.items[i]});
    FOR_EACH (slice, forward->slices)
        LIST_PUSH(self->memory, backward->slices, *slice);
    backward->captures = forward->captures;
}

void scan_derivative(node *op, node *const *gradients, const bool *wanted, node **contributions)
{
    differentiation self = {op, op->graph->memory, .forward = scan_open(op, op->in)};
    self.forward_nodes = self.forward.within->nodes.count;
    self.backward = (scan_parts){.within = self.forward.within,
                                 .length = self.forward.length,
                                 .reverse = !self.forward.reverse,
                                 .recomputes = self.forward.recomputes};
    self.active = find_active(&self, gradients, wanted);
    node *const *by_input = sweep_body(&self, gradients);
    const int *places = collect_gradients(&self, by_input);
    if (self.backward.carries.count + self.backward.outputs.count == 0)
        return;
    stack_for_backward(&self);
    node *backward = scan_close(op->graph, &self.backward);
    for (int i = 0; i < op->in_count; i++)
        if (by_input[i] || (i < op->is.scan->carries && self.active[i]))
            contributions[i] = node_result_of(
                backward, places[i] >= 0 ? places[i] : self.backward.carries.count - 1 - places[i]);
}
