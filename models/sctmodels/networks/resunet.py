"""The self-attention residual U-Net of Yoganathan et al. (2023), for one plane."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, pad, pixel_shuffle, relu


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    nn.init.normal_(layer.weight, std=gain * (inputs * size**2) ** -0.5)
    return layer


def _to_one_channel(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """`layer(features)`. A processor computes 16 channels in the time of one, so each gets a pixel of a 4 x 4 tile."""
    shifted = torch.cat([pad(layer.weight, (x, 3 - x, y, 3 - y)) for y in range(4) for x in range(4)])
    return pixel_shuffle(conv2d(features, shifted, None, 4, 1), 4) + layer.bias


class ResidualBlock(nn.Module):
    """It starts close to the identity, so the network trains without normalisation layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width, gain=1.4), _convolution(width, width, gain=0.2)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(relu(self.first(features), inplace=True)).add_(features)


class AttentiveSkip(nn.Module):
    """Joins a long skip to the decoder, weighted at each pixel and channel by what both sides see there."""

    def __init__(self, deep: int, width: int) -> None:
        super().__init__()
        self.narrow = _convolution(deep, width, 1)
        self.attention = _convolution(width, width, 1)

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        coarse = interpolate(self.narrow(deep), scale_factor=2.0)
        return torch.addcmul(coarse, skip, self.attention(coarse + skip).sigmoid_())


class ResUNet(nn.Module):
    """Three levels down and up around five residual blocks. `widths` holds the channels at the four scales."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.stem = _convolution(inputs, widths[0], gain=2)
        self.encoder = nn.ModuleList(ResidualBlock(width) for width, _ in steps)
        self.down = nn.ModuleList(_convolution(width, deep, stride=2) for width, deep in steps)
        self.centre = nn.Sequential(*(ResidualBlock(widths[-1]) for _ in range(5)))
        self.skips = nn.ModuleList(AttentiveSkip(deep, width) for width, deep in reversed(steps))
        self.decoder = nn.ModuleList(ResidualBlock(width) for width, _ in reversed(steps))
        self.head = _convolution(widths[0], 1, gain=0.02)

    def forward(self, slices: Tensor) -> Tensor:
        features, skipped = self.stem(slices), []
        for block, down in zip(self.encoder, self.down, strict=True):
            skipped.append(block(features))
            features = down(skipped[-1])
        features = self.centre(features)
        for join, block in zip(self.skips, self.decoder, strict=True):
            features = block(join(features, skipped.pop()))
        return _to_one_channel(self.head, features)
