"""A language model like Mamba-2, in the chunked form. One product hands the states on."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.step import Workload, token_inputs

TAPS = 4


def decays(ends: Tensor, starts: Tensor, diagonal: int) -> Tensor:
    """exp(ends[i] - starts[j]) where j <= i + diagonal, and 0 elsewhere."""
    at = torch.arange(ends.shape[-1], device=ends.device)
    later = at[None, :] > at[:, None] + diagonal
    return (ends[..., :, None] - starts[..., None, :]).masked_fill(later, -math.inf).exp()


def state_space(x: Tensor, a: Tensor, b: Tensor, c: Tensor, chunk: int) -> Tensor:
    """x is [batch, length, heads, size], a [batch, length, heads], b, c [batch, length, state].

    Each product by b or c takes all heads at once, which is faster than one product for each.
    """
    batch, length, heads, size = x.shape
    chunks = length // chunk
    x = x.reshape(batch, chunks, chunk, heads, size)
    a = a.reshape(batch, chunks, chunk, heads).transpose(2, 3).cumsum(-1)
    b, c = b.reshape(batch, chunks, chunk, -1), c.reshape(batch, chunks, chunk, -1)
    scores = (c @ b.transpose(2, 3))[:, :, None] * decays(a, a, 0)
    within = torch.einsum("bchij,bcjhp->bcihp", scores, x)
    a = a.transpose(2, 3)[..., None]
    added = torch.einsum("bcjn,bcjhp->bcnhp", b, x * (a[:, :, -1:] - a).exp())
    total = a[:, :, -1, :, 0].transpose(1, 2)
    running = total.cumsum(-1)
    states = torch.einsum("bhcd,bdnhp->bcnhp", decays(running - total, running, -1), added)
    y = within + torch.einsum("bcin,bcnhp->bcihp", c, states) * a.exp()
    return y.reshape(batch, length, heads, size)


class Layer(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        """`size` is that of a head, of the state and of a chunk."""
        super().__init__()
        self.inner, self.heads, self.size = 2 * width, 2 * width // size, size
        self.mixed = self.inner + 2 * size
        self.norm = nn.RMSNorm(width, 1e-5)
        self.in_proj = nn.Linear(width, self.inner + self.mixed + self.heads, bias=False)
        self.conv = nn.Conv1d(self.mixed, self.mixed, TAPS, padding=TAPS - 1, groups=self.mixed)
        self.dt_bias = nn.Parameter(torch.empty(self.heads).uniform_(-4, -2))
        self.a_log = nn.Parameter(torch.empty(self.heads).uniform_(0, 2))
        self.skip = nn.Parameter(torch.ones(self.heads))
        self.gated_norm = nn.RMSNorm(self.inner, 1e-5)
        self.out_proj = nn.Linear(self.inner, width, bias=False)

    def forward(self, u: Tensor) -> Tensor:
        batch, length, _ = u.shape
        z, mixed, dt = self.in_proj(self.norm(u)).split([self.inner, self.mixed, self.heads], -1)
        mixed = F.silu(self.conv(mixed.transpose(1, 2))[..., :length].transpose(1, 2))
        x, b, c = mixed.split([self.inner, self.size, self.size], -1)
        x, dt = x.reshape(batch, length, self.heads, -1), F.softplus(dt + self.dt_bias)
        y = state_space(x * dt[..., None], dt * -self.a_log.exp(), b, c, self.size)
        y = (y + x * self.skip[:, None]).flatten(2)
        return u + self.out_proj(self.gated_norm(y * F.silu(z)))


class Mamba(nn.Module):
    def __init__(self, vocabulary: int, width: int, layers: int, size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.layers = nn.Sequential(*(Layer(width, size) for _ in range(layers)))
        self.norm = nn.RMSNorm(width, 1e-5)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        logits = self.head(self.norm(self.layers(self.embedding(ids))))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def mamba(small: bool) -> Workload:
    if small:
        return Workload(Mamba(50, 24, 2, 8), token_inputs(50, 2, 32))
    return Workload(Mamba(32000, 768, 4, 64), token_inputs(32000, 8, 1024))


PEERS = {"mamba": mamba}
