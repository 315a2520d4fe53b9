"""The structures in an RTSTRUCT. `imaging/contours.py` draws them on a grid."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from sctnode.dicom.attributes import integer, items, numbers, text
from sctnode.dicom.completeness import Values, expected_steps
from sctnode.dicom.files import open_dataset, reading
from sctnode.errors import Refused
from sctnode.imaging.contours import Points, Slab, Structure
from sctnode.reasons import ReasonCode

CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
SAME_PLANE_MM = 0.15
FARTHEST_MM = 5000
LONE_PLANE_MM = 2.5  # the thickness of a set that is drawn on one plane alone, which cannot show its spacing
GREY = (160, 160, 160)


@dataclass(frozen=True, eq=False)
class StructureSet:
    sop_instance_uid: str
    label: str
    frame_uid: str
    structures: tuple[Structure, ...]  # in the file's order, those without a volume too
    dataset: Dataset = field(repr=False)

    @property
    def targets(self) -> tuple[Structure, ...]:
        return tuple(structure for structure in self.structures if structure.is_target and structure.slabs)

    @property
    def body(self) -> Structure | None:
        bodies = [structure for structure in self.structures if structure.is_body and structure.slabs]
        return max(bodies, key=lambda body: (body.kind == "EXTERNAL", len(body.slabs)), default=None)


def read_structures(path: Path, frame_uid: str | None = None) -> StructureSet:
    """The structures drawn in that frame of reference, or else in the first one's. Raises Refused if it is damaged."""
    dataset = open_dataset(path, "The structure set", contours=True)
    with reading("The structure set"):
        if dataset is None or text(dataset, "SOPClassUID") != RTStructureSetStorage:
            raise Refused("The file given as the structure set is not an RTSTRUCT.", ReasonCode.WRONG_PATH)
        return _structure_set(dataset, frame_uid)


def _structure_set(dataset: Dataset, frame_uid: str | None) -> StructureSet:
    rois = list(items(dataset, "StructureSetROISequence"))
    frames = [text(roi, "ReferencedFrameOfReferenceUID") for roi in rois]
    frame_uid = frame_uid or next(filter(None, frames), "")
    rois = [roi for roi, frame in zip(rois, frames, strict=True) if frame in (frame_uid, "")]
    drawings = {roi_number(item): item for item in items(dataset, "ROIContourSequence")}
    observations = items(dataset, "RTROIObservationsSequence")
    kinds = {roi_number(item): text(item, "RTROIInterpretedType") for item in observations}
    polygons = {number: _polygons(drawings.get(number, Dataset())) for number in (roi_number(roi) for roi in rois)}
    planes = _Planes.of([polygon for drawn in polygons.values() for polygon in drawn])

    def structure(roi: Dataset) -> Structure:
        number = roi_number(roi)
        colour = numbers(drawings.get(number, Dataset()), "ROIDisplayColor")
        return Structure(
            number,
            text(roi, "ROIName"),
            kinds.get(number, "").upper(),
            tuple(int(np.clip(part, 0, 255)) for part in colour) if len(colour) == 3 else GREY,
            planes.normal,
            planes.slabs(polygons[number]),
        )

    uid, label = text(dataset, "SOPInstanceUID"), text(dataset, "StructureSetLabel")
    return StructureSet(uid, label, frame_uid, tuple(map(structure, rois)), dataset)


def roi_number(item: Dataset) -> int:
    """The number of the structure that an item defines, draws or describes."""
    return integer(item, "ROINumber" if numbers(item, "ROINumber") else "ReferencedROINumber")


def contour_points(contour: Dataset) -> Points:
    """A contour's points in mm. Parsing the raw text is a hundred times as fast as pydicom."""
    raw = contour.get_item("ContourData")
    values = raw.value if raw is not None else None
    unparsed = values.rstrip(b"\0 ").split(b"\\") if values and isinstance(values, bytes) else None
    points = np.array(unparsed or numbers(contour, "ContourData"), float)
    if not (np.abs(points) < FARTHEST_MM).all():
        raise ValueError("a contour point is far away, or not a number")
    return points.reshape(-1, 3)


def _polygons(drawing: Dataset) -> list[Points]:
    closed = [item for item in items(drawing, "ContourSequence") if text(item, "ContourGeometricType") in CLOSED_TYPES]
    # A contour that is stored twice would cancel itself.
    return list({points.tobytes(): points for points in map(contour_points, closed) if len(points) > 2}.values())


@dataclass(frozen=True, eq=False)
class _Planes:
    """The planes that any structure is drawn on. Each reaches halfway to the next slice, drawn on or not."""

    normal: Values
    heights_mm: Values
    reach_mm: Values  # under the first plane, between each two, and over the last

    @classmethod
    def of(cls, polygons: list[Points]) -> "_Planes":
        if not polygons:
            return cls(np.array([0.0, 0.0, 1.0]), np.empty(0), np.empty(0))
        widest = max(polygons, key=lambda points: float(np.sort(np.ptp(points, axis=0))[1]))
        normal = np.linalg.svd(widest - widest.mean(0), full_matrices=False)[2][2]
        normal = normal * np.sign(normal[np.abs(normal).argmax()])
        heights = np.sort([points.mean(0) @ normal for points in polygons])
        heights = heights[np.diff(heights, prepend=-np.inf) > SAME_PLANE_MM]
        if len(heights) == 1:
            return cls(normal, heights, np.full(2, LONE_PLANE_MM / 2))
        steps = np.diff(heights)
        halves = steps / np.maximum(np.rint(steps / expected_steps(steps)), 1) / 2
        return cls(normal, heights, np.pad(halves, 1, "edge"))

    def slabs(self, polygons: list[Points]) -> tuple[Slab, ...]:
        by_plane: dict[int, list[Points]] = {}
        for points in polygons:
            index = int(np.abs(self.heights_mm - points.mean(0) @ self.normal).argmin())
            by_plane.setdefault(index, []).append(points)
        return tuple(Slab(tuple(by_plane[i]), *self.reach_mm[i : i + 2].tolist()) for i in sorted(by_plane))
