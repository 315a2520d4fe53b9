"""The sample of a parity test: a scan, and what a network made of it in its authors' own pipeline."""

from pathlib import Path

import numpy as np
import torch

from sctmodels.importing import Sample
from sctnode.errors import Refused
from sctnode.image_files import read_image

SAME_SPACING_SHARE = 0.01


def read_sample(cbct: Path, sct: Path, tolerance_hu: float) -> Sample:

    given, expected = (read_image(path, f"The NIfTI or MetaImage file {path}") for path in (cbct, sct))
    spacing_mm = given.grid.spacing_mm
    if given.hu.shape != expected.hu.shape or not np.allclose(
        spacing_mm, expected.grid.spacing_mm, rtol=SAME_SPACING_SHARE
    ):
        raise Refused("The sample's two images must lie on one grid.")
    return Sample(torch.from_numpy(given.hu), torch.from_numpy(expected.hu), spacing_mm, tolerance_hu)
