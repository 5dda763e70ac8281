"""PyTorch and huggingface_hub write weights in every way that they can, and reel loads them.

usage: torch_peer.py COPY_PROGRAM
"""

import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import load_file, save_file

COPY = sys.argv.pop(1)
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]  # in reel_dtype's order


def random_view(draw):
    """A tensor of any dtype, cut, turned or broadcast out of a larger one."""
    shape = [draw.randint(0, 5) + draw.choice([0, 1, 20]) for _ in range(draw.randint(0, 3))]
    values = torch.randn(shape) * 50
    dtype = draw.choice([*FLOATS, torch.int32, torch.int64, torch.bool])
    tensor = values > 0 if dtype == torch.bool else values.to(dtype)
    tensor = tensor[tuple(slice(draw.randint(0, 1), None, draw.randint(1, 3)) for _ in shape)]
    tensor = tensor.permute(draw.sample(range(len(shape)), len(shape)))
    return tensor.expand(2, *tensor.shape) if draw.random() < 0.2 else tensor


class Loading(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(1)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.path = self.folder / "weights"
        self.model = torch.nn.Sequential(torch.nn.Linear(30, 40), torch.nn.BatchNorm1d(40))

    def copy(self, path, *options):
        command = [COPY, path, self.folder / "copy", *options]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20)

    def check(self, path, expected, *options):
        result = self.copy(path, *options)
        self.assertEqual(result.returncode, 0, result.stderr)
        ours = load_file(self.folder / "copy")
        torch.testing.assert_close(ours, dict(expected), rtol=0, atol=0, equal_nan=True)

    def refused(self, path, reason):
        result = self.copy(path)
        self.assertEqual(result.returncode, 1)
        self.assertIn(reason, result.stderr)

    def test_views_of_every_dtype_in_both_forms(self):
        draw = random.Random(1)
        views = {f"view{i}": random_view(draw) for i in range(200)}
        views |= {"tied": views["view0"], "turned": torch.randn(700, 500).T}
        for zipped in True, False:
            for protocol in 2, 4:
                torch.save(
                    views,
                    self.path,
                    pickle_protocol=protocol,
                    _use_new_zipfile_serialization=zipped,
                )
                self.check(self.path, views)

    def test_floats_round_as_in_pytorch(self):
        special = [0.0, -0.0, 1e-40, 6e-8, 65520.0, 3.4e38, torch.inf, torch.nan]
        values = torch.cat([torch.randn(300_000), torch.tensor(special)])
        # PyTorch rounds an f64 twice on its way to 16 bits, so these hold no more than an f32.
        stored = {str(dtype): values.to(dtype) for dtype in FLOATS} | {"count": torch.arange(3)}
        save_file(stored, self.path)
        for number, dtype in enumerate(FLOATS):
            expected = {k: v.to(dtype) if v.is_floating_point() else v for k, v in stored.items()}
            self.check(self.path, expected, "", str(number))

    def test_shards_by_their_index_or_their_folder(self):
        state = self.model.state_dict()
        for safe in True, False:
            for size in 200, 10**6:
                folder = self.folder / f"{safe}{size}"
                folder.mkdir()
                save_torch_state_dict(state, folder, max_shard_size=size, safe_serialization=safe)
                self.check(folder, state)
                if size == 200:
                    self.check(next(folder.glob("*.index.json")), state)

    def test_a_training_checkpoint_under_its_prefixes(self):
        optimizer = torch.optim.AdamW(self.model.parameters())
        self.model(torch.randn(2, 30)).sum().backward()
        optimizer.step()
        state = self.model.state_dict()
        checkpoint = {
            "model": {f"module.{name}": value for name, value in state.items()},
            "parameters": dict(self.model.named_parameters()),
            "optimizer": optimizer.state_dict(),
            "random": torch.get_rng_state(),
            "epoch": 3,
        }
        checkpoint["itself"] = checkpoint
        for zipped in True, False:
            torch.save(checkpoint, self.path, _use_new_zipfile_serialization=zipped)
            self.check(self.path, state, "model.module.")
            self.check(self.path, checkpoint["parameters"], "parameters.")
            self.check(self.path, optimizer.state[self.model[0].weight], "optimizer.state.0.")

    def test_what_is_no_dictionary_is_refused(self):
        for saved in self.model, torch.ones(2):
            torch.save(saved, self.path)
            self.refused(self.path, "state_dict()")

    def test_nothing_in_a_file_is_run(self):
        witness = self.folder / "ran"

        class Payload:
            def __reduce__(self):
                return open, (str(witness), "w")

        torch.save({"payload": Payload(), "weight": torch.ones(2)}, self.path)
        self.check(self.path, {"weight": torch.ones(2)})
        self.assertFalse(witness.exists())

    def test_damage_to_the_older_form_is_survived(self):
        small = torch.nn.BatchNorm1d(2).state_dict()
        torch.save(small, self.path, _use_new_zipfile_serialization=False)
        good, draw = self.path.read_bytes(), random.Random(2)
        for trial in range(150):
            damaged = bytearray(good[: draw.randrange(len(good))] if trial < 30 else good)
            if trial >= 30:
                damaged[draw.randrange(len(good))] = draw.randrange(256)
            self.path.write_bytes(damaged)
            result = self.copy(self.path)
            self.assertIn(result.returncode, [1] if trial < 30 else [0, 1])
            self.assertNotIn("Sanitizer", result.stderr)


unittest.main(verbosity=2)
