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
# Under this blur, a limb of over 39 mm keeps the first share, and what lies over 23 mm deep keeps the second.
_LIMB_BLUR_MM, _LIMB_SHARE, _DEEP_SHARE = 10, 0.85, 0.99
_PLATE_MM, _OVERHANG_MM = 200, 60  # a plate is at least so wide, and so much of it is clear of anything thick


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


def _plates(masks: Mask, pixel_mm: float) -> Mask:
    """The wide, unbroken runs along the last axis that are thin in part and nowhere deep."""
    body, thin, _ = masks
    plates, lines = np.zeros_like(body), np.count_nonzero(thin, -1) * pixel_mm >= _OVERHANG_MM
    runs, count = label(body[lines], [[0, 0, 0], [1, 1, 1], [0, 0, 0]])
    whole_mm, thin_mm, deep_mm = (np.bincount(runs[mask[lines]], minlength=count + 1) * pixel_mm for mask in masks)
    plates[lines] = ((whole_mm >= _PLATE_MM) & (thin_mm >= _OVERHANG_MM) & (deep_mm == 0))[runs]
    return plates


def _bulk_and_thin(body: Tensor, spacing_mm: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """The blurred body, and its parts that are clear of anything as thick as a limb."""
    bulk = gaussian_mm(body.float(), _LIMB_BLUR_MM, spacing_mm)
    return bulk, body & (gaussian_mm((bulk > _LIMB_SHARE).float(), _LIMB_BLUR_MM, spacing_mm) < _NEAR_SHARE)


def find_plates(body: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """Any solid couch top or base plate in what `find_body` has found in whole slices.

    A plate is known by where it reaches past the patient, and is followed under them too.
    """
    bulk, thin = _bulk_and_thin(body, spacing_mm)
    masks = torch.stack([body, thin, bulk > _DEEP_SHARE]).cpu().numpy()
    # Under a patient who lies on one side, the plate runs along y.
    found = _plates(masks, spacing_mm[2]) | _plates(masks.swapaxes(-1, -2), spacing_mm[1]).swapaxes(-1, -2)
    return torch.from_numpy(found).to(body.device)


def without_supports(body: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """The body less its plates, and the clamps on them."""
    plates = find_plates(body, spacing_mm)
    if not plates.any():
        return body
    bulk, thin = _bulk_and_thin(body & ~plates, spacing_mm)
    patient = _pieces_touching(body & ~_pieces_touching(thin | plates, plates), bulk > _LIMB_SHARE)
    return patient if patient.any() else body & ~plates  # a hand or a child's forearm is all thin
