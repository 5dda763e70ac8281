"""Compares libreel.so with PyTorch: every op, layer and optimizer, and a small GPT."""

import argparse
import os
import sys
from pathlib import Path

PARTS = ["f64", "f32", "bf16", "training", "gpt"]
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


def check(arguments):
    import torch
    from binding import Reel
    from compare import check_cases
    from gpt import check_gpt
    from nn_cases import nn_cases
    from op_cases import op_cases
    from spatial_cases import spatial_cases
    from training import check_training

    torch.set_num_threads(1)
    reel = Reel(arguments.library, arguments.headers)
    cases = op_cases(reel) + nn_cases(reel) + spatial_cases(reel)
    cases = [case for case in cases if arguments.only in case.name]
    index, count = map(int, arguments.share.split("/"))
    cases = cases[index::count]
    if not cases:
        return ["no case was chosen"]
    dtypes = {"f64": torch.float64, "f32": torch.float32, "bf16": torch.bfloat16}
    failures = []
    for part in arguments.parts:
        if part in dtypes:
            found = check_cases(reel, cases, arguments.device, arguments.mode, dtypes[part])
            print(f"{part}, {arguments.mode}: {len(cases)} cases, {len(found)} failures")
        else:
            found = {"training": check_training, "gpt": check_gpt}[part](
                reel, arguments.device, arguments.mode
            )
        failures += found
    if arguments.parts == PARTS and not arguments.only and count == 1:
        ours = {n for n, header in reel.header_of.items() if header in ("ops.h", "nn.h", "optim.h")}
        failures += [f"reel_{name} is never compared" for name in ours - reel.called - NOT_COMPARED]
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
