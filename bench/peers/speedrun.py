"""A GPT like modded-nanogpt's: QK norm, ReLU squared, U-net skips, capped logits, and Muon."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.layers import Rotary, attend, rms_norm, token_loss
from peers.step import Optimizer, Workload, adamw, token_inputs


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor, rotate: Rotary) -> Tensor:
        q, k, v = self.qkv(rms_norm(x)).unflatten(-1, (3 * self.heads, -1)).chunk(3, 2)
        x = x + self.out(attend(rotate(rms_norm(q)), rotate(rms_norm(k)), v))
        y = F.relu(self.up(rms_norm(x)))
        return x + self.down(y * y)  # autocast would run square() in f32


class Gpt(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, vocabulary: int, length: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.keep = nn.Parameter(torch.ones(layers))
        self.mix = nn.Parameter(torch.full((layers,), 0.1))
        self.skip = nn.Parameter(torch.ones(layers // 2))
        self.rotate = Rotary(length, width // heads, 1e4)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = first = rms_norm(self.embed(ids))
        outputs: list[Tensor] = []
        half = len(self.blocks) // 2
        for i, block in enumerate(self.blocks):
            if i >= half:
                x = x + self.skip[i - half] * outputs[2 * half - 1 - i]
            x = block(self.keep[i] * x + self.mix[i] * first, self.rotate)
            outputs.append(x)
        return token_loss(30 * torch.tanh(self.head(rms_norm(x)) / 30), targets)


def muon_update(weights: list[Tensor], gradients: list[Tensor], momentum: Tensor) -> None:
    """torch.optim.Muon(lr=0.02, weight_decay=0) on matrices of one shape, as one batch."""
    gradient = torch.stack(gradients)
    momentum.lerp_(gradient, 0.05)
    x = gradient.lerp(momentum, 0.95).bfloat16()
    rows, columns = x.shape[1:]
    x = x.mT if rows > columns else x
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    x = x.mT if rows > columns else x
    for i, weight in enumerate(weights):
        weight.sub_(x[i].float() * (0.02 * max(1, rows / columns) ** 0.5))


class Muon:
    def __init__(self, weights: Iterable[Tensor]) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            by_shape.setdefault(weight.shape, []).append(weight)
        self.groups = [(like, like[0].new_zeros(len(like), *s)) for s, like in by_shape.items()]
        gpu = self.groups[0][1].is_cuda
        self.update = torch.compile(muon_update, dynamic=False) if gpu else muon_update

    def step(self) -> None:
        with torch.no_grad():
            for weights, momentum in self.groups:
                self.update(weights, [weight.grad for weight in weights], momentum)


def optimizers(model: nn.Module, capturable: bool) -> Sequence[Optimizer]:
    rest = [p for name, p in model.named_parameters() if not name.startswith("blocks.")]
    return [Muon(model.blocks.parameters()), adamw(rest, capturable)]


def speedrun(small: bool) -> Workload:
    if small:
        return Workload(Gpt(32, 2, 2, 101, 24), token_inputs(101, 2, 24), optimizers)
    return Workload(Gpt(768, 12, 6, 50304, 1024), token_inputs(50304, 16, 1024), optimizers)


PEERS = {"speedrun": speedrun}
