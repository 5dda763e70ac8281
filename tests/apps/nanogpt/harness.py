"""What the comparisons with PyTorch and transformers share."""

import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
import transformers

BUILD = Path(os.environ.get("REEL_BUILD_DIR", "build")).resolve()
EAGER = "--mode=eager"  # for tiny models, interpreting is much quicker than compiling

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def complaints(*arguments, status=1):
    """What nanogpt says on standard error, when it exits with this status."""
    run = subprocess.run([BUILD / "nanogpt", *arguments], capture_output=True, check=False)
    assert run.returncode == status, run.stderr.decode()
    return run.stderr.decode()


def nanogpt(*arguments):
    return subprocess.check_output([BUILD / "nanogpt", *arguments]).decode()


def our_logits(model, ids, mode="eager"):
    raw = subprocess.check_output([BUILD / "write_logits", mode, model, *map(str, ids)])
    return torch.frombuffer(bytearray(raw), dtype=torch.float32).view(len(ids), -1)


def greedy(model, ids, count):
    for _ in range(count):
        window = torch.tensor([ids[-model.config.n_positions :]])
        ids = [*ids, int(model(window).logits[0, -1].argmax())]
    return ids


class InFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(folder.name)

    def assert_near(self, what, ours, theirs, tolerance):
        ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
        self.assertEqual(ours.shape, theirs.shape)
        difference = (ours - theirs).abs().max().item()
        print(f"{what}: largest difference {difference:.2e}")
        self.assertLessEqual(difference, tolerance)


def mixed_text(size):
    """Runs of many scripts, emoji, spaces of every kind, and this file's own code."""
    blocks = [
        (0x21, 0x7F),
        (0xA1, 0x250),
        (0x300, 0x370),
        (0x391, 0x3CA),
        (0x400, 0x500),
        (0x5D0, 0x5EB),
        (0x620, 0x670),
        (0x900, 0x980),
        (0xE01, 0xE5C),
        (0x2000, 0x2190),
        (0x3041, 0x3100),
        (0x4E00, 0x9FA6),
        (0xAC00, 0xD7A4),
        (0x1D400, 0x1D800),
        (0x1F300, 0x1FA00),
    ]
    gaps = ["", " ", " ", "  ", "\n", "\n\n ", "\t", "'s", "'LL", "\x85", "\xa0", "\u180e", "\x1c"]
    code = Path(__file__).read_text()
    draw = random.Random(0)
    parts = []
    while size > 0:
        low, high = draw.choice(blocks)
        start = draw.randrange(len(code))
        word = "".join(chr(draw.randrange(low, high)) for _ in range(draw.randint(1, 12)))
        parts.append(draw.choice([word, code[start : start + 40]]) + draw.choice(gaps))
        size -= len(parts[-1].encode())
    return "".join(parts)
