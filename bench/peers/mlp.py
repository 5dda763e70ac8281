"""Two layers with batch norm and ReLU, then a sigmoid."""

import torch
from torch import Tensor, nn

from peers.step import Workload


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(151, 512),
            nn.BatchNorm1d(512),
            nn.ReLU(),
            nn.Linear(512, 512),
            nn.BatchNorm1d(512),
            nn.ReLU(),
            nn.Linear(512, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.net(x).reshape(-1).float() - y).square().mean()


def mlp(small: bool) -> Workload:
    return Workload(Mlp(), {"x": torch.randn(1000, 151), "y": torch.rand(1000)})


PEERS = {"mlp": mlp}
