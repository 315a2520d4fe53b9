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

# A description, and the code of the method with its meaning.
AUTOMATIC = "Automatic match on bone, not the treatment's", "125024", "Image Content-based Alignment"
TYPED = "Shifts typed in by a physicist", "125025", "Visual Alignment"


def own_registration(cbct: Referenced, cbct_to_planning: Matrix, images: Images) -> Dataset:
    reg = images.companion(SpatialRegistrationStorage, "REG")
    reg.ContentDate, reg.ContentTime, reg.Laterality = reg.SeriesDate, reg.SeriesTime, None
    reg.ContentLabel, reg.ContentCreatorName = "SCT_ALIGNMENT", None
    reg.ContentDescription, code, meaning = TYPED if images.provenance.alignment == "typed shifts" else AUTOMATIC
    method = item(CodeValue=code, CodingSchemeDesignator="DCM", CodeMeaning=meaning)
    link(reg, cbct, images.referenced, cbct_to_planning, [method])
    return reg


def link(reg: Dataset, cbct: Referenced, ct: Referenced, cbct_to_ct: Matrix, method: Sequence[Dataset] = ()) -> None:
    """Fill a REG that lies in the CT's frame, listing every slice of both series."""
    identity = item(CodeValue="125021", CodingSchemeDesignator="DCM", CodeMeaning="Frame of Reference Identity")
    reg.RegistrationSequence = [_registration(ct, np.eye(4), [identity]), _registration(cbct, cbct_to_ct, method)]
    for series in (ct, cbct):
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
