"""Layers with their variables, optimizers and schedules, over several steps beside PyTorch's."""

import ctypes
import math

import torch
from binding import ZERO, Session
from compare import TOLERANCES, difference, weights_like
from op_cases import integers, normal
from scan_cases import check_recurrent_layers
from spatial_cases import PAD_MODES
from torch import nn


def layers(r):
    """(ours, PyTorch's, an input). Ours takes the input and the layer's name."""
    rows, images = normal(6, 4) + 2, normal(3, 4, 5, 5) + 2
    yield lambda x, n: r.nn_linear(x, n, 3), nn.Linear(4, 3), rows
    yield lambda x, n: r.nn_linear(x, n, 3, no_bias=True), nn.Linear(4, 3, bias=False), rows
    yield (
        lambda x, n: r.nn_embedding(x, n, 5, 3, dtype=torch.float64),
        nn.Embedding(5, 3),
        integers(4, 0, 4),
    )
    yield r.nn_layer_norm, nn.LayerNorm(4), rows
    yield (
        lambda x, n: r.nn_layer_norm(x, n, eps=ZERO, no_bias=True),
        nn.LayerNorm(4, 0, bias=False),
        rows,
    )
    yield r.nn_rms_norm, nn.RMSNorm(4, 1e-5), rows
    yield lambda x, n: r.nn_group_norm(x, n, 2), nn.GroupNorm(2, 4), images
    yield r.nn_batch_norm, nn.BatchNorm1d(4), rows
    yield (
        lambda x, n: r.nn_batch_norm(x, n, momentum=0.3),
        nn.BatchNorm2d(4, momentum=0.3),
        images + 1e3,
    )
    yield (
        lambda x, n: r.nn_conv2d(
            x, n, 6, 3, kernel_width=2, stride=(2, 1), padding=(1, 0), groups=2
        ),
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), groups=2),
        images,
    )
    yield (
        lambda x, n: r.nn_conv(x, n, 6, (4,), same_padding=True, padding_mode=PAD_MODES["reflect"]),
        nn.Conv1d(4, 6, 4, padding="same", padding_mode="reflect"),
        normal(3, 4, 5),
    )
    yield (
        lambda x, n: r.nn_conv(x, n, 2, (1, 2, 3), no_bias=True),
        nn.Conv3d(4, 2, (1, 2, 3), bias=False),
        normal(2, 4, 2, 3, 4),
    )
    yield (
        lambda x, n: r.nn_conv_transpose(x, n, 6, (3, 2), stride=(2, 1), groups=2),
        nn.ConvTranspose2d(4, 6, (3, 2), (2, 1), groups=2),
        images,
    )
    yield (
        lambda x, n: r.nn_embedding(
            x, n, 5, 3, dtype=torch.float64, padding_index=-1, has_padding_index=True
        ),
        nn.Embedding(5, 3, padding_idx=-1),
        integers(4, 0, 4),
    )


def check_layer(r, device, mode, ours, module, x):
    """Two training runs, each followed by evaluation; compares outputs, gradients and buffers."""
    module.double()
    x = x.clone().requires_grad_(x.is_floating_point())
    leaves = dict(module.named_parameters()) | ({"x": x} if x.requires_grad else {})
    with Session(r, device) as session:
        given = session.input(x)
        y = ours(given, "layer")
        weights = weights_like(module(x), 0)
        upstream = session.input(weights)
        r.output(y, "trained")
        for name in leaves:
            by = given if name == "x" else r.variable(session.tape, f"layer.{name}")
            r.output(r.grad_with(y, upstream, by), name)
        r.tape_set_training(session.tape, False)
        r.output(ours(given, "layer"), "evaluated")
        state = {k: v for k, v in module.state_dict().items() if v.is_floating_point()}
        for name, value in state.items():
            session.write(f"layer.{name}", value.uniform_(0.5, 1.5))
        session.compile(mode)
        for _ in range(2):
            session.run()
            expected = {"trained": module.train()(x)}
            grads = torch.autograd.grad(expected["trained"], list(leaves.values()), weights)
            expected |= dict(zip(leaves, grads, strict=True), evaluated=module.eval()(x))
        pairs = {name: (session.fetch(name), value) for name, value in expected.items()}
        pairs |= {
            f"variable {name}": (session.read(f"layer.{name}"), value)
            for name, value in state.items()
        }
    return failures_of(str(module), pairs, TOLERANCES[torch.float64])


def failures_of(label, pairs, tolerance):
    found = {name: difference(*pair, tolerance) for name, pair in pairs.items()}
    return [f"{label}: {name} {wrong}" for name, wrong in found.items() if wrong]


def sign_descent(r):
    def rule(update, _):
        r.sub_(update[0].param, r.mul_scalar(r.sign(update[0].grad), 0.05))

    return ctypes.CFUNCTYPE(None, ctypes.POINTER(r.structs["reel_update"]), ctypes.c_void_p)(rule)


class SignDescent(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    def step(self):
        for param in self.param_groups[0]["params"]:
            param.data -= 0.05 * param.grad.sign()


def optimizers(r):
    """(name, ours from a rate, PyTorch's from weights and biases, reel_minimize's options)."""
    optim, rule = torch.optim, sign_descent(r)
    yield "sgd", r.sgd, lambda w, b: [optim.SGD(w + b, 0.05)], {}
    for options in [{"momentum": 0.9, "weight_decay": 0.1}, {"momentum": 0.8, "nesterov": True}]:
        yield (
            f"sgd {options}",
            lambda rate, o=options: r.sgd(rate, **o),
            lambda w, b, o=options: [optim.SGD(w + b, 0.05, **o)],
            {},
        )
    yield (
        "adam",
        lambda rate: r.adam(rate, weight_decay=0.1, beta1=ZERO),
        lambda w, b: [optim.Adam(w + b, 0.05, (0.0, 0.999), weight_decay=0.1)],
        {},
    )
    yield (
        "adamw, clipped and accumulated",
        lambda rate: r.adamw(rate, weight_decay=0.1, beta2=0.95, decay_matrices_only=True),
        lambda w, b: [
            optim.AdamW(
                [{"params": w}, {"params": b, "weight_decay": 0}],
                0.05,
                (0.9, 0.95),
                weight_decay=0.1,
            )
        ],
        {"clip_norm": 0.5, "accumulate": 3},
    )
    yield (
        "groups",
        lambda rate: r.optimizer_join(r.sgd(rate, params="*.bias"), r.adamw(rate)),
        lambda w, b: [optim.SGD(b, 0.05), optim.AdamW(w, 0.05, weight_decay=0)],
        {},
    )
    yield "frozen", r.sgd, lambda w, b: [optim.SGD(w[1:], 0.05)], {"frozen": "0.*|*.bias"}
    yield (
        "custom",
        lambda rate: r.custom_optimizer(r.tape_of(rate), rule),
        lambda w, b: [SignDescent(w + b)],
        {"accumulate": 2},
    )
    yield (
        "muon",
        lambda rate: r.optimizer_join(r.muon(rate, weight_decay=0.1), r.sgd(rate)),
        lambda w, b: [optim.Muon(w, 0.05, weight_decay=0.1), optim.SGD(b, 0.05)],
        {},
    )


def check_optimizer(r, device, mode, name, ours, theirs, options):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).double()
    theirs = theirs([model[0].weight, model[2].weight], [model[0].bias, model[2].bias])
    trained = [p for each in theirs for group in each.param_groups for p in group["params"]]
    micro_steps = options.get("accumulate", 1)
    with Session(r, device) as session:
        hidden = r.tanh(r.nn_linear(session.input(normal(16, 4), "x"), "0", 8))
        loss = r.mse(r.nn_linear(hidden, "2", 3), session.input(normal(16, 3), "y"))
        optimizer = ours(r.scalar(session.tape, 0.05))
        r.minimize(loss, optimizer, **options)
        r.output(r.grad_norm(optimizer), "norm")
        for key, value in model.state_dict().items():
            session.write(key, value)
        session.compile(mode)
        for _ in range(3):
            model.zero_grad()
            for _ in range(micro_steps):
                x, y = normal(16, 4), normal(16, 3) * 3
                session.run(x=x, y=y)
                (nn.functional.mse_loss(model(x), y) / micro_steps).backward()
            norm = nn.utils.clip_grad_norm_(trained, options.get("clip_norm", math.inf))
            for each in theirs:
                each.step()
        pairs = {key: (session.read(key), value) for key, value in model.state_dict().items()}
        pairs["the gradients' norm"] = session.fetch("norm"), norm
    # Muon iterates in bf16, and the two round at different places. A step moves a weight by 0.02.
    return failures_of(name, pairs, 4e-3 if name == "muon" else TOLERANCES[torch.float64])


def check_schedules(r, device, mode):
    counts = torch.arange(14)

    def expected(decayed):
        return torch.tensor([2 * (n + 1) / 4 if n < 3 else decayed(n) for n in range(14)])

    wanted = {
        "cosine": expected(lambda n: 0.2 + 0.9 * (1 + math.cos(math.pi * min(1, (n - 3) / 7)))),
        "linear": expected(lambda n: 2 - 1.8 * min(1, (n - 3) / 7)),
        "step": expected(lambda n: max(0.2, 2 * 0.25 ** (n // 4))),
    }
    with Session(r, device) as session:
        count = r.add(session.input(counts), r.update_count(session.tape, None))
        r.output(r.schedule_cosine(count, 2, 10, warmup=3, floor=0.2), "cosine")
        r.output(r.schedule_linear(count, 2, 10, warmup=3, floor=0.2), "linear")
        r.output(r.schedule_step(count, 2, 4, 0.25, warmup=3, floor=0.2), "step")
        session.compile(mode)
        session.run()
        return failures_of("schedules", {k: (session.fetch(k), v) for k, v in wanted.items()}, 1e-6)


def check_training(r, device, mode):
    torch.manual_seed(0)
    failures = check_schedules(r, device, mode) + check_recurrent_layers(r, device, mode)
    for optimizer in optimizers(r):
        failures += check_optimizer(r, device, mode, *optimizer)
    for layer in layers(r):
        failures += check_layer(r, device, mode, *layer)
    return failures
