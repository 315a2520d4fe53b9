"""The ResUNet's convolution."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_shuffle

_TILE = 4


class Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2)
        nn.init.normal_(self.weight, std=gain * (inputs * size**2) ** -0.5)

    def in_tiles(self, features: Tensor) -> Tensor:
        """For a single output. A processor computes 16 channels in the time of one, so each gets a pixel of a tile."""
        offsets, last = range(_TILE), _TILE - 1
        shifted = torch.cat([pad(self.weight, (x, last - x, y, last - y)) for y in offsets for x in offsets])
        assert self.bias is not None
        return pixel_shuffle(conv2d(features, shifted, self.bias.repeat(_TILE**2), _TILE, self.padding), _TILE)
