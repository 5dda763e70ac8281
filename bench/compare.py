#!/usr/bin/env python3
"""Time reel and PyTorch on the same workloads, in one run, and print the ratios.

On a GPU the peer is PyTorch's whole step captured by hand in one CUDA graph (`expert`); on the CPU
it is the better of eager and compiled. PyTorch compiles all its workloads at once, and then each
side is timed alone.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
FLEX_WORKLOADS = [f"flex-{rule}" for rule in ("causal", "window", "documents", "alibi", "softcap")]
GPU_WORKLOADS = ["gpt2", "llama", "char", "tiny", "cnn", "mlp", "mha", *FLEX_WORKLOADS]
CPU_WORKLOADS = ["tiny", "mlp"]

Result = dict[str, Any]


class Peer:
    """One run of torch_peer.py, which compiles at once and then waits for its turn."""

    def __init__(self, workload: str, mode: str, device: str, fp8: bool) -> None:
        self.workload, self.mode = workload, mode
        command = [str(HERE / "torch_peer.py"), workload, mode, "--device", device, "--wait"]
        command += ["--fp8"] if fp8 else []
        self.process = subprocess.Popen(
            [sys.executable, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def failure(self) -> SystemExit:
        return SystemExit(f"PyTorch failed on {self.workload} in {self.mode} mode")

    def wait_until_compiled(self) -> None:
        if not any(line == "ready\n" for line in self.process.stdout or []):
            raise self.failure()

    def time(self) -> Result:
        output, _ = self.process.communicate("\n")
        if self.process.returncode != 0:
            raise self.failure()
        return json.loads(output.splitlines()[-1])


def time_reel(workload: str, args: argparse.Namespace) -> Result:
    command = [args.reel, "bench", workload, "--device", args.device, "--mode", args.mode, "--json"]
    command += ["--precision", "fp8"] if args.fp8 else []
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(f"reel failed on {workload}")
    return json.loads(run.stdout)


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
    peers = [
        Peer(name, mode, args.device, args.fp8)
        for name in args.workloads
        for mode in args.peer_mode
    ]
    pairs = []
    try:
        for peer in peers:
            peer.wait_until_compiled()
        for name in args.workloads:
            theirs = [peer.time() for peer in peers if peer.workload == name]
            pairs.append((time_reel(name, args), min(theirs, key=lambda each: each["step_ms"])))
            if args.json:
                print(*map(json.dumps, pairs[-1]), sep="\n", flush=True)
    finally:
        for peer in peers:
            peer.process.kill()
    if not args.json:
        print_table(pairs)


if __name__ == "__main__":
    main()
