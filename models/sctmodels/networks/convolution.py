"""A convolution that can do the step after it in the same pass."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_shuffle

_TILE = 4


class Convolution(nn.Conv2d):
    fused = False  # by oneDNN, which needs a CPU and gives no gradients

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2)
        nn.init.normal_(self.weight, std=gain * (inputs * size**2) ** -0.5)

    def then(self, features: Tensor, activation: Literal["relu", "sigmoid"]) -> Tensor:
        if self.fused:
            return torch.ops.mkldnn._convolution_pointwise(features, *self._layer(), activation, [], "")
        return self(features).relu_() if activation == "relu" else self(features).sigmoid_()

    def plus(self, features: Tensor, other: Tensor) -> Tensor:
        """It may overwrite `other`."""
        if self.fused:
            add = torch.ops.mkldnn._convolution_pointwise_.binary
            return add(other, features, *self._layer(), "add", None, None, [], None)
        return self(features).add_(other)

    def in_tiles(self, features: Tensor) -> Tensor:
        """For a single output. A processor computes 16 channels in the time of one, so each gets a pixel of a tile."""
        offsets, last = range(_TILE), _TILE - 1
        shifted = torch.cat([pad(self.weight, (x, last - x, y, last - y)) for y in offsets for x in offsets])
        assert self.bias is not None
        return pixel_shuffle(conv2d(features, shifted, self.bias.repeat(_TILE**2), _TILE, self.padding), _TILE)

    def _layer(self) -> tuple[object, ...]:
        return self.weight, self.bias, self.padding, self.stride, self.dilation, self.groups


def fuse(networks: nn.Module) -> None:
    for layer in networks.modules():
        if isinstance(layer, Convolution):
            layer.fused = torch.backends.mkldnn.is_available()
