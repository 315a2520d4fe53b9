"""A scan's raw grey scale, its noise and its fitted gain, by which the node follows each imager."""

import math

import numpy as np

from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.calibration.grey_scale import skin_gain
from sctnode.imaging.imager import ImagerFigures

_SOFT_SHARE = 0.25  # of the step from air to water: tissue within so much of water is soft
_SD_PER_MEDIAN = 1.4826  # of a normal distribution's absolute values


def imager_figures(cbct: CalibratedCbct) -> ImagerFigures | None:
    """None if the scan shows too little soft tissue."""
    comparison, (air, water) = cbct.calibration.comparison, cbct.calibration.levels
    # The CBCT's own voxels, some millimetres apart, so that neither resampling nor their neighbours smooth the noise.
    raw = cbct.inputs.cbct_sample.hu
    left, middle, right = raw[..., :-2], raw[..., 1:-1], raw[..., 2:]
    soft = np.abs((left + middle + right) / 3 - water) < _SOFT_SHARE * (water - air)
    if not soft.any():
        return None
    noise = _SD_PER_MEDIAN * float(np.median(np.abs(left + right - 2 * middle)[soft])) / math.sqrt(6)
    return ImagerFigures(air, water, noise, skin_gain(comparison.grey_scale.gain, cbct.calibration.soft_tissue))
