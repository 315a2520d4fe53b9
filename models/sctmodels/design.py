"""What a model is, apart from its weights: the network, and how its input is made. Importing it loads no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from sctmodels.errors import ModelError
from sctmodels.records import require_within

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

# For each plane, the order of axes that puts its slices first.
PLANES = {"axial": (0, 1, 2), "coronal": (1, 0, 2), "sagittal": (2, 0, 1)}
CONDITIONS = 3  # numbers that describe a calibrated scan: blur along z, blur in plane, loss of contrast with depth


@dataclass(frozen=True)
class Preprocessing:
    """The network works on the planning CT's own grid where its spacing lies between the finest and the coarsest.

    Along an axis where those two are equal, it gets exactly that spacing.
    """

    calibrate: bool = True
    finest_mm: tuple[float, ...] = (1.5, 0.7, 0.7)
    coarsest_mm: tuple[float, ...] = (4.0, 1.4, 1.4)

    def __post_init__(self) -> None:
        if len(self.finest_mm) != 3 or len(self.coarsest_mm) != 3:
            raise ModelError("A model's spacing needs three numbers: along z, y and x.")
        if not all(0.3 <= mm <= 10 for mm in (*self.finest_mm, *self.coarsest_mm)):
            raise ModelError("A model's spacing must lie between 0.3 and 10 mm.")


@dataclass(frozen=True)
class Design:
    widths: tuple[int, ...] = (16, 32, 64, 96)
    planes: tuple[str, ...] = tuple(PLANES)
    neighbours: int = 2  # slices on each side that the network sees as channels
    clip_hu: tuple[float, ...] = (-1500, 3500)
    hu_per_unit: float = 500
    zero_hu: float = 0
    output_scaling: tuple[float, ...] = ()  # the output's zero and unit in HU, where they are not the input's
    correction: bool = True  # the network gives what to add to its input, not the image itself
    network: Literal["resunet", "unet", "fc-densenet", "onnx"] = "resunet"
    # Coronal and sagittal slices look alike to a network, so one can learn from both.
    sharing: Literal["none", "lengthwise", "all"] = "lengthwise"
    fusion: Literal["mean", "median"] = "mean"
    centre_blocks: int = 5  # of a ResUNet
    dense_layers: tuple[int, ...] = (5, 5, 5, 5, 5, 5)
    growth: int = 16
    dropout: float = 0.2

    def __post_init__(self) -> None:
        if not 2 <= len(self.widths) <= 4 or not all(0 < width <= 1024 for width in self.widths):
            raise ModelError("`widths` must hold two to four channel counts from 1 to 1024.")
        if not self.planes or len(set(self.planes) & set(PLANES)) != len(self.planes):
            raise ModelError(f"`planes` must name some of {', '.join(PLANES)}, each once.")
        if len(self.clip_hu) != 2 or not self.clip_hu[0] < self.clip_hu[1]:
            raise ModelError("`clip_hu` must hold the lowest and the highest value.")
        if len(self.output_scaling) not in (0, 2):
            raise ModelError("`output_scaling` must hold the HU of an output of zero, and the HU for each unit.")
        if not 2 <= len(self.dense_layers) <= 7:
            raise ModelError("`dense_layers` must hold 2 to 7 numbers, one for each scale.")
        require_within(self, 0, 16, "neighbours", "centre_blocks")
        require_within(self, 1e-3, 1e5, "hu_per_unit")
        require_within(self, 1, 32, "dense_layers", "growth")
        require_within(self, 0, 0.9, "dropout")

    @property
    def imported(self) -> bool:
        return self.network == "onnx"

    @property
    def size_multiple(self) -> int:
        """The pixels in a cell of the coarsest level."""
        return 2 ** (len(self.dense_layers if self.network == "fc-densenet" else self.widths) - 1)

    @property
    def bulk(self) -> int:
        """About how many times the starter's memory a pixel takes."""
        return max((4 * self.growth if self.network == "fc-densenet" else self.widths[0]) // 16, 1)

    def network_of(self, plane: str) -> str:
        """The name of the network that serves a plane."""
        return plane if self.sharing == "none" or (self.sharing, plane) == ("lengthwise", "axial") else self.sharing

    def networks(self) -> nn.ModuleDict:
        """The untrained networks, by their names."""
        from torch import nn

        return nn.ModuleDict({self.network_of(plane): self._network() for plane in self.planes})

    def _network(self) -> nn.Module:
        from sctmodels.networks.densenet import DenseNet
        from sctmodels.networks.resunet import ResUNet
        from sctmodels.networks.unet import UNet

        inputs = 2 * self.neighbours + 1 + CONDITIONS
        if self.network == "resunet":
            return ResUNet(inputs, self.widths, self.centre_blocks)
        dense = self.network == "fc-densenet"
        network = DenseNet(inputs, self.dense_layers, self.growth, self.dropout) if dense else UNet(inputs, self.widths)
        if self.correction:  # start from no change, as the ResUNet does
            for values in network.head.parameters():
                values.data.mul_(0.02)
        return network

    def scaled(self, hu: Tensor) -> Tensor:
        return (hu.clamp(*self.clip_hu) - self.zero_hu) / self.hu_per_unit

    def apply(self, network: nn.Module, slices_hu: Tensor, conditions: Tensor, precision: torch.dtype) -> Tensor:
        """From [batch, neighbouring slices, h, w] and [batch, CONDITIONS] to the middle slice's synthetic HU.

        What lies above the clip, which is metal, keeps its value.
        """
        channels = self.scaled(slices_hu)
        if not self.imported:
            count, depth, height, width = channels.shape
            both = channels.new_empty(count, height, width, depth + CONDITIONS, dtype=precision).permute(0, 3, 1, 2)
            both[:, :depth], both[:, depth:] = channels, conditions[:, :, None, None]
            channels = both
        zero_hu, hu_per_unit = self.output_scaling or (self.zero_hu, self.hu_per_unit)
        answer_hu = network(channels)[:, 0].float() * hu_per_unit
        middle_hu = slices_hu[:, self.neighbours].clamp(min=self.clip_hu[0])
        if self.correction:
            return middle_hu + answer_hu
        answer_hu = answer_hu + zero_hu
        return middle_hu.maximum(answer_hu).where(middle_hu > self.clip_hu[1], answer_hu)
