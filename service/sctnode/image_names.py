"""Telling NIfTI and MetaImage files by their names, without the libraries that read them."""

import os
from pathlib import Path

NIFTI_SUFFIXES = (".nii.gz", ".nii")
SUFFIXES = (".mha", ".mhd", *NIFTI_SUFFIXES)


def image_suffix(path: Path | str) -> str | None:
    return next((suffix for suffix in SUFFIXES if str(path).lower().endswith(suffix)), None)


def image_name(path: Path | str) -> str | None:
    """The name of a MetaImage or NIfTI file, without its folder and suffix."""
    suffix = image_suffix(path)
    return str(path).rpartition(os.sep)[2][: -len(suffix)] if suffix else None
