"""The planning CT around the field of view, bent as a conversion bends it, for the reference and the raw CBCT.

Without that, a beam through the seam would see a difference that no model has made.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.design import Preprocessing
from sctnode.commissioning.cases import Case
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.deformation import registration_to
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.conversion.stitching import bent_to_meet
from sctnode.imaging.resampling import values_on
from sctnode.imaging.volume import Box, Volume


@dataclass(frozen=True)
class Surroundings:
    """They are fitted to the calibrated CBCT, so they favour no model."""

    bent_ct: Volume
    box: Box
    bending_hu: Tensor  # what it adds to an image of the box, in which the planning CT lies unbent

    @classmethod
    def of(cls, case: Case, preprocessing: Preprocessing, device: torch.device) -> "Surroundings":
        planning, box = case.planning, case.box
        cbct = calibrate_cbct(aligned_inputs(case.cbct, planning, preprocessing, device))
        hu, view = bent_to_meet(cbct, registration_to(cbct).rough), cbct.inputs.grid
        planned_share = 1 - values_on(planning.grid.cropped(box), cbct.share, view, 0).cpu()
        return cls(Volume(hu, planning.grid), box, torch.from_numpy(hu[box] - planning.hu[box]) * planned_share)

    def around(self, part: Tensor) -> Volume:
        """One of the case's images, on the planning CT's whole grid."""
        hu = self.bent_ct.hu.copy()
        hu[self.box] = (part + self.bending_hu).clamp(min=min(hu.min(), part.min())).numpy()
        return Volume(hu, self.bent_ct.grid)
