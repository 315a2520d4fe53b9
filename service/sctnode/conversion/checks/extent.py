"""Whether the scan shows a part of the patient that the planning CT has and the model knows."""

import math
from collections.abc import Collection

import numpy as np
from scipy.ndimage import binary_erosion

from sctnode.conversion.calibration import CalibratedCbct
from sctnode.conversion.checks.measures import percent
from sctnode.conversion.coarse_volumes import GAS_HU, CoarseVolumes
from sctnode.conversion.field_of_view import AlignedInputs
from sctnode.imaging.findings import Finding, at_most
from sctnode.imaging.regions import region_shares

_UNCOVERED_LIMIT_PERCENT = 60
_BEYOND_LIMIT_CC = 10
_LOST_LIMIT_PERCENT = 25
_TISSUE_HU = -300


def covered_by_the_model(inputs: AlignedInputs, covers: Collection[str]) -> Finding:
    """A card that names no regions makes no claim. Most scans reach into a neighbouring region, and pass."""
    check = "anatomy unknown to the model"
    if not covers:
        return Finding(check)
    shares = region_shares(inputs.planning, inputs.box[0])
    unknown = {region: share for region, share in shares.items() if region not in covers}
    problem = (
        f"{{:.0f}}% of the scan looks like {' or '.join(unknown)}, and the model's card covers only: "
        f"{', '.join(covers)}. Look through the result. A model that knows this region would do better."
    )
    return at_most(check, 100 * sum(unknown.values()), _UNCOVERED_LIMIT_PERCENT, "%", problem)


def beyond_the_grid(calibrated: CalibratedCbct) -> Finding:
    cbct, planning = calibrated.inputs.cbct_sample, calibrated.inputs.planning.grid
    solid = cbct.hu > sum(calibrated.calibration.levels) / 2
    solid = binary_erosion(solid, np.ones((1, 3, 3)), iterations=2)  # leaves neither couch nor mask
    matrix = np.linalg.inv(planning.index_to_patient) @ cbct.grid.index_to_patient
    at = np.argwhere(solid)[:, ::-1] @ matrix[:3, :3].T + matrix[:3, 3]
    beyond = int(((at < -1) | (at > planning.shape[::-1])).any(1).sum())
    problem = (
        "Today's scan reaches past the planning CT: about {:.0f} cc of the patient are not in the synthetic CT. "
        "Use it only if no beam passes there; otherwise a longer planning CT is needed."
    )
    volume_cc = beyond * math.prod(cbct.grid.spacing_mm) / 1000
    return at_most("beyond the planning CT", volume_cc, _BEYOND_LIMIT_CC, "cc", problem)


def overlap(coarse: CoarseVolumes) -> Finding:
    """Weight loss takes up to a fifth of a neck. A wrong alignment, or a cut that was taken for air, takes more."""
    planned = coarse.inside & coarse.planned_body & (coarse.planning > _TISSUE_HU)
    problem = (
        "After alignment, {:.0f}% of the planning CT's tissue in the field of view is air today. "
        "Check the REG, the planning CT, and that the CBCT is whole."
    )
    return at_most("overlap", percent(coarse.synthetic < GAS_HU, planned), _LOST_LIMIT_PERCENT, "%", problem)
