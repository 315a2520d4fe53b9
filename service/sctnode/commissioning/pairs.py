"""What a CBCT should become, beside the input that the serving code makes of it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from sctmodels.arrays.filters import bounding_box, resize
from sctmodels.training.pairs import Pair
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.errors import Refused
from sctnode.imaging.body import filled

_FEWEST_VOXELS = 5000


@dataclass(frozen=True)
class Target:
    """The masks are on the inputs' grid."""

    calibrated: CalibratedCbct
    ct_hu: Tensor  # on the planning CT's voxels in the inputs' box
    known: Tensor  # where that CT says anything
    changed: Tensor  # where it shows other anatomy than the CBCT

    @classmethod
    def true(cls, calibrated: CalibratedCbct, today_hu: Tensor) -> "Target":
        """For a simulation, whose CT of the day is right everywhere."""
        everywhere = torch.ones_like(calibrated.region)
        return cls(calibrated, today_hu[calibrated.inputs.box].to(everywhere.device), everywhere, ~everywhere)

    @cached_property
    def hu(self) -> Tensor:
        return resize(self.ct_hu, self.calibrated.inputs.grid.shape)

    @cached_property
    def todays_hu(self) -> Tensor:
        """With the CBCT's anatomy where that has changed, so that no loss which looks around can learn the old."""
        return torch.where(self.changed | ~self.known, self.calibrated.hu, self.hu)

    @cached_property
    def computed(self) -> Tensor:
        """Where a synthetic CT is the model's alone: the patient of either day, well inside the field of view."""
        return (self.calibrated.patient == 1) & (self.calibrated.in_view == 1) & self.known

    @cached_property
    def body(self) -> Tensor:
        """Changed anatomy included."""
        calibrated = self.calibrated
        body = filled((self.todays_hu > -500) & (calibrated.patient == 1)) & (calibrated.in_view == 1) & self.known
        if body.sum() < _FEWEST_VOXELS:
            raise Refused("Too little of the patient lies in the CBCT's field of view.")
        return body

    def write_pair(self, path: Path) -> None:
        calibrated, body = self.calibrated, self.body & ~self.changed
        region, box = calibrated.region & self.known & ~self.changed, bounding_box(calibrated.region, (2, 6, 6))
        conditions, spacing_mm = torch.tensor(calibrated.conditions), torch.tensor(calibrated.inputs.grid.spacing_mm)
        pair = Pair(calibrated.hu[box], self.todays_hu[box], region[box], body[box], conditions, spacing_mm)
        pair.write(path, calibrated.uncalibrated[box])
