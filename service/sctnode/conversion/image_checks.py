"""Checks on the images themselves. One that fails holds the job."""

import numpy as np
from scipy.ndimage import binary_erosion

from sctmodels.inference import Prediction
from sctnode.conversion.findings import Finding
from sctnode.conversion.preparation import Prepared
from sctnode.imaging.volume import Grid, Volume

_MOST_BEYOND_CC = 10.0
_LEAST_OVERLAP_CC = 100.0
_MOST_IMPLAUSIBLE_PERCENT = 20.0
_SAMPLE_MM = 4


def _beyond_the_grid(cbct: Volume, planning: Grid, prepared: Prepared) -> Finding:
    strides = [max(round(_SAMPLE_MM / step), 1) for step in cbct.grid.spacing_mm]
    solid = cbct.hu[:: strides[0], :: strides[1], :: strides[2]] > prepared.skin_value
    solid = binary_erosion(solid, np.ones((1, 3, 3)), iterations=2)  # leaves neither couch nor mask
    indices = np.argwhere(solid)[:, ::-1] * strides[::-1]
    matrix = np.linalg.inv(planning.index_to_patient) @ cbct.grid.index_to_patient
    at = indices @ matrix[:3, :3].T + matrix[:3, 3]
    beyond = ((at < -1) | (at > planning.shape[::-1])).any(1)
    volume_cc = float(beyond.sum() * np.prod(strides) * np.prod(cbct.grid.spacing_mm) / 1000)
    problem = (
        f"Today's scan reaches past the planning CT: about {volume_cc:.0f} cc of the patient are not in the synthetic "
        "CT. Approve it if no beam passes there; otherwise a longer planning CT is needed."
    )
    return Finding(
        "beyond the planning CT", problem if volume_cc > _MOST_BEYOND_CC else None, volume_cc, _MOST_BEYOND_CC, "cc"
    )


def _overlap(prepared: Prepared) -> Finding:
    tissue = (prepared.in_view == 1) & (prepared.planning > -400) & (prepared.hu > -400)
    volume_cc = float(tissue.sum() * np.prod(prepared.grid.spacing_mm) / 1000)
    problem = (
        f"After alignment the two scans share only {volume_cc:.0f} cc of tissue. Check the REG and the planning CT."
    )
    return Finding("overlap", problem if volume_cc < _LEAST_OVERLAP_CC else None, volume_cc, _LEAST_OVERLAP_CC, "cc")


def _plausible_values(prepared: Prepared, prediction: Prediction) -> Finding:
    """Most of what was soft tissue, and has not become air, must be soft tissue still."""
    was_soft = prepared.region & (prepared.planning.abs() < 150) & ~(prediction.hu < -800)
    percent = 100 - 100 * float((was_soft & (prediction.hu.abs() < 250)).sum() / was_soft.sum().clamp(min=1))
    problem = (
        f"{percent:.0f}% of the planning CT's soft tissue has implausible values in the synthetic CT. "
        "Look for streaks or motion in the CBCT, and check the alignment."
    )
    limit = _MOST_IMPLAUSIBLE_PERCENT
    return Finding("plausible HU", problem if percent > limit else None, percent, limit, "%")


def check_images(cbct: Volume, planning: Grid, prepared: Prepared, prediction: Prediction) -> tuple[Finding, ...]:
    return _beyond_the_grid(cbct, planning, prepared), _overlap(prepared), _plausible_values(prepared, prediction)
