#!/usr/bin/env python3
"""Compares the validation losses of a small Llama in bf16, in fp8 and with each lean option.

Each option is trained once for each seed, and compared with the run in bf16 that had the same first
weights and batches. Every run is judged on the same text, in bf16. The text should be longer than
the 4 million tokens that a run reads, or the model overfits it. Further arguments are keys for
`nanogpt train`.
"""

import argparse
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tokenizers

# At this width and batch, fp8 takes every product, but not a head of characters. The rate and the
# clipping are nanoGPT's. The rate ends at zero, so that the last batches leave no noise.
MODEL = (
    "--family=llama --n_layer=2 --n_head=6 --n_embd=768 --block_size=256 --batch_size=16 "
    "--gradient_accumulation_steps=1 --max_iters=1000 --lr_decay_iters=1000 --warmup_iters=100 "
    "--min_lr=0.0 --eval_interval=1000 --eval_iters=1 --log_interval=1000 --dtype=bfloat16"
)
JUDGING = "--dtype=bfloat16 --block_size=256 --batch_size=64"
JUDGED_BYTES = 2 * 500_000  # of val.bin, which has two for a token
PIECE_LINES = 100
SAMPLE_PIECES = 800  # from which the tokens are learnt

# A GPU adds in no fixed order, so the repeat shows how far chance alone parts two paired runs.
RUNS = {
    "bf16": "",
    "bf16 again": "",
    "fp8": "--dtype=float8",
    "fp8, but for the head": "--dtype=float8 --fp8_except=lm_head",
    "weights in bf16": "--weight_bits=16",
    "moments in bf16": "--moment_bits=16",
    "moments in 8 bits": "--moment_bits=8",
    "weights in bf16, moments in 8 bits": "--weight_bits=16 --moment_bits=8",
}


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def learn_tokens(sample: list[bytes], vocabulary: int, folder: Path) -> str:
    """Returns the folder, as `nanogpt prepare` takes it."""
    by_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = by_bytes, tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocabulary,
        initial_alphabet=by_bytes.alphabet(),
        special_tokens=["<|endoftext|>"],
        show_progress=False,
    )
    lines = (line for piece in sample for line in piece.decode(errors="replace").splitlines(True))
    tokenizer.train_from_iterator(lines, trainer)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def prepare(program: str, text: Path, vocabulary: int, data: Path) -> None:
    """The end of a text is held out. Shuffling it in pieces makes that end like the rest."""
    lines = text.read_bytes().splitlines(keepends=True)
    pieces = [b"".join(lines[i : i + PIECE_LINES]) for i in range(0, len(lines), PIECE_LINES)]
    random.Random(0).shuffle(pieces)
    shuffled, held_out = data / "shuffled.txt", data / "val.bin"
    shuffled.write_bytes(b"".join(pieces))
    sample = pieces[:SAMPLE_PIECES]
    tokenizer = learn_tokens(sample, vocabulary, data / "tokens") if vocabulary else "char"
    output_of([program, "prepare", str(shuffled), f"--tokenizer={tokenizer}"])
    os.truncate(held_out, min(held_out.stat().st_size, JUDGED_BYTES))


def judged_loss(program: str, data: Path, out_dir: str, keys: list[str]) -> float:
    log = output_of([program, "eval", f"--dataset={data}", f"--out_dir={out_dir}", *keys])
    return float(re.findall(r"loss ([^\s,]+)", log)[-1])


def trained_loss(program: str, data: Path, keys: list[str]) -> float:
    device = [key for key in keys if key.startswith("--device=")]
    with tempfile.TemporaryDirectory() as folder:
        output_of([program, "train", f"--dataset={data}", f"--out_dir={folder}", *keys])
        return judged_loss(program, data, folder, [*JUDGING.split(), *device])


def print_table(losses: dict[str, list[float]]) -> None:
    """The first run is the one to compare with."""
    print("| run | mean loss | spread of seeds | against bf16 | its standard error | each seed |")
    print("|---|---|---|---|---|---|")
    first = next(iter(losses.values()))
    for name, own in losses.items():
        mean = statistics.mean(own)
        changes = [loss / paired - 1 for loss, paired in zip(own, first, strict=True)]
        error = statistics.stdev(changes) / len(changes) ** 0.5
        cells = [name, f"{mean:.4f}", f"{statistics.stdev(own) / mean:.2%}"]
        cells += ["", ""] if own is first else [f"{statistics.mean(changes):+.2%}", f"{error:.2%}"]
        print("|", " | ".join([*cells, " ".join(f"{loss:.4f}" for loss in own)]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("text", type=Path, help="a text file")
    parser.add_argument("--vocabulary", type=int, default=4096, help="tokens; 0 for characters")
    parser.add_argument("--seeds", type=int, default=8, help="how many, at least 2")
    parser.add_argument("--only", action="append", choices=list(RUNS)[1:], help="beside bf16")
    parser.add_argument("--program", default="build/nanogpt")
    parser.add_argument("--jobs", type=int, default=8, help="runs at once, 1 GiB each")
    arguments, keys = parser.parse_known_args()
    if arguments.seeds < 2 or arguments.jobs < 1:
        parser.error("it takes at least 2 seeds and 1 job")
    if not 0 <= arguments.vocabulary < 1 << 16:
        parser.error("the vocabulary must be from 0 to 65535")
    if not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    names = list(dict.fromkeys(["bf16", *(arguments.only or RUNS)]))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        prepare(arguments.program, arguments.text, arguments.vocabulary, Path(folder))

        def run(name: str, seed: int) -> float:
            own = [*MODEL.split(), *keys, *RUNS[name].split(), f"--seed={seed}"]
            return trained_loss(arguments.program, Path(folder), own)

        # Seed by seed, so that the first runs leave their kernels in the cache for the rest.
        seeds = range(1, arguments.seeds + 1)
        losses = list(pool.map(run, names * len(seeds), [seed for seed in seeds for _ in names]))
    print_table({name: losses[i :: len(names)] for i, name in enumerate(names)})


if __name__ == "__main__":
    main()
