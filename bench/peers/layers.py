"""What several language models share. Heads are [batch, length, heads, head size]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def rms_norm(x: Tensor) -> Tensor:
    """Keeps the dtype of x, whatever autocast does to F.rms_norm."""
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).type_as(x)


class Rotary(nn.Module):
    def __init__(self, length: int, head_size: int, base: float) -> None:
        super().__init__()
        rates = base ** (-torch.arange(0, head_size, 2) / head_size)
        angles = torch.arange(length)[:, None, None] * rates
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, heads: Tensor) -> Tensor:
        a, b = heads.float().chunk(2, -1)
        turned = [a * self.cos - b * self.sin, b * self.cos + a * self.sin]
        return torch.cat(turned, -1).type_as(heads)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal attention, with the heads merged."""
    q, k, v = (heads.transpose(1, 2) for heads in (q, k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.shape != k.shape)
    return mixed.transpose(1, 2).flatten(2)


def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def tied_head(table: nn.Embedding) -> nn.Linear:
    """As a module, where torchao can find it."""
    head = nn.Linear(table.embedding_dim, table.num_embeddings, bias=False, device="meta")
    head.weight = table.weight
    return head
