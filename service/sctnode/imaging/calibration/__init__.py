"""Putting a CBCT on the planning CT's grey scale without losing what has changed in the patient.

1. `comparison`: the `grey_scale` is fitted from the scan's physical `faults`, in turns with a deformable registration.
2. The change detector marks where the two scans still differ because the patient does.
3. `residual`: smooth offsets, fitted only in what is left unmarked, take out the rest.
"""

from sctnode.imaging.calibration.fit import FIT_SPACING_MM, calibrate
from sctnode.imaging.calibration.result import Calibration
from sctnode.imaging.calibration.scans import Gantry, ScanPair

__all__ = ["FIT_SPACING_MM", "Calibration", "Gantry", "ScanPair", "calibrate"]
