"""Compares libreel.so with PyTorch: every op, layer and optimizer, and a small GPT."""

import argparse
import os
import sys
from pathlib import Path

PARTS = ["f64", "f32", "bf16", "training", "gpt", "edges", "autocast"]
# Random draws cannot equal PyTorch's, and the last two have no twin there; the C tests cover them.
NOT_COMPARED = {
    "rand",
    "randn",
    "randint",
    "dropout",
    "multinomial",
    "minimize_with",
    "average_params",
}


def never_called(reel, headers, exempt):
    public = {name for name, header in reel.header_of.items() if header in headers}
    return sorted(public - reel.called - set(exempt))


def sweep(part, reel, cases, arguments):
    """Runs one of the two sweeps. If it takes all cases, each public op must be in it or exempt."""
    import autocast
    import edges
    import torch
    from edge_cases import edge_cases, rounded
    from layer_cases import layer_cases

    if part == "edges" and arguments.mode != "eager":
        # Compiling adds the kernels' own approximations, which the extremes in f32 try best.
        extremes = [case for case in edge_cases(reel) if arguments.only in case.name]
        return edges.check_edges(reel, extremes, arguments.device, arguments.mode, [torch.float32])
    own = chosen(edge_cases(reel), arguments)
    ordinary = cases + chosen(layer_cases(reel), arguments)
    called_before, reel.called = reel.called, set()
    if part == "edges":
        swept, exempt = own + list(rounded(ordinary)), edges.WITHOUT_DERIVATIVES.split()
        failures = edges.check_edges(reel, swept, arguments.device, arguments.mode)
    else:
        swept = [case for case in ordinary if case.autocast]
        swept += [case for case in own if case.name.startswith(autocast.ONLY_AT_EDGES)]
        exempt = autocast.WITHOUT_REAL_OPERANDS + autocast.WITHOUT_A_TWIN
        failures = autocast.check_autocast(reel, swept)
    if takes_all(arguments):
        missing = never_called(reel, ["ops.h", "nn.h"], exempt)
        failures += [f"reel_{name} is not in the sweep of {part}" for name in missing]
    reel.called = called_before
    print(f"{part}, {arguments.mode}: {len(swept)} cases, {len(failures)} failures")
    return failures


def chosen(cases, arguments):
    index, count = map(int, arguments.share.split("/"))
    return [case for case in cases if arguments.only in case.name][index::count]


def takes_all(arguments):
    return not arguments.only and arguments.share == "0/1"


def check(arguments):
    import torch
    from binding import Reel
    from compare import check_cases
    from expert_cases import expert_cases
    from gpt import check_gpt
    from nn_cases import nn_cases
    from op_cases import op_cases
    from scan_cases import scan_cases
    from spatial_cases import spatial_cases
    from training import check_training

    torch.set_num_threads(1)
    reel = Reel(arguments.library, arguments.headers)
    groups = [op_cases, nn_cases, spatial_cases, expert_cases, scan_cases]
    cases = chosen([case for group in groups for case in group(reel)], arguments)
    if not cases:
        return ["no case was chosen"]
    dtypes = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16}
    failures = []
    for part in arguments.parts:
        if part in dtypes:
            found = check_cases(reel, cases, arguments.device, arguments.mode, dtypes[part])
            print(f"{part}, {arguments.mode}: {len(cases)} cases, {len(found)} failures")
        elif part in ("edges", "autocast"):
            found = sweep(part, reel, cases, arguments)
        else:
            found = {"training": check_training, "gpt": check_gpt}[part](
                reel, arguments.device, arguments.mode
            )
        failures += found
    if arguments.parts == PARTS and takes_all(arguments):
        missing = never_called(reel, ["ops.h", "nn.h", "optim.h"], NOT_COMPARED)
        failures += [f"reel_{name} is never compared" for name in missing]
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--headers", default=Path(__file__).parent / "../../include/reel")
    parser.add_argument("--device", default=os.environ.get("REEL_TEST_DEVICE", "cpu"))
    parser.add_argument("--mode", default="default")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", default="", help="the cases with this in their name")
    parser.add_argument("--share", default="0/1", help="I/N: every Nth case, from the Ith")
    arguments = parser.parse_args()
    failures = check(arguments)
    print("\n".join(failures) or "all agree")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
