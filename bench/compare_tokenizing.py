#!/usr/bin/env python3
"""Count the CPU seconds of `nanogpt prepare` and of the tokenizers library on the same documents.

The documents are pieces of 2000 characters of this Python's standard library. Both sides include
loading the tokenizer. nanogpt's also includes reading JSON lines and writing token files.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import tokenizers

DOCUMENT_CHARACTERS = 2000


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_nanogpt(program: str, model: str, documents: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "documents.jsonl")
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
        started = children_seconds()
        command = [program, "prepare", str(path), f"--tokenizer={model}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return children_seconds() - started


def time_library(model: str, documents: list[str]) -> float:
    started = time.process_time()
    tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json").encode_batch_fast(documents)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="folders with a tokenizer.json")
    parser.add_argument("--nanogpt", default=str(Path(__file__).parents[1] / "build/nanogpt"))
    args = parser.parse_args()
    text = "".join(path.read_text() for path in sorted(Path(os.__file__).parent.glob("*.py")))
    starts = range(0, len(text), DOCUMENT_CHARACTERS)
    documents = [text[start : start + DOCUMENT_CHARACTERS] for start in starts]
    print(f"{len(text.encode()) / 1e6:.1f} MB, tokenizers {tokenizers.__version__}")
    for model in args.models:
        ours, theirs = time_nanogpt(args.nanogpt, model, documents), time_library(model, documents)
        print(f"{model}: nanogpt {ours:.2f} s, tokenizers {theirs:.2f} s, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
