"""Checks on the images themselves. One that fails holds the job."""

import math

import numpy as np
from scipy.ndimage import binary_erosion
from torch import Tensor

from sctmodels.inference import Prediction
from sctnode.conversion.preparation import Prepared
from sctnode.imaging.findings import Finding
from sctnode.imaging.volume import Grid, Volume

_SAMPLE_MM = 4


def _at_most(check: str, value: float, limit: float, unit: str, problem: str) -> Finding:
    return Finding(check, None if value <= limit else problem.format(value), value, limit, unit)


def _percent(part: Tensor, whole: Tensor) -> float:
    """Of nothing, it is 100: a check that has nothing to look at fails."""
    return 100 * float(((part & whole).count_nonzero() + 1e-9) / (whole.count_nonzero() + 1e-9))


def _beyond_the_grid(cbct: Volume, planning: Grid, skin_value: float) -> Finding:
    strides = [max(round(_SAMPLE_MM / step), 1) for step in cbct.grid.spacing_mm]
    solid = cbct.hu[:: strides[0], :: strides[1], :: strides[2]] > skin_value
    solid = binary_erosion(solid, np.ones((1, 3, 3)), iterations=2)  # leaves neither couch nor mask
    matrix = np.linalg.inv(planning.index_to_patient) @ cbct.grid.index_to_patient
    at = (np.argwhere(solid) * strides)[:, ::-1] @ matrix[:3, :3].T + matrix[:3, 3]
    beyond = int(((at < -1) | (at > planning.shape[::-1])).any(1).sum())
    problem = (
        "Today's scan reaches past the planning CT: about {:.0f} cc of the patient are not in the synthetic CT. "
        "Approve it if no beam passes there; otherwise a longer planning CT is needed."
    )
    volume_cc = beyond * math.prod(strides) * math.prod(cbct.grid.spacing_mm) / 1000
    return _at_most("beyond the planning CT", volume_cc, 10, "cc", problem)


def _overlap(prepared: Prepared, hu: Tensor) -> Finding:
    """Weight loss takes a few percent. A wrong alignment, or a cut that was taken for air, takes more."""
    planned = (prepared.in_view == 1) & (prepared.patient == 1) & (prepared.planning > -300)
    problem = (
        "After alignment, {:.0f}% of the planning CT's tissue in the field of view is air today. "
        "Check the REG, the planning CT, and that the CBCT is whole."
    )
    return _at_most("overlap", _percent(hu < -700, planned), 25, "%", problem)


def _legible(prepared: Prepared) -> Finding:
    measured = (prepared.patient == 1) & ((prepared.in_view > 0) | prepared.illegible)
    problem = (
        "{:.0f}% of the patient in the field of view is too dark in the CBCT to be read, and shows the planning CT. "
        "Check where that is, or scan again with the patient centred."
    )
    return _at_most("field of view", _percent(prepared.illegible, measured), 10, "%", problem)


def _plausible_values(prepared: Prepared, hu: Tensor) -> Finding:
    """Most of what was soft tissue, and has not become air, must be soft tissue still."""
    was_soft = prepared.region & (prepared.planning.abs() < 150) & ~(hu < -800)
    problem = (
        "{:.0f}% of the planning CT's soft tissue has implausible values in the synthetic CT. "
        "Look for streaks or motion in the CBCT, and check the alignment."
    )
    return _at_most("plausible HU", _percent(~(hu.abs() < 250), was_soft), 20, "%", problem)


def _planes_agree(prepared: Prepared, disagreement_hu: Tensor) -> Finding:
    problem = (
        "The model's three planes disagree by {:.0f} HU on average, so it is guessing. "
        "Look for streaks, noise or motion in the CBCT."
    )
    mean_hu = float(disagreement_hu.sum() / prepared.region.count_nonzero().clamp(min=1))
    return _at_most("agreement of the planes", mean_hu, 120, "HU", problem)


def check_images(cbct: Volume, planning: Grid, prepared: Prepared, today: Prediction) -> tuple[Finding, ...]:
    return (
        _beyond_the_grid(cbct, planning, prepared.calibration.skin_value),
        _overlap(prepared, today.hu),
        _legible(prepared),
        _plausible_values(prepared, today.hu),
        _planes_agree(prepared, today.disagreement_hu),
    )
