"""Where a beam lies in the patient, by IEC 61217.

A beam's frame has its origin at the isocentre. Its x and z are the gantry's X and Y, and y runs away from the source.
At gantry 0, for a patient who lies head first and supine, these are the patient's own axes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sctnode.imaging.volume import Matrix

# From the axes of a patient who lies head first and supine: the turn about the long axis, and whether feet come first.
PATIENT_POSITIONS = {"HFS": (0, False), "HFP": (180, False), "FFS": (0, True), "FFP": (180, True)}


@dataclass(frozen=True)
class Direction:
    isocentre_mm: tuple[float, ...]
    gantry_degrees: float
    couch_degrees: float = 0
    patient_position: str = "HFS"
    source_axis_mm: float = 1000

    @property
    def beam_to_patient(self) -> Matrix:
        roll, feet_first = PATIENT_POSITIONS[self.patient_position]
        # The couch turns anticlockwise seen from above, so the patient sees the beam turn clockwise; y points down.
        turns = [self.gantry_degrees, self.couch_degrees + 180 * feet_first, roll]
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("zyz", turns, degrees=True).as_matrix(), self.isocentre_mm
        return matrix
