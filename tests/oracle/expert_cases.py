"""Grouped products, routing and expert layers, against loops over the groups in PyTorch."""

import itertools

import torch
import torch.nn.functional as F
from binding import DTYPES
from compare import Case
from op_cases import integers, normal

NAMES = (f"experts{number}" for number in itertools.count())
TOP = 2


def product_cases(r):
    for sizes in [(2, 0, 4, 1), (0, 7, 0, 0)]:
        yield Case(
            f"grouped_matmul of {sizes} rows",
            r.grouped_matmul,
            lambda a, b, _, sizes=sizes: torch.cat(
                [rows @ matrix for rows, matrix in zip(a.split(sizes), b, strict=True)]
            ),
            (normal(7, 3), normal(4, 3, 5), integers(*sizes)),
        )
        yield Case(
            f"grouped_matmul of {sizes} terms",
            r.grouped_matmul,
            lambda a, b, _, sizes=sizes: torch.stack(
                [x @ y for x, y in zip(a.split(sizes, 1), b.split(sizes), strict=True)]
            ),
            (normal(3, 7), normal(7, 5), integers(*sizes).int()),
        )


def route(logits, unnormalized=False):
    probabilities = logits.to(torch.promote_types(logits.dtype, torch.float32)).softmax(-1)
    experts = probabilities.argsort(dim=-1, descending=True, stable=True)[..., :TOP]
    weights = probabilities.gather(-1, experts)
    count = logits.shape[-1]
    counts = (experts.reshape(-1, 1) == torch.arange(count)).sum(0)
    shares = counts.to(weights.dtype) / experts.numel()
    return {
        "experts": experts,
        "weights": weights if unnormalized else weights / weights.sum(-1, keepdim=True),
        "probabilities": probabilities,
        "counts": counts,
        "balance": (shares * probabilities.reshape(-1, count).mean(0)).sum() * count,
    }


def route_cases(r):
    logits = torch.stack([torch.randperm(5) for _ in range(6)]).view(2, 3, 5).double() / 2
    parts = [(part, False) for part in route(logits)] + [("weights", True)]
    for part, raw in parts:
        yield Case(
            f"route's {part}, unnormalized={raw}",
            lambda x, part=part, raw=raw: getattr(r.route(x, TOP, unnormalized=raw), part),
            lambda x, part=part, raw=raw: route(x, raw)[part],
            (logits,),
            order=0 if part in ("experts", "counts") else 2,
        )


def mix(x, experts, weights, gate_up, down):
    """Every expert on every token, weighted by zero where it was not chosen."""
    total = 0
    for number, (first, second) in enumerate(zip(gate_up, down, strict=True)):
        gate, up = F.linear(x, first).chunk(2, -1)
        share = (weights * (experts == number)).sum(-1, keepdim=True)
        total = total + F.linear((F.silu(gate) * up * share).to(up.dtype), second)
    return total


def layer_cases(r):
    x, gate_up, down = normal(2, 3, 4), normal(5, 6, 4) / 2, normal(5, 4, 3) / 2
    yield Case(
        "experts",
        r.experts,
        mix,
        (x, torch.randint(4, (2, 3, 3)), normal(2, 3, 3), gate_up, down),
    )

    gate = torch.eye(5, 4, dtype=torch.float64)
    variables = {"gate.weight": gate, "experts.gate_up_proj": gate_up, "experts.down_proj": down}

    def ours(x):
        name, tape = next(NAMES), r.tape_of(x)
        dtype = torch.promote_types(DTYPES[r.dtype_of(x)], torch.float32)
        for key, value in variables.items():
            held, shape = value.to(dtype), tuple(value.shape)
            declared = r.param(tape, f"{name}.{key}", dtype, shape, r.init_constant(0))
            r.copy_(declared, r.constant(tape, dtype, shape, held.data_ptr(), held.nbytes))
        return r.nn_experts(x, name, 5, TOP, 3).output

    def theirs(x):
        router, first, second = (value.to(x) for value in variables.values())
        chosen = route(F.linear(x, router))
        return mix(x, chosen["experts"], chosen["weights"], first, second)

    yield Case("nn_experts", ours, theirs, (x,))


def routing_cases(r):
    """What the compiler rewrites: gathers and scatters by the order of a sort."""

    def token(keys, descending):
        order = r.sort(keys, 0, descending).indices
        return r.floor_divide(order, r.int(r.tape_of(keys), 3))

    keys = torch.randint(4, (12,))
    for down in (False, True):
        yield Case(
            f"routing by an order, descending={down}",
            lambda base, rows, keys, down=down: r.sin(
                r.index_add(base, 1, token(keys, down), rows)
            ),
            lambda base, rows, keys, down=down: base.index_add(
                1, keys.argsort(descending=down, stable=True) // 3, rows
            ).sin(),
            (normal(2, 4, 5), normal(2, 12, 5), keys),
        )

    def there_and_back(x, scales, keys):
        order = r.sort(keys, 0, False).indices
        scaled = r.mul(r.index_select(r.repeat_interleave(x, 0, 3), 0, order), scales)
        return r.index_select(scaled, 0, r.sort(order, 0, False).indices)

    def theirs(x, scales, keys):
        order = keys.argsort(stable=True)
        return (x.repeat_interleave(3, 0)[order] * scales)[order.argsort()]

    yield Case(
        "routing there and back", there_and_back, theirs, (normal(4, 5), normal(12, 1), keys)
    )


def expert_cases(r):
    groups = [product_cases, route_cases, layer_cases, routing_cases]
    return [case for group in groups for case in group(r)]
