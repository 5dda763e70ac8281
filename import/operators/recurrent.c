/* Recurrent cells and layers. Each row's detail is its kind of cell. */
#include "import/operator.h"

static reel_recurrent first_state(aten_call *op)
{
    if (op->detail != REEL_LSTM)
        return (reel_recurrent){.hidden = tensor_arg(op, "hx")};
    tensors both = tensors_at(op, 1);
    return (reel_recurrent){.hidden = both.items[0], .cell = both.items[both.count - 1]};
}

reel_tensor *aten_cell(aten_call *op)
{
    const reel_cell cell = {.kind = op->detail,
                            .weight_ih = tensor_arg(op, "w_ih"),
                            .weight_hh = tensor_arg(op, "w_hh"),
                            .bias_ih = optional_arg(op, "b_ih"),
                            .bias_hh = optional_arg(op, "b_hh")};
    const reel_recurrent last = first_state(op);
    const reel_recurrent next = reel_cell_step(self_arg(op), &cell, last.hidden, last.cell);
    give(op, next.hidden);
    return give(op, next.cell);
}

/* One for each layer and direction, from PyTorch's flat list of their weights. */
static const reel_cell *cells_of(aten_call *op, int64_t count)
{
    const tensors all = tensors_at(op, 2);
    const bool biased = bool_arg(op, "has_biases", true);
    const int64_t each = count > 0 ? all.count / count : 0;
    if (each < (biased ? 4 : 2))
        call_refuse(op, "it lacks some of its weights");
    reel_cell *cells = NEW_ARRAY(op->recorder->memory, reel_cell, count);
    for (int64_t i = 0; i < count; i++) {
        reel_tensor **own = all.items + (i * each);
        cells[i] = (reel_cell){.kind = op->detail,
                               .weight_ih = own[0],
                               .weight_hh = own[1],
                               .bias_ih = biased ? own[2] : NULL,
                               .bias_hh = biased ? own[3] : NULL,
                               .weight_hr = each % 2 ? own[each - 1] : NULL};
    }
    return cells;
}

reel_tensor *aten_recurrent(aten_call *op)
{
    const reel_recurrent first = first_state(op);
    const double dropout = real_arg(op, "dropout", 0);
    const reel_recurrent_options options = {.layers = (int)fixed_arg(op, "num_layers", 1),
                                            .bidirectional = bool_arg(op, "bidirectional", false),
                                            .batch_first = bool_arg(op, "batch_first", false),
                                            .dropout = bool_arg(op, "train", false) ? dropout : 0,
                                            .hidden = first.hidden,
                                            .cell = first.cell};
    const reel_cell *cells = cells_of(op, options.layers * (options.bidirectional ? 2 : 1));
    const reel_recurrent result = reel_cell_layers(self_arg(op), cells, &options);
    /* PyTorch 2.11 traces an LSTM's last states with an axis that they do not have when it runs. */
    if (result_type(op, 1) && result_type(op, 1)->shape.rank == 4)
        op->recorder->file_has_wrong_shapes = true;
    give(op, result.output);
    give(op, result.hidden);
    return give(op, result.cell);
}
