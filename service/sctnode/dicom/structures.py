"""The structures in an RTSTRUCT. `imaging/contours.py` draws them on a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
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
    open_contours: Mapping[int, list[Dataset]] = field(repr=False)  # by structure; most readers never look at them
    elsewhere: tuple[str, ...]  # the names of those drawn in another frame of reference

    @property
    def targets(self) -> tuple[Structure, ...]:
        return tuple(structure for structure in self.structures if structure.is_target and structure.slabs)

    @property
    def body(self) -> Structure | None:
        bodies = [structure for structure in self.structures if structure.is_body and structure.slabs]
        return max(bodies, key=lambda body: (body.kind == "EXTERNAL", len(body.slabs)), default=None)

    def lines_of(self, structure: Structure) -> tuple[Points, ...]:
        """Its points and open lines. Raises Refused if one is damaged."""
        with reading(f"The structure {structure.name}"):
            lines = list(map(contour_points, self.open_contours[structure.number]))
        return tuple(points for points in lines if len(points))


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
    elsewhere = [text(roi, "ROIName") for roi, frame in zip(rois, frames, strict=True) if frame not in (frame_uid, "")]
    rois = [roi for roi, frame in zip(rois, frames, strict=True) if frame in (frame_uid, "")]
    drawings = {roi_number(item): item for item in items(dataset, "ROIContourSequence")}
    observations = items(dataset, "RTROIObservationsSequence")
    kinds = {roi_number(item): text(item, "RTROIInterpretedType") for item in observations}
    polygons, open_contours = {}, {}
    for number in map(roi_number, rois):
        polygons[number], open_contours[number] = _contours(drawings.get(number, Dataset()))
    planes = _planes_of_each(polygons)

    def structure(roi: Dataset) -> Structure:
        number = roi_number(roi)
        colour = numbers(drawings.get(number, Dataset()), "ROIDisplayColor")
        return Structure(
            number,
            text(roi, "ROIName"),
            kinds.get(number, "").upper(),
            tuple(int(np.clip(part, 0, 255)) for part in colour) if len(colour) == 3 else GREY,
            planes[number].normal,
            planes[number].slabs(polygons[number]),
        )

    uid, label = text(dataset, "SOPInstanceUID"), text(dataset, "StructureSetLabel")
    return StructureSet(uid, label, frame_uid, tuple(map(structure, rois)), dataset, open_contours, tuple(elsewhere))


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


def _contours(drawing: Dataset) -> tuple[list[Points], list[Dataset]]:
    """The closed contours as polygons, and the others as they are."""
    closed, others = list[Dataset](), list[Dataset]()
    for contour in items(drawing, "ContourSequence"):
        (closed if text(contour, "ContourGeometricType") in CLOSED_TYPES else others).append(contour)
    # A contour that is stored twice would cancel itself.
    return list(
        {points.tobytes(): points for points in map(contour_points, closed) if len(points) > 2}.values()
    ), others


@dataclass(frozen=True, eq=False)
class _Planes:
    """Parallel planes that are drawn on. Each reaches halfway to the next slice, drawn on or not."""

    normal: Values
    heights_mm: Values

    @classmethod
    def of(cls, polygons: list[Points], normal: Values | None = None) -> "_Planes":
        if normal is None:
            widest = max(polygons, key=_width_mm)
            normal = np.linalg.svd(widest - widest.mean(0), full_matrices=False)[2][2]
            normal = normal * np.sign(normal[np.abs(normal).argmax()])
        return cls.at(normal, _heights_mm(polygons, normal))

    @classmethod
    def at(cls, normal: Values, heights_mm: Values) -> "_Planes":
        heights_mm = np.sort(heights_mm)
        return cls(normal, heights_mm[np.diff(heights_mm, prepend=-np.inf) > SAME_PLANE_MM])

    @cached_property
    def reach_mm(self) -> Values:
        """Under the first plane, between each two, and over the last."""
        if len(self.heights_mm) < 2:
            return np.full(2, LONE_PLANE_MM / 2)
        steps = np.diff(self.heights_mm)
        return np.pad(steps / np.maximum(np.rint(steps / expected_steps(steps)), 1) / 2, 1, "edge")

    def may_share(self, other: "_Planes") -> bool:
        """Whether parallel planes can be of the same slices: a whole number of them away, and no closer together."""
        if len(self.heights_mm) < 2:
            return True
        nearest = np.abs(other.heights_mm[:, None] - self.heights_mm).argmin(1)
        away_mm, step_mm = np.abs(other.heights_mm - self.heights_mm[nearest]), 2 * self.reach_mm[nearest]
        between = (self.heights_mm[0] < other.heights_mm) & (other.heights_mm < self.heights_mm[-1])
        astray = np.abs(away_mm - np.rint(away_mm / step_mm) * step_mm) > SAME_PLANE_MM
        finer = np.diff(other.heights_mm) < 2 * self.reach_mm.min() - SAME_PLANE_MM
        return not ((astray & between).any() or finer.any())

    def slabs(self, polygons: list[Points]) -> tuple[Slab, ...]:
        by_plane: dict[int, list[Points]] = {}
        for points, height_mm in zip(polygons, _heights_mm(polygons, self.normal), strict=True):
            by_plane.setdefault(int(np.abs(self.heights_mm - height_mm).argmin()), []).append(points)
        return tuple(Slab(tuple(by_plane[i]), *self.reach_mm[i : i + 2].tolist()) for i in sorted(by_plane))


def _planes_of_each(polygons: dict[int, list[Points]]) -> dict[int, _Planes]:
    """The largest structure shows the CT's slices. One that is off them, as if drawn on an MR, has its own planes."""
    drawn = {number: each for number, each in polygons.items() if each}
    if not drawn:
        return dict.fromkeys(polygons, _Planes(np.array([0.0, 0.0, 1.0]), np.empty(0)))
    main = _Planes.of(max(drawn.values(), key=lambda each: len(each) * _width_mm(np.concatenate(each)) ** 2))
    own, shared_mm = {}, [main.heights_mm]
    for number, each in drawn.items():
        longest = max(each, key=len)
        if np.ptp(longest @ main.normal) > 2 * SAME_PLANE_MM:
            own[number] = _Planes.of(each)
        elif main.may_share(planes := _Planes.of(each, main.normal)):
            shared_mm.append(planes.heights_mm)
        else:
            own[number] = planes
    return dict.fromkeys(polygons, _Planes.at(main.normal, np.concatenate(shared_mm))) | own


def _heights_mm(polygons: list[Points], normal: Values) -> Values:
    return np.array([(points @ normal).sum() / len(points) for points in polygons])


def _width_mm(points: Points) -> float:
    return float(np.sort(np.ptp(points, axis=0))[1])
