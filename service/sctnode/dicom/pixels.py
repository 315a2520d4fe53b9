"""Stored pixel values to Hounsfield units."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.pixels import pixel_array

from sctnode.compression import content_size
from sctnode.dicom.attributes import integer, numbers, per_frame, text
from sctnode.errors import Refused
from sctnode.imaging.volume import AIR_HU, Floats
from sctnode.reasons import ReasonCode

LOSSLESS_SYNTAXES = (  # in the order that the listener prefers
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
)
MAX_MATRIX = 4096
MAX_RESCALE = 1e6
OTHER_QUANTITIES = ("ED", "EDW", "Z_EFF", "MGML", "PCT", "OD")  # as a dual-energy scanner writes beside its CT


@dataclass(frozen=True)
class Rescale:
    slope: float
    intercept: float


def pixel_layout(dataset: Dataset, what: str) -> tuple[tuple[int, int], tuple[float, ...]]:
    """An image's (rows, columns) and their spacing, refusing pixels that cannot be trusted. Decodes nothing."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in LOSSLESS_SYNTAXES or text(dataset, "LossyImageCompression") == "01":
        raise Refused(
            f"The {what} has been through lossy compression, or is in a transfer syntax that is not read "
            f"({syntax.name}). Export the original, uncompressed.",
            ReasonCode.NOT_CT_VALUES,
        )
    if "PixelData" not in dataset or not dataset.get("Rows") or not dataset.get("Columns"):
        raise Refused(f"A slice of the {what} has no pixel data. Export the series again.", ReasonCode.FILE_DAMAGED)
    check_matrix(dataset, f"The {what}")
    if dataset.get("SamplesPerPixel") != 1 or dataset.get("BitsAllocated") not in (8, 16, 32):
        raise Refused(f"The pixels of the {what} are not CT values. Export the series again.", ReasonCode.NOT_CT_VALUES)
    spacings = {numbers(frame, "PixelSpacing") for frame in per_frame(dataset, "PixelMeasuresSequence")}
    if len(spacings) > 1 or len(spacing := spacings.pop()) != 2:
        raise Refused(
            f"A slice of the {what} has no single pixel spacing. Export the series again.", ReasonCode.GEOMETRY_UNUSABLE
        )
    return matrix_size(dataset), spacing


def matrix_size(dataset: Dataset) -> tuple[int, int]:
    return integer(dataset, "Rows"), integer(dataset, "Columns")


def check_matrix(dataset: Dataset, what: str) -> None:
    if max(matrix_size(dataset)) > MAX_MATRIX:
        raise Refused(f"{what} is too large: over {MAX_MATRIX} rows or columns.", ReasonCode.OVER_A_LIMIT)


def rescales(dataset: Dataset, what: str) -> list[Rescale]:
    """Each frame's slope and intercept."""
    frames = per_frame(dataset, "PixelValueTransformationSequence")
    pairs = [numbers(frame, "RescaleSlope") + numbers(frame, "RescaleIntercept") for frame in frames]
    if not all(len(pair) == 2 and pair[0] != 0 and math.hypot(*pair) < MAX_RESCALE for pair in pairs):
        raise Refused(
            f"A slice of the {what} has no usable rescale slope and intercept. Export the series again.",
            ReasonCode.NOT_CT_VALUES,
        )
    if units := {text(frame, "RescaleType") for frame in frames}.intersection(OTHER_QUANTITIES):
        raise Refused(
            f"The values of the {what} are not HU but {min(units)}. Export the series that is in HU.",
            ReasonCode.NOT_CT_VALUES,
        )
    return [Rescale(*pair) for pair in pairs]


def check_pixel_length(dataset: Dataset, count: int) -> None:
    """Raise ValueError unless uncompressed pixel data holds just `count` frames."""
    if not dataset.file_meta.TransferSyntaxUID.is_compressed:
        bits = integer(dataset, "SamplesPerPixel") * integer(dataset, "BitsAllocated")
        expected = count * math.prod(matrix_size(dataset)) * bits // 8
        if _pixel_length(dataset) != expected + expected % 2:
            raise ValueError("the pixel data does not match the image size")


def _pixel_length(dataset: Dataset) -> int:
    """The bytes of pixel data, without reading those that are still on disk. 0 if the file ends inside them."""
    element = dataset.get_item("PixelData", keep_deferred=True)
    deflated = dataset.file_meta.TransferSyntaxUID.is_deflated
    if isinstance(element, RawDataElement) and element.value is not None:
        return len(element.value)
    if isinstance(element, RawDataElement) and not deflated:
        return element.length * (element.value_tell + element.length <= content_size(Path(dataset.filename)))
    return len(dataset.PixelData) if isinstance(dataset.PixelData, bytes) else 0


def stored_frames(dataset: Dataset, count: int) -> NDArray[np.integer]:
    """Decode `count` frames. Raises whatever the decoder does if the pixel data does not hold just those."""
    on_disk = dataset.get_item("PixelData", keep_deferred=True)
    check_pixel_length(dataset, count)  # pydicom would take the start of a longer one
    frames = pixel_array(dataset).reshape(count, *matrix_size(dataset))
    dataset["PixelData"] = on_disk  # or a series would be in memory twice
    return frames


def to_hu(stored: NDArray[np.integer], rescale: Rescale, dataset: Dataset, out: Floats) -> None:
    """Rescale one frame into `out`."""
    np.multiply(stored, rescale.slope, out=out, dtype=np.float32, casting="unsafe")
    out += rescale.intercept
    if numbers(dataset, "PixelPaddingValue"):
        padding = integer(dataset, "PixelPaddingValue")
        limit = integer(dataset, "PixelPaddingRangeLimit", padding)
        # Some write it signed for unsigned pixels, or the reverse.
        low, high = sorted(np.array([padding, limit]).astype(stored.dtype).tolist())
        if high * rescale.slope + rescale.intercept > AIR_HU:
            _clear_bright_padding(out, (stored >= low) & (stored <= high))


def _clear_bright_padding(hu: Floats, padded: NDArray[np.bool_]) -> None:
    """Set padding to air.

    Tissue or metal can have the padding's value, so only runs that reach in from the sides count.
    """
    from_left = np.logical_and.accumulate(padded, axis=1)
    from_right = np.logical_and.accumulate(padded[:, ::-1], axis=1)[:, ::-1]
    hu[from_left | from_right] = AIR_HU
