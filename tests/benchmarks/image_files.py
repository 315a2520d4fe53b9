"""The conversion of NIfTI files beside that of the DICOM series which ITK made them from.

TEST_DATA=... python tests/benchmarks/image_files.py
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from sctmodels.inference import load_model
from sctnode.conversion.any_format import Options, convert_paths
from sctnode.image_files import read_image

CASES = {"cases/head-neck": "elekta/cbct", "linac/pancreas": "cbct"}


def as_nifti(folder, path):
    reader = sitk.ImageSeriesReader()
    series = (reader.GetGDCMSeriesFileNames(str(folder), uid) for uid in reader.GetGDCMSeriesIDs(str(folder)))
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(max(series, key=len)), "LAS"), path)
    return path


def main():
    model = load_model(device="cpu")
    for archive, cbct in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["tar", "-xf", f"{os.environ['TEST_DATA']}/{archive}.tar.xz", "-C", folder], check=True)
            root = Path(folder, Path(archive).name)
            dicom = root / cbct, root / "planning"
            files = [as_nifti(each, root / f"{each.name}.nii") for each in dicom]
            outs = root / "dicom.nii", root / "files.nii"
            said = [
                convert_paths(*paths, out, model, Options()) for paths, out in zip((dicom, files), outs, strict=True)
            ]
            expected, found = (read_image(out, "It").hu for out in outs)
        off = np.abs(found - expected)[expected > -500]
        print(archive, [each.alignment for each in said], f"mean {off.mean():.3f} HU, largest {off.max():.0f} HU")


if __name__ == "__main__":
    main()
