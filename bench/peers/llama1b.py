"""Llama-3.2-1B's shape with heads of 128: packed projections, grouped queries, a tied head."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from peers.layers import Rotary, attend, tied_head, token_loss
from peers.step import Workload, token_inputs


class Sizes(NamedTuple):
    width: int
    layers: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    length: int


class Layer(nn.Module):
    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.head_size, self.heads = s.width // s.heads, [s.heads, s.key_heads, s.key_heads]
        self.norm1, self.norm2 = nn.RMSNorm(s.width, 1e-5), nn.RMSNorm(s.width, 1e-5)
        self.qkv = nn.Linear(s.width, sum(self.heads) * self.head_size, bias=False)
        self.out = nn.Linear(s.width, s.width, bias=False)
        self.gate_up = nn.Linear(s.width, 2 * s.hidden, bias=False)
        self.down = nn.Linear(s.hidden, s.width, bias=False)

    def forward(self, x: Tensor, rotate: Rotary) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (-1, self.head_size)).split(self.heads, 2)
        x = x + self.out(attend(rotate(q), rotate(k), v))
        gate, up = self.gate_up(self.norm2(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.embed = nn.Embedding(s.vocabulary, s.width)
        self.layers = nn.ModuleList(Layer(s) for _ in range(s.layers))
        self.norm = nn.RMSNorm(s.width, 1e-5)
        self.rotate = Rotary(s.length, s.width // s.heads, 5e5)
        self.head = tied_head(self.embed)
        for p in self.parameters():
            if p.dim() > 1:
                nn.init.normal_(p, std=0.02)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x, self.rotate)
        return token_loss(self.head(self.norm(x)), targets)


def llama1b(small: bool) -> Workload:
    s = Sizes(64, 1, 96, 4, 2, 101, 24) if small else Sizes(2048, 16, 8192, 16, 4, 128256, 4096)
    return Workload(Llama(s), token_inputs(s.vocabulary, 2, s.length))


PEERS = {"llama1b": llama1b}
