"""Today's contours as a structure set on the synthetic CT."""

import struct
from collections.abc import Iterator
from textwrap import shorten

from pydicom import Dataset
from pydicom.datadict import keyword_dict

from sctnode.dicom.companions.structure_set import Slices, copy_observation, new_structure_set, observations_of
from sctnode.dicom.files import reading
from sctnode.dicom.inherited import writable
from sctnode.dicom.references import Referenced
from sctnode.dicom.rois import Roi, add_roi, contour_data
from sctnode.dicom.structures import StructureSet
from sctnode.dicom.writing import Images
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.structure_rules import DOUBT_PREFIX
from sctnode.imaging.todays_contours import TodaysContours, TodaysStructure

_LONGEST_TEXT = 1024
_WARNING_COLOUR = 255, 160, 0
_ITEM_TAG = 0xFFFEE000


def contours_on(contours: TodaysContours, planned: StructureSet | None, images: Images) -> Dataset:
    """A planning system may not show descriptions, so an empty structure with a warning name follows a doubtful one."""
    report, ct, slices = contours.report, images.referenced, Slices.of(images)
    structures = new_structure_set("CHECK" if report.doubtful_names else "Auto", planned, images)

    def fitted(words: str) -> str:
        return shorten(writable(words, structures), _LONGEST_TEXT)

    structures.StructureSetDescription = fitted(" ".join(_description(report)))
    spare = max((each.structure.number for each in contours.structures), default=0) + 1
    with reading("The structure set"):
        observations = observations_of(planned)
        for each in contours.kept:
            today, name = each.structure, writable(each.structure.name, structures)[:64]
            add_roi(
                structures,
                today.number,
                Roi(name, today.kind, (), today.colour, fitted(each.report.summary)),
                ct.frame_uid,
            )
            if each.report.action == "rigid":
                structures.StructureSetROISequence[-1].ROIGenerationAlgorithm = None
            copy_observation(observations.get(today.number, Dataset()), structures)
            if encoded := b"".join(_contour_items(each, slices, ct)):
                structures.ROIContourSequence[-1].add_new("ContourSequence", "OB", encoded)
            if each.report.doubts:
                warning = Roi((DOUBT_PREFIX + name)[:64], "CONTROL", (), _WARNING_COLOUR, fitted(each.report.summary))
                add_roi(structures, spare, warning, ct.frame_uid)
                spare += 1
    return structures


def _description(report: ContourReport) -> Iterator[str]:
    yield "Made by software from the planned structures. Nobody has checked them."
    yield from report.deformation_doubts
    if report.doubtful_names:
        yield f"DOUBTFUL: {', '.join(report.doubtful_names)}."
    yield from (
        f"{each.name} is left out. {' '.join(each.notes)}" for each in report.structures if each.action == "omit"
    )


def _contour_items(today: TodaysStructure, slices: Slices, ct: Referenced) -> Iterator[bytes]:
    """Encoded in implicit VR, as the file is. pydicom is several times as slow over thousands of small items."""
    contours = [("CLOSED_PLANAR", points) for slab in today.structure.slabs for points in slab.polygons]
    contours += [("POINT" if len(points) == 1 else "OPEN_NONPLANAR", points) for points in today.lines]
    image_class = _text("ReferencedSOPClassUID", ct.sop_class_uid, b"\0")
    for geometric_type, points in contours:
        elements = []
        if (index := slices.index_of(points)) is not None:
            image = image_class + _text("ReferencedSOPInstanceUID", ct.image_uids[index], b"\0")
            elements.append(_element(keyword_dict["ContourImageSequence"], _element(_ITEM_TAG, image)))
        elements += [_text("ContourGeometricType", geometric_type), _text("NumberOfContourPoints", str(len(points)))]
        yield _element(_ITEM_TAG, b"".join([*elements, _element(keyword_dict["ContourData"], contour_data(points))]))


def _text(keyword: str, value: str, padding: bytes = b" ") -> bytes:
    return _element(keyword_dict[keyword], value.encode() + padding * (len(value) % 2))


def _element(tag: int, value: bytes) -> bytes:
    return struct.pack("<HHI", *divmod(tag, 0x10000), len(value)) + value
