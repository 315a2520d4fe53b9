"""An alignment as the six shifts of a couch, and back."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sctnode.dicom.headers import Header
from sctnode.imaging.volume import Matrix

AXES = "zxy"  # roll, then pitch, then yaw, about the patient's fixed axes; only the last can reach 90 degrees


@dataclass(frozen=True)
class Shifts:
    """How the CBCT is moved to lie on the planning CT. Rotations are right-handed."""

    left_mm: float
    posterior_mm: float
    superior_mm: float
    pitch_deg: float  # about the axis to the left
    yaw_deg: float  # about the posterior axis
    roll_deg: float  # about the superior axis

    def __str__(self) -> str:
        return (
            f"left {self.left_mm:+.1f}, posterior {self.posterior_mm:+.1f}, superior {self.superior_mm:+.1f} mm; "
            f"pitch {self.pitch_deg:+.1f}, yaw {self.yaw_deg:+.1f}, roll {self.roll_deg:+.1f} degrees"
        )


@dataclass(frozen=True, eq=False)
class Setup:
    """Where the CBCT lies with all shifts at zero, and the point that it turns about."""

    description: str
    cbct_mm: NDArray[np.float64]  # that point, in the CBCT's frame
    planning_mm: NDArray[np.float64]  # and in the planning CT's

    @classmethod
    def of(cls, cbct: Sequence[Header], extent_mm: Sequence[float], planning: Header, plan: Header | None) -> Self:
        """`extent_mm` is that of the CBCT's images. A linac reconstructs them around its isocentre."""
        isocentre = np.array(plan.isocentre_mm) if plan and plan.isocentre_mm else None
        centre = _centre(cbct, extent_mm)
        if isocentre is None:
            return cls("from the scans' own coordinates, about the CBCT's centre", centre, centre)
        if cbct[0].frame_uid == planning.frame_uid:
            return cls("from the position as scanned, about the plan's isocentre", isocentre, isocentre)
        return cls("from the CBCT's centre at the plan's isocentre, and about that point", centre, isocentre)

    def shifts(self, cbct_to_planning: Matrix) -> Shifts:
        from scipy.spatial.transform import Rotation  # slow to import, and most commands show no shifts

        rotation = cbct_to_planning[:3, :3]
        moved_mm = rotation @ self.cbct_mm + cbct_to_planning[:3, 3] - self.planning_mm
        roll, pitch, yaw = Rotation.from_matrix(rotation).as_euler(AXES, degrees=True)
        return Shifts(*(np.round([*moved_mm, pitch, yaw, roll], 2) + 0.0).tolist())

    def cbct_to_planning(self, shifts: Shifts) -> Matrix:
        from scipy.spatial.transform import Rotation

        matrix, angles = np.eye(4), (shifts.roll_deg, shifts.pitch_deg, shifts.yaw_deg)
        matrix[:3, :3] = Rotation.from_euler(AXES, angles, degrees=True).as_matrix()
        matrix[:3, 3] = self.planning_mm + astuple(shifts)[:3] - matrix[:3, :3] @ self.cbct_mm
        return matrix


def _centre(images: Sequence[Header], extent_mm: Sequence[float]) -> NDArray[np.float64]:
    planes = [plane for image in images for plane in image.planes]
    if not planes:
        return np.zeros(3)
    corners = np.array([plane.position_mm for plane in planes])
    diagonal = np.array(extent_mm or (0, 0)) @ np.reshape(planes[0].orientation, (2, 3))
    return (corners.min(0) + corners.max(0) + diagonal) / 2
