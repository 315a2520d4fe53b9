"""SynthRAD's image metrics, as the challenges' evaluation code takes them: against the given CT, in its mask."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from sctmodels import metrics
from sctnode.commissioning.evaluation.scores import Scores
from sctnode.errors import Refused
from sctnode.image_files import read_image
from sctnode.imaging.resampling import values_on
from sctnode.imaging.volume import Floats, Grid, Mask, Volume

RANGE_2023_HU, RANGE_2025_HU = (-1024, 3000), (-1024, 3071)
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # of Wang, Simoncelli and Bovik, 2003
_FEWEST_VOXELS = 97  # along each axis, for a whole window at the coarsest scale
_INNER = (slice(3, -3),) * 3  # where the window lies wholly in the image


@dataclass(frozen=True, repr=False)
class SynthradScorer:
    ct_hu: Floats
    mask: Mask

    @classmethod
    def of(cls, files: Mapping[str, Path], grid: Grid) -> "SynthradScorer":
        ct = read_image(files["ct"], "A held-out patient's CT")
        if ct.grid.shape != grid.shape:
            raise Refused("A held-out patient's CT has changed since the set was prepared. Prepare a new set.")
        if "mask" not in files:
            return cls(ct.hu, np.ones(grid.shape, np.bool_))
        mask = read_image(files["mask"], "A held-out patient's mask")
        return cls(ct.hu, values_on(grid, torch.from_numpy(mask.hu > 0).float(), mask.grid, 0).numpy() > 0.5)

    def score(self, image: Volume) -> Scores:
        hu, ct_hu, mask = image.hu.round(), self.ct_hu, self.mask
        tensors = torch.from_numpy(hu), torch.from_numpy(ct_hu), torch.from_numpy(mask)

        def blanked(range_hu: tuple[int, int]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
            a, b = (np.where(mask, each.clip(*range_hu) - np.float64(range_hu[0]), 0) for each in (hu, ct_hu))
            return a, b

        scores = {
            "synthrad_mae_hu": metrics.mean_absolute_error_hu(*tensors),
            "synthrad2023_psnr_db": metrics.psnr_db(*tensors, RANGE_2023_HU),
            "synthrad2023_ssim": float(_ssims(*blanked(RANGE_2023_HU), mask, RANGE_2023_HU).mean()),
            "synthrad2025_psnr_db": metrics.psnr_db(*tensors, RANGE_2025_HU),
            "synthrad2025_ms_ssim": _multi_scale_ssim(*blanked(RANGE_2025_HU), mask),
        }
        return {key: round(value, 4) if math.isfinite(value) else None for key, value in scores.items()}


def _ssims(
    a: NDArray[np.float64], b: NDArray[np.float64], mask: Mask, range_hu: tuple[int, int]
) -> NDArray[np.float64]:
    inner = np.zeros_like(mask)
    inner[_INNER] = mask[_INNER]
    return metrics.local_ssims(a, b, inner, range_hu[1] - range_hu[0])


def _multi_scale_ssim(a: NDArray[np.float64], b: NDArray[np.float64], mask: Mask) -> float:
    """Unlike Wang's, it counts luminance at every scale, and applies each scale's weight before the mean."""
    padding = [(lack // 2, lack - lack // 2) for size in mask.shape for lack in [max(_FEWEST_VOXELS - size, 0)]]
    a, b, mask, product = np.pad(a, padding, "edge"), np.pad(b, padding, "edge"), np.pad(mask, padding, "edge"), 1.0
    for weight in _SCALE_WEIGHTS:
        ssims = _ssims(a, b, mask, RANGE_2025_HU)
        product *= float((ssims.clip(0) ** weight).mean()) if len(ssims) else math.nan
        a, b = (uniform_filter(each, 2, mode="constant")[::2, ::2, ::2] for each in (a, b))
        mask = mask[::2, ::2, ::2]
    return product
