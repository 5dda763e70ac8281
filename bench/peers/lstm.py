"""Language models of two LSTM layers: cuDNN's, and one with layer norms in its cell."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.step import Workload, token_inputs

LAYERS = 2


class NormedLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input = nn.Linear(width, 4 * width, bias=False)
        self.state = nn.Linear(width, 4 * width, bias=False)
        self.input_norm = nn.LayerNorm(4 * width)
        self.state_norm = nn.LayerNorm(4 * width)
        self.cell_norm = nn.LayerNorm(width)

    def cell(self, given: Tensor, weight: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = (given + self.state_norm(F.linear(h, weight))).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * self.cell_norm(c).tanh(), c

    # The cell is compiled once, and the loop around it is not unrolled.
    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def loop(self, inputs: Tensor, weight: Tensor) -> Tensor:
        h = c = inputs.new_zeros(inputs.shape[1], weight.shape[1], dtype=torch.float32)
        outputs = []
        for given in inputs.unbind():
            h, c = self.cell(given, weight, h, c)
            outputs.append(h)
        return torch.stack(outputs)

    def forward(self, x: Tensor) -> Tensor:
        """The inputs' product and the weight's cast are done once for all steps."""
        product = self.input(x)
        return self.loop(self.input_norm(product), self.state.weight.to(product.dtype))


class Model(nn.Module):
    def __init__(self, vocabulary: int, width: int, normed: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.normed = normed
        if normed:
            self.layers = nn.Sequential(*(NormedLayer(width) for _ in range(LAYERS)))
        else:
            self.lstm = nn.LSTM(width, width, LAYERS)
        self.head = nn.Linear(width, vocabulary)

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = self.embedding(ids)
        return self.loss(self.layers(x) if self.normed else self.lstm(x)[0], targets)


def lstm(steps: int, normed: bool, small: bool) -> Workload:
    steps, batch, width, vocabulary = (6, 4, 16, 50) if small else (steps, 64, 1024, 10000)
    return Workload(Model(vocabulary, width, normed), token_inputs(vocabulary, steps, batch))


PEERS = {
    "lstm": partial(lstm, 128, False),
    "lstm-long": partial(lstm, 4096, False),
    "lstm-norm": partial(lstm, 128, True),
}
