"""A Spatial Registration object that places a CBCT on a CT."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.uid import SpatialRegistrationStorage

from sctnode.dicom.attributes import item
from sctnode.dicom.references import Referenced
from sctnode.dicom.slices import decimal_strings
from sctnode.dicom.writing import Images
from sctnode.imaging.volume import Matrix

# The codes of the methods, with their meanings.
IDENTITY = "125021", "Frame of Reference Identity"
IMAGE_CONTENT = "125024", "Image Content-based Alignment"
VISUAL = "125025", "Visual Alignment"
AUTOMATIC = "Automatic match on bone, not the treatment's", IMAGE_CONTENT
TYPED = "Shifts typed in by a physicist", VISUAL


def new_registration(sop_class_uid: str, images: Images) -> Dataset:
    reg = images.companion(sop_class_uid, "REG")
    reg.ContentDate, reg.ContentTime = reg.SeriesDate, reg.SeriesTime
    reg.Laterality = reg.ContentCreatorName = None
    return reg


def method_code(code: str, meaning: str) -> Dataset:
    return item(CodeValue=code, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def own_registration(cbct: Referenced, cbct_to_planning: Matrix, images: Images) -> Dataset:
    reg = new_registration(SpatialRegistrationStorage, images)
    reg.ContentLabel = "SCT_ALIGNMENT"
    reg.ContentDescription, method = TYPED if images.provenance.alignment == "typed shifts" else AUTOMATIC
    link(reg, cbct, images.referenced, cbct_to_planning, [method_code(*method)])
    return reg


def link(reg: Dataset, cbct: Referenced, ct: Referenced, cbct_to_ct: Matrix, method: Sequence[Dataset] = ()) -> None:
    """Fill a REG that lies in the CT's frame, listing every slice of both series."""
    identity = method_code(*IDENTITY)
    reg.RegistrationSequence = [_registration(ct, np.eye(4), [identity]), _registration(cbct, cbct_to_ct, method)]
    list_series(reg, ct, cbct)


def list_series(reg: Dataset, *listed: Referenced) -> None:
    for series in listed:
        study = reg
        if series.study_uid != reg.StudyInstanceUID:
            study = item(StudyInstanceUID=series.study_uid)
            reg.setdefault("StudiesContainingOtherReferencedInstancesSequence", []).value.append(study)
        listing = item(SeriesInstanceUID=series.series_uid, ReferencedInstanceSequence=series.items())
        study.setdefault("ReferencedSeriesSequence", []).value.append(listing)


def _registration(series: Referenced, matrix: Matrix, method: Sequence[Dataset]) -> Dataset:
    step = item(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=decimal_strings(matrix.ravel()),
    )
    return item(
        FrameOfReferenceUID=series.frame_uid,
        ReferencedImageSequence=series.items(),
        MatrixRegistrationSequence=[item(MatrixSequence=[step], RegistrationTypeCodeSequence=list(method))],
    )
