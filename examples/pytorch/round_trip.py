#!/usr/bin/env python3
"""Export a model in Python, fine-tune it in C, and load the result back.

usage: round_trip.py build/examples/fine_tune
"""

import subprocess
import sys
import tempfile

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

LENGTH, WORDS = 6, 20


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(WORDS, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.norm = nn.BatchNorm1d(16)
        self.head = nn.Linear(16, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.norm(self.layer(self.tokens(tokens))[:, 0]))


def accuracy(model: Classifier) -> float:
    tokens = torch.randint(WORDS, (1000, LENGTH))
    return (model.eval()(tokens).argmax(1) == tokens[:, 0] % 2).float().mean().item()


def main() -> None:
    torch.manual_seed(0)
    model = Classifier()
    print(f"before: {accuracy(model):.0%} right", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        sample = torch.randint(WORDS, (4, LENGTH))
        any_batch = {"tokens": {0: torch.export.Dim("batch")}}
        program = torch.export.export(model.train(), (sample,), dynamic_shapes=any_batch)
        torch.export.save(program, f"{folder}/model.pt2")

        tuned = f"{folder}/tuned.safetensors"
        subprocess.run([sys.argv[1], f"{folder}/model.pt2", tuned], check=True)

        model.load_state_dict(load_file(tuned))
    print(f"after: {accuracy(model):.0%} right")
    sys.exit(accuracy(model) < 0.99)


if __name__ == "__main__":
    main()
