"""The rigid matrix in a Spatial Registration object."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from sctnode.dicom.attributes import items, numbers, text
from sctnode.dicom.files import reading
from sctnode.dicom.geometry import nearest_rotation
from sctnode.dicom.headers import Header
from sctnode.dicom.summarising import FARTHEST_MM, referenced_uids
from sctnode.errors import Refused
from sctnode.imaging.volume import Matrix
from sctnode.reasons import ReasonCode

RIGID_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class RegTransform:
    cbct_to_planning: Matrix
    for_other_images: bool  # it links the two frames, but lists images that are not this CBCT's


@dataclass(frozen=True, eq=False)
class _Item:
    """One item of a REG: it maps its own frame into the REG's."""

    frame_uid: str
    image_uids: frozenset[str]
    matrices: tuple[tuple[float, ...], ...] | None  # None for the REG's own frame, where no item is needed


def read_transform(reg: Dataset, cbct: Sequence[Header], planning: Sequence[Header]) -> RegTransform | None:
    """What the REG says, or None if it does not link the two series. Raises Refused unless it is rigid."""
    with reading("The REG"):
        entries = [_item(item) for item in items(reg, "RegistrationSequence")]
        own = _Item(text(reg, "FrameOfReferenceUID"), frozenset(), None)
    cbct_uids, planning_uids = ({header.sop_instance_uid for header in series} for series in (cbct, planning))
    # Within a shared frame, only the image references tell which item is the CBCT's.
    cbct_frame = "" if cbct[0].frame_uid == planning[0].frame_uid else cbct[0].frame_uid
    source = _choose(entries, own, cbct_uids, cbct_frame)
    target = _choose([entry for entry in entries if entry is not source], own, planning_uids, planning[0].frame_uid)
    if source is None or target is None:
        return None
    for_other_images = bool(source.image_uids) and not source.image_uids & cbct_uids
    return RegTransform(np.linalg.inv(_rigid(target)) @ _rigid(source), for_other_images)


def _item(item: Dataset) -> _Item:
    steps = items(item, "MatrixRegistrationSequence", "MatrixSequence")
    matrices = tuple(numbers(step, "FrameOfReferenceTransformationMatrix") for step in steps)
    return _Item(text(item, "FrameOfReferenceUID"), referenced_uids(item, "ReferencedImageSequence"), matrices)


def _choose(entries: Sequence[_Item], own: _Item, image_uids: set[str], frame_uid: str) -> _Item | None:
    by_image = [entry for entry in entries if entry.image_uids & image_uids]
    by_frame = [entry for entry in entries if frame_uid and entry.frame_uid == frame_uid]
    chosen = by_image or by_frame or ([own] if frame_uid and own.frame_uid == frame_uid else [])
    if len({entry.matrices for entry in chosen}) > 1:
        raise Refused(
            "The REG gives several different matrices for one series. Export the match again.", ReasonCode.REG_UNUSABLE
        )
    return chosen[0] if chosen else None


def _rigid(item: _Item) -> Matrix:
    matrix = np.eye(4)
    if item.matrices is None:
        return matrix
    for values in item.matrices or [()]:  # the first is applied first
        if len(values) != 16 or not (np.abs([*values, *matrix.flat]) < FARTHEST_MM).all():
            raise Refused("The REG has a missing or malformed matrix. Export the match again.", ReasonCode.REG_UNUSABLE)
        matrix = np.reshape(values, (4, 4)) @ matrix
    rotation = matrix[:3, :3]
    error = max(np.abs(rotation.T @ rotation - np.eye(3)).max(), np.abs(matrix[3] - [0, 0, 0, 1]).max())
    if not error <= RIGID_TOLERANCE or np.linalg.det(rotation) < 0:
        raise Refused(
            "The REG is not rigid: it scales, shears or mirrors. Export the rigid match of the treatment.",
            ReasonCode.REG_UNUSABLE,
        )
    matrix[:3, :3], matrix[3] = nearest_rotation(rotation), [0, 0, 0, 1]
    return matrix
