"""What a workload is made of, and one training step of it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

CUDNN_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class Optimizer(Protocol):
    def step(self) -> object: ...


def adamw(parameters: Iterable[Tensor], capturable: bool) -> Optimizer:
    return torch.optim.AdamW(
        parameters, 6e-4, (0.9, 0.95), weight_decay=0.1, fused=True, capturable=capturable
    )


def adamw_on_all(model: nn.Module, capturable: bool) -> Sequence[Optimizer]:
    return [adamw((p for p in model.parameters() if p.requires_grad), capturable)]


def no_update(model: nn.Module, capturable: bool) -> Sequence[Optimizer]:
    return []


class Workload(NamedTuple):
    model: nn.Module  # takes the inputs in order, and gives the loss
    inputs: dict[str, Tensor]
    optimizers: Callable[[nn.Module, bool], Sequence[Optimizer]] = adamw_on_all
    compiles: bool = True  # False if the fastest way is not to


# It runs with the device as the default one. With `small`, a workload that has such a size takes
# it, and then its parameters and inputs have the names that they have in reel.
Builder = Callable[[bool], Workload]


def token_inputs(vocabulary: int, batch: int, length: int) -> dict[str, Tensor]:
    return {name: torch.randint(vocabulary, (batch, length)) for name in ("ids", "targets")}


def make_step(work: Workload, forward: Callable[..., Tensor], expert: bool) -> Callable[[], Tensor]:
    """Forward, backward, clipping at 1 and the update, under autocast on a GPU."""
    trained = [p for p in work.model.parameters() if p.requires_grad]
    optimizers = work.optimizers(work.model, expert)
    gpu = next(iter(work.inputs.values())).is_cuda
    if expert:
        forward = sdpa_kernel(CUDNN_FIRST, set_priority=True)(forward)

    def step() -> Tensor:
        for tensor in (*trained, *work.inputs.values()):
            tensor.grad = None
        with torch.autocast("cuda", torch.bfloat16, enabled=gpu):
            loss = forward(*work.inputs.values())
        loss.backward()
        if optimizers:
            nn.utils.clip_grad_norm_(trained, 1.0)
        for optimizer in optimizers:
            optimizer.step()
        return loss.detach()

    return step
