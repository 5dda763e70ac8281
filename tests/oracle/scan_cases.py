"""Scans against loops in PyTorch, and the recurrent layers against torch.nn's."""

import ctypes as c
import itertools
from dataclasses import replace

import torch
from binding import Session
from compare import TOLERANCES, Case, difference, weights_like
from op_cases import normal
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

LSTM, RNN_TANH = 0, 2


def our_scan(r, body, carry, x, **options):
    """The last carry beside the outputs' sum. `body` gives the next carry and an output."""
    values = r.structs["reel_scan_values"]()
    values.carries[0], values.inputs[0] = carry, x

    def step(pointer, index, _):
        own = pointer.contents
        own.carries[0], own.outputs[0] = body(own.carries[0], own.inputs[0])

    kind = c.CFUNCTYPE(None, c.POINTER(type(values)), c.c_void_p, c.c_void_p)
    r.scan(values, kind(step), None, **options)
    return r.add(values.outputs[0], r.unsqueeze(values.carries[0], options.get("axis", 0)))


def their_scan(body, carry, x, axis=0, reverse=False):
    outputs = []
    for given in x.unbind(axis)[:: -1 if reverse else 1]:
        carry, output = body(carry, given)
        outputs.append(output)
    return torch.stack(outputs[:: -1 if reverse else 1], axis) + carry.unsqueeze(axis)


def body_cases(r):
    def ours(x, carry, weight, **options):
        def body(h, given):
            h = r.tanh(r.add(r.linear(h, weight), r.linear(r.sigmoid(given), weight)))
            return h, r.mul(r.softmax(h, -1), given)

        return our_scan(r, body, carry, x, **options)

    def theirs(x, carry, weight, **options):
        def body(h, given):
            h = (h @ weight.T + given.sigmoid() @ weight.T).tanh()
            return h, h.softmax(-1) * given

        return their_scan(body, carry, x, **options)

    for options in [{}, {"axis": 1, "reverse": True}]:
        yield Case(
            f"scan with products {options}",
            lambda *xs, options=options: ours(*xs, **options),
            lambda *xs, options=options: theirs(*xs, **options),
            (normal(3, 3, 4), normal(3, 4), normal(4, 4) / 2),
            run_time_axes=(options.get("axis", 0),),
        )
    yield Case(
        "scan of a pointwise body",
        lambda x, h, a: our_scan(r, lambda h, x: (r.add(r.mul(h, r.sin(a)), x), h), h, x),
        lambda x, h, a: their_scan(lambda h, x: (h * a.sin() + x, h), h, x),
        (normal(5, 2, 3), normal(2, 3), normal(3)),
        run_time_axes=(0,),
    )


def cell_cases(r):
    def cell(kind, weights):
        return r.structs["reel_cell"](kind, *weights)

    yield Case(
        "cell_step of an LSTM",
        lambda x, h, memory, *weights: r.cell_step(x, cell(LSTM, weights), h, memory).hidden,
        lambda x, h, memory, *weights: torch.lstm_cell(x, (h, memory), *weights)[0],
        (normal(2, 4), normal(2, 3), normal(2, 3), normal(12, 4), normal(12, 3)),
    )
    yield Case(
        "cell_layers of a plain RNN",
        lambda x, h, *weights: r.cell_layers(x, cell(RNN_TANH, weights), hidden=h).output,
        lambda x, h, *weights: torch.rnn_tanh(x, h, weights, False, 1, 0, True, False, False)[0],
        (normal(3, 2, 4), normal(1, 2, 3), normal(3, 4) / 2, normal(3, 3) / 2),
    )


def scan_cases(r):
    """A carry keeps its dtype under mixed precision, which a loop's variable does not."""
    return [replace(case, autocast=False) for case in [*body_cases(r), *cell_cases(r)]]


def their_results(module, x, first, lengths):
    if lengths is not None:
        steps = x.shape[module.batch_first]
        x = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=False)
    output, last = module(x, tuple(first) if len(first) > 1 else first[0])
    if lengths is not None:
        output, _ = pad_packed_sequence(output, module.batch_first, total_length=steps)
    return [output, *(last if len(first) > 1 else [last])]


def check_recurrent_layer(r, device, mode, module, lengths):
    """Results and all gradients, with the weights handed over under PyTorch's names."""
    is_lstm, runs = isinstance(module, nn.LSTM), module.num_layers * (1 + module.bidirectional)
    x = normal(3, 5, 4) if module.batch_first else normal(5, 3, 4)
    sizes = [module.proj_size or module.hidden_size, module.hidden_size][: 1 + is_lstm]
    given = [each.clone().requires_grad_() for each in [x, *(normal(runs, 3, n) for n in sizes)]]
    expected = their_results(module, given[0], given[1:], lengths)
    upstreams = [weights_like(y, i) for i, y in enumerate(expected)]
    total = sum((y * upstream).sum() for y, upstream in zip(expected, upstreams, strict=True))
    expected += torch.autograd.grad(total, [*given, *module.parameters()])
    with Session(r, device) as session:
        ours = [session.input(each) for each in given]
        made = (r.nn_lstm if is_lstm else r.nn_gru)(
            ours[0],
            "rnn",
            module.hidden_size,
            layers=module.num_layers,
            bidirectional=module.bidirectional,
            batch_first=module.batch_first,
            no_bias=not module.bias,
            projection=module.proj_size,
            lengths=None if lengths is None else session.input(lengths),
            **dict(zip(["hidden", "cell"], ours[1:], strict=False)),
        )
        results = [made.output, made.hidden, made.cell][: len(upstreams)]
        loss = r.scalar(session.tape, 0)
        for y, upstream in zip(results, upstreams, strict=True):
            loss = r.add(r.sum_all(r.mul(y, session.input(upstream))), loss)
        for name, value in module.named_parameters():
            ours.append(r.variable(session.tape, f"rnn.{name}"))
            session.write(f"rnn.{name}", value)
        for i, y in enumerate(results + [r.grad(loss, each) for each in ours]):
            r.output(y, str(i))
        session.compile(mode)
        session.run()
        wrong = (
            difference(session.fetch(str(i)), value, TOLERANCES[torch.float64])
            for i, value in enumerate(expected)
        )
        return [f"{module}: result {i} {each}" for i, each in enumerate(wrong) if each]


def check_recurrent_layers(r, device, mode):
    lengths = torch.tensor([2, 5, 1])
    layers = [
        (nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2), lengths),
        (nn.LSTM(4, 3, bias=False, batch_first=True), None),
        (nn.GRU(4, 3, bidirectional=True, batch_first=True), lengths),
    ]
    checks = (check_recurrent_layer(r, device, mode, module.double(), n) for module, n in layers)
    return list(itertools.chain(*checks))
