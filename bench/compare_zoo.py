#!/usr/bin/env python3
"""Export each model of the zoo, compare four f32 losses with PyTorch's, and time both sides.

The losses are compared at a small size. At the usual size, a plan that reel flags as not coalesced
fails. Timing is at that size too, and only on a GPU: many models compile side by side, and then
each has the card to itself for both its sides. The held-out models have a table of their own, and
their plans are not read.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import Result, print_table
from zoo.models import HELD_OUT, ZOO

HERE = Path(__file__).resolve().parent


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"default: all, which are {', '.join(ZOO)}")
    parser.add_argument("--held-out", action="store_true", help=f"run {', '.join(HELD_OUT)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", choices=["losses", "plans", "times"], help="one part alone")
    parser.add_argument("--steps", type=int, default=3, help="in each of the 7 timed rounds")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=int, default=cores * 3 // 2, help="models at once")
    parser.add_argument("--reel", default=str(HERE.parent / "build" / "reel"), help="the program")
    parser.add_argument("--log", type=argparse.FileType("w"), help="takes each result as JSON")
    args = parser.parse_args()
    named = [*args.models, *(HELD_OUT if args.held_out else ())]
    args.models = list(dict.fromkeys(named or ZOO))
    if unknown := [name for name in args.models if name not in ZOO | HELD_OUT]:
        parser.error(f"the zoo has no {', '.join(unknown)}")
    if args.only == "plans" and HELD_OUT.keys() & args.models:
        parser.error("the plans of held-out models are not read")
    if args.only == "times" and args.device == "cpu":
        parser.error("the zoo is timed only on a GPU")
    if not Path(args.reel).is_file():
        parser.error(f"{args.reel} is not there; run scripts/build")
    return args


def summary(result: Result) -> str:
    if result["kind"] == "losses":
        return f"the losses {'agree' if result['agree'] else 'DIFFER'}, by {result['error']:.0e}"
    if result["kind"] == "plan":
        return "; ".join(result["flagged"]) or "all its large accesses are coalesced"
    if result["kind"] == "failure":
        return f"FAILED: {result['message']}"
    return f"{result['step_ms']:.2f} ms a step in {result['kind']}"


def run_model(name: str, args: argparse.Namespace, folder: str) -> dict[str, Result]:
    """The model's results by their kinds, each of which is also logged as it comes."""
    results = {}

    def keep(result: Result) -> None:
        results[result["kind"]] = result
        print(f"{name}: {summary(result)}", file=sys.stderr, flush=True)
        if args.log:
            line = json.dumps(result | {"held_out": name in HELD_OUT})
            print(line + "\n", end="", file=args.log, flush=True)

    order = {key: getattr(args, key) for key in ("device", "steps")} | {
        "name": name,
        "folder": folder,
        "reel": str(Path(args.reel).resolve()),
        "check": args.only in (None, "losses"),
        "plan": args.only in (None, "plans") and name in ZOO,
        "time": args.only in (None, "times") and args.device == "cuda",
        "niceness": 1 + args.models.index(name) // 2,
    }
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            [sys.executable, "-m", "zoo.worker", json.dumps(order)],
            cwd=HERE,
            env={"TORCHINDUCTOR_COMPILE_THREADS": "1", **os.environ},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as worker,
    ):
        for line in worker.stdout or []:
            if line.startswith("{"):
                keep(json.loads(line))
        if worker.wait() != 0:
            errors.seek(0)
            keep({"workload": name, "kind": "failure", "message": errors.read()[-3000:]})
    return results


def print_times(title: str, results: list[dict[str, Result]]) -> None:
    pairs = [
        (each["reel"], each["pytorch"]) for each in results if {"reel", "pytorch"} <= set(each)
    ]
    if pairs:
        print_table(pairs)
        ratios = [theirs["step_ms"] / ours["step_ms"] for ours, theirs in pairs]
        print(f"\nThe geometric mean of {title} is {statistics.geometric_mean(ratios):.2f}x.\n")


def main() -> None:
    args = read_arguments()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(max(args.jobs, 1)) as pool:
        runs = pool.map(lambda name: run_model(name, args, folder), args.models)
        results = dict(zip(args.models, runs, strict=True))
    for title, table in ("the ratios", ZOO), ("the held-out ratios", HELD_OUT):
        print_times(title, [each for name, each in results.items() if name in table])
    failed = [
        name
        for name, each in results.items()
        if "failure" in each
        or not each.get("losses", {"agree": True})["agree"]
        or each.get("plan", {}).get("flagged")
    ]
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
