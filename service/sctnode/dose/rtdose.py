"""Reading an RTDOSE, and telling whether two can be compared."""

import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset
from scipy.interpolate import make_interp_spline

from sctnode.dicom.attributes import integer, items, numbers, text
from sctnode.dicom.decoding import Decoder
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.geometry import COSINE_TOLERANCE, Stack, nearest_rotation, regular_heights
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.pixels import matrix_size
from sctnode.dicom.summarising import header_of
from sctnode.dose.distribution import Dose
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid

MAX_VOXELS = 150_000_000
MIN_SPACING_MM, MAX_SPACING_MM = 0.1, 30.0


@dataclass(frozen=True, eq=False)
class DoseFile:
    dose: Dose
    header: Header
    units: str
    dose_type: str
    summation: str
    beams: frozenset[int]  # the numbers of those that it is the dose of, if it names any


def read_dose(path: Path, what: str) -> DoseFile:
    dataset = open_dataset(path, f"The {what}") or Dataset()
    header = header_of(dataset, f"The {what}")
    if header.kind is not Kind.RTDOSE:
        raise Refused(f"The file given as the {what} is not an RTDOSE.")
    with reading(f"The {what}"):
        keywords = "DoseUnits", "DoseType", "DoseSummationType"
        units, dose_type, summation = (text(dataset, keyword).upper() for keyword in keywords)
        beams = items(dataset, "ReferencedRTPlanSequence", "ReferencedFractionGroupSequence", "ReferencedBeamSequence")
        numbered = frozenset(integer(beam, "ReferencedBeamNumber") for beam in beams)
        return DoseFile(_dose(dataset, what), header, units, dose_type, summation, numbered)


def require_comparable(reference: DoseFile, evaluated: DoseFile) -> None:
    if reference.header.identity.patient_id != evaluated.header.identity.patient_id:
        raise Refused("The two doses have different PatientIDs. Check that both are of the same patient.")
    if not reference.header.frame_uid or reference.header.frame_uid != evaluated.header.frame_uid:
        raise Refused(
            "The two doses are not in the same frame of reference, so their positions cannot be compared. "
            "Compute both on images in the planning CT's frame."
        )
    for name, first, second in (
        ("units", reference.units, evaluated.units),
        ("dose types", reference.dose_type, evaluated.dose_type),
        ("summation types", reference.summation, evaluated.summation),
    ):
        if first != second:
            raise Refused(
                f"The two doses have different {name}: {first or 'none'} and {second or 'none'}. Export both alike."
            )
    if reference.summation.startswith(("BEAM", "CONTROL_POINT")) and reference.beams != evaluated.beams:
        first, second = ("+".join(map(str, sorted(each.beams))) or "unnamed" for each in (reference, evaluated))
        raise Refused(f"The two doses are of different beams: {first} and {second}. Give those of the same beam.")
    if reference.dose_type == "ERROR":
        raise Refused("The files hold dose differences (DoseType ERROR). Export the doses themselves.")


def _dose(dataset: Dataset, what: str) -> Dose:
    if "PixelData" not in dataset:
        raise Refused(f"The {what} holds no dose grid. Export it with the 3D dose, not only the DVHs.")
    stack = _stack(dataset, what)
    row_mm, column_mm = numbers(dataset, "PixelSpacing")
    spacings = np.array([row_mm, column_mm, *np.diff(stack.heights_mm)])
    if not ((spacings >= MIN_SPACING_MM) & (spacings <= MAX_SPACING_MM)).all():
        raise Refused(f"The {what} has a spacing outside {MIN_SPACING_MM} to {MAX_SPACING_MM:.0f} mm. Export it again.")
    heights = regular_heights(stack)
    if len(heights) * math.prod(matrix_size(dataset)) > MAX_VOXELS:
        raise Refused(f"The {what} has over {MAX_VOXELS // 10**6} million voxels. Export it on a coarser grid.")
    scaling = next(iter(numbers(dataset, "DoseGridScaling")), 0)
    if not 0 < scaling < 1e6:
        raise Refused(f"The {what} has no usable DoseGridScaling. Export it again.")
    with closing(Decoder()) as decoder:
        values = np.multiply(decoder.frames(dataset, len(stack.order))[stack.order], scaling, dtype=np.float32)
    if not stack.even:
        values = make_interp_spline(stack.heights_mm, values, k=1)(heights).astype(np.float32)
    matrix = np.eye(4)
    matrix[:3, :3] = stack.axes * [column_mm, row_mm, heights[1] - heights[0]]
    matrix[:3, 3] = stack.axes @ [*stack.corner_mm, heights[0]]
    return Dose(values, Grid(values.shape, matrix))


def _stack(dataset: Dataset, what: str) -> Stack:
    offsets, frames = np.array(numbers(dataset, "GridFrameOffsetVector")), integer(dataset, "NumberOfFrames", 1)
    if min(frames, *matrix_size(dataset)) < 2:
        raise Refused(f"The {what} is a single plane. Export the 3D dose.")
    if len(offsets) != frames:
        raise Refused(f"The {what} has {frames} planes but {len(offsets)} positions for them. Export it again.")
    row, column = np.reshape(numbers(dataset, "ImageOrientationPatient"), (2, 3))
    axes = np.column_stack([row, column, np.cross(row, column)])
    position = np.reshape(numbers(dataset, "ImagePositionPatient"), 3)
    if not (np.allclose(axes.T @ axes, np.eye(3), rtol=0, atol=2 * COSINE_TOLERANCE) and np.isfinite(position).all()):
        raise Refused(f"The position or orientation of the {what} is unusable. Export it again.")
    axes = nearest_rotation(axes)
    # The standard allows two forms: distances from the first plane along the normal, or the planes' z coordinates.
    if abs(offsets[0]) > 0.01:
        if abs(offsets[0] - position[2]) > 0.1 or abs(axes[2, 2]) < 1 - COSINE_TOLERANCE:
            raise Refused(
                f"The GridFrameOffsetVector of the {what} starts neither at 0 nor at its first plane's z, "
                "so its position is ambiguous. Export it again."
            )
        offsets = (offsets - offsets[0]) * np.sign(axes[2, 2])
    local, order = position @ axes, np.argsort(offsets)
    return Stack(axes, local[:2], local[2] + offsets[order], order)
