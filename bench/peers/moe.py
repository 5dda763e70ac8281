"""A GPT whose MLPs are the top 2 of 16 SwiGLU experts, with no token dropped or padded."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.layers import attend, token_loss
from peers.step import Workload, token_inputs

TOP = 2


class Sizes(NamedTuple):
    width: int
    layers: int
    heads: int
    experts: int
    hidden: int
    vocabulary: int
    batch: int
    length: int


class Permute(torch.autograd.Function):
    """x[order] for a permutation whose inverse is `back`, so that the gradient is a gather too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, back: Tensor) -> Tensor:
        ctx.save_for_backward(back)
        return x[order]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (back,) = ctx.saved_tensors
        return gradients[0][back], None, None


def permute(x: Tensor, order: Tensor, back: Tensor) -> Tensor:
    moved: Tensor = Permute.apply(x, order, back)  # type: ignore[no-untyped-call, unused-ignore]
    return moved


def grouped(x: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """Runs of counts[e] rows, each through the linear layer weights[e]."""
    if x.is_cuda:  # autocast does not know this op
        x, weights = x.bfloat16(), weights.bfloat16()
    return torch._grouped_mm(x, weights.transpose(1, 2), offs=counts.cumsum(0).to(torch.int32))


class Mixture(nn.Module):
    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.gate = nn.Linear(s.width, s.experts, bias=False)
        self.experts = nn.ParameterDict(
            {
                "gate_up_proj": torch.empty(s.experts, 2 * s.hidden, s.width),
                "down_proj": torch.empty(s.experts, s.width, s.hidden),
            }
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.gate(x)
        count, probabilities = logits.shape[-1], logits.float().softmax(-1)
        weights, choices = probabilities.topk(TOP, -1)
        weights, choices = weights / weights.sum(-1, keepdim=True), choices.flatten()
        counts = (torch.arange(count, device=x.device)[:, None] == choices).sum(1)
        balance = (counts / choices.numel() * probabilities.mean(0)).sum() * count
        order = choices.to(torch.int32).argsort(stable=True)
        numbers = torch.arange(order.numel(), device=x.device)
        back = torch.zeros_like(order).scatter(0, order, numbers)
        rows = permute(x.type_as(logits)[:, None].expand(-1, TOP, -1).flatten(0, 1), order, back)
        gate, up = grouped(rows, self.experts["gate_up_proj"], counts).chunk(2, -1)
        rows = permute(grouped(F.silu(gate) * up, self.experts["down_proj"], counts), back, order)
        return (rows.unflatten(0, (-1, TOP)) * weights[..., None]).sum(1), balance


class Layer(nn.Module):
    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.heads = s.heads
        self.norm1, self.norm2 = nn.RMSNorm(s.width, 1e-5), nn.RMSNorm(s.width, 1e-5)
        self.qkv = nn.Linear(s.width, 3 * s.width, bias=False)
        self.out = nn.Linear(s.width, s.width, bias=False)
        self.mlp = Mixture(s)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).unbind(2)
        x = x + self.out(attend(q, k, v))
        mixed, balance = self.mlp(self.norm2(x).flatten(0, 1))
        return x + mixed.view_as(x), balance


class GPT(nn.Module):
    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.embed = nn.Embedding(s.vocabulary, s.width)
        self.positions = nn.Parameter(torch.empty(s.length, s.width))
        self.layers = nn.ModuleList(Layer(s) for _ in range(s.layers))
        self.norm = nn.RMSNorm(s.width, 1e-5)
        self.head = nn.Linear(s.width, s.vocabulary, bias=False)
        for p in self.parameters():
            if p.dim() > 1:
                nn.init.normal_(p, std=0.02)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x, balances = self.embed(ids) + self.positions, []
        for layer in self.layers:
            x, balance = layer(x)
            balances.append(balance)
        return token_loss(self.head(self.norm(x)), targets) + 0.01 * torch.stack(balances).sum()


def moe(small: bool) -> Workload:
    s = Sizes(32, 1, 2, 4, 48, 101, 2, 24) if small else Sizes(768, 6, 12, 16, 1024, 32000, 8, 1024)
    return Workload(GPT(s), token_inputs(s.vocabulary, s.batch, s.length))


PEERS = {"moe": moe}
