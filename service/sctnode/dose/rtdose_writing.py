"""A dose of ours as an RTDOSE, which says that it is an estimate."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import RTDoseStorage

from sctnode.dicom.attributes import item
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.headers import SOFTWARE_NAME, Header
from sctnode.dicom.inherited import new_series, software_version
from sctnode.dicom.slices import MAX_STORED, decimal_strings, encode, new_uid
from sctnode.dose.distribution import Dose

ESTIMATE = "ESTIMATE"
SERIES_NUMBER = 9900
LONGEST_COMMENT = 64


def encode_dose(
    dose: Dose, ct_slice: Path, plans: Sequence[Header], what: str, fraction_group: int | None = None
) -> bytes:
    """The file of a dose in Gy, in the patient, study and frame of `ct_slice`. `what` is ASCII, and follows ESTIMATE.

    It is the dose of whole plans, or with `fraction_group` that of one session of the only plan.
    """
    comment = f"{ESTIMATE} {what}"[:LONGEST_COMMENT]
    with reading("The header of the CT"):
        dataset = new_series(open_dataset(ct_slice) or Dataset(), SERIES_NUMBER, comment, "no model")
    dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.Modality = RTDoseStorage, new_uid(), "RTDOSE"
    dataset.Manufacturer = dataset.ManufacturerModelName = SOFTWARE_NAME
    dataset.SoftwareVersions, dataset.OperatorsName, dataset.InstanceNumber = software_version(), None, 1
    dataset.ContentDate, dataset.ContentTime = dataset.SeriesDate, dataset.SeriesTime
    dataset.DoseUnits, dataset.DoseType, dataset.DoseComment = "GY", "PHYSICAL", comment
    dataset.DoseSummationType = "MULTI_PLAN" if plans[1:] else "PLAN"
    dataset.ReferencedRTPlanSequence = [
        item(ReferencedSOPClassUID=plan.sop_class_uid, ReferencedSOPInstanceUID=plan.sop_instance_uid) for plan in plans
    ]
    if fraction_group is not None:
        (plan,) = dataset.ReferencedRTPlanSequence
        plan.ReferencedFractionGroupSequence = [item(ReferencedFractionGroupNumber=fraction_group)]
        dataset.DoseSummationType = "FRACTION_SESSION"
    _add_grid(dataset, dose)
    return encode(dataset)


def _add_grid(dataset: Dataset, dose: Dose) -> None:
    matrix, (_, row_mm, column_mm) = dose.grid.index_to_patient, dose.grid.spacing_mm
    along_row, along_column = (matrix[:3, :2] / [column_mm, row_mm]).T
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = dose.grid.shape
    dataset.ImagePositionPatient = decimal_strings(matrix[:3, 3])
    dataset.ImageOrientationPatient = decimal_strings([*along_row, *along_column])
    dataset.PixelSpacing, dataset.SliceThickness = decimal_strings([row_mm, column_mm]), None
    step_mm = np.cross(along_row, along_column) @ matrix[:3, 2]
    dataset.GridFrameOffsetVector = decimal_strings(step_mm * np.arange(len(dose.values)))
    dataset.FrameIncrementPointer = Tag("GridFrameOffsetVector")
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, 0
    dataset.DoseGridScaling = f"{max(float(dose.values.max()), 1e-6) / MAX_STORED:.8e}"
    stored = np.rint(dose.values / float(dataset.DoseGridScaling)).clip(0, MAX_STORED)
    dataset.add_new("PixelData", "OW", stored.astype("<u2").tobytes())
