"""What a model is, apart from its weights: the network, and how its input is made."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sctmodels.errors import ModelError
from sctmodels.networks import ResUNet

# For each plane, the order of axes that puts its slices first.
PLANES = {"axial": (0, 1, 2), "coronal": (1, 0, 2), "sagittal": (2, 0, 1)}
# Coronal and sagittal slices look alike to a network, so one learns from both.
NETWORK_OF = {"axial": "axial", "coronal": "lengthwise", "sagittal": "lengthwise"}
CONDITIONS = 3  # numbers that describe a calibrated scan: blur along z, blur in plane, loss of contrast with depth


@dataclass(frozen=True)
class Preprocessing:
    """The network works on the planning CT's own grid where its spacing lies between the finest and the coarsest."""

    calibrate: bool = True
    finest_mm: tuple[float, ...] = (1.5, 0.7, 0.7)
    coarsest_mm: tuple[float, ...] = (4.0, 1.4, 1.4)


@dataclass(frozen=True)
class Design:
    widths: tuple[int, ...] = (16, 32, 64, 96)
    planes: tuple[str, ...] = tuple(PLANES)
    neighbours: int = 2  # slices on each side that the network sees as channels
    clip_hu: tuple[float, ...] = (-1500, 3500)
    hu_per_unit: float = 500

    def __post_init__(self) -> None:
        if len(self.widths) != 4 or not all(0 < width <= 2048 for width in self.widths):
            raise ModelError("`widths` must hold four channel counts from 1 to 2048.")
        if not self.planes or not set(self.planes) <= set(PLANES):
            raise ModelError(f"`planes` must name some of {', '.join(PLANES)}.")

    def networks(self) -> nn.ModuleDict:
        """The untrained networks, by their names in NETWORK_OF."""
        inputs = 2 * self.neighbours + 1 + CONDITIONS
        return nn.ModuleDict({NETWORK_OF[plane]: ResUNet(inputs, self.widths) for plane in self.planes})

    def apply(self, network: nn.Module, slices_hu: Tensor, conditions: Tensor, precision: torch.dtype) -> Tensor:
        """From [batch, neighbouring slices, h, w] and [batch, CONDITIONS] to the middle slice's synthetic HU.

        The network gives a correction, so that what lies above the clip, which is metal, keeps its value.
        """
        scaled = slices_hu.clamp(*self.clip_hu) / self.hu_per_unit
        constant = conditions[:, :, None, None].expand(len(scaled), -1, *scaled.shape[2:])
        channels = torch.cat([scaled, constant], 1).to(precision, memory_format=torch.channels_last)
        middle_hu = slices_hu[:, self.neighbours].clamp(min=self.clip_hu[0])
        return middle_hu + network(channels)[:, 0].float() * self.hu_per_unit
