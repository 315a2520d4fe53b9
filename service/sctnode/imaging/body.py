"""Telling the patient from air, couch and mask."""

import cv2
import numpy as np
import torch
from scipy.ndimage import label
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm
from sctnode.imaging.volume import Mask

# Densities are relative to water, and capped at 1. Blurred by this much, a sheet needs over 3 mm of water to be solid.
_SOLID_BLUR_MM, _SOLID_DENSITY = 1.9, 0.58
# Only a cylinder of over 30 mm, such as an arm, keeps this density under so wide a blur.
_THICK_BLUR_MM, _THICK_DENSITY = 8, 0.85
# What is solid within about 11 mm of the body lies on it.
_NEAR_BLUR_MM, _NEAR_SHARE = 6, 0.03


def _pieces_touching(mask: Tensor, seeds: Tensor) -> Tensor:
    labels, count = label(mask.cpu().numpy())
    kept = np.zeros(count + 1, np.bool_)
    kept[labels[(seeds & mask).cpu().numpy()]] = True
    return torch.from_numpy(kept[labels]).to(mask.device)


def _without_holes(mask: Mask) -> Mask:
    filled = np.zeros(mask.shape, np.uint8)
    for image, out in zip(mask.view(np.uint8), filled, strict=True):
        outlines, _ = cv2.findContours(image, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(out, outlines, -1, 1, cv2.FILLED)
    return filled.view(np.bool_)


def filled(mask: Tensor) -> Tensor:
    """The mask with all that each axial slice encloses: lungs, gas and sinuses."""
    return torch.from_numpy(_without_holes(mask.cpu().numpy())).to(mask.device)


def find_body(hu: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """All that is solid and belongs to something as thick as an arm, or lies on it as bolus does.

    Sheets thinner than about 3 mm of water, as masks and couch tops are, do not count as solid.
    """
    density = gaussian_mm((hu / 1000 + 1).clamp(0, 1), _SOLID_BLUR_MM, spacing_mm)
    solid = density > _SOLID_DENSITY
    body = _pieces_touching(solid, gaussian_mm(density, _THICK_BLUR_MM, spacing_mm) > _THICK_DENSITY)
    return filled(body | solid & (gaussian_mm(body.float(), _NEAR_BLUR_MM, spacing_mm) > _NEAR_SHARE))
