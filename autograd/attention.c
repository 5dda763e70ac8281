/* Attention, and what prepares its operands: heads and rotary positions. */
#include "autograd/record.h"
#include "core/attention_callback.h"
#include "core/attention_mask.h"

#include <math.h>

static reel_tensor *argument(const call *op, int number, reel_dtype dtype)
{
    return call_result(op, node_argument(op->tape->graph, number, dtype, &(shape){0}));
}

/* `dtype` is the score's, or bool for the callback that says what is visible. */
static node *checked_result(const call *op, reel_tensor *result, reel_dtype dtype)
{
    bool score = dtype != REEL_BOOL;
    const char *which = score ? "score" : "visible";
    if (!call_require(op, reel_tape_of(result) == op->tape,
                      "the `%s` callback gave no tensor of this tape", which))
        return NULL;
    if (!tensor_has_one_element(result) || (reel_dtype_of(result) == REEL_BOOL) == score) {
        call_fail(op, "the `%s` callback must give one %s, but its %s gives %s", which,
                  score ? "number" : "bool", op_table[result->latest->value->op].name,
                  reel_describe(result));
        return NULL;
    }
    return node_convert(tensor_read(result), dtype);
}

static mask_terms read_mask(const call *op, reel_tensor *mask, const reel_position *at)
{
    call with_mask = CALL(op->name, op->operands[0], op->operands[1], mask);
    shape scores = *tensor_shape(op->operands[0]);
    scores.sizes[3] = tensor_shape(op->operands[1])->sizes[2];
    if (!call_require(&with_mask, tensor_is_real(mask) || reel_dtype_of(mask) == REEL_BOOL,
                      "the mask must be bool, or real to be added to the scores") ||
        !call_require(&with_mask, tensor_rank(op->operands[1]) == 4, "k must have four axes") ||
        !call_fits(&with_mask, mask, &scores))
        return (mask_terms){0};
    node *position[] = {tensor_read(at->batch), tensor_read(at->head), tensor_read(at->query),
                        tensor_read(at->key)};
    node *values = tensor_read(mask);
    return values ? mask_at(values, position, &op->tape->inlined_in_masks) : (mask_terms){0};
}

/* Records the callbacks and the mask, on scores of `dtype`, as the attention's two graphs. */
static void record_rules(const call *op, const reel_attention_options *options, reel_dtype dtype,
                         attention_attributes *is, capture_list *captures)
{
    int first = op->tape->graph->nodes.count;
    reel_position at;
    at.batch = argument(op, ARGUMENT_BATCH, REEL_I64);
    at.head = argument(op, ARGUMENT_HEAD, REEL_I64);
    at.query = argument(op, ARGUMENT_QUERY, REEL_I64);
    at.key = argument(op, ARGUMENT_KEY, REEL_I64);
    reel_tensor *given = argument(op, ARGUMENT_SCORE, dtype);
    mask_terms mask = options->mask ? read_mask(op, options->mask, &at) : (mask_terms){0};
    node *score = tensor_read(given);
    node *visible = mask.visible;
    op->tape->in_callback = true;
    if (options->score && tape_ready(op->tape))
        score = checked_result(op, options->score(given, &at, options->user), dtype);
    if (options->visible && tape_ready(op->tape)) {
        node *asked = checked_result(op, options->visible(&at, options->user), REEL_BOOL);
        visible = visible ? node_binary(OP_AND, visible, asked) : asked;
    }
    op->tape->in_callback = false;
    if (mask.bias)
        score = node_binary(OP_ADD, score, node_convert(mask.bias, dtype));
    is->causal |= mask.causal;
    is->score = options->score || mask.bias ? callback_lift(score, first, captures) : NULL;
    is->visible = callback_lift(visible, first, captures);
}

/* The callbacks are typed already, so mixed precision must not change what they read. */
static node *flat_capture(node *x)
{
    return node_reshape(node_cast(x, x->dtype), &(shape){1, {shape_elements(x->shape)}});
}

static bool read_options(const call *op, const reel_attention_options *options,
                         attention_attributes *is)
{
    const reel_tensor *q = op->operands[0];
    double dropout = option_or(options->dropout, 0);
    if (!call_require(op, !op->tape->in_callback, "it cannot go into an attention kernel") ||
        !call_require(op, tensor_rank(q) == 4,
                      "q, k and v must be [batch, heads, length, head size]") ||
        !call_require(op, size_is_constant(tensor_shape(q)->sizes[3]),
                      "the head size cannot depend on a dim") ||
        !call_require(op, dropout >= 0 && dropout <= 1, "the dropout %g is not between 0 and 1",
                      dropout) ||
        !call_require(op, (unsigned)options->backend <= REEL_ATTENTION_CUDNN,
                      "there is no backend %d", options->backend) ||
        !call_require(op, isfinite(options->scale), "the scale is %g", options->scale))
        return false;
    *is = (attention_attributes){
        .scale = option_or(options->scale, 1 / sqrt(fmax(1, (double)reel_size(q, 3)))),
        .dropout = op->tape->training ? dropout : 0,
        .causal = options->causal,
        .asks_generated = options->backend == REEL_ATTENTION_GENERATED,
        .asks_cudnn = options->backend == REEL_ATTENTION_CUDNN,
    };
    return true;
}

reel_tensor *reel_attention(reel_tensor *q, reel_tensor *k, reel_tensor *v,
                            const reel_attention_options *options)
{
    call op = CALL("attention", q, k, v);
    reel_attention_options chosen = OPTIONS(reel_attention_options, options);
    attention_attributes is;
    if (!op.tape || !call_real(&op, q) || !read_options(&op, &chosen, &is))
        return NULL;
    reel_dtype dtype =
        dtype_promote(reel_dtype_of(q), dtype_promote(reel_dtype_of(k), reel_dtype_of(v)));
    capture_list captures = {0};
    if (chosen.score || chosen.visible || chosen.mask)
        record_rules(&op, &chosen, dtype_computed(dtype), &is, &captures);

    int count = ATTENTION_CAPTURES + captures.count;
    node **inputs = NEW_ARRAY(&op.tape->memory, node *, count);
    if (!tape_ready(op.tape))
        return NULL;
    for (int i = 0; i < op.count; i++)
        inputs[i] = tensor_read(op.operands[i]);
    inputs[op.count] =
        is.dropout > 0 ? tape_random_key(&op) : node_full(op.tape->graph, REEL_I64, &(shape){0}, 0);
    is.stream = is.dropout > 0 ? op.tape->random_streams++ : 0;
    for (int i = 0; i < captures.count; i++)
        inputs[ATTENTION_CAPTURES + i] = flat_capture(captures.items[i]);
    return call_result(&op, node_result_of(node_attention(inputs, count, &is), 0));
}

reel_tensor *reel_split_heads(reel_tensor *x, int64_t heads)
{
    call op = CALL("split_heads", x);
    size count;
    if (!call_require(&op, tensor_rank(x) == 3, "it needs [batch, length, width]") ||
        !call_size(&op, heads, &count) ||
        !call_require(&op,
                      size_most(count) > 0 && size_divides(count, tensor_shape(x)->sizes[2], NULL),
                      "the width does not divide into %lld heads", (long long)size_most(count)))
        return NULL;
    return reel_transpose(reel_unflatten(x, 2, REEL_SHAPE(heads, -1)), 1, 2);
}

reel_tensor *reel_merge_heads(reel_tensor *x)
{
    call op = CALL("merge_heads", x);
    if (!call_require(&op, tensor_rank(x) == 4, "it needs [batch, heads, length, head size]"))
        return NULL;
    return reel_flatten(reel_transpose(x, 1, 2), 2, 3);
}

/* With each pair along an axis of its own, a rotation is x cos + flip(x) (-sin, sin): pointwise
 * over views in both directions, where two halves and a cat would not fuse as well. */
reel_tensor *reel_rotary(reel_tensor *x, reel_tensor *positions, const reel_rotary_options *options)
{
    call op = CALL("rotary", x, positions);
    reel_rotary_options chosen = OPTIONS(reel_rotary_options, options);
    double base = option_or(chosen.base, 10000);
    if (!call_real(&op, x) || !call_require(&op, base > 0, "the base %g is not positive", base))
        return NULL;
    shape rows = *tensor_shape(x);
    size width = rows.rank > 0 ? rows.sizes[--rows.rank] : size_of(1);
    if (!call_require(&op, size_is_constant(width) && width.constant % 2 == 0,
                      "the last axis must have a fixed, even size") ||
        !call_fits(&op, positions, &rows))
        return NULL;
    int64_t half = width.constant / 2;
    int pair_axis = chosen.interleaved ? -1 : -2;
    reel_tensor *wide = tensor_widen(x);
    reel_tensor *pairs =
        reel_unflatten(wide, -1, chosen.interleaved ? REEL_SHAPE(half, 2) : REEL_SHAPE(2, half));

    reel_tensor *exponents =
        reel_div_scalar(reel_cast_like(reel_arange(op.tape, half), wide), -(double)half);
    reel_tensor *frequencies = reel_pow(reel_scalar(op.tape, base), exponents);
    reel_tensor *angles = reel_unsqueeze(
        reel_mul(reel_unsqueeze(reel_cast_like(positions, wide), -1), frequencies), pair_axis);
    reel_tensor *signs = reel_sub_scalar(
        reel_mul_scalar(reel_cast_like(tensor_positions(pairs, pair_axis), wide), 2), 1);
    reel_tensor *straight = reel_mul(pairs, reel_cos(angles));
    reel_tensor *across = reel_mul(reel_flip(pairs, pair_axis), reel_mul(signs, reel_sin(angles)));
    return tensor_narrow(reel_flatten(reel_add(straight, across), -2, -1), x);
}
