"""The planning structure set, carried over to the synthetic CT, with today's body and the field of view."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from sctnode.dicom.attributes import item, items, text
from sctnode.dicom.completeness import Values
from sctnode.dicom.files import reading
from sctnode.dicom.inherited import writable
from sctnode.dicom.rois import Roi, add_roi, contour_item, start_rois
from sctnode.dicom.structures import CLOSED_TYPES, SAME_PLANE_MM, StructureSet, contour_points, roi_number
from sctnode.dicom.writing import Images
from sctnode.imaging.contours import Points, Structure

# Density overrides, as of a couch or a bolus, and the codes that templates match on.
KEPT_OBSERVATIONS = "ROIPhysicalPropertiesSequence", "RTROIIdentificationCodeSequence", "MaterialID"


@dataclass(frozen=True, eq=False)
class Slices:
    """Heights along the normal, of the synthetic CT's slices and of the planning CT's, which may be uneven."""

    normal: Values
    new_mm: Values
    old_mm: Values

    @classmethod
    def of(cls, images: Images) -> "Slices":
        matrix, step_mm = images.grid.index_to_patient, images.grid.spacing_mm[0]
        normal = matrix[:3, 2] / step_mm
        positions = [plane.position_mm for header in images.planning.headers for plane in header.planes]
        return cls(normal, matrix[:3, 3] @ normal + step_mm * np.arange(len(images.uids)), np.sort(positions @ normal))

    def index_of(self, points: Points) -> int | None:
        """The slice that all points lie on."""
        heights = points @ self.normal
        index = int(np.abs(self.new_mm - heights[0]).argmin())
        return index if np.abs(heights - self.new_mm[index]).max() <= SAME_PLANE_MM else None

    def carried(self, polygon: Points) -> Iterator[Points]:
        """A contour on each new slice that is nearest to its old one. Planning systems refuse one beyond the images."""
        height = float(polygon.mean(0) @ self.normal)
        old = np.abs(self.old_mm - height).argmin()
        if abs(self.old_mm[old] - height) <= SAME_PLANE_MM:
            for new_mm in self.new_mm[np.abs(self.new_mm[:, None] - self.old_mm).argmin(1) == old]:
                yield polygon + (new_mm - height) * self.normal
        elif self.old_mm[0] < height < self.old_mm[-1]:
            yield polygon


def new_structure_set(label: str, planned: StructureSet | None, images: Images) -> Dataset:
    """An unapproved set on the images, with no structure yet. The day and the version follow the label."""
    structures = images.companion(RTStructureSetStorage, "RTSTRUCT")
    acquired, version = images.provenance.cbct.acquired, images.provenance.version
    structures.StructureSetLabel = f"{label} {acquired:%y%m%d} v{version}"[:16] if acquired else f"{label} v{version}"
    structures.StructureSetName = structures.SeriesDescription
    structures.StructureSetDate, structures.StructureSetTime = structures.SeriesDate, structures.SeriesTime
    structures.OperatorsName, structures.ApprovalStatus = None, "UNAPPROVED"
    start_rois(structures, images.referenced)
    if planned:
        predecessor = item(
            ReferencedSOPClassUID=RTStructureSetStorage, ReferencedSOPInstanceUID=planned.sop_instance_uid
        )
        structures.PredecessorStructureSetSequence = [predecessor]
    return structures


def observations_of(planned: StructureSet | None) -> dict[int, Dataset]:
    return {roi_number(each): each for each in items(planned.dataset, "RTROIObservationsSequence")} if planned else {}


def structure_set_on(planned: StructureSet | None, added: Sequence[Roi], images: Images) -> Dataset:
    structures, ct, slices = new_structure_set("sCT", planned, images), images.referenced, Slices.of(images)

    def image_at(points: Points) -> Dataset | None:
        return None if (index := slices.index_of(points)) is None else ct.image(index)

    names = {drawn.name.casefold() for drawn in added}
    if planned:
        with reading("The structure set"):
            drawings = {roi_number(each): each for each in items(planned.dataset, "ROIContourSequence")}
            observations = observations_of(planned)
            for old in planned.structures:
                add_roi(structures, old.number, _renamed(old, names, structures), ct.frame_uid)
                structures.StructureSetROISequence[-1].ROIGenerationAlgorithm = None
                copy_observation(observations.get(old.number, Dataset()), structures)
                if contours := list(_contours(drawings.get(old.number, Dataset()), slices)):
                    structures.ROIContourSequence[-1].ContourSequence = [contour_item(*c, image_at) for c in contours]
    last = max((roi.ROINumber for roi in structures.StructureSetROISequence), default=0)
    for number, drawn in enumerate(added, last + 1):
        add_roi(structures, number, drawn, ct.frame_uid, image_at)
    return structures


def _renamed(old: Structure, taken: set[str], structures: Dataset) -> Roi:
    """The planned ROI, with "_plan" after a body's or a taken name.

    A dose calculation would cut today's tissue off at the planned body.
    """
    name = writable(f"{old.name[:59]}_plan" if old.is_body or old.name.casefold() in taken else old.name, structures)
    kind = "CONTROL" if old.kind == "EXTERNAL" else old.kind
    return Roi(name[:64], kind, (), old.colour, "As planned, not adapted to today's anatomy")


def _contours(drawing: Dataset, slices: Slices) -> Iterator[tuple[str, Points]]:
    for contour in items(drawing, "ContourSequence"):
        kind, points = text(contour, "ContourGeometricType"), contour_points(contour)
        if len(points):
            yield from ((kind, each) for each in (slices.carried(points) if kind in CLOSED_TYPES else [points]))


def copy_observation(old: Dataset, structures: Dataset) -> None:
    new = structures.RTROIObservationsSequence[-1]
    for keyword in (keyword for keyword in KEPT_OBSERVATIONS if old.get(keyword)):
        list(item(**{keyword: old.get(keyword)}).iterall())  # decodes its text in the old character set
        new.add(copy.deepcopy(old[keyword]))
    new.remove_private_tags()
    for element in new.iterall():
        if element.VR in ("LO", "SH") and isinstance(element.value, str):
            element.value = writable(element.value, structures)[: 16 if element.VR == "SH" else 64]
