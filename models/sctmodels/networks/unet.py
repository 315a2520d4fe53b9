"""The plain U-Net that Yoganathan et al. (2023) compare with."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    first, second = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


class UNet(nn.Module):
    """`widths` holds the channels at each scale. The paper has four."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        rising = list(pairwise(reversed(widths)))
        self.stem = _two_convolutions(inputs, widths[0])
        self.encoder = nn.ModuleList(_two_convolutions(width, deep) for width, deep in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(deep, width, 2, 2) for deep, width in rising)
        self.decoder = nn.ModuleList(_two_convolutions(2 * width, width) for _, width in rising)
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, slices: Tensor) -> Tensor:
        features, skipped = self.stem(slices), []
        for block in self.encoder:
            skipped.append(features)
            features = block(max_pool2d(features, 2))
        for up, block in zip(self.up, self.decoder, strict=True):
            features = block(torch.cat([up(features), skipped.pop()], 1))
        return self.head(features)
