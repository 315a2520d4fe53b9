"""The fully convolutional DenseNet (Jégou et al. 2017), with the ELUs of Yoo et al. (2022)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d


def _layer(inputs: int, outputs: int, size: int, dropout: float) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ELU(inplace=True), convolution, nn.Dropout(dropout))


class DenseBlock(nn.Module):
    """Each layer sees the input and all layers before it. Returns the input with the new features behind it."""

    def __init__(self, inputs: int, layers: int, growth: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layer(inputs + index * growth, growth, 3, dropout) for index in range(layers))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], 1)
        return features


class DenseNet(nn.Module):
    """`layers` holds the size of the dense block at each scale, the bottleneck last."""

    def __init__(self, inputs: int, layers: Sequence[int], growth: int, dropout: float) -> None:
        super().__init__()
        width, skips = 3 * growth, []
        self.stem = nn.Conv2d(inputs, width, 3, padding=1)
        self.encoder, self.down, self.up, self.decoder = (nn.ModuleList() for _ in range(4))
        for count in layers[:-1]:
            self.encoder.append(DenseBlock(width, count, growth, dropout))
            width += count * growth
            self.down.append(_layer(width, width, 1, dropout))
            skips.append(width)
        self.centre = DenseBlock(width, layers[-1], growth, dropout)
        new = layers[-1] * growth
        for count in reversed(layers[:-1]):
            width = new + skips.pop()
            self.up.append(nn.ConvTranspose2d(new, new, 3, 2, padding=1, output_padding=1))
            self.decoder.append(DenseBlock(width, count, growth, dropout))
            new = count * growth
        self.head = nn.Conv2d(width + new, 1, 1)

    def forward(self, slices: Tensor) -> Tensor:
        features, skipped = self.stem(slices), []
        for block, down in zip(self.encoder, self.down, strict=True):
            skipped.append(block(features))
            features = max_pool2d(down(skipped[-1]), 2)
        features = self.centre(features)
        for up, block in zip(self.up, self.decoder, strict=True):
            # Only the last block's new features go up, or their number would grow with every level.
            features = block(torch.cat([up(features[:, -cast(int, up.in_channels) :]), skipped.pop()], 1))
        return self.head(features)
