"""The workloads that have a small size train as their peers in bench/ do.

usage: peers_agree.py SMALL_LOSSES_PROGRAM
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from safetensors.torch import save_file

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "bench"))
from peers import all_peers
from peers.step import make_step

PROGRAM = sys.argv.pop(1)
STEPS = 4
# Muon multiplies in bf16, even in an f32 step.
TOLERANCES = {
    "llama1b": 1e-5,
    "lora": 1e-5,
    "lstm": 1e-5,
    "lstm-norm": 1e-5,
    "mamba": 1e-5,
    "moe": 1e-5,
    "speedrun": 1e-3,
}


def save(tensors, path):
    save_file({name: each.detach().contiguous().clone() for name, each in tensors}, path)
    return path


class Peers(unittest.TestCase):
    def test_the_first_losses_agree(self):
        for name, tolerance in TOLERANCES.items():
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                torch.manual_seed(0)
                work = all_peers()[name](True)
                weights = save(work.model.named_parameters(), f"{folder}/weights")
                inputs = save(work.inputs.items(), f"{folder}/inputs")
                printed = subprocess.check_output([PROGRAM, name, weights, inputs, str(STEPS)])
                step = make_step(work, work.model, expert=False)
                torch.testing.assert_close(
                    torch.tensor([float(loss) for loss in printed.split()]),
                    torch.stack([step() for _ in range(STEPS)]),
                    rtol=tolerance,
                    atol=0,
                )


if __name__ == "__main__":
    unittest.main()
