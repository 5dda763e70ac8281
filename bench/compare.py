#!/usr/bin/env python3
"""Time reel and PyTorch on the same workloads, in one run, and print the ratios.

On a GPU the peer is PyTorch's whole step captured by hand in one CUDA graph (`expert`); on the CPU
it is the better of eager and compiled. For a GPU the workloads compile side by side, and then each
has the card to itself for both its sides.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
FLEX_WORKLOADS = [f"flex-{rule}" for rule in ("causal", "window", "documents", "alibi", "softcap")]
GPU_WORKLOADS = [
    *("gpt2", "llama", "llama1b", "lora", "speedrun", "moe", "lstm", "lstm-norm", "mamba"),
    *("char", "tiny", "cnn", "mlp", "mha", *FLEX_WORKLOADS),
]
CPU_WORKLOADS = ["tiny", "mlp"]

Result = dict[str, Any]


def time_reel(workload: str, args: argparse.Namespace) -> Result:
    words = [args.reel, "bench", workload, "--device", args.device, "--mode", args.mode, "--json"]
    words += ["--steps", str(args.steps), *["--precision", "fp8"] * args.fp8]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def time_both(workload: str, peer_mode: str, args: argparse.Namespace) -> tuple[Result, Result]:
    """reel runs at the start of the peer's turn on the card."""
    words = [sys.executable, str(HERE / "torch_peer.py"), workload, peer_mode, "--wait"]
    words += ["--device", args.device, "--steps", str(args.steps), *["--fp8"] * args.fp8]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        try:
            if "ready\n" in (peer.stdout or []):
                ours = time_reel(workload, args)
                output, _ = peer.communicate("\n")
            if peer.wait() != 0:
                raise subprocess.CalledProcessError(peer.returncode, words)
        finally:
            peer.kill()
    return ours, json.loads(output.splitlines()[-1])


def compare(workload: str, args: argparse.Namespace) -> tuple[Result, Result] | None:
    try:
        pairs = [time_both(workload, mode, args) for mode in args.peer_mode]
    except subprocess.CalledProcessError as failure:
        print(failure, file=sys.stderr)
        return None
    pair = min(pairs, key=lambda each: each[1]["step_ms"])
    if args.json:
        print("".join(json.dumps(side) + "\n" for side in pair), end="", flush=True)
    return pair


def print_table(pairs: list[tuple[Result, Result]]) -> None:
    print(f"{pairs[0][0]['device']}, PyTorch {pairs[0][1]['torch']}\n")
    print("| workload | reel, ms | PyTorch, ms | its mode | ratio | reel, MiB | PyTorch, MiB |")
    print("|---|---|---|---|---|---|---|")
    for ours, theirs in pairs:
        print(
            f"| `{ours['workload']}` | {ours['step_ms']:.3f} | {theirs['step_ms']:.3f} "
            f"| {theirs['mode']} | {theirs['step_ms'] / ours['step_ms']:.2f}x "
            f"| {ours['peak_mib']} | {theirs['peak_mib'] or ''} |"
        )


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="as `reel bench --help` lists them")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--mode", default="default", help="reel's mode")
    parser.add_argument("--peer-mode", action="append", help="PyTorch's; the fastest given counts")
    parser.add_argument("--fp8", action="store_true", help="on both sides; needs torchao")
    parser.add_argument("--steps", type=int, default=20, help="in each of the 7 timed rounds")
    parser.add_argument("--reel", default=str(HERE.parent / "build" / "reel"), help="the program")
    parser.add_argument("--json", action="store_true", help="print both sides' JSON lines instead")
    args = parser.parse_args()
    gpu = args.device == "cuda"
    args.workloads = list(dict.fromkeys(args.workloads)) or (
        GPU_WORKLOADS if gpu else CPU_WORKLOADS
    )
    args.peer_mode = args.peer_mode or (["expert"] if gpu else ["eager", "default"])
    if not Path(args.reel).is_file():
        parser.error(f"{args.reel} is not there; run scripts/build")
    return args


def main() -> None:
    args = read_arguments()
    with ThreadPoolExecutor(len(args.workloads) if args.device == "cuda" else 1) as pool:
        pairs = list(pool.map(lambda name: compare(name, args), args.workloads))
    if any(pairs) and not args.json:
        print_table([pair for pair in pairs if pair])
    if not all(pairs):
        raise SystemExit("Some workloads failed.")


if __name__ == "__main__":
    main()
