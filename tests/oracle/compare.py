"""Running one function in reel and in PyTorch, and comparing values, dtypes and gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from binding import DTYPES, ReelError, Session

# For each element, as a share of the largest expected magnitude, which is taken as 1 at least.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.bfloat16: 3e-2}
CASES_IN_A_TAPE = 40


@dataclass
class Case:
    name: str
    ours: Callable
    theirs: Callable
    inputs: tuple
    order: int = 2  # of the derivatives that are compared
    wide: bool = False  # its result is f32 even for 16-bit inputs
    narrow: bool = True  # it is compared in 16 bits too
    autocast: bool = True  # under mixed precision it has the dtype that PyTorch's has
    run_time_axes: tuple = ()  # of the first input, whose sizes are dims


def difference(actual, expected, tolerance):
    """None if the two agree, and otherwise what is wrong."""
    if actual.shape != expected.shape:
        return f"has shape {list(actual.shape)}, not {list(expected.shape)}"
    if not expected.is_floating_point():
        return (
            None if torch.equal(actual.long(), expected.long()) else f"is {actual}, not {expected}"
        )
    actual, expected = actual.double(), expected.detach().double()
    scale = max([1, *expected[expected.isfinite()].abs().tolist()])
    close = torch.isclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    if close.all():
        return None
    return f"has {actual[~close][:4].tolist()} for {expected[~close][:4].tolist()}"


def in_dtype(values, dtype):
    return [x.to(dtype) if x.dtype == torch.float64 else x for x in values]


def weights_like(y, seed):
    """Exact in every dtype, so that both sides get the same upstream gradient."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-8, 9, y.shape, generator=generator).double() / 8


def their_results(case, inputs, order):
    """The value, then its gradients, then the gradients of a weighted sum of those; all in f64."""
    inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    leaves = [x for x in inputs if x.requires_grad]
    level = [case.theirs(*inputs)]
    levels = [level]
    for depth in range(order if level[0].requires_grad else 0):
        total = sum((y * weights_like(y, depth + i)).sum() for i, y in enumerate(level))
        if not total.requires_grad:
            break
        level = torch.autograd.grad(total, leaves, create_graph=True, materialize_grads=True)
        levels.append(level)
    return levels


def record(session, case, dtype, number):
    """Records the case, and returns (output's name, label, expected value, expected dtype)."""
    r = session.reel
    inputs = in_dtype(case.inputs, dtype)
    order = case.order if dtype == torch.float64 else min(case.order, 1)
    levels = their_results(case, inputs, order)
    sizes = [
        session.dim(n) if i in case.run_time_axes else n for i, n in enumerate(inputs[0].shape)
    ]
    ours = [session.input(inputs[0], shape=tuple(sizes)), *map(session.input, inputs[1:])]
    leaves = [x for x, value in zip(ours, inputs, strict=True) if value.is_floating_point()]
    level = [case.ours(*ours)]
    wanted = case.theirs(*[x.clone() for x in inputs]).dtype
    wanted = torch.promote_types(wanted, torch.float32) if case.wide else wanted
    checks = []
    for depth, expected in enumerate(levels):
        total = r.scalar(session.tape, 0)
        for i, (y, value) in enumerate(zip(level, expected, strict=True)):
            name = f"case{number}.{depth}.{i}"
            r.output(y, name)
            label = f"derivative {depth} by input {i}" if depth else "the value"
            checks.append((name, label, value, None if depth else wanted))
            if depth + 1 < len(levels):
                weights = weights_like(value, depth + i).to(DTYPES[r.dtype_of(y)])
                weights = session.input(weights, shape=r.shape_of(y))
                total = r.add(r.sum_all(r.mul(y, weights)), total)
        level = [r.grad(total, x) for x in leaves] if depth + 1 < len(levels) else []
    return checks


def check_together(reel, cases, device, mode, dtype):
    failures = []
    with Session(reel, device) as session:
        checks = [record(session, case, dtype, i) for i, case in enumerate(cases)]
        session.compile(mode)
        session.run()
        for case, its_checks in zip(cases, checks, strict=True):
            for name, label, expected, wanted in its_checks:
                actual = session.fetch(name)
                tolerance = TOLERANCES[dtype]
                if actual.dtype != dtype:
                    tolerance = max(tolerance, TOLERANCES.get(actual.dtype, 0))
                wrong = difference(actual, expected, tolerance)
                if wanted and actual.dtype != wanted:
                    wrong = f"is {actual.dtype}, not {wanted}"
                if wrong:
                    failures.append(f"{case.name} in {dtype}, {mode}: {label} {wrong}")
    return failures


def check_cases(reel, cases, device, mode, dtype):
    """The failures. Many cases share a tape; one that is refused is found by halving."""
    cases = [case for case in cases if case.narrow or dtype != torch.bfloat16]
    if len(cases) <= CASES_IN_A_TAPE:
        try:
            return check_together(reel, cases, device, mode, dtype) if cases else []
        except ReelError as error:
            if len(cases) == 1:
                return [f"{cases[0].name} in {dtype}, {mode}: {error}"]
    halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    return [failure for half in halves for failure in check_cases(reel, half, device, mode, dtype)]
