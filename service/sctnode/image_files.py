"""NIfTI and MetaImage files, and SimpleITK images, to and from volumes.

NIfTI is read with nibabel, since ITK turns a NaN into 0, which is water, and passes over a sheared sform.
"""

import math
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
import SimpleITK as sitk
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from sctnode.dicom.folders import sync
from sctnode.dicom.geometry import MAX_DRIFT_MM, MAX_VOXELS
from sctnode.errors import Refused, SctnodeError
from sctnode.image_names import NIFTI_SUFFIXES, image_name, image_suffix
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.volume import Grid, Matrix, Volume, in_single_precision
from sctnode.reasons import ReasonCode

NOTE = "ITK_FileNotes"  # ITK writes it as NIfTI's `descrip`, of up to 79 characters, or as a line of a MetaImage
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_NIFTI_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; any other code counts as mm
_METAIMAGE_HEADER_BYTES = 65536


def read_image(path: Path, what: str) -> Volume:
    """Upright, however the file is laid out. `what` opens each message, as "The CBCT" does."""
    volume = read_as_stored(path, what)
    return Reorientation.upright(volume.grid).of(volume)


def read_as_stored(path: Path, what: str) -> Volume:
    if not path.is_file():
        raise Refused(f"{what} cannot be read: there is no such file. Check the path.", ReasonCode.WRONG_PATH)
    read = _read_nifti if image_suffix(path) in NIFTI_SUFFIXES else _read_metaimage
    try:
        return read(path, what)
    except (RuntimeError, OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, cut short or of another format"
        raise Refused(f"{what} cannot be read as a 3D image: {cause}.", ReasonCode.FILE_DAMAGED) from error


def volume_of(image: sitk.Image, what: str) -> Volume:
    """A copy, laid out as the image is."""
    _require_3d(image.GetSize(), what)
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise _not_scalar(what)
    matrix, dimensions = np.eye(4), image.GetDimension()
    matrix[:3, :3] = (np.reshape(image.GetDirection(), (dimensions, -1)) * image.GetSpacing())[:3, :3]
    matrix[:3, 3] = image.GetOrigin()[:3]
    return _volume(sitk.GetArrayViewFromImage(image).reshape(image.GetSize()[2::-1]), matrix, what)


def image_of(volume: Volume, note: str = "") -> sitk.Image:
    """In whole HU: 16 bits, or 32 where metal needs them."""
    hu = np.rint(volume.hu)
    image = sitk.GetImageFromArray(hu.astype(np.int16 if np.abs(hu).max() <= np.iinfo(np.int16).max else np.int32))
    matrix, spacing_mm = volume.grid.index_to_patient, volume.grid.spacing_mm[::-1]
    image.SetSpacing(spacing_mm)
    image.SetDirection((matrix[:3, :3] / spacing_mm).ravel().tolist())
    image.SetOrigin(matrix[:3, 3].tolist())
    if note:
        image.SetMetaData(NOTE, note)
    return image


def require_new_file(path: Path) -> None:
    if os.path.lexists(path) or (image_suffix(path) == ".mhd" and os.path.lexists(path.with_suffix(".zraw"))):
        raise Refused(
            "The output file exists, and nothing is ever overwritten. Give a new name.", ReasonCode.WRONG_PATH
        )


def write_image(path: Path, image: Volume | sitk.Image) -> None:
    """Write a new file, in the format that its suffix names. It appears whole or not at all."""
    require_new_file(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=path.parent) as staging:
            draft = Path(staging, f"{image_name(path)}{image_suffix(path)}")
            sitk.WriteImage(image_of(image) if isinstance(image, Volume) else image, draft, useCompression=True)
            read_as_stored(draft, "The file that was just written")  # ITK does not notice a full disk
            for file in sorted(draft.parent.iterdir(), key=draft.__eq__):  # an .mhd comes after its data
                sync(file)
                file.rename(path if file == draft else path.with_name(file.name))
        sync(path.parent)
    except (OSError, RuntimeError, Refused) as error:
        cause = getattr(error, "strerror", None) or "the write failed"
        raise SctnodeError(f"The output file cannot be written: {cause}. Free some space or give another.") from error


def _read_metaimage(path: Path, what: str) -> Volume:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with path.open("rb") as file:
        header = file.read(_METAIMAGE_HEADER_BYTES).partition(b"ElementDataFile")[0]
    spacing = re.search(rb"^\s*ElementSpacing\s*=(.*)", header, re.M) or re.search(rb"ElementSize\s*=(.*)", header)
    if b"NDims" in header and not (spacing and all(map(float, spacing[1].split()[:3]))):
        raise _no_geometry(what, "its header has no ElementSpacing, or one of zero")  # ITK would take 1 mm
    reader.ReadImageInformation()
    _require_3d(reader.GetSize(), what)
    return volume_of(reader.Execute(), what)


def _read_nifti(path: Path, what: str) -> Volume:
    image = nibabel.load(path, mmap=False)
    if not isinstance(image, nibabel.Nifti1Image):  # NIfTI-2 is one too
        raise ImageFileError
    _require_3d(image.shape, what)
    unit_mm = _MM_PER_NIFTI_UNIT.get(int(image.header["xyzt_units"]) & 7, 1.0)
    forms = [
        np.diag([unit_mm] * 3 + [1]) @ _RAS_TO_LPS @ in_single_precision(form)
        for form, code in (image.get_sform(coded=True), image.get_qform(coded=True))
        if code
    ]
    if not forms:
        raise _no_geometry(what, "it has neither an sform nor a qform, so left and right are unknown")
    if not image.header["sform_code"] and not all(mm > 0 for mm in _stored_spacing(path, image)):
        raise _no_geometry(what, "its pixdim is zero or negative, and it has no sform")
    ends = np.array([[0, 0, 0, 1], *np.c_[np.diag(image.shape[:3]), np.ones(3)]]).T
    # A qform keeps a rotation of about 180 degrees only to a few parts in ten thousand.
    if np.abs((forms[0] - forms[-1]) @ ends).max() > MAX_DRIFT_MM + 2e-3 * np.ptp(forms[0][:3] @ ends, axis=1).max():
        raise _no_geometry(what, "its sform and its qform disagree, as when one is sheared or was changed alone")
    return _volume(np.asarray(image.dataobj).reshape(image.shape[:3]).T, forms[0], what)


def _stored_spacing(path: Path, image: nibabel.Nifti1Image) -> NDArray:
    """On loading, nibabel makes a spacing of zero 1 mm, and drops the sign of one that may have meant a mirroring."""
    with ImageOpener(str(path)) as file:
        return type(image.header)(file.read(image.header.sizeof_hdr), check=False)["pixdim"][1:4]


def _require_3d(size: Sequence[int], what: str) -> None:
    """A fourth axis of one element, as some converters add, does no harm."""
    sizes = " x ".join(map(str, size))
    if len(size) < 3 or math.prod(size[3:]) > 1:
        raise Refused(
            f"{what} has {len(size)} dimensions ({sizes}), and a 3D image is needed. Give a single volume or phase.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    if not 0 < math.prod(map(int, size)) <= MAX_VOXELS:
        raise Refused(
            f"{what} has {sizes} voxels, and 1 to {MAX_VOXELS // 10**6} million can be read.", ReasonCode.OVER_A_LIMIT
        )


def _volume(values: NDArray, matrix: Matrix, what: str) -> Volume:
    if values.dtype.kind not in "iuf":
        raise _not_scalar(what)
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise _no_geometry(what, "its spacing or direction is zero or not a number")
    with np.errstate(over="ignore"):
        hu = values.astype(np.float32, order="C")
    if not np.isfinite(hu).all():
        raise Refused(f"{what} has values that are not numbers. Set those voxels to air.", ReasonCode.NOT_CT_VALUES)
    return Volume(hu, Grid(hu.shape, matrix))


def _not_scalar(what: str) -> Refused:
    return Refused(f"{what} has colours, vectors or complex numbers in place of CT values.", ReasonCode.NOT_CT_VALUES)


def _no_geometry(what: str, cause: str) -> Refused:
    return Refused(
        f"{what} has no usable geometry: {cause}. Write it again with the scan's spacing, origin and direction.",
        ReasonCode.GEOMETRY_UNUSABLE,
    )
