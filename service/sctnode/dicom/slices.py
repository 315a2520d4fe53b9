"""Encoding a volume as classic CT images."""

from collections.abc import Iterable, Iterator
from io import BytesIO

import cv2
from pydicom import DataElement, Dataset, FileMetaDataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.uid import UID, CTImageStorage, ImplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from sctnode.dicom.attributes import item
from sctnode.dicom.pixels import Rescale
from sctnode.imaging.volume import Floats, Grid, Volume

MAX_STORED = 2**16 - 1


def new_uid() -> str:
    """A UID under the root for UUIDs, which needs no registration."""
    return generate_uid(prefix=None)


def decimal_strings(values: Iterable[float]) -> list[str]:
    """The numbers as DS values: at most 16 characters each, without floating-point noise."""
    return [format_number_as_ds(round(float(value), 9) + 0.0) for value in values]


def encode(dataset: Dataset) -> bytes:
    """A DICOM file in implicit VR little endian, which every receiver takes."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def encode_slices(volume: Volume, series: Dataset, rescale: Rescale) -> Iterator[tuple[str, bytes]]:
    """The SOPInstanceUID and file of each slice. `series` holds the attributes that all of them share."""
    dataset = dcmread(BytesIO(encode(_image(series, volume.grid, rescale))))
    shared = {element.tag: _encoded(element) for element in dataset.elements()}
    for index, hu in enumerate(volume.hu):
        position, uid = decimal_strings((volume.grid.index_to_patient @ [0, 0, index, 1])[:3]), new_uid()
        own = item(SOPInstanceUID=uid, InstanceNumber=index + 1, ImagePositionPatient=position)
        own.SliceLocation = position[2]
        own.add_new("PixelData", "OW", _pixel_data(hu, rescale))
        elements = shared | {element.tag: _encoded(element) for element in own}
        dataset.file_meta.MediaStorageSOPInstanceUID, meta = UID(uid), DicomBytesIO()
        write_file_meta_info(meta, dataset.file_meta)
        yield uid, b"".join([bytes(128), b"DICM", meta.getvalue(), *(elements[tag] for tag in sorted(elements))])


def _encoded(element: DataElement | RawDataElement) -> bytes:
    """Encode a dataset. Text that was read from a file keeps its bytes, in the series' character set."""
    buffer = DicomBytesIO()
    buffer.is_implicit_VR = buffer.is_little_endian = True
    write_data_element(buffer, element)
    return buffer.getvalue()


def _pixel_data(hu: Floats, rescale: Rescale) -> bytes:
    """OpenCV scales, rounds and clips in one pass."""
    stored = cv2.addWeighted(hu, 1 / rescale.slope, hu, 0, -rescale.intercept / rescale.slope, dtype=cv2.CV_16U)
    return stored.astype("<u2", copy=False).tobytes()


def _image(series: Dataset, grid: Grid, rescale: Rescale) -> Dataset:
    thickness, row_spacing, column_spacing = grid.spacing_mm
    directions = grid.index_to_patient[:3, :2] / [column_spacing, row_spacing]
    image = Dataset()
    image.update(series)
    image.SOPClassUID, image.SOPInstanceUID, image.Modality = CTImageStorage, new_uid(), "CT"
    image.ImageOrientationPatient = decimal_strings(directions.T.ravel())
    image.PixelSpacing = decimal_strings([row_spacing, column_spacing])
    image.SliceThickness = decimal_strings([thickness])[0]
    image.Rows, image.Columns = grid.shape[1:]
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 16, 15, 0
    image.RescaleSlope, image.RescaleIntercept = decimal_strings([rescale.slope, rescale.intercept])
    image.RescaleType = "HU"
    image.WindowCenter, image.WindowWidth = "40", "400"
    return image
