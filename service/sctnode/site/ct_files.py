"""CTs kept as MetaImage or NIfTI files, to simulate from."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from sctmodels.simulation.anatomy import SourceCt
from sctnode.errors import Refused

_SUFFIXES = (".mha", ".mhd", ".nii.gz", ".nii")
_VALIDATE_EVERY = 6


def _read(path: Path, name: str) -> SourceCt:
    try:
        image = sitk.DICOMOrient(sitk.ReadImage(path, sitk.sitkFloat32), "LPS")
    except RuntimeError as error:
        raise Refused(f"{path} cannot be read as a 3D image.") from error
    hu = sitk.GetArrayFromImage(image)
    if min(hu.shape) < 16 or not hu.min() < -800 < 0 < hu.max():
        raise Refused(f"{path} is not a CT in HU with air around the patient and at least 16 slices.")
    return SourceCt(name, hu.clip(-1000, 3071).round().astype(np.int16), image.GetSpacing()[::-1])


def read_cts(folder: Path) -> list[SourceCt]:
    """Every CT below the folder, named as its file is without the suffix, in the order of those names."""
    files = ((path, suffix) for path in folder.rglob("*") for suffix in _SUFFIXES if path.name.endswith(suffix))
    cts = sorted((_read(path, path.name.removesuffix(suffix)) for path, suffix in files), key=lambda ct: ct.name)
    if len(cts) < 2:
        raise Refused(f"{folder} must hold at least two CTs ({', '.join(_SUFFIXES)}): to train on and to validate on.")
    return cts


def split(cts: list[SourceCt], validate_on: Collection[str]) -> tuple[list[SourceCt], list[SourceCt]]:
    """Training and validation CTs: those named validate, or else every sixth."""
    names = [ct.name for ct in cts]
    if unknown := set(validate_on) - set(names):
        raise Refused(f"There is no CT named {', '.join(sorted(unknown))} to validate on.")
    kept_back = set(validate_on or names[::_VALIDATE_EVERY])
    if kept_back == set(names):
        raise Refused("Every CT is named for validation, so none is left to train on.")
    return [ct for ct in cts if ct.name not in kept_back], [ct for ct in cts if ct.name in kept_back]
