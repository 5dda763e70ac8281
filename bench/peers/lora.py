"""LoRA on eight layers of Qwen3-0.6B's shape. The base is frozen and stored in bf16."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.layers import Rotary, attend, rms_norm, token_loss
from peers.step import Workload, token_inputs


class Sizes(NamedTuple):
    width: int
    layers: int
    hidden: int
    heads: int
    head_size: int
    rank: int
    vocabulary: int
    length: int


def normal(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * 0.02)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x) * self.weight


class Adapted(nn.Module):
    def __init__(self, width: int, features: int, rank: int) -> None:
        super().__init__()
        self.weight = normal(features, width)
        self.lora_a, self.lora_b = normal(rank, width), normal(features, rank)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight) + F.linear(F.linear(x, self.lora_a) * 2, self.lora_b)


class Layer(nn.Module):
    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.head_size, queries = s.head_size, s.heads * s.head_size
        self.norm1, self.norm2 = Norm(s.width), Norm(s.width)
        self.q_norm, self.k_norm = Norm(s.head_size), Norm(s.head_size)
        self.q, self.out = Adapted(s.width, queries, s.rank), Adapted(queries, s.width, s.rank)
        self.k, self.v = (Adapted(s.width, queries // 2, s.rank) for _ in range(2))
        self.gate, self.up = (Adapted(s.width, s.hidden, s.rank) for _ in range(2))
        self.down = Adapted(s.hidden, s.width, s.rank)

    def forward(self, x: Tensor, rotate: Rotary) -> Tensor:
        h = self.norm1(x)
        q, k, v = (f(h).unflatten(-1, (-1, self.head_size)) for f in (self.q, self.k, self.v))
        x = x + self.out(attend(rotate(self.q_norm(q)), rotate(self.k_norm(k)), v))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Qwen(nn.Module):
    def __init__(self, s: Sizes) -> None:
        super().__init__()
        self.embed = normal(s.vocabulary, s.width)
        self.layers = nn.ModuleList(Layer(s) for _ in range(s.layers))
        self.norm = Norm(s.width)
        self.rotate = Rotary(s.length, s.head_size, 1e6)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = F.embedding(ids, self.embed)
        for layer in self.layers:
            x = layer(x, self.rotate)
        return token_loss(F.linear(self.norm(x), self.embed), targets)


def lora(small: bool) -> Workload:
    usual = Sizes(1024, 8, 3072, 16, 128, 16, 151936, 2048)
    s = Sizes(32, 1, 96, 4, 16, 4, 101, 12) if small else usual
    model = Qwen(s)
    for name, p in model.named_parameters():
        if ".lora_" not in name:
            p.requires_grad_(False)
            p.data = p.data.to(torch.float32 if small else torch.bfloat16)
    return Workload(model, token_inputs(s.vocabulary, 4, s.length))


PEERS = {"lora": lora}
