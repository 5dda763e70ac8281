"""PyTorch on a model of the zoo, run as torch_peer.py's `expert` runs the reference workloads.

It compiles the original module, not the exported graph, so it keeps the shortcuts that the model's
library takes.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from peers.card import Card
from peers.compiling import compile_until_turn
from peers.step import CUDNN_FIRST
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch_peer import capture, time_rounds

from zoo.check import Result, adamw
from zoo.models import Task

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def on_gpu(x: Tensor) -> Tensor:
    return x.to("cuda", memory_format=CHANNELS_LAST.get(x.dim(), torch.preserve_format))


def move_to_gpu(task: Task) -> None:
    for parameter in task.parameters():
        parameter.data = on_gpu(parameter.data)
    task.cuda().samples = tuple(map(on_gpu, task.samples))


def skip_needless_masks() -> None:
    """Without padding, transformers passes attention no mask, but only when it is not compiled.

    A mask rules out the fastest kernels, so an expert would restore that. No model here has
    several texts packed into a row.
    """
    from transformers import masking_utils

    masks: Any = masking_utils
    masks.is_tracing = lambda padding=None: padding is not None
    masks.find_packed_sequence_indices = lambda positions: None


def waits_for_gpu(step: Callable[[], None]) -> bool:
    """A step that does so, if only to copy a number there, cannot be captured."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        step()
        torch.cuda.set_sync_debug_mode("default")
    return any("called a synchronizing" in str(warning.message) for warning in raised)


def time_peer(task: Task, steps: int, card: Card, first: Callable[[], object]) -> Result:
    skip_needless_masks()
    torch.backends.cudnn.benchmark = True
    forward = compile_until_turn(task, "default", card, first)
    optimizer = adamw(task, fused=True, capturable=True)

    def step() -> None:
        optimizer.zero_grad()
        with sdpa_kernel(CUDNN_FIRST, set_priority=True), torch.autocast("cuda", torch.bfloat16):
            loss = forward(*task.samples)
        loss.backward()
        nn.utils.clip_grad_norm_(task.parameters(), 1.0)
        optimizer.step()

    step()
    mode = "default" if waits_for_gpu(step) else "expert"
    torch.cuda.reset_peak_memory_stats()
    times = time_rounds(capture(step) if mode == "expert" else step, torch.cuda.synchronize, steps)
    peak = round(torch.cuda.max_memory_allocated() / 2**20)
    optimizer.zero_grad()
    torch.cuda.empty_cache()
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    return {"graphs": graphs, "mode": mode, "torch": torch.__version__, "peak_mib": peak, **times}
