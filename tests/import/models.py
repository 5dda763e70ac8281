"""Small forms of real architectures under `reel bench`, against PyTorch's first four losses."""

import os
import sys
import tempfile
from pathlib import Path

import torch
from importing import SOURCES

sys.path.insert(1, str(SOURCES / "bench"))
from zoo import models
from zoo.check import compare_losses, first_losses, run_reel


def mixture_of_experts():
    sizes = models.NARROW | models.FEW_WORDS | {"num_key_value_heads": 1, "num_local_experts": 3}
    model = models.transformer("MixtralForCausalLM", True, {}, sizes | {"num_hidden_layers": 1})
    return models.next_words(model, True, 3, 16)


class Bytes(torch.nn.Module):
    """It has integers of 8 and 16 bits, and writes to an input and a buffer of the same name."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)
        self.register_buffer("offsets", torch.tensor([[9, 9], [-300, 7], [2, -1]]).short()[1:].t())
        self.register_buffer("signs", torch.tensor([-1, 1]).char(), persistent=False)
        self.register_buffer("level", torch.ones(2))
        self.samples = (torch.tensor([[255, 0, 128], [3, 200, 1]]).byte(), torch.full((2,), 3.0))

    def forward(self, pixels, level):
        shown = self.layer(pixels / 255) * self.signs + self.offsets / 300
        return (shown * self.level.mul_(0.5) + level.clamp_(max=2)).square().mean()


def check_bytes(path, program):
    model = Bytes()
    torch.export.save(torch.export.export(model, model.samples).run_decompositions(), path)
    found = run_reel(program, "bench", path, "--device", "cpu", "--precision", "f32", "--steps", 1)
    torch.testing.assert_close(found["losses"], first_losses(model), rtol=1e-5, atol=0)


def main():
    tasks = {name: models.build(name, small=True) for name in ("bert", "wav2vec2")}
    tasks["mixtral"] = mixture_of_experts()
    program = os.path.join(os.environ["REEL_BUILD_DIR"], "reel")
    with tempfile.TemporaryDirectory() as folder:
        check_bytes(Path(folder) / "bytes.pt2", program)
        for name, task in tasks.items():
            result = compare_losses(task, Path(folder) / f"{name}.pt2", program, "cpu")
            print(name, result)
            assert result["agree"]


if __name__ == "__main__":
    main()
