"""From HU to electron density: the one curve behind water-equivalent path lengths and dose."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

DensityCurve = Sequence[tuple[float, float]]  # (HU, electron density relative to water), in rising order

# A typical shape for a 120 kVp scanner. A site gives its own planning scanner's curve as `dose.density_curve`.
GENERIC_CURVE = ((-1000.0, 0.0), (0.0, 1.0), (100.0, 1.07), (1000.0, 1.52), (3071.0, 2.6), (10000.0, 4.0))


def electron_density(hu: NDArray[np.floating], curve: DensityCurve = GENERIC_CURVE) -> NDArray[np.float32]:
    """Relative to water: linear between the curve's points, and flat beyond its ends."""
    points_hu, densities = np.transpose(curve)
    return np.interp(hu, points_hu, densities).astype(np.float32)
