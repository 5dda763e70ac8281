/* Attention written out in primitives, with all its scores in memory. It is how the fused backward
 * gets a derivative of its own, and how a GPU runs heads that are too wide for its kernels. */
#include "aot/aot.h"
#include "aot/backward.h"
#include "core/attention.h"
#include "core/random.h"

#include <math.h>

enum { OPERAND_GRADIENTS = 3 };
enum { QUERY = HEAD + 1, KEY }; /* the scores' last axes */

/* The values that belong to a score are flat, as the callbacks' gathers need them. */
typedef struct {
    graph *graph;
    const attention_attributes *is;
    node *const *in, *const *captures;
    shape scores, flat;
    node *visible;
} composite;

static node *number(const composite *self, double value)
{
    return node_real(self->graph, value);
}

static node *integer(const composite *self, int64_t value)
{
    return node_integer(self->graph, value);
}

static node *flat_positions(const composite *self, int axis)
{
    return node_reshape(node_iota(self->graph, &self->scores, axis), &self->flat);
}

/* A callback may misbehave where nothing is visible, since the kernels do not run it there. So
 * indices are clamped, as the kernels have checked those that count, and gradients are masked. */
static node *replay(const composite *self, const node *old, node **in, node *score)
{
    if (old->op == OP_ARGUMENT && old->is.number >= ARGUMENT_FIRST_CAPTURE)
        return self->captures[old->is.number - ARGUMENT_FIRST_CAPTURE];
    if (old->op == OP_ARGUMENT && old->is.number == ARGUMENT_SCORE)
        return node_where(self->visible, score, node_detach(score));
    if (old->op == OP_ARGUMENT && old->is.number >= ARGUMENT_BATCH)
        return flat_positions(self, old->is.number - ARGUMENT_BATCH);
    if (old->op == OP_CHECK) {
        node *last = node_size(self->graph, size_sub(old->is.check.limit, size_of(1)));
        return node_binary(OP_MAXIMUM, node_binary(OP_MINIMUM, in[0], last), integer(self, 0));
    }
    node description = *old;
    description.in = in;
    if (old->op == OP_ARGUMENT) /* the upstream of a custom derivative */
        description.shape = &self->flat;
    for (int i = old->op == OP_GATHER; i < old->in_count; i++)
        if (shape_equal(in[i]->shape, &self->flat))
            description.shape = &self->flat;
    node *made = graph_add(self->graph, &description);
    return old->op == OP_GATHER && dtype_is_real(old->dtype)
               ? node_where(self->visible, made, node_detach(made))
               : made;
}

static node *run_callback(const composite *self, const graph *body, node *score)
{
    node **renamed = NEW_ARRAY(self->graph->memory, node *, body->nodes.count);
    FOR_EACH (item, body->nodes)
        renamed[(*item)->id] =
            replay(self, *item, graph_renamed_inputs(self->graph, *item, renamed), score);
    return renamed[body->outputs.items[0].value->id];
}

static node *positions_along(const composite *self, int axis)
{
    shape line = {4, {size_of(1), size_of(1), size_of(1), size_of(1)}};
    line.sizes[axis] = self->scores.sizes[axis];
    return node_iota(self->graph, &line, axis);
}

static node *multiply_add(node *x, node *factor, node *addend)
{
    return node_binary(OP_ADD, node_binary(OP_MUL, x, factor), addend);
}

/* As random_attention_word. */
static node *dropout_words(const composite *self, int axis)
{
    node *heads = node_size(self->graph, self->scores.sizes[HEAD]);
    node *head = multiply_add(positions_along(self, BATCH), heads, positions_along(self, HEAD));
    node *index = positions_along(self, axis);
    index = multiply_add(index, integer(self, 2), integer(self, axis == KEY));
    index = multiply_add(head, integer(self, INT64_C(1) << 32), index);
    node *in[] = {self->in[RANDOM_KEY], integer(self, (int64_t)self->is->stream), index};
    node *bits = node_make(self->graph, (node){.op = OP_RANDOM_BITS, .in = in, .in_count = 3});
    return node_binary(OP_OR, bits, integer(self, 1));
}

/* As random_attention_keeps. */
static node *kept_weights(const composite *self)
{
    const double dropout = self->is->dropout;
    if (self->is->draws_each)
        return node_binary(OP_LESS_EQUAL, number(self, dropout),
                           node_random(self->in[RANDOM_KEY], self->is->stream, &self->scores));
    node *by_query = dropout_words(self, QUERY);
    node *draw = node_binary(OP_MUL, by_query, dropout_words(self, KEY));
    draw = node_binary(OP_AND, draw, integer(self, UINT32_MAX));
    return node_binary(OP_LESS, integer(self, random_attention_threshold(dropout)), draw);
}

static node *drop_out(const composite *self, node *weights)
{
    const double dropout = self->is->dropout;
    node *kept = kept_weights(self);
    node *scaled = node_binary(OP_MUL, weights, number(self, dropout < 1 ? 1 / (1 - dropout) : 0));
    return node_where(kept, scaled, number(self, 0));
}

static node *replace(const composite *self, node *x, double old, double new)
{
    node *found = node_binary(OP_EQUAL, x, number(self, old));
    return node_where(found, number(self, new), x);
}

/* A query that sees no key gets zeros. */
static node *softmax(const composite *self, node *scores)
{
    node *largest =
        replace(self, node_detach(node_reduce(OP_MAX, scores, 1U << KEY)), -INFINITY, 0);
    node *powers = node_unary(OP_EXP, node_binary(OP_SUB, scores, largest));
    return node_binary(OP_DIV, powers, replace(self, node_reduce(OP_SUM, powers, 1U << KEY), 0, 1));
}

/* The heads that share their keys and values become the rows of one product. */
static node *times_shared(node *x, node *shared)
{
    shape rows = *x->shape, result = rows;
    size group;
    size_divides(shared->shape->sizes[HEAD], x->shape->sizes[HEAD], &group);
    rows.sizes[HEAD] = shared->shape->sizes[HEAD];
    rows.sizes[QUERY] = size_mul(group, x->shape->sizes[QUERY]);
    result.sizes[3] = shared->shape->sizes[3];
    return node_reshape(node_matmul(node_reshape(x, &rows), shared), &result);
}

static node *attend(const node *op, node *const *in)
{
    const attention_attributes *is = op->is.attention;
    node *products = times_shared(in[Q], node_transpose(in[K], 2, 3));
    products = node_convert(products, dtype_computed(products->dtype));
    composite self = {products->graph,
                      is,
                      in,
                      in + first_capture(op),
                      *products->shape,
                      .flat = {1, {shape_elements(products->shape)}}};
    self.visible = node_full(self.graph, REEL_BOOL, &self.flat, 1);
    if (is->causal) {
        node *key = flat_positions(&self, KEY);
        self.visible = node_binary(OP_LESS_EQUAL, key, flat_positions(&self, QUERY));
    }
    if (is->visible)
        self.visible = node_binary(OP_AND, self.visible, run_callback(&self, is->visible, NULL));
    node *scores = node_binary(OP_MUL, products, number(&self, is->scale));
    scores = node_reshape(scores, &self.flat);
    if (is->score)
        scores = run_callback(&self, is->score, scores);
    scores = node_where(self.visible, scores, number(&self, -INFINITY));
    node *weights = softmax(&self, node_reshape(scores, &self.scores));
    weights = is->dropout > 0 ? drop_out(&self, weights) : weights;
    return times_shared(node_convert(weights, in[V]->dtype), in[V]);
}

static bool is_output_of_wide_heads(const node *result, const void *unused)
{
    (void)unused;
    if (result->op != OP_RESULT || result->in[0]->op != OP_ATTENTION)
        return false;
    const node *op = result->in[0];
    const size width = size_max(op->in[K]->shape->sizes[FEATURE], op->in[V]->shape->sizes[FEATURE]);
    return size_most(width) > MAX_HEAD_SIZE && !op->is.attention->asks_generated &&
           !op->is.attention->asks_cudnn;
}

static node *write_out(const node *result, node *const *inputs, const void *unused)
{
    (void)result;
    (void)unused;
    return attend(inputs[0], inputs[0]->in);
}

const graph *aot_write_out_wide_heads(const graph *tape)
{
    return graph_expand(tape, is_output_of_wide_heads, write_out, NULL);
}

static int input_of_result(const node *op, int result)
{
    return result < OPERAND_GRADIENTS ? result
                                      : ATTENTION_BACKWARD_CAPTURES +
                                            op->is.attention->learned[result - OPERAND_GRADIENTS];
}

void attention_backward_derivative(node *op, node *const *gradients, node **contributions)
{
    arena *memory = op->graph->memory;
    /* Each input gets a node of its own, since they may be one value or depend on each other. The
     * other results of forward are not read: the composite accounts for how they vary. */
    node **in = NEW_ARRAY(memory, node *, op->in_count);
    for (int i = 0; i < op->in_count; i++)
        in[i] = node_cast(op->in[i], i <= V ? dtype_computed(op->dtype) : op->in[i]->dtype);
    node *const *first = backward_sweep(attend(op, in), in[OUTPUT_GRADIENT], in, op->in_count);

    /* The results for one capture are only ever added up, so they have one gradient. */
    node **by_input = NEW_ARRAY(memory, node *, op->in_count);
    for (int result = 0; result < node_result_count(op); result++)
        by_input[input_of_result(op, result)] = gradients[result];
    node *total = node_full(op->graph, dtype_computed(op->dtype), &(shape){0}, 0);
    for (int i = 0; i < op->in_count; i++) {
        if (!by_input[i] || !first[i])
            continue;
        node *terms = node_binary(OP_MUL, first[i], by_input[i]);
        terms = node_reduce(OP_SUM, terms, (1U << terms->shape->rank) - 1);
        total = node_binary(OP_ADD, total, node_reshape(terms, &(shape){0}));
    }
    node *const *second = backward_sweep(total, node_real(op->graph, 1), in, op->in_count);
    for (int i = 0; i < op->in_count; i++)
        contributions[i] = second[i];
}
