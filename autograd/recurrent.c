/* Recurrent cells and layers. A layer scans its cell as it stands, and leaves it to the compiler to
 * take the products with the inputs out of the loop. */
#include "autograd/layers.h"

#include <stdio.h>

enum { MOST_LAYERS = 1024 };

static const int gate_counts[] = {
    [REEL_LSTM] = 4, [REEL_GRU] = 3, [REEL_RNN_TANH] = 1, [REEL_RNN_RELU] = 1};

static reel_tensor *affine(reel_tensor *x, reel_tensor *weight, reel_tensor *bias)
{
    return bias ? reel_linear_bias(x, weight, bias) : reel_linear(x, weight);
}

static reel_tensor *gru_hidden(reel_tensor *from_input, reel_tensor *from_state, reel_tensor *last)
{
    reel_tensor *fresh[3], *kept[3];
    reel_chunk(from_input, -1, 3, fresh);
    reel_chunk(from_state, -1, 3, kept);
    reel_tensor *reset = reel_sigmoid(reel_add(fresh[0], kept[0]));
    reel_tensor *update = reel_sigmoid(reel_add(fresh[1], kept[1]));
    reel_tensor *candidate = reel_tanh(reel_add(fresh[2], reel_mul(reset, kept[2])));
    return reel_lerp(candidate, last, update);
}

static reel_recurrent lstm_state(reel_tensor *sum, reel_tensor *last_cell, reel_tensor *projection)
{
    reel_tensor *gates[4]; /* input, forget, cell, output */
    reel_chunk(sum, -1, 4, gates);
    reel_tensor *entering = reel_sigmoid(gates[0]);
    entering = reel_mul(entering, reel_tanh(gates[2]));
    reel_tensor *cell = reel_add(reel_mul(reel_sigmoid(gates[1]), last_cell), entering);
    reel_tensor *shown = reel_sigmoid(gates[3]);
    shown = reel_mul(shown, reel_tanh(cell));
    return (reel_recurrent){.hidden = projection ? reel_linear(shown, projection) : shown,
                            .cell = cell};
}

static bool check_cell(const call *op, const reel_cell *cell)
{
    return call_require(op, cell && cell->weight_ih && cell->weight_hh,
                        "a cell needs weight_ih and weight_hh") &&
           call_require(op, (unsigned)cell->kind < COUNT_OF(gate_counts),
                        "there is no kind of cell %d", (int)cell->kind) &&
           call_require(op, !cell->weight_hr || cell->kind == REEL_LSTM,
                        "only an LSTM has a projection") &&
           call_require(op,
                        tensor_rank(cell->weight_hh) == 2 &&
                            size_divides(size_of(gate_counts[cell->kind]),
                                         tensor_shape(cell->weight_hh)->sizes[0], NULL),
                        "weight_hh is %s, but it must be a matrix with rows for %d gates",
                        reel_describe(cell->weight_hh), gate_counts[cell->kind]);
}

reel_recurrent reel_cell_step(reel_tensor *x, const reel_cell *cell, reel_tensor *hidden,
                              reel_tensor *memory)
{
    call op = CALL("cell_step", x, hidden);
    if (!op.tape || !check_cell(&op, cell))
        return (reel_recurrent){0};
    reel_tensor *from_input = affine(x, cell->weight_ih, cell->bias_ih);
    reel_tensor *from_state = affine(hidden, cell->weight_hh, cell->bias_hh);
    reel_recurrent next = {0};
    if (cell->kind == REEL_GRU)
        next.hidden = gru_hidden(from_input, from_state, hidden);
    else if (cell->kind == REEL_LSTM)
        next = lstm_state(reel_add(from_input, from_state), memory, cell->weight_hr);
    else
        next.hidden =
            (cell->kind == REEL_RNN_TANH ? reel_tanh : reel_relu)(reel_add(from_input, from_state));
    next.output = next.hidden;
    return tape_ready(op.tape) ? next : (reel_recurrent){0};
}

/* One layer in one direction. */
typedef struct {
    const reel_cell *cell;
    reel_tensor *lengths; /* [batch, 1], or NULL */
} run;

/* Past its length a sequence keeps its state, so going back it starts at its own last step. */
static void advance(reel_scan_values *step, reel_tensor *index, void *user)
{
    const run *self = user;
    reel_tensor *x = step->inputs[0];
    reel_tensor *ended = self->lengths ? reel_ge(index, self->lengths) : NULL;
    const reel_recurrent next = reel_cell_step(ended ? reel_masked_fill(x, ended, 0) : x,
                                               self->cell, step->carries[0], step->carries[1]);
    reel_tensor *states[] = {next.hidden, next.cell};
    for (int i = 0; i < COUNT_OF(states) && step->carries[i]; i++)
        step->carries[i] = ended ? reel_where(ended, step->carries[i], states[i]) : states[i];
    step->outputs[0] = ended ? reel_masked_fill(next.hidden, ended, 0) : next.hidden;
}

static bool check_state(const call *op, const char *name, const reel_tensor *given,
                        reel_shape wanted)
{
    shape extents;
    if (!given || !call_shape(op, wanted, &extents) || shape_equal(tensor_shape(given), &extents))
        return tape_ready(op->tape);
    text spelled = {.memory = &op->tape->memory};
    shape_dump(&extents, &spelled);
    return call_require(op, false,
                        "the first %s is %s, but it must be %s: [layers * directions, batch, size]",
                        name, reel_describe(given), text_string(&spelled));
}

static reel_tensor *first_state(const call *op, const char *name, reel_tensor *given,
                                reel_shape all, int number)
{
    if (!check_state(op, name, given, all))
        return NULL;
    if (given)
        return reel_select(given, 0, number);
    return reel_zeros(op->tape, reel_dtype_of(op->operands[0]),
                      REEL_SHAPE(all.sizes[1], all.sizes[2]));
}

static reel_tensor *checked_lengths(const call *op, reel_tensor *lengths, const shape *time_first)
{
    const call given = CALL(op->name, op->operands[0], lengths);
    if (!call_require(&given,
                      !tensor_is_real(lengths) && reel_dtype_of(lengths) != REEL_BOOL &&
                          shape_equal(tensor_shape(lengths), &(shape){1, {time_first->sizes[1]}}),
                      "the lengths must be integers, one for each sequence"))
        return NULL;
    node *checked = node_check(
        tensor_read(reel_cast(lengths, REEL_I64)), size_add(time_first->sizes[0], size_of(1)),
        "a recurrent layer's lengths (which go from 0 to the number of steps)");
    return reel_unsqueeze(call_result(op, checked), 1);
}

static int count_directions(const reel_recurrent_options *options)
{
    return options->bidirectional ? 2 : 1;
}

static bool check_layers(const call *op, reel_tensor *x, reel_recurrent_options *options)
{
    options->layers = count_or(options->layers, 1);
    return call_real(op, x) &&
           call_require(op, tensor_rank(x) == 3, "x must be [%s, features]",
                        options->batch_first ? "batch, time" : "time, batch") &&
           call_in_range(op, "number of layers", options->layers, 1, MOST_LAYERS);
}

static reel_recurrent scan_layers(const call *op, reel_tensor *x, const reel_cell *cells,
                                  const reel_recurrent_options *options)
{
    const int directions = count_directions(options), runs = (int)options->layers * directions;
    x = options->batch_first ? reel_transpose(x, 0, 1) : x;
    reel_tensor **hiddens = NEW_ARRAY(&op->tape->memory, reel_tensor *, runs);
    reel_tensor **memories = NEW_ARRAY(&op->tape->memory, reel_tensor *, runs), *outputs[2];
    run each = {.lengths = x && options->lengths
                               ? checked_lengths(op, options->lengths, tensor_shape(x))
                               : NULL};
    for (int i = 0; i < runs && check_cell(op, each.cell = &cells[i]); i++) {
        reel_shape states = REEL_SHAPE(runs, reel_size(x, 1), reel_size(each.cell->weight_hh, 1));
        reel_scan_values values = {
            .carries = {first_state(op, "hidden state", options->hidden, states, i)},
            .inputs = {x}};
        states.sizes[2] =
            reel_size_div(op->tape, reel_size(each.cell->weight_hh, 0), gate_counts[REEL_LSTM]);
        if (each.cell->kind == REEL_LSTM)
            values.carries[1] = first_state(op, "cell state", options->cell, states, i);
        reel_scan(&values, advance, &each, &(reel_scan_options){.reverse = i % directions});
        hiddens[i] = values.carries[0];
        memories[i] = values.carries[1];
        outputs[i % directions] = values.outputs[0];
        if (i % directions == directions - 1)
            x = reel_dropout(reel_cat(outputs, directions, 2), i + 1 < runs ? options->dropout : 0);
    }
    if (!tape_ready(op->tape))
        return (reel_recurrent){0};
    reel_recurrent result = {.output =
                                 tensor_own(options->batch_first ? reel_transpose(x, 0, 1) : x)};
    result.hidden = reel_stack(hiddens, runs, 0);
    result.cell = cells->kind == REEL_LSTM ? reel_stack(memories, runs, 0) : NULL;
    return result;
}

reel_recurrent reel_cell_layers(reel_tensor *x, const reel_cell *cells,
                                const reel_recurrent_options *options)
{
    call op = CALL("cell_layers", x);
    reel_recurrent_options asked = OPTIONS(reel_recurrent_options, options);
    if (!op.tape || !check_layers(&op, x, &asked) || !check_cell(&op, cells))
        return (reel_recurrent){0};
    return scan_layers(&op, x, cells, &asked);
}

typedef struct {
    const call *op;
    const reel_recurrent_options *options;
    int64_t features;
    int run;
} declaring;

static reel_tensor *declare(const declaring *self, const char *stem, reel_shape sizes)
{
    const int directions = count_directions(self->options);
    char name[64];
    (void)snprintf(name, sizeof name, "%s_l%d%s", stem, self->run / directions,
                   self->run % directions ? "_reverse" : "");
    reel_tensor *weight =
        reel_param(self->op->tape, name, layer_dtype(self->op, self->options->dtype), sizes,
                   layer_fan_in(self->options->weight_init, (double)self->features));
    return layer_match(weight, self->op->operands[0]);
}

/* In the order in which PyTorch lists them. */
static reel_cell declare_cell(const declaring *self, reel_cell_kind kind)
{
    const reel_recurrent_options *options = self->options;
    const int64_t gates = gate_counts[kind] * self->features,
                  shown = count_or(options->projection, self->features);
    const int directions = count_directions(options);
    const int64_t inputs =
        self->run < directions ? reel_size(self->op->operands[0], 2) : directions * shown;
    reel_cell cell = {.kind = kind,
                      .weight_ih = declare(self, "weight_ih", REEL_SHAPE(gates, inputs))};
    cell.weight_hh = declare(self, "weight_hh", REEL_SHAPE(gates, shown));
    if (!options->no_bias) {
        cell.bias_ih = declare(self, "bias_ih", REEL_SHAPE(gates));
        cell.bias_hh = declare(self, "bias_hh", REEL_SHAPE(gates));
    }
    if (options->projection)
        cell.weight_hr = declare(self, "weight_hr", REEL_SHAPE(shown, self->features));
    return cell;
}

static reel_recurrent layer(reel_cell_kind kind, reel_tensor *x, const char *name, int64_t features,
                            reel_recurrent_options options)
{
    call op = layer_begin(kind == REEL_LSTM ? "lstm" : "gru", name, &x);
    reel_recurrent result = {0};
    if (op.tape && check_layers(&op, x, &options) &&
        call_in_range(&op, "number of features", features, 1, INT32_MAX) &&
        call_in_range(&op, "size of the projection", options.projection, 0,
                      kind == REEL_LSTM ? features : 0)) {
        const int runs = (int)options.layers * count_directions(&options);
        reel_cell *cells = NEW_ARRAY(&op.tape->memory, reel_cell, runs);
        for (int i = 0; cells && i < runs; i++)
            cells[i] = declare_cell(&(declaring){&op, &options, features, i}, kind);
        if (tape_ready(op.tape))
            result = scan_layers(&op, x, cells, &options);
    }
    return layer_end(&op, result.output) ? result : (reel_recurrent){0};
}

reel_recurrent reel_nn_lstm(reel_tensor *x, const char *name, int64_t features,
                            const reel_recurrent_options *options)
{
    return layer(REEL_LSTM, x, name, features, OPTIONS(reel_recurrent_options, options));
}

reel_recurrent reel_nn_gru(reel_tensor *x, const char *name, int64_t features,
                           const reel_recurrent_options *options)
{
    return layer(REEL_GRU, x, name, features, OPTIONS(reel_recurrent_options, options));
}
