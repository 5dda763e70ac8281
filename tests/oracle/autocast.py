"""The dtype in which each op's result runs under mixed precision, against torch.autocast for CUDA.

PyTorch runs on fake tensors, which need no GPU. An output of reel has its recorded dtype whatever
the precision, so a number is cast like the result instead, and its rounding tells the dtype.
"""

import itertools
import logging
from contextlib import contextmanager

import torch
from binding import DTYPES, Session
from torch._subclasses.fake_tensor import FakeTensorMode

PROBE = 1 + 2**-9 + 2**-20
DTYPE_BY_PROBE = {1: torch.bfloat16, 1 + 2**-9: torch.float16, PROBE: torch.float32}
# How an operand arrives: in f32, as the result of a product, or as an input of 16 bits.
WIDE, PRODUCED, GIVEN = "f32", "a product", "16 bits"
TRIALS_IN_A_TAPE = 200

# They take no real operand.
WITHOUT_REAL_OPERANDS = ["bitwise_and", "bitwise_or", "bitwise_xor", "one_hot", "nn_embedding"]
WITHOUT_REAL_OPERANDS += ["rand", "randn", "randint", "shift_left", "shift_right"]
# PyTorch refuses the first two under autocast, the third gives random integers, and the last takes
# operands of one width.
WITHOUT_A_TWIN = ["binary_cross_entropy", "ctc_loss", "multinomial", "bitcast"]
# They hand their state on in the dtype that it was recorded in.
WITHOUT_A_TWIN += ["nn_lstm", "nn_gru", "cell_layers", "cell_step"]
# The cases of edge_cases.py for the ops that have no ordinary one.
ONLY_AT_EDGES = ("dropout", "split_heads", "merge_heads")


@contextmanager
def autocast_for_cuda(precision):
    """torch.autocast turns itself off where there is no GPU."""
    logging.getLogger(FakeTensorMode.__module__).disabled = True
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", precision)
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.device("cuda"):
            yield
    finally:
        torch.set_autocast_enabled("cuda", False)


def arrivals(case):
    """All real operands narrow, and each of the first few alone narrow or alone wide."""
    reals = [i for i, x in enumerate(case.inputs) if x.dtype == torch.float64]
    found = [dict.fromkeys(reals, how) for how in (WIDE, PRODUCED, GIVEN)] if reals else []
    if len(reals) > 1:
        for alone, (own, others) in itertools.product(
            reals[:3], [(PRODUCED, WIDE), (WIDE, GIVEN), (GIVEN, PRODUCED)]
        ):
            found.append(dict.fromkeys(reals, others) | {alone: own})
    return found


def their_dtype(case, arrival, precision):
    """None where PyTorch refuses operands of several dtypes."""
    dtypes = {i: torch.float32 if how == WIDE else precision for i, how in arrival.items()}
    inputs = [torch.empty(x.shape, dtype=dtypes.get(i, x.dtype)) for i, x in enumerate(case.inputs)]
    try:
        return case.theirs(*inputs).dtype
    except RuntimeError:
        return None


def record(session, case, arrival, precision, name):
    """Gives the recorded dtype. If that is real, the output `name` is the rounded probe."""
    r, tape = session.reel, session.tape
    one = r.full(tape, torch.float32, (1, 1), 1)
    inputs = []
    for i, x in enumerate(case.inputs):
        dtype = {WIDE: torch.float32, PRODUCED: torch.float32, GIVEN: precision}.get(arrival.get(i))
        operand = session.input(x.to(dtype or x.dtype))
        produced = arrival.get(i) == PRODUCED
        inputs.append(r.cast_like(operand, r.matmul(one, one)) if produced else operand)
    result = case.ours(*inputs)
    probe = r.cast_like(r.full(tape, torch.float32, (), PROBE), result)
    r.output(r.cast(probe, torch.float32), name)
    return DTYPES[r.dtype_of(result)]


def check_trials(reel, trials, precision):
    failures = []
    with Session(reel, "cpu") as session:
        recorded = [
            record(session, case, arrival, precision, str(i))
            for i, (case, arrival, _) in enumerate(trials)
        ]
        session.compile("eager", precision=precision)
        session.run()
        for i, (case, arrival, wanted) in enumerate(trials):
            dtype = recorded[i]
            if dtype.is_floating_point:
                dtype = DTYPE_BY_PROBE[session.fetch(str(i)).item()]
            if dtype != wanted:
                failures.append(f"{case.name} of {list(arrival.values())} is {dtype}, not {wanted}")
    return failures


def check_autocast(reel, cases):
    """Every other case runs in f16, and the rest in bf16."""
    failures = []
    for first, precision in enumerate([torch.bfloat16, torch.float16]):
        with autocast_for_cuda(precision):
            trials = [
                (case, arrival, wanted)
                for case in cases[first::2]
                for arrival in arrivals(case)
                if (wanted := their_dtype(case, arrival, precision))
            ]
        for start in range(0, len(trials), TRIALS_IN_A_TAPE):
            failures += check_trials(reel, trials[start : start + TRIALS_IN_A_TAPE], precision)
    return failures
