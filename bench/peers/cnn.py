"""ResNet-18 with a 3 x 3 stem, on channels-last images."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.step import Workload


def normed_convolution(inputs: int, channels: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, channels, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        stride = channels // inputs
        self.first = normed_convolution(inputs, channels, 3, stride)
        self.second = normed_convolution(channels, channels, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else normed_convolution(inputs, channels, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        blocks = [ResidualBlock(*pair) for pair in itertools.pairwise(widths)]
        self.body = nn.Sequential(normed_convolution(3, 64, 3, 1), nn.ReLU(), *blocks)
        self.head = nn.Linear(512, 10)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.body(images).mean((2, 3))), labels)


def cnn(small: bool) -> Workload:
    model = ResNet().to(memory_format=torch.channels_last)
    images = torch.randn(128, 3, 32, 32).to(memory_format=torch.channels_last)
    return Workload(model, {"images": images, "labels": torch.randint(10, (128,))})


PEERS = {"cnn": cnn}
