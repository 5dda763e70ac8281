"""No model of the zoo may have a large access that is not coalesced, in its plan for an H100.

Widths and batches are the usual ones. To save time the models have no values, and few layers.
"""

import gc
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.fx.config
from importing import SOURCES, Function

sys.path.insert(1, str(SOURCES / "bench"))
from zoo.check import check_plan, export
from zoo.models import ZOO, Task, build


def repeats_one_layer(stack):
    """Its first layer may have other sizes, as where a stage begins."""
    shapes = {tuple(weight.shape for weight in layer.parameters()) for layer in stack[1:]}
    return len(stack) > 3 and len(set(map(type, stack))) == 1 and len(shapes) == 1


def shallow(task):
    for module in list(task.modules()):
        stacks = (torch.nn.ModuleList, torch.nn.Sequential)
        if isinstance(module, stacks) and repeats_one_layer(list(module)):
            del module[2:]
    return task


def scattered():
    layers = torch.nn.Sequential(Function(lambda x: x[:, ::16].exp()), torch.nn.Linear(512, 1))
    return Task(layers, lambda model, inputs: model(inputs["x"]).sum(), x=torch.randn(8192, 8192))


def flagged(make, folder):
    with torch.device("meta"):
        task = make()
    program = os.path.join(os.environ["REEL_BUILD_DIR"], "reel")
    return check_plan(export(task, Path(folder) / "model.pt2"), program)["flagged"]


def main():
    # Exporting is much faster without these.
    gc.disable()
    torch.fx.config.do_not_emit_stack_traces = True
    with tempfile.TemporaryDirectory() as folder:
        assert flagged(scattered, folder)
        found = {
            name: flagged(lambda name=name: shallow(build(name, small=False)), folder)
            for name in sys.argv[1:] or ZOO
        }
    assert not any(found.values()), {name: lines for name, lines in found.items() if lines}


if __name__ == "__main__":
    main()
