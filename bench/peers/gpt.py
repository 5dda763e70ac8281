"""GPT without biases at four sizes, and one of its attention layers by itself."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.layers import tied_head
from peers.step import Workload, no_update, token_inputs


class Shape(NamedTuple):
    batch: int
    seq: int
    layers: int
    heads: int
    width: int
    vocab: int
    dropout: float


GPT_SHAPES = {
    "gpt2": Shape(12, 1024, 12, 12, 768, 50304, 0.0),
    "gpt2-xl": Shape(8, 1024, 48, 25, 1600, 50304, 0.0),
    "char": Shape(64, 256, 6, 6, 384, 65, 0.2),
    "tiny": Shape(12, 64, 4, 4, 128, 65, 0.0),
}


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).chunk(3, dim=-1)
        q, k, v = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Gpt(nn.Module):
    def __init__(self, s: Shape) -> None:
        super().__init__()
        self.tokens = nn.Embedding(s.vocab, s.width)
        self.positions = nn.Parameter(torch.empty(s.seq, s.width))
        self.dropout = nn.Dropout(s.dropout)
        self.branches = nn.ModuleList()
        for _ in range(s.layers):
            attention: list[nn.Module] = [Attention(s.width, s.heads, s.dropout)]
            mlp = [
                nn.Linear(s.width, 4 * s.width, bias=False),
                nn.GELU(),
                nn.Linear(4 * s.width, s.width, bias=False),
            ]
            for body in (attention, mlp):
                self.branches.append(nn.Sequential(nn.LayerNorm(s.width, bias=False), *body))
        self.norm = nn.LayerNorm(s.width, bias=False)
        self.head = tied_head(self.tokens)
        for p in self.parameters():
            if p.dim() > 1:
                nn.init.normal_(p, std=0.02)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = self.dropout(self.tokens(ids) + self.positions)
        for branch in self.branches:
            x = x + self.dropout(branch(x))
        logits = self.head(self.norm(x))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


class SummedAttention(Attention):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).float().sum()


def gpt(s: Shape, small: bool) -> Workload:
    return Workload(Gpt(s), token_inputs(s.vocab, s.batch, s.seq))


def mha(small: bool) -> Workload:
    x = torch.randn(8, 1024, 768, requires_grad=True)
    return Workload(SummedAttention(768, 12), {"x": x}, no_update)


PEERS = {"mha": mha, **{name: partial(gpt, s) for name, s in GPT_SHAPES.items()}}
