#!/usr/bin/env python3
"""Times `nanogpt sample` beside nanoGPT's own loop, at GPT-2's size with random weights."""

import argparse
import importlib
import pickle
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

SIZES = {"n_layer": 12, "n_head": 12, "n_embd": 768, "block_size": 1024, "vocab_size": 50257}
TOKENS = 500


def write_checkpoint(model: Any, folder: Path) -> None:
    """With a made-up vocabulary, so that no tokenizer has to be downloaded."""
    itos = {index: chr(0x10000 + index) for index in range(SIZES["vocab_size"])}
    (folder / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": len(itos), "itos": itos}))
    facts = {"model_args": SIZES, "config": {"dataset": str(folder)}}
    torch.save({"model": model.state_dict(), **facts}, folder / "ckpt.pt")


def our_rate(program: str, folder: Path, device: str) -> float:
    command = [program, "sample", f"--out_dir={folder}", f"--device={device}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    found = re.search(r"(\d+) tokens/s", result.stderr)
    if not found:
        sys.exit(result.stderr)
    return float(found[1])


def their_rate(model: Any, device: str) -> float:
    model.eval().to(device)
    # cuDNN's attention would build a plan for each new length, which takes far longer than a token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    prompt = torch.zeros((1, 1), dtype=torch.long, device=device)
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, enabled=device != "cpu"):
        model.generate(prompt, 20, temperature=0.8, top_k=200).tolist()
        start = time.perf_counter()
        model.generate(prompt, TOKENS, temperature=0.8, top_k=200).tolist()
        return TOKENS / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="a checkout of nanoGPT")
    parser.add_argument("--program", default="build/nanogpt")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.checkout)
    theirs = importlib.import_module("model")
    model = theirs.GPT(theirs.GPTConfig(**SIZES))
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(model, Path(folder))
        ours = our_rate(arguments.program, Path(folder), arguments.device)
    reference = their_rate(model, arguments.device)
    print(f"reel {ours:.0f} tokens/s, nanoGPT {reference:.0f} tokens/s: {ours / reference:.1f}x")


if __name__ == "__main__":
    main()
