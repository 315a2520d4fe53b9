"""Whether the calibration could tell the scanner's faults from the patient's changes.

A result is fitted to the planning CT, so comparing the two cannot show a change that was taken for shading. These
checks look at what the fit did.
"""

import math

from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, resize
from sctnode.conversion.checks.measures import percent
from sctnode.imaging.calibration import Calibration
from sctnode.imaging.findings import Finding, at_most
from sctnode.imaging.volume import Grid

# Each limit holds the worst 5 to 15% of the hard validation scans of tests/benchmarks/changes.py, or fewer.
_LOCAL_CORRECTION_LIMIT_HU = 150
_DOUBT_LIMIT_HU = 60
_CHANGED_LIMIT_PERCENT = 12
_CRESCENT_LIMIT_HU = 130
_CHANGE_HU, _NEW_GAS_HU = 50, -400
_PATCH_CC = 15  # a ball of 3 cm
_PATCH_BLUR_MM = 6
_CRESCENT_CC = 5
_LOOK = "Look at the changes and the correction in the review, and at the CBCT itself."


def _reached_in(cc: float, values: Tensor, grid: Grid) -> float | None:
    """The magnitude that so many cc of the values reach, or None if there are fewer."""
    count = math.ceil(1000 * cc / math.prod(grid.spacing_mm))
    return float(values.abs().topk(count).values[-1]) if len(values) >= count else None


def _in_patches(hu: Tensor, calibration: Calibration) -> float | None:
    grid, patient = calibration.comparison.grid, calibration.patient
    return _reached_in(_PATCH_CC, gaussian_mm(hu * patient, _PATCH_BLUR_MM, grid.spacing_mm)[patient], grid)


def local_correction(calibration: Calibration) -> Finding:
    problem = (
        "Part of the CBCT was corrected by {:.0f} HU that scatter and truncation do not explain. "
        f"A change in the patient may have been taken for shading there. {_LOOK}"
    )
    value = _in_patches(calibration.local_correction_hu, calibration)
    return at_most("local correction", value, _LOCAL_CORRECTION_LIMIT_HU, "HU", problem)


def change_or_shading(calibration: Calibration) -> Finding:
    problem = (
        "Part of the CBCT differs from the planning CT, and the calibration cannot tell whether the patient has "
        f"changed or the scan is shaded. It may be wrong by {{:.0f}} HU there. {_LOOK}"
    )
    return at_most("change or shading", _in_patches(calibration.doubt_hu, calibration), _DOUBT_LIMIT_HU, "HU", problem)


def changed_tissue(calibration: Calibration) -> Finding:
    """Shading that looks like a change is kept. Where there is much of it, a person must say that it is real."""
    grid, soft = calibration.comparison.grid, calibration.patient & calibration.soft_tissue
    change_hu = calibration.change_hu
    wide_hu = gaussian_mm(change_hu * (soft & (change_hu > _NEW_GAS_HU)), _PATCH_BLUR_MM, grid.spacing_mm)
    problem = (
        f"{{:.0f}}% of the soft tissue is over {_CHANGE_HU} HU off the planning CT's, and was kept as a change. "
        f"Confirm that it is one, such as contrast agent that has gone, and not shading. {_LOOK}"
    )
    share = percent(wide_hu.abs() > _CHANGE_HU, soft)
    return at_most("changed soft tissue", share, _CHANGED_LIMIT_PERCENT, "%", problem)


def crescents(calibration: Calibration) -> Finding:
    """The calibration removes most of one, but the sharp crest of a strong one stays."""
    grid = calibration.comparison.grid
    arcs_hu = resize(calibration.arcs_hu.abs(), grid.shape)[calibration.patient & calibration.soft_tissue]
    problem = (
        "The CBCT has a ring or crescent of {:.0f} HU around its axis, and part of it may be left in the synthetic CT. "
        "Use it only if no beam passes there; otherwise scan again with the patient centred, or calibrate the imager."
    )
    return at_most("rings and crescents", _reached_in(_CRESCENT_CC, arcs_hu, grid), _CRESCENT_LIMIT_HU, "HU", problem)
