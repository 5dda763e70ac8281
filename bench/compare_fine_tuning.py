#!/usr/bin/env python3
"""Time `nanogpt train` beside transformers with peft and torch.compile, on the shapes of Qwen3.

Both sides read the same folder of random bf16 weights, and train adapters of rank 16 on all
projections, in four micro-steps of 2 x 2048 tokens. Each row is one example with a loss on every
token. That is the most work that a packed row can be, and it lets PyTorch's attention do without
a mask.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from peers.card import Card

HERE = Path(__file__).resolve().parent
RANK, ROWS, MICRO_STEPS, RATE = 16, 2, 4, 2e-4
WARM_ITERS = 2
KEY_HEADS = 8

Tensors = dict[str, tuple[int, ...]]


class Shape(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    tied: bool = True
    head_size: int = 128
    vocabulary: int = 151936
    length: int = 2048


SHAPES = {
    "0.6B": Shape(28, 1024, 3072, 16),
    "1.7B": Shape(28, 2048, 6144, 16),
    "8B": Shape(36, 4096, 12288, 32, tied=False),
    "tiny": Shape(1, 32, 64, 8, head_size=8, vocabulary=100, length=16),  # to try this script
}


class Timing(NamedTuple):
    iteration: float
    first_step: float
    loss: float  # of the first iteration, which both sides should agree on


def layer_tensors(shape: Shape, layer: int) -> Tensors:
    queries, keys = shape.heads * shape.head_size, KEY_HEADS * shape.head_size
    sizes: Tensors = {
        "input_layernorm": (shape.width,),
        "self_attn.q_proj": (queries, shape.width),
        "self_attn.k_proj": (keys, shape.width),
        "self_attn.v_proj": (keys, shape.width),
        "self_attn.o_proj": (shape.width, queries),
        "self_attn.q_norm": (shape.head_size,),
        "self_attn.k_norm": (shape.head_size,),
        "post_attention_layernorm": (shape.width,),
        "mlp.gate_proj": (shape.hidden, shape.width),
        "mlp.up_proj": (shape.hidden, shape.width),
        "mlp.down_proj": (shape.width, shape.hidden),
    }
    return {f"model.layers.{layer}.{name}.weight": size for name, size in sizes.items()}


def bf16_bits(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def write_shard(path: Path, tensors: Tensors, noise: np.ndarray, seed: int) -> None:
    """Matrices are random stretches of `noise`, since drawing them all would take minutes."""
    header, end = {}, 0
    for name, size in tensors.items():
        start, end = end, end + 2 * math.prod(size)
        header[name] = {"dtype": "BF16", "shape": size, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    draw, half = np.random.default_rng(seed), len(noise) // 2
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for size in tensors.values():
            if len(size) == 1:
                file.write(bf16_bits(np.ones(size)).data)
                continue
            for left in range(math.prod(size), 0, -half):
                file.write(noise[draw.integers(half) :][: min(left, half)].data)


def write_model(folder: Path, shape: Shape) -> None:
    config = {
        "model_type": "qwen3",
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "intermediate_size": shape.hidden,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": KEY_HEADS,
        "head_dim": shape.head_size,
        "vocab_size": shape.vocabulary,
        "tie_word_embeddings": shape.tied,
        "rope_theta": 1e6,
    }
    table = (shape.vocabulary, shape.width)
    shards: list[Tensors] = [
        {"model.embed_tokens.weight": table, "model.norm.weight": (shape.width,)}
    ]
    if not shape.tied:
        shards.append({"lm_head.weight": table})
    shards += [layer_tensors(shape, layer) for layer in range(shape.layers)]
    files = [f"model-{number}.safetensors" for number in range(len(shards))]
    homes = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
    noise = bf16_bits(np.random.default_rng(0).normal(0, 0.02, 1 << 22))
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda i: write_shard(folder / files[i], shards[i], noise, i), range(len(files))
            )
        )
    index = {"metadata": {}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps(config))


def time_nanogpt(folder: Path, examples: np.ndarray, args: argparse.Namespace) -> Timing:
    data = folder / "examples.jsonl"
    lines = (json.dumps({"input_ids": ids, "labels": ids}) + "\n" for ids in examples.tolist())
    data.write_text("".join(lines))
    keys = {
        "init_from": folder,
        "dataset": data,
        "val_dataset": data,
        "out_dir": folder / "out",
        "device": args.device,
        "lora_rank": RANK,
        "batch_size": ROWS,
        "block_size": examples.shape[1] - 1,
        "gradient_accumulation_steps": MICRO_STEPS,
        "learning_rate": RATE,
        "max_iters": WARM_ITERS + args.iters,
        "eval_interval": 10**6,
        "eval_iters": 1,
    }
    command = [args.nanogpt, "train", *(f"--{key}={value}" for key, value in keys.items())]
    empty_cache = {**os.environ, "REEL_CACHE_DIR": str(folder / "cache")}
    began, first_step = time.perf_counter(), math.nan
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=empty_cache) as run:
        for line in run.stdout or []:
            if line.startswith("iter 0:"):
                first_step = time.perf_counter() - began
            if args.verbose:
                print(f"{time.perf_counter() - began:5.1f} s: {line}", end="", flush=True)
    if run.returncode != 0:
        raise SystemExit("nanogpt failed")
    records = map(json.loads, (folder / "out" / "log.jsonl").read_text().splitlines())
    steps = [record for record in records if "time_ms" in record]
    times = [step["time_ms"] / 1e3 for step in steps[WARM_ITERS : WARM_ITERS + args.iters]]
    return Timing(statistics.median(times), first_step, steps[0]["loss"])


def time_peer(folder: Path, examples: np.ndarray, args: argparse.Namespace, card: Card) -> Timing:
    # These take seconds, and --no-peer does without them.
    from peers.compiling import compile_until_turn
    from peft_peer import Trainer

    began = time.perf_counter()
    with card.shared():
        trainer = Trainer(folder, RANK, RATE, args.device)
    trainer.loss_of = compile_until_turn(trainer.loss_of, args.peer_mode, card, lambda: None)
    batches = examples.reshape(MICRO_STEPS, ROWS, -1)
    loss = trainer.run(batches, 1)
    first_step = time.perf_counter() - began - card.seconds_waited
    trainer.run(batches, WARM_ITERS)
    began = time.perf_counter()
    trainer.run(batches, args.iters)
    iteration = (time.perf_counter() - began) / args.iters
    trainer.close()
    return Timing(iteration, first_step, loss)


def cells(timing: Timing, tokens: int) -> str:
    return f" {tokens / timing.iteration:,.0f} | {timing.first_step:.1f} | {timing.loss:.4f} |"


def compare(name: str, args: argparse.Namespace, card: Card) -> str:
    shape = SHAPES[name]
    sizes = (MICRO_STEPS * ROWS, shape.length + 1)
    examples = np.random.default_rng(0).integers(shape.vocabulary, size=sizes)
    tokens = MICRO_STEPS * ROWS * shape.length
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        write_model(folder, shape)
        theirs = None if args.no_peer else time_peer(folder, examples, args, card)
        card.take_turn()
        ours = time_nanogpt(folder, examples, args)
        card.end_turn()
    row = f"| {name} |" + cells(ours, tokens)
    if not theirs:
        return row
    return row + cells(theirs, tokens) + f" {theirs.iteration / ours.iteration:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}; default: all but tiny")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--iters", type=int, default=10, help="to time")
    parser.add_argument("--peer-mode", default="default", help="torch.compile's, or eager")
    parser.add_argument("--no-peer", action="store_true", help="time nanogpt alone")
    parser.add_argument("--verbose", action="store_true", help="show nanogpt's lines, with times")
    parser.add_argument("--nanogpt", default=str(HERE.parent / "build" / "nanogpt"))
    args = parser.parse_args()
    if not set(args.shapes) <= set(SHAPES) or args.iters < 1:
        parser.error(f"the shapes are {', '.join(SHAPES)}, and --iters is at least 1")
    side = "{}, tokens/s | first step, s | first loss"
    peer = [] if args.no_peer else [side.format("PyTorch"), "ratio"]
    header = " | ".join(["shape", side.format("nanogpt"), *peer])
    print(f"| {header} |\n" + "|---" * (header.count("|") + 1) + "|")
    card = Card()
    for name in args.shapes or [name for name in SHAPES if name != "tiny"]:
        print(compare(name, args, card), flush=True)


if __name__ == "__main__":
    main()
