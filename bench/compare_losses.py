#!/usr/bin/env python3
"""Compares the validation losses of a small Llama in bf16, in fp8 and with each lean option.

The runs share a seed, and so their first weights and their batches. One more in bf16 has another
seed, to show what chance alone does. The text should be longer than the 4 million characters that
a run reads, or the model overfits it. Further arguments are keys for `nanogpt train`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

# At this width and batch, fp8 takes every product of the blocks. Early updates cannot be clipped.
MODEL = (
    "--family=llama --n_layer=2 --n_head=8 --n_embd=1024 --block_size=256 --batch_size=16 "
    "--gradient_accumulation_steps=1 --grad_clip=0.0 --max_iters=1000 --lr_decay_iters=1000 "
    "--warmup_iters=100 --eval_interval=1000 --eval_iters=60 --log_interval=1000 "
    "--dtype=bfloat16 --seed=1"
)
RUNS = {
    "bf16": "",
    "fp8": "--dtype=float8",
    "bf16, another seed": "--seed=2",
    "weights in bf16": "--weight_bits=16",
    "moments in bf16": "--moment_bits=16",
    "moments in 8 bits": "--moment_bits=8",
    "weights in bf16, moments in 8 bits, early updates": (
        "--weight_bits=16 --moment_bits=8 --update_early=True"
    ),
}


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def last_validation_loss(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        log = output_of([*command, f"--out_dir={folder}"])
    return float(re.findall(r"val loss ([^\s,]+)", log)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("text", help="a text file")
    parser.add_argument("--program", default="build/nanogpt")
    parser.add_argument("--jobs", type=int, default=len(RUNS), help="runs at once, 1 GiB each")
    arguments, keys = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as data, ThreadPoolExecutor(arguments.jobs) as pool:
        output_of([arguments.program, "prepare", arguments.text, f"--out_dir={data}"])
        shared = [arguments.program, "train", f"--dataset={data}", *MODEL.split(), *keys]
        commands = [[*shared, *own.split()] for own in RUNS.values()]
        # The first two leave nearly all the kernels of the rest in the cache.
        losses = list(pool.map(last_validation_loss, commands[:2]))
        losses += pool.map(last_validation_loss, commands[2:])
    print("| run | validation loss | against bf16 |\n|---|---|---|")
    for name, loss in zip(RUNS, losses, strict=True):
        print(f"| {name} | {loss:.4f} | {loss / losses[0] - 1:+.2%} |")


if __name__ == "__main__":
    main()
