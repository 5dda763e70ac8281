"""Small forms of real architectures under `reel bench`, against PyTorch's first four losses."""

import os
import sys
import tempfile
from pathlib import Path

from importing import SOURCES

sys.path.insert(1, str(SOURCES / "bench"))
from zoo import models
from zoo.check import compare_losses


def mixture_of_experts():
    sizes = models.NARROW | models.FEW_WORDS | {"num_key_value_heads": 1, "num_local_experts": 3}
    model = models.transformer("MixtralForCausalLM", True, {}, sizes | {"num_hidden_layers": 1})
    return models.next_words(model, True, 3, 16)


def main():
    tasks = {name: models.build(name, small=True) for name in ("bert", "wav2vec2")}
    tasks["mixtral"] = mixture_of_experts()
    program = os.path.join(os.environ["REEL_BUILD_DIR"], "reel")
    with tempfile.TemporaryDirectory() as folder:
        for name, task in tasks.items():
            result = compare_losses(task, Path(folder) / f"{name}.pt2", program, "cpu")
            print(name, result)
            assert result["agree"]


if __name__ == "__main__":
    main()
