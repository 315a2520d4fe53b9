"""Putting a CBCT on the planning CT's grey scale without losing what has changed in the patient.

1. `comparison`: the `grey_scale` is fitted from the scan's physical `faults`, in turns with a deformable registration.
2. The change detector marks where the two scans still differ because the patient does.
3. `residual`: smooth offsets, fitted only in what is left unmarked, take out the rest.

Shading and a change can both be centimetres wide, so no smooth field that is fitted to the planning CT can tell them
apart alone. Each part spares a change in its own way. The grey scale has few numbers, and gives lung and enhanced
organs almost no weight. Wide shading is removed only over distances much wider than a change's edge. The detector
supplies no voxel. Where it has marked a change, the network's answer is held to the calibrated CBCT, not to the
planning CT.
"""

from sctnode.imaging.calibration.fit import FIT_SPACING_MM, calibrate
from sctnode.imaging.calibration.result import Calibration
from sctnode.imaging.calibration.scans import Gantry, ScanPair

__all__ = ["FIT_SPACING_MM", "Calibration", "Gantry", "ScanPair", "calibrate"]
