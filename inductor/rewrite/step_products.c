/* Splits the depth of the small products in a scan's body, without a launch to add the parts up.
 *
 * Such a product has too few tiles for a GPU, and a step's time is that of its launches. So the
 * parts are one batched product, and their sum is pointwise work in the kernel that follows anyway.
 * Where the product ends the step, the parts are carried over to the kernel that begins the next.
 */
#include "core/evaluate.h"
#include "core/scan.h"
#include "inductor/rewrite/rewrite.h"
#include "inductor/scan/resident.h"

enum { TILE = 64, MOST_PARTS = 8, LEAST_DEPTH = 256 };

static int count_parts(const node *op, const target *on)
{
    if (!is_matrix_product(op) || !dtype_is_half(op->in[0]->dtype))
        return 1;
    const size depth = op->in[0]->shape->sizes[1];
    const int64_t tiles = size_most(size_mul(size_ceil_div(op->shape->sizes[0], size_of(TILE)),
                                             size_ceil_div(op->shape->sizes[1], size_of(TILE))));
    int parts = 1;
    for (int64_t more = 2; more <= MOST_PARTS && tiles * more <= on->processors; more *= 2)
        if (size_most(depth) >= more * LEAST_DEPTH &&
            size_divides(size_of(more * TILE), depth, NULL))
            parts = (int)more;
    return parts;
}

static node *in_layers(node *rows, int parts)
{
    shape layers = {3, {size_of(parts), {0}, rows->shape->sizes[1]}};
    size_divides(size_of(parts), rows->shape->sizes[0], &layers.sizes[1]);
    return node_reshape(rows, &layers);
}

static node *partial_products(node *const *operands, int parts)
{
    node *left = node_transpose(in_layers(node_transpose(operands[0], 0, 1), parts), 1, 2);
    return node_matmul_as(left, in_layers(operands[1], parts), REEL_F32);
}

/* `sum` is what to add them to, or NULL. */
static node *add_parts(node *sum, node *parts)
{
    const shape one = shape_of_one_step(parts->shape);
    for (int64_t i = 0; i < parts->shape->sizes[0].constant; i++) {
        node *part = node_reshape(node_slice(parts, 0, size_of(i), size_of(1), 1), &one);
        sum = sum ? node_binary(OP_ADD, sum, part) : part;
    }
    return sum;
}

typedef struct {
    int users, parts;
    bool needs_kernel; /* something follows from it that an epilogue cannot do */
    node *now, *partials;
} node_facts;

/* A carry whose next value is `product`, plus `rest` unless that is NULL. */
typedef struct {
    const node *product, *rest;
    int rest_at, parts_at; /* among the new carries */
} ending;

typedef struct {
    arena *memory;
    scan_parts old, split;
    node_facts *facts;
    ending *endings; /* by carry */
} splitting;

static void survey(splitting *self, const target *on)
{
    node_facts *facts = self->facts;
    FOR_EACH (carry, self->old.carries)
        facts[carry->next->id].users++;
    FOR_EACH (output, self->old.outputs)
        facts[(*output)->id].users++;
    for (int id = self->old.within->nodes.count - 1; id >= 0; id--) {
        const node *op = self->old.within->nodes.items[id];
        facts[id].parts = count_parts(op, on);
        for (int i = 0; i < op->in_count; i++) {
            facts[op->in[i]->id].users++;
            facts[op->in[i]->id].needs_kernel |= op->op == OP_SLICE ||
                                                 node_class(op) == CLASS_REDUCTION ||
                                                 (facts[id].needs_kernel && !is_opaque(op));
        }
    }
}

static bool can_be_carried(const splitting *self, const node *op, const node *next)
{
    return self->facts[op->id].parts > 1 && self->facts[op->id].users == 1 &&
           op->dtype == REEL_F32 && shape_equal(op->shape, next->shape);
}

static ending ending_of(const splitting *self, const node *next)
{
    if (can_be_carried(self, next, next))
        return (ending){.product = next};
    for (int i = 0; next->op == OP_ADD && self->facts[next->id].users == 1 && i < 2; i++)
        if (can_be_carried(self, next->in[i], next) &&
            shape_equal(next->in[1 - i]->shape, next->shape))
            return (ending){.product = next->in[i], .rest = next->in[1 - i]};
    return (ending){.rest = next};
}

static node *add_carry(splitting *self, node *start, int *number)
{
    node *inside = node_argument(self->split.within, 0, start->dtype, start->shape);
    *number = self->split.carries.count;
    LIST_PUSH(self->memory, self->split.carries, (scan_operand){start, inside, NULL});
    return inside;
}

/* The first value is the rest, or else the first of the parts. */
static node *begin_carry(splitting *self, int number)
{
    const scan_operand *old = &self->old.carries.items[number];
    ending *its = &self->endings[number];
    *its = ending_of(self, old->next);
    node *rest = its->rest ? add_carry(self, old->outside, &its->rest_at) : NULL;
    if (!its->product)
        return rest;
    node_facts *product = &self->facts[its->product->id];
    product->needs_kernel = true;
    const shape all = shape_of_steps(size_of(product->parts), old->outside->shape);
    const shape one = shape_of_steps(size_of(1), old->outside->shape);
    node *start = rest || node_is_constant(old->outside, 0)
                      ? node_full(old->outside->graph, REEL_F32, &all, 0)
                      : node_pad(node_reshape(old->outside, &one), 0, size_of(0), all.sizes[0], 1,
                                 (scalar){.real = 0});
    return add_parts(rest, add_carry(self, start, &its->parts_at));
}

/* Each call makes the sum anew, so that stacking it does not make its other readers wait for it. */
static node *value_of(const splitting *self, const node *old)
{
    const node_facts *its = &self->facts[old->id];
    return its->partials ? node_convert(add_parts(NULL, its->partials), old->dtype) : its->now;
}

static void copy_body(splitting *self)
{
    graph *into = self->split.within;
    FOR_EACH (each, self->old.within->nodes) {
        const node *op = *each;
        node_facts *its = &self->facts[op->id];
        graph_stamp_like(into, op);
        node **inputs = NEW_ARRAY(self->memory, node *, op->in_count);
        for (int i = 0; i < op->in_count; i++)
            inputs[i] = self->facts[op->in[i]->id].now;
        if (op->id < self->old.carries.count) {
            its->now = begin_carry(self, op->id);
        } else if (its->parts > 1 && its->needs_kernel) {
            its->partials = partial_products(inputs, its->parts);
            its->now = value_of(self, op);
        } else {
            its->now = graph_copy(into, op, inputs);
        }
    }
}

static void split_products(graph *into, const node *op, node *const *inputs, const bool *used,
                           node **results, const void *user)
{
    (void)used;
    const inductor_options *options = user;
    splitting self = {into->memory, .old = scan_open(op, inputs)};
    if (scan_is_resident(op, options)) {
        node *whole = scan_close(into, &self.old);
        for (int i = 0; i < node_result_count(op); i++)
            results[i] = node_result_of(whole, i);
        return;
    }
    scan_parts *split = &self.split;
    *split = self.old;
    split->within = graph_like(self.old.within);
    split->carries = (scan_operands){0};
    self.facts = NEW_ARRAY(self.memory, node_facts, self.old.within->nodes.count);
    self.endings = NEW_ARRAY(self.memory, ending, self.old.carries.count);
    survey(&self, &options->target);
    copy_body(&self);
    FOR_EACH (slice, split->slices)
        slice->inside = self.facts[slice->inside->id].now;
    FOR_EACH (capture, split->captures)
        capture->inside = self.facts[capture->inside->id].now;
    FOR_EACH (output, split->outputs)
        *output = value_of(&self, *output);
    for (int i = 0; i < self.old.carries.count; i++) {
        const ending *its = &self.endings[i];
        if (its->rest)
            scan_operand_at(split, its->rest_at)->next = self.facts[its->rest->id].now;
        if (its->product)
            scan_operand_at(split, its->parts_at)->next = self.facts[its->product->id].partials;
    }
    node *scan = scan_close(into, split);
    for (int i = 0; i < self.old.carries.count; i++) {
        const ending *its = &self.endings[i];
        results[i] = its->rest ? node_result_of(scan, its->rest_at) : NULL;
        if (its->product)
            results[i] = add_parts(results[i], node_result_of(scan, its->parts_at));
    }
    for (int i = 0; i < split->outputs.count; i++)
        results[self.old.carries.count + i] = node_result_of(scan, split->carries.count + i);
}

const graph *split_step_products(const graph *old, const inductor_options *options)
{
    return options->target.has_wgmma ? graph_rewrite_scans(old, split_products, options) : old;
}
