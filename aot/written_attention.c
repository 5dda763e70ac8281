/* Finds attention that was written out as a product, pointwise work, a softmax, perhaps dropout and
 * another product, and makes it the one op. The pointwise work becomes its scale, its mask and its
 * score callback. Where anything else needs the scores or the weights, they stay as they are. */
#include "aot/aot.h"
#include "core/attention.h"
#include "core/attention_callback.h"
#include "core/attention_mask.h"
#include "core/build.h"

#include <math.h>

enum { MOST_STEPS = 32, LEAST_LENGTH = 32, MOST_KEYS = 1 << 24 };

/* How many live nodes and outputs read each node, or NULL once the pattern is known to hold. */
typedef const int *use_counts;

typedef struct {
    use_counts uses;
    const bool *learned; /* by id: some gradient passes through it */
    const bool *watched; /* and one is asked for by it, or by a value that a callback may bypass */
    bool deterministic;
} tape_facts;

typedef struct {
    shape scores; /* [batch, heads, queries, keys] */
    node *product;
    node *steps[MOST_STEPS]; /* from the softmax's input down, each an input of the one before */
    int step_count;
    node *draw; /* of the dropout, or NULL */
    double dropout;
} written;

static bool has_readers(use_counts uses, const node *value, int count)
{
    return !uses || uses[value->id] == count;
}

static bool only_moves(const node *op)
{
    return op->op == OP_RESHAPE || (op->op == OP_CAST && dtype_is_real(op->in[0]->dtype)) ||
           (op->op == OP_EXPAND && shape_equal(op->shape, op->in[0]->shape));
}

/* Nothing here may round to less than 16 bits, or to integers. */
static bool is_wide_enough(const node *value)
{
    return value->dtype == REEL_F32 || dtype_is_half(value->dtype);
}

static node *before_moves(node *value, use_counts uses)
{
    while (only_moves(value) && is_wide_enough(value) && has_readers(uses, value, 1))
        value = value->in[0];
    return value;
}

/* NaN if it is none. */
static double constant_in(node *value)
{
    value = before_moves(value, NULL);
    return value->op == OP_CONSTANT
               ? scalar_cast(value->is.constant.value, value->dtype, REEL_F64).real
               : NAN;
}

/* The input of reel_dropout, if that made `value`. Its factor may have been rounded to 16 bits. */
static node *before_dropout(node *value, use_counts uses, written *found)
{
    if (value->op != OP_WHERE || value->in[0]->op != OP_LESS || constant_in(value->in[1]) != 0)
        return value;
    node *draw = value->in[0]->in[0], *scaled = before_moves(value->in[2], uses);
    const double dropout = constant_in(value->in[0]->in[1]);
    if (draw->op != OP_RANDOM || !shape_equal(draw->shape, value->shape) || !(dropout > 0) ||
        scaled->op != OP_MUL || !shape_equal(scaled->in[0]->shape, value->shape) ||
        !(fabs(constant_in(scaled->in[1]) * (1 - dropout) - 1) <= 0x1p-8) ||
        !has_readers(uses, value, 1) || !has_readers(uses, scaled, 1))
        return value;
    found->draw = draw;
    found->dropout = dropout;
    return before_moves(scaled->in[0], uses);
}

static bool is_binary(const node *op, op_kind kind, const node *first, const node *second)
{
    return op->op == kind && op->in[0] == first && op->in[1] == second;
}

static bool reduces_rows(const node *op, op_kind kind)
{
    return op->op == kind && op->is.axes == 1U << (op->shape->rank - 1);
}

static bool is_softmax_gradient(const node *gradient, const node *weights, const node *upstream)
{
    if (gradient->op != OP_MUL || gradient->in[0] != weights || gradient->in[1]->op != OP_SUB)
        return false;
    const node *mean = gradient->in[1]->in[1];
    return gradient->in[1]->in[0] == upstream && reduces_rows(mean, OP_SUM) &&
           is_binary(mean->in[0], OP_MUL, upstream, weights);
}

/* The input of reel_softmax along the last axis, if that made `value`; or NULL. */
static node *before_softmax(const node *value, use_counts uses)
{
    if (value->op != OP_CUSTOM_GRAD || value->in_count != 4 || !has_readers(uses, value, 1))
        return NULL;
    const node *weights = value->in[0], *shifted = value->in[2];
    if (weights->op != OP_DIV || shifted->op != OP_SUB || shifted->in[1]->op != OP_DETACH ||
        !is_softmax_gradient(value->in[3], weights, value->in[1]))
        return NULL;
    const node *powers = weights->in[0], *total = weights->in[1], *peak = shifted->in[1]->in[0];
    node *logits = shifted->in[0];
    return powers->op == OP_EXP && powers->in[0] == shifted && reduces_rows(total, OP_SUM) &&
                   total->in[0] == powers && reduces_rows(peak, OP_MAX) && peak->in[0] == logits
               ? logits
               : NULL;
}

static bool has_rows_of(const node *value, const shape *scores)
{
    const int rank = value->shape->rank;
    return rank >= 3 && size_equal(shape_elements(value->shape), shape_elements(scores)) &&
           size_equal(value->shape->sizes[rank - 2], scores->sizes[scores->rank - 2]) &&
           size_equal(value->shape->sizes[rank - 1], scores->sizes[scores->rank - 1]);
}

/* Follows pointwise ops down to a product. The softmax itself reads its input twice. */
static bool find_product(node *value, use_counts uses, written *found)
{
    if (!has_rows_of(value, &found->scores) || !is_wide_enough(value) ||
        !has_readers(uses, value, found->step_count ? 1 : 2))
        return false;
    if (is_lone_matmul(value)) {
        found->product = value;
        return true;
    }
    if (found->step_count == MOST_STEPS || value->op == OP_BITCAST ||
        !(only_moves(value) || node_class(value) == CLASS_POINTWISE))
        return false;
    found->steps[found->step_count++] = value;
    for (int i = 0; i < value->in_count; i++)
        if (find_product(value->in[i], uses, found))
            return true;
    found->step_count--;
    return false;
}

/* The fused op gains where a query has more scores than elements. */
static bool suits_the_op(const written *found, const node *values)
{
    const node *queries = found->product->in[0];
    const int64_t keys = size_most(found->scores.sizes[3]);
    const size widths[] = {queries->shape->sizes[queries->shape->rank - 1],
                           values->shape->sizes[values->shape->rank - 1]};
    for (int i = 0; i < COUNT_OF(widths); i++)
        if (!size_is_constant(widths[i]) || widths[i].constant == 0 || widths[i].constant % 8 ||
            widths[i].constant > MAX_HEAD_SIZE || widths[i].constant >= keys)
            return false;
    return dtype_is_half(values->dtype) && queries->dtype == values->dtype &&
           size_most(found->scores.sizes[LENGTH]) >= LEAST_LENGTH && keys >= LEAST_LENGTH &&
           keys <= MOST_KEYS && size_most(shape_elements(&found->scores)) <= UINT32_MAX;
}

static bool recognise(node *weights, const node *values, use_counts uses, written *found)
{
    *found = (written){0};
    node *logits = before_softmax(before_dropout(before_moves(weights, uses), uses, found), uses);
    if (!logits || !has_rows_of(logits, weights->shape))
        return false;
    const shape *all = logits->shape;
    const int rank = all->rank;
    found->scores = (shape){4,
                            {shape_product(all, 0, rank - 3), all->sizes[rank - 3],
                             all->sizes[rank - 2], all->sizes[rank - 1]}};
    return find_product(logits, uses, found) && suits_the_op(found, values);
}

static bool is_written_attention(const node *op, const void *user)
{
    const tape_facts *facts = user;
    written found;
    return is_lone_matmul(op) && op->dtype == op->in[1]->dtype &&
           recognise(op->in[0], op->in[1], facts->uses, &found);
}

static node *step_below(const written *found, int step)
{
    return step + 1 < found->step_count ? found->steps[step + 1] : found->product;
}

/* Takes the constant factors that come first. `*left` becomes the number of the other steps. */
static double take_scale(const written *found, int *left)
{
    double scale = 1;
    for (*left = found->step_count; *left > 0; --*left) {
        const node *op = found->steps[*left - 1], *below = step_below(found, *left - 1);
        double factor = only_moves(op) ? 1 : NAN;
        if (op->op == OP_MUL)
            factor = constant_in(op->in[op->in[0] == below]);
        else if (op->op == OP_DIV)
            factor = 1 / constant_in(op->in[1]);
        if (!isfinite(factor))
            break;
        scale *= factor;
    }
    return scale;
}

/* The first `count` steps again, in f32 and for the one score at this position. */
static node *score_after(const written *found, int count, node *score, node *const *position)
{
    for (int step = count - 1; step >= 0; step--) {
        const node *op = found->steps[step];
        node *inputs[3] = {score};
        for (int i = 0; !only_moves(op) && i < op->in_count; i++) {
            inputs[i] = score;
            if (op->in[i] == step_below(found, step))
                continue;
            node *all = node_reshape(node_expand(op->in[i], op->shape), &found->scores);
            inputs[i] = mask_element(dtype_is_real(all->dtype) ? node_convert(all, REEL_F32) : all,
                                     position);
        }
        if (!only_moves(op))
            score = node_make(score->graph,
                              (node){.op = op->op, .in = inputs, .in_count = op->in_count});
    }
    return score;
}

static void make_rules(const written *found, attention_attributes *is, capture_list *captures)
{
    graph *into = found->product->graph;
    const int first = into->nodes.count;
    node *position[4];
    for (int axis = 0; axis < COUNT_OF(position); axis++)
        position[axis] = node_argument(into, ARGUMENT_BATCH + axis, REEL_I64, &no_axes);
    node *score = node_argument(into, ARGUMENT_SCORE, REEL_F32, &no_axes);
    int left;
    is->scale = take_scale(found, &left);
    const mask_terms terms = mask_take_apart(score_after(found, left, score, position), position);
    is->causal = terms.causal;
    is->score = terms.bias == score ? NULL : callback_lift(terms.bias, first, captures);
    is->visible = callback_lift(terms.visible, first, captures);
}

static node *with_heads(node *x, const shape *scores)
{
    const int rank = x->shape->rank;
    const shape heads = {4,
                         {scores->sizes[BATCH], scores->sizes[HEAD], x->shape->sizes[rank - 2],
                          x->shape->sizes[rank - 1]}};
    return shape_equal(x->shape, &heads) ? x : node_reshape(x, &heads);
}

static bool has_operand_among(const node *op, const bool *marked)
{
    written found;
    recognise(op->in[0], op->in[1], NULL, &found);
    for (int step = 0; step < found.step_count; step++) {
        const node *each = found.steps[step];
        for (int i = 0; i < each->in_count; i++)
            if (each->in[i] != step_below(&found, step) && marked[each->in[i]->id])
                return true;
    }
    return false;
}

/* The kernels read a tensor again in backward, and sum its gradient atomically. That loses if it
 * has an element for every score, or so few that a head's scores contend for them. */
static bool may_capture(const written *found, const node *tensor, bool learns)
{
    const int64_t of_head = size_most(shape_product(&found->scores, LENGTH, 4));
    return !dtype_is_real(tensor->dtype) ||
           (node_elements(tensor) < node_elements(found->product) &&
            (!learns || node_elements(tensor) >= of_head));
}

static node *fuse(const node *op, node *const *given, const void *user)
{
    const tape_facts *facts = user;
    graph *into = given[0]->graph;
    const bool learns = has_operand_among(op, facts->learned);
    written found;
    /* Exact sums are slower than the written-out form. */
    if ((learns && facts->deterministic) || has_operand_among(op, facts->watched) ||
        !recognise(given[0], given[1], NULL, &found))
        return graph_copy(into, op, given);
    attention_attributes is = {.dropout = found.dropout, .draws_each = found.draw != NULL};
    capture_list captures = {0};
    make_rules(&found, &is, &captures);
    node **inputs = NEW_ARRAY(into->memory, node *, ATTENTION_CAPTURES + captures.count);
    for (int i = 0; i < captures.count; i++) {
        node *read = captures.items[i];
        if (!may_capture(&found, read, learns))
            return graph_copy(into, op, given);
        inputs[ATTENTION_CAPTURES + i] =
            node_reshape(read, &(shape){1, {shape_elements(read->shape)}});
    }
    inputs[Q] = with_heads(found.product->in[0], &found.scores);
    inputs[K] = node_transpose(with_heads(found.product->in[1], &found.scores), LENGTH, FEATURE);
    inputs[V] = with_heads(given[1], &found.scores);
    inputs[RANDOM_KEY] = found.draw ? found.draw->in[0] : node_full(into, REEL_I64, &no_axes, 0);
    is.stream = found.draw ? found.draw->is.stream : 0;
    node *fused = node_attention(inputs, ATTENTION_CAPTURES + captures.count, &is);
    return node_reshape(node_result_of(fused, 0), op->shape);
}

static const bool *learned_nodes(const graph *tape)
{
    bool *learned = NEW_ARRAY(tape->memory, bool, tape->nodes.count);
    FOR_EACH (at, tape->nodes)
        if ((*at)->op == OP_GRAD)
            learned[(*at)->in[2]->id] = true;
    FOR_EACH (at, tape->nodes)
        for (int i = 0; dtype_is_real((*at)->dtype) && i < (*at)->in_count; i++)
            learned[(*at)->id] |= (*at)->op != OP_DETACH && learned[(*at)->in[i]->id];
    return learned;
}

static const bool *watched_nodes(const graph *tape)
{
    bool *watched = NEW_ARRAY(tape->memory, bool, tape->nodes.count);
    FOR_EACH (at, tape->nodes)
        if ((*at)->op == OP_GRAD && node_class((*at)->in[2]) != CLASS_SOURCE)
            watched[(*at)->in[2]->id] = true;
    FOR_EACH (at, tape->nodes) {
        const op_class class = node_class(*at);
        for (int i = 0; (class == CLASS_POINTWISE || class == CLASS_VIEW) && i < (*at)->in_count;
             i++)
            watched[(*at)->id] |= watched[(*at)->in[i]->id];
    }
    return watched;
}

const graph *aot_fuse_attention(const graph *tape, bool deterministic)
{
    const int *uses = graph_count_uses(tape, graph_live_nodes(tape));
    return graph_expand(
        tape, is_written_attention, fuse,
        &(tape_facts){uses, learned_nodes(tape), watched_nodes(tape), deterministic});
}
