"""One day's patient without couch and mask, which do not move with the skin."""

from dataclasses import dataclass

from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, ramp
from sctnode.imaging.volume import AIR_HU, Grid

_HIGHEST_HU = 2200
_OUTLINE_BLUR_MM, _KEPT_LEVELS = 2, (0.06, 0.19)  # of the blurred body: all up to 2 or 3 mm outside the skin is kept


@dataclass(frozen=True)
class Patient:
    grid: Grid
    hu: Tensor
    outline: Tensor  # the body, blurred: one half at the skin

    @classmethod
    def of(cls, hu: Tensor, body: Tensor, grid: Grid) -> "Patient":
        outline = gaussian_mm(body.float(), _OUTLINE_BLUR_MM, grid.spacing_mm)
        return cls(
            grid, (hu.clamp(AIR_HU, _HIGHEST_HU) - AIR_HU).mul_(ramp(outline, _KEPT_LEVELS)).add_(AIR_HU), outline
        )
