"""Causal attention by callbacks."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from peers.step import Workload, no_update

FLEX_SHAPE = (4, 12, 2048, 64)  # batch, heads, length, head size
FLEX_WINDOW = 512
FLEX_DOCUMENTS = (300, 700, 48, 1000)
RULES = ["causal", "window", "documents", "alibi", "softcap"]


class Flex(nn.Module):
    """Causal flex attention with one more rule; its loss is the sum of output times weights."""

    def __init__(self, rule: str) -> None:
        super().__init__()
        _, heads, length, _ = FLEX_SHAPE
        document = torch.repeat_interleave(torch.tensor(FLEX_DOCUMENTS))
        slopes = torch.exp2(-8.0 * torch.arange(1, heads + 1) / heads)
        visible = {
            "window": lambda b, h, q, k: (q >= k) & (q - k < FLEX_WINDOW),
            "documents": lambda b, h, q, k: (q >= k) & (document[q] == document[k]),
        }.get(rule, lambda b, h, q, k: q >= k)
        self.mask = create_block_mask(visible, None, None, length, length, device=slopes.device)
        self.score = {
            "alibi": lambda s, b, h, q, k: s + slopes[h] * (k - q),
            "softcap": lambda s, b, h, q, k: 30 * torch.tanh(s / 30),
        }.get(rule)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, weights: Tensor) -> Tensor:
        return (flex_attention(q, k, v, self.score, self.mask).float() * weights).sum()


def flex(rule: str, small: bool) -> Workload:
    inputs = {
        name: torch.randn(FLEX_SHAPE, dtype=torch.bfloat16, requires_grad=name != "weights")
        for name in ("q", "k", "v", "weights")
    }
    return Workload(Flex(rule), inputs, no_update)


PEERS = {f"flex-{rule}": partial(flex, rule) for rule in RULES}
