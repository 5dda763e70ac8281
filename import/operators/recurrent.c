/* Recurrent layers, unrolled over a fixed length. Each row's detail is its kind of cell. */
#include "import/operator.h"

typedef struct {
    reel_tensor *hidden, *cell;
} memory;

/* In the order of PyTorch's parameters. Only the two weights are always there. */
typedef struct {
    reel_tensor *input_weight, *hidden_weight, *input_bias, *hidden_bias, *projection;
} cell_weights;

static reel_tensor *affine(reel_tensor *x, reel_tensor *weight, reel_tensor *bias)
{
    return bias ? reel_linear_bias(x, weight, bias) : reel_linear(x, weight);
}

/* `input` has been through its weight already. */
static memory advance(int kind, const cell_weights *weights, reel_tensor *input, memory last)
{
    reel_tensor *recurrent = affine(last.hidden, weights->hidden_weight, weights->hidden_bias);
    if (kind == CELL_GRU) {
        reel_tensor *fresh[3], *kept[3];
        reel_chunk(input, -1, 3, fresh);
        reel_chunk(recurrent, -1, 3, kept);
        reel_tensor *reset = reel_sigmoid(reel_add(fresh[0], kept[0]));
        reel_tensor *update = reel_sigmoid(reel_add(fresh[1], kept[1]));
        reel_tensor *candidate = reel_tanh(reel_add(fresh[2], reel_mul(reset, kept[2])));
        return (memory){.hidden = reel_lerp(candidate, last.hidden, update)};
    }
    reel_tensor *sum = reel_add(input, recurrent);
    if (kind != CELL_LSTM)
        return (memory){.hidden = kind == CELL_TANH ? reel_tanh(sum) : reel_relu(sum)};
    reel_tensor *gates[4];
    reel_chunk(sum, -1, 4, gates);
    reel_tensor *entering = reel_sigmoid(gates[0]);
    entering = reel_mul(entering, reel_tanh(gates[2]));
    reel_tensor *cell = reel_add(reel_mul(reel_sigmoid(gates[1]), last.cell), entering);
    reel_tensor *shown = reel_sigmoid(gates[3]);
    shown = reel_mul(shown, reel_tanh(cell));
    return (memory){weights->projection ? reel_linear(shown, weights->projection) : shown, cell};
}

static memory first_memory(aten_call *op)
{
    if (op->detail != CELL_LSTM)
        return (memory){.hidden = tensor_arg(op, "hx")};
    tensors both = tensors_at(op, 1);
    return (memory){both.items[0], both.items[both.count - 1]};
}

reel_tensor *aten_cell(aten_call *op)
{
    cell_weights weights = {tensor_arg(op, "w_ih"), tensor_arg(op, "w_hh"),
                            optional_arg(op, "b_ih"), optional_arg(op, "b_hh"), NULL};
    reel_tensor *input = affine(self_arg(op), weights.input_weight, weights.input_bias);
    memory next = advance(op->detail, &weights, input, first_memory(op));
    give(op, next.hidden);
    return give(op, next.cell);
}

static cell_weights weights_of(aten_call *op, tensors all, int run, int run_count)
{
    bool biased = bool_arg(op, "has_biases", true);
    int each = all.count / run_count;
    if (each < (biased ? 4 : 2))
        call_refuse(op, "it lacks some of its weights");
    reel_tensor **own = all.items + run * each;
    return (cell_weights){own[0], own[1], biased ? own[2] : NULL, biased ? own[3] : NULL,
                          each % 2 ? own[each - 1] : NULL};
}

/* One layer in one direction, over [time, batch, features]. */
static reel_tensor *run_over(aten_call *op, const cell_weights *weights, reel_tensor *x,
                             bool backward, memory *state)
{
    int64_t length = fixed_size(op, x, 0);
    reel_tensor *inputs = affine(x, weights->input_weight, weights->input_bias);
    tensors shown = {0};
    for (int64_t step = 0; step < length && state->hidden; step++) {
        reel_tensor *input = reel_select(inputs, 0, backward ? length - 1 - step : step);
        *state = advance(op->detail, weights, input, *state);
        LIST_PUSH(op->recorder->memory, shown, state->hidden);
    }
    reel_tensor *outputs = reel_stack(shown.items, shown.count, 0);
    return backward ? reel_flip(outputs, 0) : outputs;
}

reel_tensor *aten_recurrent(aten_call *op)
{
    bool batch_first = bool_arg(op, "batch_first", false);
    int directions = bool_arg(op, "bidirectional", false) ? 2 : 1;
    int run_count = (int)fixed_arg(op, "num_layers", 1) * directions;
    double dropout = real_arg(op, "dropout", 0);
    dropout = bool_arg(op, "train", false) ? dropout : 0;
    reel_tensor *x = batch_first ? reel_transpose(self_arg(op), 0, 1) : self_arg(op);
    memory first = first_memory(op);
    tensors all = tensors_at(op, 2);
    tensors hiddens = {0}, cells = {0};
    reel_tensor *outputs[2];
    for (int run = 0; run < run_count; run++) {
        cell_weights weights = weights_of(op, all, run, run_count);
        memory state = {reel_select(first.hidden, 0, run), reel_select(first.cell, 0, run)};
        int direction = run % directions;
        outputs[direction] = run_over(op, &weights, x, direction, &state);
        LIST_PUSH(op->recorder->memory, hiddens, state.hidden);
        LIST_PUSH(op->recorder->memory, cells, state.cell);
        if (direction == directions - 1)
            x = reel_dropout(reel_cat(outputs, directions, 2), run + 1 < run_count ? dropout : 0);
    }
    /* PyTorch 2.11 traces an LSTM's last states with an axis that they do not have when it runs. */
    if (result_type(op, 1) && result_type(op, 1)->shape.rank == 4)
        op->recorder->file_has_wrong_shapes = true;
    give(op, batch_first ? reel_transpose(x, 0, 1) : x);
    give(op, reel_stack(hiddens.items, hiddens.count, 0));
    return give(op, reel_stack(cells.items, cells.count, 0));
}
