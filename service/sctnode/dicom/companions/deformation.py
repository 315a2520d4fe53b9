"""A Deformable Spatial Registration whose registered image is the planning CT, and whose source is the synthetic CT."""

import numpy as np
from pydicom import Dataset
from pydicom.uid import DeformableSpatialRegistrationStorage

from sctnode.dicom.attributes import item
from sctnode.dicom.companions.registration import IDENTITY, IMAGE_CONTENT, list_series, method_code, new_registration
from sctnode.dicom.references import Referenced
from sctnode.dicom.slices import decimal_strings
from sctnode.dicom.writing import Images
from sctnode.imaging.volume import Floats, Grid


def deformable_registration(displacement_mm: Floats, grid: Grid, doubtful: bool, images: Images) -> Dataset:
    """`displacement_mm` is [z, y, x] and then (x, y, z), from each voxel of the upright grid to its place today."""
    reg = new_registration(DeformableSpatialRegistrationStorage, images)
    reg.ContentLabel = "SCT_DOUBTFUL" if doubtful else "SCT_DEFORMATION"
    reg.ContentDescription = f"{'DOUBTFUL' if doubtful else 'Unchecked'} automatic deformation, planning CT to sCT"
    reg.DeviceSerialNumber = "none"  # this kind of object must have one
    planning, synthetic = Referenced.of(images.planning.headers), images.referenced
    deformed = _source(synthetic, IMAGE_CONTENT)
    deformed.DeformableRegistrationGridSequence = [_vector_grid(displacement_mm, grid)]
    # Both images are in one frame, so only these references tell which is which.
    reg.DeformableRegistrationSequence = [_source(planning, IDENTITY), deformed]
    list_series(reg, planning, synthetic)
    return reg


def _source(series: Referenced, method: tuple[str, str]) -> Dataset:
    return item(
        SourceFrameOfReferenceUID=series.frame_uid,
        ReferencedImageSequence=series.items(),
        RegistrationTypeCodeSequence=[method_code(*method)],
    )


def _vector_grid(displacement_mm: Floats, grid: Grid) -> Dataset:
    steps_mm = np.array(grid.spacing_mm[::-1])
    return item(
        ImagePositionPatient=decimal_strings(grid.index_to_patient[:3, 3]),
        ImageOrientationPatient=decimal_strings((grid.index_to_patient[:3, :2] / steps_mm[:2]).T.ravel()),
        GridDimensions=[int(size) for size in grid.shape[::-1]],
        GridResolution=steps_mm.tolist(),
        VectorGridData=displacement_mm.astype("<f4").tobytes(),
    )
