"""The self-attention residual U-Net of Yoganathan et al. (2023), for one plane."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from sctmodels.networks.convolution import Convolution


class ResidualBlock(nn.Module):
    """It starts close to the identity, so the network trains without normalisation layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Convolution(width, width, gain=1.4), Convolution(width, width, gain=0.2)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class AttentiveSkip(nn.Module):
    """Joins a long skip to the decoder, weighted at each pixel and channel by what both sides see there."""

    def __init__(self, deep: int, width: int) -> None:
        super().__init__()
        self.narrow = Convolution(deep, width, 1)
        self.attention = Convolution(width, width, 1)

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        coarse = interpolate(self.narrow(deep), scale_factor=2.0)
        return torch.addcmul(coarse, skip, self.attention(coarse + skip).sigmoid_())


class ResUNet(nn.Module):
    """`widths` holds the channels at each scale. The paper has four scales, and five residual blocks at the centre."""

    def __init__(self, inputs: int, widths: Sequence[int], centre_blocks: int) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.stem = Convolution(inputs, widths[0], gain=2)
        self.encoder = nn.ModuleList(ResidualBlock(width) for width, _ in steps)
        self.down = nn.ModuleList(Convolution(width, deep, stride=2) for width, deep in steps)
        self.centre = nn.Sequential(*(ResidualBlock(widths[-1]) for _ in range(centre_blocks)))
        self.skips = nn.ModuleList(AttentiveSkip(deep, width) for width, deep in reversed(steps))
        self.decoder = nn.ModuleList(ResidualBlock(width) for width, _ in reversed(steps))
        self.head = Convolution(widths[0], 1, gain=0.02)

    def forward(self, slices: Tensor) -> Tensor:
        features, skipped = self.stem(slices), []
        for block, down in zip(self.encoder, self.down, strict=True):
            skipped.append(block(features))
            features = down(skipped[-1])
        features = self.centre(features)
        for join, block in zip(self.skips, self.decoder, strict=True):
            features = block(join(features, skipped.pop()))
        return self.head.in_tiles(features)
