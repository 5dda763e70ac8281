"""The layers of training.py as cases, for the sweeps. All their parameters are 0.5."""

import itertools
from dataclasses import replace

import torch
from binding import DTYPES
from compare import Case
from op_cases import normal
from training import layers

NAMES = (f"layer{number}" for number in itertools.count())


def layer_case(r, layer, module, x):
    def ours(x):
        name = next(NAMES)
        dtype = torch.promote_types(DTYPES[r.dtype_of(x)], torch.float32)
        for key, value in module.named_parameters():
            r.param(r.tape_of(x), f"{name}.{key}", dtype, tuple(value.shape), r.init_constant(0.5))
        return layer(x, name)

    def theirs(x):
        dtype = torch.promote_types(x.dtype, torch.float32)
        state = {
            key: torch.full(value.shape, 0.5).to(
                dtype if value.is_floating_point() else value.dtype
            )
            for key, value in module.state_dict().items()
        }
        return torch.func.functional_call(module, state, x)

    return Case(str(module), ours, theirs, (x,))


def recurrent_case(r, layer, module):
    module.register_forward_hook(lambda _module, _x, results: results[0])
    case = layer_case(r, lambda x, name: layer(x, name, 2).output, module, normal(3, 2, 2))
    return replace(case, autocast=False, order=1)


def layer_cases(r):
    return [layer_case(r, *layer) for layer in layers(r) if layer[-1].is_floating_point()] + [
        recurrent_case(r, r.nn_lstm, torch.nn.LSTM(2, 2)),
        recurrent_case(r, r.nn_gru, torch.nn.GRU(2, 2)),
    ]
