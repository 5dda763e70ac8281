/* Mixtures of experts, written as a user would: sort, gather, two grouped products, and a scattered
 * sum. aot/rewrite_routing.c is what makes that fast. */
#include "autograd/layers.h"

/* The chosen experts as one vector of i32, which sorts faster than i64. */
static reel_tensor *flat_choices(const call *op, reel_tensor *experts, size count)
{
    reel_tensor *flat = reel_flatten(experts, 0, -1);
    node *checked = node_check(node_convert(tensor_read(flat), REEL_I64), count, op->name);
    return reel_cast(call_result(op, checked), REEL_I32);
}

static reel_tensor *count_choices(const call *op, reel_tensor *choices, int64_t experts)
{
    reel_tensor *each = reel_unsqueeze(reel_arange(op->tape, experts), 1);
    return reel_squeeze(reel_sum(reel_eq(reel_cast(each, REEL_I32), choices), 1), 1);
}

reel_routing reel_route(reel_tensor *logits, int64_t top, const reel_route_options *options)
{
    call op = CALL("route", logits);
    if (!call_real(&op, logits) ||
        !call_require(&op, tensor_rank(logits) > 0, "it takes no scalars"))
        return (reel_routing){0};
    const int64_t experts = reel_size(logits, -1);
    const size count = tensor_shape(logits)->sizes[tensor_rank(logits) - 1];
    if (!call_in_range(&op, "top", top, 1, size_least(count)))
        return (reel_routing){0};
    reel_routing made = {.probabilities = reel_softmax(tensor_widen(logits), -1)};
    const reel_sorted best = reel_topk(made.probabilities, -1, top);
    made.experts = best.indices;
    made.weights = OPTIONS(reel_route_options, options).unnormalized
                       ? best.values
                       : reel_div(best.values, reel_sum(best.values, -1));
    reel_tensor *choices = flat_choices(&op, made.experts, count);
    made.counts = tensor_own(count_choices(&op, choices, experts));
    reel_tensor *shares = reel_div(reel_cast_like(made.counts, made.probabilities),
                                   reel_int(op.tape, reel_size(choices, 0)));
    reel_tensor *means = reel_mean(reel_flatten(reel_unsqueeze(made.probabilities, 0), 0, -2), 0);
    made.balance = reel_mul(reel_sum_all(reel_mul(shares, means)), reel_int(op.tape, experts));
    return made.balance ? made : (reel_routing){0};
}

static bool experts_fit(const call *op, reel_tensor *x, reel_tensor *experts, reel_tensor *weights,
                        reel_tensor *gate_up, reel_tensor *down)
{
    if (!call_real(op, x) || !call_integer(op, experts) ||
        !call_require(op, tensor_rank(x) > 0 && tensor_rank(experts) == tensor_rank(x),
                      "x and the experts need the same number of axes, and one at least"))
        return false;
    const int last = tensor_rank(x) - 1;
    const size width = tensor_shape(x)->sizes[last];
    shape chosen = *tensor_shape(x);
    chosen.sizes[last] = tensor_shape(experts)->sizes[last];
    const size *stack = tensor_shape(down)->sizes;
    const shape first = {3, {stack[0], size_mul(stack[2], size_of(2)), width}};
    return call_require(op,
                        shape_equal(tensor_shape(experts), &chosen) &&
                            shape_equal(tensor_shape(weights), &chosen),
                        "the experts and the weights must be [..., top], with the tokens of x") &&
           call_require(op,
                        tensor_rank(down) == 3 && size_equal(stack[1], width) &&
                            shape_equal(tensor_shape(gate_up), &first),
                        "it needs [experts, 2 * hidden, width] and [experts, width, hidden]");
}

reel_tensor *reel_experts(reel_tensor *x, reel_tensor *experts, reel_tensor *weights,
                          reel_tensor *gate_up, reel_tensor *down)
{
    call op = CALL("experts", x, experts, weights, gate_up, down);
    if (!experts_fit(&op, x, experts, weights, gate_up, down))
        return NULL;
    reel_tensor *tokens = reel_flatten(reel_unsqueeze(x, 0), 0, -2);
    reel_tensor *choices = flat_choices(&op, experts, tensor_shape(down)->sizes[0]);
    reel_tensor *sizes = count_choices(&op, choices, reel_size(down, 0));
    reel_tensor *order = reel_sort(choices, 0, false).indices;
    reel_tensor *token = reel_floor_divide(order, reel_int(op.tape, reel_size(experts, -1)));

    reel_tensor *halves[2];
    reel_chunk(reel_grouped_matmul(reel_index_select(tokens, 0, token),
                                   reel_transpose(gate_up, 1, 2), sizes),
               1, 2, halves);
    /* Weighted before the second product, so that backward has no need of that product's result,
     * and reads the output's gradient where it lies. */
    reel_tensor *weight = reel_index_select(reel_flatten(weights, 0, -1), 0, order);
    reel_tensor *hidden =
        reel_mul(reel_mul(reel_silu(halves[0]), halves[1]), reel_unsqueeze(weight, 1));
    reel_tensor *rows =
        reel_grouped_matmul(reel_cast_like(hidden, halves[0]), reel_transpose(down, 1, 2), sizes);
    reel_tensor *zeros = reel_cast_like(reel_full_like(tokens, 0), rows);
    return tensor_own(reel_reshape(reel_index_add(zeros, 0, token, rows), reel_shape_of(x)));
}

static reel_tensor *declare_stack(const call *op, const char *name, reel_shape sizes,
                                  const reel_experts_options *options)
{
    reel_tensor *stack = reel_param(op->tape, name, layer_dtype(op, options->dtype), sizes,
                                    layer_fan_in(options->weight_init, (double)sizes.sizes[2]));
    return layer_match(stack, op->operands[0]);
}

reel_mixture reel_nn_experts(reel_tensor *x, const char *name, int64_t experts, int64_t top,
                             int64_t hidden, const reel_experts_options *options)
{
    const reel_experts_options asked = OPTIONS(reel_experts_options, options);
    call op = layer_begin("experts", name, &x);
    if (!call_in_range(&op, "hidden size", hidden, 1, INT32_MAX))
        return (reel_mixture){.output = layer_end(&op, NULL)};
    const reel_linear_options gate = {
        .no_bias = true, .weight_init = asked.weight_init, .dtype = asked.dtype};
    const reel_routing routing =
        reel_route(reel_nn_linear(x, "gate", experts, &gate), top, &asked.routing);
    const int64_t width = reel_size(x, -1);
    reel_tensor *gate_up =
        declare_stack(&op, "experts.gate_up_proj", REEL_SHAPE(experts, 2 * hidden, width), &asked);
    reel_tensor *down =
        declare_stack(&op, "experts.down_proj", REEL_SHAPE(experts, width, hidden), &asked);
    reel_tensor *y =
        layer_end(&op, reel_experts(x, routing.experts, routing.weights, gate_up, down));
    return y ? (reel_mixture){y, routing} : (reel_mixture){0};
}
