"""Whether two files with one SOPInstanceUID would give the same conversion.

Archives recode, relabel and add attributes, so only pixels, geometry, matrices and references count.
"""

from pydicom import Dataset

from sctnode.dicom.attributes import items, numbers, per_frame
from sctnode.dicom.files import reading
from sctnode.dicom.headers import Header
from sctnode.dicom.summarising import header_of


def same_content(a: Dataset, b: Dataset, what: str) -> bool:
    """Whether description and pixel data agree. Nothing is decoded, so the same pixels in two compressions differ."""
    with reading(what):
        return same_description(a, b, what) and a.get("PixelData") == b.get("PixelData")


def same_description(a: Dataset, b: Dataset, what: str) -> bool:
    """Whether the two agree in all that matters but their pixel data."""
    with reading(what):
        return same_place(header_of(a, what), header_of(b, what)) and _numbers(a) == _numbers(b)


def same_place(a: Header, b: Header) -> bool:
    """Whether the two headers give the same kind, geometry and references."""
    return _place(a) == _place(b)


def _place(header: Header) -> tuple[object, ...]:
    references = set(header.listings), header.referenced_frame_uids, header.structure_set_uids
    return header.kind, header.frame_uid, header.planes, references


def _numbers(dataset: Dataset) -> tuple[object, ...]:
    scales = per_frame(dataset, "PixelValueTransformationSequence")
    steps = items(dataset, "RegistrationSequence", "MatrixRegistrationSequence", "MatrixSequence")
    return (
        [dataset.get(keyword) for keyword in ("Rows", "Columns", "PixelRepresentation")],
        [numbers(frame, "PixelSpacing") for frame in per_frame(dataset, "PixelMeasuresSequence")],
        [numbers(frame, "RescaleSlope") + numbers(frame, "RescaleIntercept") for frame in scales],
        [numbers(step, "FrameOfReferenceTransformationMatrix") for step in steps],
    )
