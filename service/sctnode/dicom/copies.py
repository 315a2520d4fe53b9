"""Whether two files with one SOPInstanceUID would give the same conversion."""

from pydicom import Dataset

from sctnode.dicom.attributes import items, numbers, per_frame
from sctnode.dicom.files import reading
from sctnode.dicom.headers import header_of


def same_content(a: Dataset, b: Dataset, what: str) -> bool:
    """Archives recode, relabel and add attributes, so only pixels, geometry, matrices and references count."""
    with reading(what):
        return _content(a, what) == _content(b, what)


def _content(dataset: Dataset, what: str) -> tuple[object, ...]:
    header = header_of(dataset, what)
    scales = per_frame(dataset, "PixelValueTransformationSequence")
    steps = items(dataset, "RegistrationSequence", "MatrixRegistrationSequence", "MatrixSequence")
    return (
        (header.kind, header.frame_uid, header.planes),
        (set(header.listings), header.referenced_frame_uids, header.structure_set_uids),
        [numbers(frame, "PixelSpacing") for frame in per_frame(dataset, "PixelMeasuresSequence")],
        [numbers(frame, "RescaleSlope") + numbers(frame, "RescaleIntercept") for frame in scales],
        [numbers(step, "FrameOfReferenceTransformationMatrix") for step in steps],
        dataset.get("PixelData"),  # not decoded: a damaged JPEG can abort the process, which may be the listener's
    )
