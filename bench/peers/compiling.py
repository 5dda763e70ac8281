"""torch.compile for a process that shares the GPU until its own turn."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch._inductor import list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.runtime.benchmarking import benchmarker

from peers.card import Card


def compile_until_turn(
    forward: Callable[..., Tensor], mode: str, card: Card, first: Callable[[], object]
) -> Callable[..., Tensor]:
    """Its first call compiles both directions, takes a turn, calls `first`, and only then runs.

    Each of Inductor's own timings, and so each choice of a kernel, has the card to itself.
    """
    if mode == "eager":
        card.take_turn(first)
        return forward
    kind: Any = type(benchmarker)
    kind.benchmark_gpu = card.alone()(kind.benchmark_gpu)
    torch._functorch.config.force_non_lazy_backward_lowering = True

    def inductor(graph: torch.fx.GraphModule, samples: Sequence[Tensor]) -> Any:
        compiled = compile_fx(graph, samples, config_patches=list_mode_options(mode))
        card.take_turn(first)
        return compiled

    return torch.compile(forward, backend=inductor)
