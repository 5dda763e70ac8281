"""Every op's value and first two derivatives at ties, zeros and extremes, element by element.

An element must be what PyTorch gives in the same dtype, or in f64. A derivative is free only where
PyTorch has no number: where it, or the value, is NaN, and where a second derivative is infinite.
"""

import torch
from binding import DTYPES, Session
from compare import CASES_IN_A_TAPE, in_dtype

RELATIVE = {torch.float64: 1e-9, torch.float32: 1e-4}
LEVELS = ["the value", "the first derivative", "the second derivative"]

# They give integers or bools, or values that depend on no real operand.
WITHOUT_DERIVATIVES = """
    eq ne lt le gt ge eq_scalar ne_scalar lt_scalar le_scalar gt_scalar ge_scalar isnan isinf
    isfinite logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor any
    all argmax argmin multinomial one_hot arange constant full zeros full_like rand randn randint
    floor_divide nn_embedding shift_left shift_right bitcast
"""


def weights_like(y, seed):
    """Exact, and never zero, which would hide an element or turn an infinity into NaN."""
    generator = torch.Generator().manual_seed(seed)
    return (torch.randint(4, 13, y.shape, generator=generator) / 8).to(y.dtype)


def their_levels(case, inputs):
    """The value, then its gradients, then the gradients of a weighted sum of those."""
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    leaves = [x for x in inputs if x.requires_grad]
    levels = [[case.theirs(*inputs)]]
    for depth in range(case.order):
        total = sum((y * weights_like(y, depth + i)).sum() for i, y in enumerate(levels[-1]))
        levels.append(
            torch.autograd.grad(total, leaves, create_graph=True, materialize_grads=True)
            if total.requires_grad
            else [torch.zeros_like(x) for x in leaves]
        )
    return [[y.detach() for y in level] for level in levels]


def record(session, case, inputs, number):
    r = session.reel
    ours = [session.input(x) for x in inputs]
    leaves = [x for x, value in zip(ours, inputs, strict=True) if value.is_floating_point()]
    level = [case.ours(*ours)]
    for depth in range(case.order + 1):
        total = r.scalar(session.tape, 0)
        for i, y in enumerate(level):
            r.output(y, f"{number}.{depth}.{i}")
            shape = r.shape_of(y)
            like = torch.empty(shape.sizes[: shape.rank], dtype=DTYPES[r.dtype_of(y)])
            total = r.add(r.sum_all(r.mul(y, session.input(weights_like(like, depth + i)))), total)
        level = [r.grad(total, x) for x in leaves] if depth < case.order else []


def is_close(actual, expected, dtype):
    """In a matrix, an element may be off by a share of the largest in its row."""
    actual, expected = actual.double(), expected.to(actual.dtype).double()
    scale = expected.abs().nan_to_num(0, 0)
    if expected.dim() > 1 and expected.numel():
        scale = scale.amax(-1, keepdim=True)
    allowed = RELATIVE[dtype] * scale + 16 * torch.finfo(dtype).eps
    both_nan = actual.isnan() & expected.isnan()
    return ((actual - expected).abs() <= allowed) | (actual == expected) | both_nan


def is_free(levels, depth, i):
    value, expected = levels[0][0], levels[depth][i]
    if depth == 0:
        return torch.zeros_like(expected, dtype=torch.bool)
    free = expected.isnan() if depth == 1 else ~expected.isfinite()
    return free | value.isnan() if value.shape == expected.shape else free


def failures_of(session, case, inputs, number, dtype):
    same = their_levels(case, inputs)
    exact = their_levels(case, [x.double() if x.is_floating_point() else x for x in inputs])
    for depth, level in enumerate(same):
        for i, expected in enumerate(level):
            actual = session.fetch(f"{number}.{depth}.{i}")
            right = is_close(actual, expected, dtype) | is_close(actual, exact[depth][i], dtype)
            wrong = ~(right | is_free(same, depth, i))
            if wrong.any():
                at = [x[wrong][:4].tolist() for x in inputs if x.shape == wrong.shape]
                yield (
                    f"{case.name} in {dtype}: {LEVELS[depth]} ({i}) has "
                    f"{actual[wrong][:4].tolist()} for {expected[wrong][:4].tolist()} at {at}"
                )


def check_together(reel, cases, device, mode, dtype):
    with Session(reel, device) as session:
        inputs = [in_dtype(case.inputs, dtype) for case in cases]
        for number, case in enumerate(cases):
            record(session, case, inputs[number], number)
        session.compile(mode)
        session.run()
        return [
            failure
            for number, case in enumerate(cases)
            for failure in failures_of(session, case, inputs[number], number, dtype)
        ]


def check_edges(reel, cases, device, mode, dtypes=tuple(RELATIVE)):
    return [
        failure
        for dtype in dtypes
        for first in range(0, len(cases), CASES_IN_A_TAPE)
        for failure in check_together(
            reel, cases[first : first + CASES_IN_A_TAPE], device, mode, dtype
        )
    ]
