"""What a CBCT should become, beside the input that the serving code makes of it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from sctmodels.arrays.filters import bounding_box, resize
from sctmodels.training.pairs import Pair
from sctnode.conversion.preparation import Prepared
from sctnode.errors import Refused
from sctnode.imaging.body import filled

_FEWEST_VOXELS = 5000


@dataclass(frozen=True)
class Target:
    """The masks are on the prepared grid."""

    prepared: Prepared
    ct_hu: Tensor  # on the planning CT's voxels in the prepared box
    known: Tensor  # where that CT says anything
    changed: Tensor  # where it shows other anatomy than the CBCT

    @classmethod
    def true(cls, prepared: Prepared, today_hu: Tensor) -> "Target":
        """For a simulation, whose CT of the day is right everywhere."""
        everywhere = torch.ones_like(prepared.region)
        return cls(prepared, today_hu[prepared.box].to(everywhere.device), everywhere, ~everywhere)

    @cached_property
    def hu(self) -> Tensor:
        return resize(self.ct_hu, self.prepared.grid.shape)

    @cached_property
    def todays_hu(self) -> Tensor:
        """With the CBCT's anatomy where that has changed, so that no loss which looks around can learn the old."""
        return torch.where(self.changed | ~self.known, self.prepared.hu, self.hu)

    @cached_property
    def computed(self) -> Tensor:
        """Where a synthetic CT is the model's alone: the patient of either day, well inside the field of view."""
        return (self.prepared.patient == 1) & (self.prepared.in_view == 1) & self.known

    @cached_property
    def body(self) -> Tensor:
        """Changed anatomy included."""
        prepared = self.prepared
        body = filled((self.todays_hu > -500) & (prepared.patient == 1)) & (prepared.in_view == 1) & self.known
        if body.sum() < _FEWEST_VOXELS:
            raise Refused("Too little of the patient lies in the CBCT's field of view.")
        return body

    def write_pair(self, path: Path) -> None:
        prepared, body = self.prepared, self.body & ~self.changed
        region, box = prepared.region & self.known & ~self.changed, bounding_box(prepared.region, (2, 6, 6))
        conditions, spacing_mm = torch.tensor(prepared.conditions), torch.tensor(prepared.grid.spacing_mm)
        pair = Pair(prepared.hu[box], self.todays_hu[box], region[box], body[box], conditions, spacing_mm)
        pair.write(path, prepared.uncalibrated[box])
