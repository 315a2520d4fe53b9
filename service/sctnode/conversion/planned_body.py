"""The planning CT's patient, and the solid supports that they lie on."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sctmodels.arrays.filters import bounding_box
from sctnode.imaging.body import find_body, without_supports
from sctnode.imaging.deformable import Patient
from sctnode.imaging.resampling import resized, values_on
from sctnode.imaging.volume import Grid, Mask, Volume

SOLID_HU = -400
_NEAR_SUPPORTS = 0.05  # of their blurred outline: up to about 3 mm from them


@dataclass(frozen=True)
class PlannedBody:
    mask: Tensor  # with any solid supports: where the CBCT shows a change, these may be an arm or a bolus
    hu: Tensor
    grid: Grid

    @classmethod
    def find(cls, planning: Volume, device: torch.device) -> "PlannedBody":
        """On whole slices, so that a lung which the field of view cuts open still counts as inside."""
        hu = torch.from_numpy(planning.hu).to(device)
        box = bounding_box(hu > SOLID_HU, (4, 4, 4))
        return cls(find_body(hu[box], planning.grid.spacing_mm), hu[box].clone(), planning.grid.cropped(box))

    @cached_property
    def to_register(self) -> Patient:
        """With the supports, since today's patient cannot be told from them in a small field of view."""
        return Patient.of(self.hu, self.mask, self.grid)

    @cached_property
    def to_bend(self) -> Patient:
        """Without the supports. Its outline ends at them, so that their surface does not move with the skin."""
        return replace(self._patient, outline=(self._patient.outline - self._supports / 2).clamp_(min=0))

    def on(self, grid: Grid) -> Tensor:
        return values_on(grid, self.mask.float(), self.grid, 0) > 0.5

    def near_supports_on(self, grid: Grid) -> Tensor:
        return values_on(grid, self._supports, self.grid, 0) > _NEAR_SUPPORTS

    def shadow_on(self, grid: Grid) -> Mask:
        """Where any slice of that grid meets the body."""
        return self.on(resized(grid, (min(grid.shape[0], 16), *grid.shape[1:]))).any(0).cpu().numpy()

    @cached_property
    def _patient(self) -> Patient:
        return Patient.of(self.hu, without_supports(self.mask, self.grid.spacing_mm), self.grid)

    @cached_property
    def _supports(self) -> Tensor:
        return self.to_register.outline - self._patient.outline
