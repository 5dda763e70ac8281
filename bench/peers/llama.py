"""A Llama of 125M parameters."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.gpt import Shape
from peers.step import Workload, token_inputs

LLAMA = Shape(12, 1024, 12, 12, 768, 32000, 0.0)
LLAMA_KEY_HEADS, LLAMA_HIDDEN = 4, 2048


class LlamaLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width, self.head_size = LLAMA.width, LLAMA.width // LLAMA.heads
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (
            nn.Linear(width, LLAMA_KEY_HEADS * self.head_size, bias=False) for _ in range(2)
        )
        self.gate, self.up = (nn.Linear(width, LLAMA_HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(LLAMA_HIDDEN, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotate(heads: Tensor) -> Tensor:
            a, b = heads.chunk(2, -1)
            return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(heads.dtype)

        normed = self.norm1(x)
        q, k, v = (
            f(normed).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for f in (self.q, self.k, self.v)
        )
        mixed = F.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.norm2(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(LLAMA.vocab, LLAMA.width)
        self.layers = nn.ModuleList(LlamaLayer() for _ in range(LLAMA.layers))
        self.norm = nn.RMSNorm(LLAMA.width, 1e-5)
        self.head = nn.Linear(LLAMA.width, LLAMA.vocab, bias=False)
        for p in self.parameters():
            if p.dim() > 1:
                nn.init.normal_(p, std=0.02)
        half = LLAMA.width // LLAMA.heads // 2
        angles = torch.arange(LLAMA.seq)[:, None] * 10000 ** (-torch.arange(half) / half)
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(ids)
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1), targets.flatten())


def llama(small: bool) -> Workload:
    return Workload(Llama(), token_inputs(LLAMA.vocab, LLAMA.batch, LLAMA.seq))


PEERS = {"llama": llama}
