"""Today's anatomy as the dose needs it, from a job's review or from the companions of `convert`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from pydicom import Dataset

from sctnode.dicom.attributes import items, numbers, text
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.inherited import writable
from sctnode.dicom.structures import read_structures, roi_number
from sctnode.errors import Refused
from sctnode.imaging.carrying import carry
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.contours import Points, Structure
from sctnode.imaging.deformable import Deformation
from sctnode.imaging.resampling import resized, values_at
from sctnode.imaging.review import Review
from sctnode.imaging.structure_rules import StructureRule, action_for
from sctnode.imaging.volume import Grid

NO_DEFORMATION = "Its deformation is not stored, so its dose is added rigidly. Recompute the job."
NOT_CHECKED = "It was converted without this structure set, so its contours were not checked. Recompute the job."
BEYOND_THE_REVIEW_SLICES = 2000  # a structure may reach far past the part of the scan that is reviewed

PointMap = Callable[[Points], Points]


@dataclass(frozen=True, eq=False)
class DeformedStructure:
    structure: Structure
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Anatomy:
    to_today: PointMap | None = None  # from the planning CT; None without a deformation
    deformed: Mapping[int, DeformedStructure] = field(default_factory=dict)  # by number; the others stay in place
    outside_percent: Mapping[str, float] = field(default_factory=dict)  # of the field of view, by name
    doubts: tuple[str, ...] = ()  # of the deformation as a whole


def reviewed_anatomy(
    review: Review | None, report: ContourReport | None, planned: Sequence[Structure], rules: Sequence[StructureRule]
) -> Anatomy:
    """`report` is that of the review's contours. None if they are not of the `planned` structures."""
    if review is None or review.shift is None:
        return Anatomy(doubts=(NO_DEFORMATION,))
    shift_mm = torch.from_numpy(review.shift / np.float32(-10))
    deformation = Deformation(resized(review.grid, review.shift.shape[1:]), shift_mm)
    if report is None:
        slices, *in_plane = (slice(0, size) for size in review.grid.shape)
        grid = review.grid.cropped(
            (slice(-BEYOND_THE_REVIEW_SLICES, slices.stop + BEYOND_THE_REVIEW_SLICES), *in_plane)
        )
        following = (each for each in planned if action_for(each.kind, each.name, True, rules) == "deform")
        carried = {each.number: DeformedStructure(carry(each, grid, deformation).structure) for each in following}
        return Anatomy(deformation.to_today, carried, doubts=(NOT_CHECKED,))
    doubts, reports = report.deformation_doubts, {each.name: each for each in report.structures}
    deformed = {
        each.number: DeformedStructure(each, tuple(d for d in reports[each.name].doubts if d not in doubts))
        for each in (outline.structure for outline in review.todays)
    }
    outside = {name: each.outside_percent or 0 for name, each in reports.items()}
    return Anatomy(deformation.to_today, deformed, outside, doubts)


def anatomy_in(deformation_file: Path, contours_file: Path, planned: Sequence[Structure], frame_uid: str) -> Anatomy:
    """From the companions `deformation` and `contours`."""
    reg, todays = open_dataset(deformation_file) or Dataset(), read_structures(contours_file, frame_uid)
    with reading("The deformation"):
        to_today, doubtful = _point_map(reg), "DOUBTFUL" in text(reg, "ContentLabel")
    with reading("The structure set"):
        rois = {roi_number(roi): roi for roi in items(todays.dataset, "StructureSetROISequence")}
        deformed = {}
        for each in planned:
            name = writable(each.name, todays.dataset)[:64]
            namesakes = [today for today in todays.structures if today.name == name and today.slabs]
            today = min(namesakes, key=lambda other: other.number != each.number, default=None)
            if today and text(rois[today.number], "ROIGenerationAlgorithm"):
                doubted = text(rois[today.number], "ROIDescription").startswith("DOUBTFUL")
                deformed[each.number] = DeformedStructure(today, ("Its contour is marked as doubtful.",) * doubted)
    return Anatomy(to_today, deformed, doubts=("Its deformation is marked as doubtful.",) * doubtful)


def _point_map(reg: Dataset) -> PointMap:
    (source,) = (each for each in items(reg, "DeformableRegistrationSequence") if _grids(each))
    for keyword in ("PreDeformationMatrixRegistrationSequence", "PostDeformationMatrixRegistrationSequence"):
        matrices = (numbers(each, "FrameOfReferenceTransformationMatrix") for each in items(source, keyword))
        if not all(np.allclose(matrix, np.eye(4).ravel()) for matrix in matrices):
            raise Refused(
                "The deformation has a rigid part. Give the one that `convert --companion deformation` wrote."
            )
    (nodes,) = _grids(source)
    shape = tuple(int(size) for size in numbers(nodes, "GridDimensions")[::-1])
    row, column = np.reshape(numbers(nodes, "ImageOrientationPatient"), (2, 3))
    matrix = np.eye(4)
    matrix[:3, :3] = np.column_stack([row, column, np.cross(row, column)]) * numbers(nodes, "GridResolution")
    matrix[:3, 3] = numbers(nodes, "ImagePositionPatient")
    vectors_mm = np.asarray_chkfinite(np.frombuffer(nodes.get("VectorGridData") or b"", "<f4")).reshape(*shape, 3)
    if not (np.isfinite(matrix).all() and abs(np.linalg.det(matrix)) > 1e-3):
        raise ValueError("its grid has no extent")
    grid, field_mm = Grid(shape, matrix), torch.from_numpy(np.moveaxis(vectors_mm, -1, 0).copy())
    return lambda points_mm: points_mm + values_at(points_mm, field_mm, grid, 0).T


def _grids(source: Dataset) -> list[Dataset]:
    return list(items(source, "DeformableRegistrationGridSequence"))
