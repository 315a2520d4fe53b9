"""The rigid matrix in a Spatial Registration object."""

from collections.abc import Sequence

import numpy as np

from sctnode.dicom.geometry import nearest_rotation
from sctnode.dicom.headers import FARTHEST_MM, Header, Kind, ReferencedSeries, RegItem, Scan
from sctnode.errors import Refused
from sctnode.imaging.volume import Matrix
from sctnode.reasons import ReasonCode

RIGID_TOLERANCE = 1e-3


def read_transform(reg: Header, cbct: Scan, planning: Scan) -> Matrix | None:
    """The matrix from the CBCT to the CT, or None if the REG does not link them. Raises Refused unless it is rigid."""
    if reg.kind is Kind.DEFORMABLE_REG:
        raise _unusable("The REG is deformable, not rigid. Export the rigid match of the treatment.")
    # The REG's own frame needs no item.
    own = RegItem(reg.frame_uid, ReferencedSeries("", frozenset()), (tuple(np.eye(4).flat),))
    # Within a shared frame, only the image references tell which item is the CBCT's.
    source = _choose(reg.reg_items, own, cbct, "" if cbct.frame_uid == planning.frame_uid else cbct.frame_uid)
    target = _choose([item for item in reg.reg_items if item is not source], own, planning, planning.frame_uid)
    if source is None or target is None:
        return None
    return np.linalg.inv(_rigid(target)) @ _rigid(source)


def _choose(items: Sequence[RegItem], own: RegItem, scan: Scan, frame_uid: str) -> RegItem | None:
    by_image = [item for item in items if scan.is_among([item.images])]
    by_frame = [item for item in items if frame_uid and item.frame_uid == frame_uid]
    chosen = by_image or by_frame or ([own] if frame_uid and own.frame_uid == frame_uid else [])
    if len({item.matrices for item in chosen}) > 1:
        raise _unusable("The REG gives several different matrices for one series. Export the match again.")
    return chosen[0] if chosen else None


def _rigid(item: RegItem) -> Matrix:
    matrix = np.eye(4)
    for values in item.matrices or [()]:  # the first is applied first
        if not values or not (np.abs(matrix) < FARTHEST_MM).all():
            raise _unusable("The REG has a missing or malformed matrix. Export the match again.")
        matrix = np.reshape(values, (4, 4)) @ matrix
    rotation = matrix[:3, :3]
    error = max(np.abs(rotation.T @ rotation - np.eye(3)).max(), np.abs(matrix[3] - [0, 0, 0, 1]).max())
    if not error <= RIGID_TOLERANCE or np.linalg.det(rotation) < 0:
        raise _unusable("The REG is not rigid: it scales, shears or mirrors. Export the rigid match of the treatment.")
    matrix[:3, :3], matrix[3] = nearest_rotation(rotation), [0, 0, 0, 1]
    return matrix


def _unusable(message: str) -> Refused:
    return Refused(message, ReasonCode.REG_UNUSABLE)
