"""The points of the sweep in edges.py: ties, zeros, kinks, the ends of domains, and extremes.

Where reel differs on purpose, as docs/pytorch.md lists, the twin spells out what reel does.
"""

from dataclasses import replace
from itertools import product

import torch
import torch.nn.functional as F
from compare import Case
from op_cases import INF, NAN, keeping, reals, twin, with_arguments

MAGNITUDES = [
    0.0,
    1e-200,
    1e-30,
    1e-10,
    0.5,
    1,
    2.5,
    3,
    19,
    50,
    87,
    200,
    720,
    1e10,
    1e30,
    1e200,
    INF,
]
POINTS = reals(*MAGNITUDES, *[-x for x in MAGNITUDES], NAN)
COORDINATES = [0, 1e-30, 0.1, 0.5, 1, 2, 100, 1e30, INF, -1, -2, -100, -1e30, -INF]
PAIRS = reals(*product(COORDINATES, repeat=2)).unbind(1)
TIES = reals([0, 0, 0, 0], [2, 2, 2, 2], [2, 0, 3, 1], [0, 2, 0, 3], [0, 0, 0, 3], [3, -1, 3, -1])
# The squares of these are still within f32.
FINITE_ROWS = torch.cat([TIES, reals([1e-9, 0, -1e-9, 1e-9], [1e9, 1e9, -1e9, 0])])
LOGITS = torch.cat(
    [
        TIES,
        reals([1000, -1000, 0, 1000], [1e30, -1e30, 0, 1], [-INF, 1, 1, 0], [-INF] * 4),
        reals([INF, 1, -1, 0], [NAN, 1, 1, 0]),
    ]
)


def clamp(x, low, high):
    """A value on a bound keeps its gradient."""
    return torch.where((x >= low) & (x <= high), x, x.detach().clamp(low, high))


def unary_cases(r):
    names = """neg abs sign square floor ceil trunc round reciprocal sqrt rsqrt exp exp2 expm1 log
        log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh logit erf relu
        sigmoid log_sigmoid silu softplus mish hardswish"""
    for name in names.split():
        yield Case(name, getattr(r, name), twin(name), (POINTS,))
    for name in ["sinh", "cosh"]:
        yield Case(
            f"{name} where exp overflows", getattr(r, name), twin(name), (reals(89, -89),), 0
        )
    # PyTorch's own vector and scalar code disagree on GELU of infinity.
    for name in ["gelu", "gelu_tanh"]:
        yield Case(name, getattr(r, name), twin(name), (POINTS[POINTS.abs() <= 1e30],))
    yield with_arguments(r, "leaky_relu", F.leaky_relu, (POINTS,), 0.1)
    yield with_arguments(r, "elu", F.elu, (POINTS,), 1.5)
    for bounds in [(-1, 1), (0, INF), (-INF, 0), (1, 1), (1, -1)]:
        yield with_arguments(r, "clamp", clamp, (POINTS,), *bounds)
    # The sign of the infinite slope of a root at -0 is left open.
    bases = torch.where(POINTS.float() == 0, POINTS.abs(), POINTS)
    for exponent in [0, 1, 2, 3, 4, 0.5, 1.5, 2.5, -0.5, -1, -2]:
        yield with_arguments(r, "pow_scalar", torch.pow, (bases,), exponent)
    for name, number in product(["add", "sub", "mul", "div"], [0, 2]):
        yield with_arguments(r, f"{name}_scalar", twin(name), (POINTS,), number)
    for chance in [0, 1]:
        yield with_arguments(r, "dropout", F.dropout, (TIES,), chance)
    yield Case("cast", lambda x: r.cast(x, torch.float64), torch.Tensor.double, (POINTS,))
    yield with_arguments(
        r, "split_heads", lambda x, n: x.unflatten(2, (n, -1)).transpose(1, 2), (TIES[None],), 2
    )
    heads = TIES.view(1, 2, 3, 4)
    yield Case("merge_heads", r.merge_heads, lambda x: x.transpose(1, 2).flatten(2), (heads,))
    yield Case("cast_like", r.cast_like, torch.Tensor.type_as, PAIRS)


def binary_cases(r):
    names = "add sub mul div remainder pow atan2 maximum minimum logaddexp"
    for name in names.split():
        yield Case(name, getattr(r, name), twin(name), PAIRS)
    ends = [0, 1, 1e30, -2], [0, 1, -1e30]
    yield Case("lerp", r.lerp, torch.lerp, reals(*product(*ends, [0, 0.5, 1, 2])).unbind(1))
    yield Case(
        "lerp by a number",
        lambda a, b: r.lerp(a, b, r.scalar(r.tape_of(a), 1)),
        lambda a, b: a.lerp(b, 1),
        reals(*product(*ends)).unbind(1),
    )
    mask = PAIRS[0] > PAIRS[1]
    yield Case("where", r.where, torch.where, (mask, *PAIRS))
    yield with_arguments(r, "masked_fill", torch.masked_fill, (PAIRS[0], mask), -INF)


def reduction_cases(r):
    for name, theirs, rows in [
        ("max", torch.amax, LOGITS),
        ("min", torch.amin, LOGITS),
        ("logsumexp", torch.logsumexp, LOGITS),
        ("prod", torch.prod, FINITE_ROWS),
        ("norm", lambda x, axis, keepdim: x.norm(2, axis, keepdim), FINITE_ROWS),
    ]:
        yield with_arguments(r, name, keeping(theirs), (rows,), 1)
        yield with_arguments(r, name, keeping(theirs), (TIES[:, :1],), 1)
    for name, correction in product(["var", "std"], [0, 1]):
        yield with_arguments(
            r,
            name,
            lambda x, axis, c, n=name: twin(n)(x, axis, correction=c, keepdim=True),
            (FINITE_ROWS,),
            1,
            correction,
        )
    for name in ["softmax", "log_softmax", "cumsum"]:
        yield with_arguments(r, name, twin(name), (LOGITS,), 1)
    yield Case(
        "topk takes the first of equals",
        lambda x: r.topk(x, 1, 2).values,
        lambda x: x.sort(dim=1, descending=True, stable=True).values[:, :2],
        (LOGITS,),
    )
    for name in ["layer_norm", "rms_norm"]:
        yield with_arguments(
            r, name, lambda x, eps, n=name: getattr(F, n)(x, [4], eps=eps), (FINITE_ROWS,), 1e-5
        )
    for dark in [torch.full((1, 1, 3, 3), -INF).double(), TIES[None, None].log()]:
        yield Case(
            "a padded window of -inf",
            lambda x: r.max_pool2d(x, 2, padding=(1, 1)),
            lambda x: F.max_pool2d(x, 2, padding=1),
            (dark,),
        )


def floored_cross_entropy(probability, target):
    """The target's gradient has the same floor under its logarithms as the loss has."""
    p, t = probability.detach(), target.detach()
    by_target = (-p).log1p().clamp(min=-100) - p.log().clamp(min=-100)
    by_probability = (p - t) / (p * (1 - p)).clamp(min=1e-12)
    change = by_target * (target - t) + by_probability * (probability - p)
    return F.binary_cross_entropy(p, t) + change.mean()


def loss_cases(r):
    near = reals(*product([0, 1, 2, -1, 0.5], repeat=2)).unbind(1)
    yield Case("mse", r.mse, F.mse_loss, near)
    yield Case("l1", r.l1, F.l1_loss, near)
    for pair in [near, (reals(1e30, INF, 0), reals(0, 0, 0))]:
        yield with_arguments(r, "huber", lambda a, b, d: F.huber_loss(a, b, delta=d), pair, 1)
    # PyTorch's own second derivative adds a small number to each denominator.
    yield Case(
        "binary_cross_entropy",
        r.binary_cross_entropy,
        lambda p, t: -(t * p.log() + (1 - t) * (-p).log1p()).mean(),
        reals(*product([1e-10, 0.5, 1 - 2**-20], [0, 0.5, 1])).unbind(1),
    )
    yield Case(
        "binary_cross_entropy of certainties",
        r.binary_cross_entropy,
        floored_cross_entropy,
        reals(*product([0, 1], [0, 0.5, 1])).unbind(1),
        order=1,
    )
    yield Case(
        "binary_cross_entropy_with_logits",
        r.binary_cross_entropy_with_logits,
        F.binary_cross_entropy_with_logits,
        reals(*product([0, 20, -20, 200, -200, 1e30, -1e30], [0, 0.5, 1])).unbind(1),
    )
    for share in [0, 0.25]:
        yield Case(
            f"cross_entropy, smoothed by {share}",
            lambda x, t, s=share: r.cross_entropy_with(
                x, t, -1, label_smoothing=s, per_target=True
            ),
            lambda x, t, s=share: F.cross_entropy(x, t, label_smoothing=s, reduction="none"),
            (LOGITS, torch.arange(len(LOGITS)) % 4),
        )


def edge_cases(r):
    groups = [unary_cases, binary_cases, reduction_cases, loss_cases]
    return [case for group in groups for case in group(r)]


def rounded(cases):
    """Ordinary cases with a real result, at whole numbers, among which are ties and zeros."""
    for case in cases:
        inputs = tuple(x.round() if x.is_floating_point() else x for x in case.inputs)
        differentiable = case.order > 0 and any(x.is_floating_point() for x in inputs)
        if case.name == "binary_cross_entropy":  # its certainties have a case above
            continue
        if differentiable and case.theirs(*[x.clone() for x in inputs]).is_floating_point():
            yield replace(case, name=f"{case.name}, rounded", inputs=inputs)
