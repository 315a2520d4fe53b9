"""Tissue that was bright at planning and is no longer, as an organ or a tumour with contrast agent is.

Over centimetres, that difference between the scans looks like shading, and a calibration would paint it into the
result. But it has an edge, which the planning CT shows and the CBCT does not.
"""

import math
from dataclasses import dataclass

import torch
from scipy.ndimage import find_objects, label
from torch import Tensor

from sctmodels.filters import gaussian_mm, gradient, length_squared

# A larger patch is several organs that touch, and marrow with them, so one height of edge no longer describes it.
LARGEST_PATCH_CC = 300
_SMALLEST_PATCH_CC = 3
_PLAIN_HU, _BRIGHT_HU, _BONE_HU = 45, 80, 320
_EDGE_MM, _MARGIN_VOXELS = 2.5, 4


@dataclass(frozen=True)
class Enhancement:
    excess_hu: Tensor  # by how much the planning CT is too bright for today, in the patches up to the largest size
    largest_cc: float  # of all that have faded


def find_enhancement(planned: Tensor, today: Tensor, trust: Tensor, spacing_mm: tuple[float, ...]) -> Enhancement:
    """`today` has the planning CT's contrast, and may have any shading."""
    soft = (trust > 0) & (planned > -250) & (planned < _BONE_HU)
    clear = gaussian_mm(soft.float(), _EDGE_MM, spacing_mm) > 0.93  # of air and bone, whose edges would outweigh all
    bright = clear & (planned > _BRIGHT_HU)
    labels, _ = label((bright & (gaussian_mm(bright.float(), _EDGE_MM, spacing_mm) > 0.5)).cpu().numpy())
    excess_hu, largest_cc = torch.zeros_like(planned), 0.0
    for number, tight in enumerate(find_objects(labels), 1):
        volume_cc = int((labels[tight] == number).sum()) * math.prod(spacing_mm) / 1000
        if volume_cc < _SMALLEST_PATCH_CC:
            continue
        box = tuple(slice(max(side.start - _MARGIN_VOXELS, 0), side.stop + _MARGIN_VOXELS) for side in tight)
        patch, above_plain = torch.from_numpy(labels[box] == number).to(planned.device), planned[box] - _PLAIN_HU
        blurred = gaussian_mm(patch.float(), _EDGE_MM, spacing_mm)
        lost_hu = _height_of_edge(planned[box] - today[box], blurred, clear[box], spacing_mm)
        faded = min(lost_hu / float(above_plain[patch].mean()), 1)
        if faded > 0.6:
            largest_cc = max(largest_cc, volume_cc)
            if volume_cc <= LARGEST_PATCH_CC:
                removed = faded * above_plain.clamp(min=0) * (soft[box] & (blurred > 0.03))
                excess_hu[box] = torch.maximum(excess_hu[box], removed)
    return Enhancement(excess_hu, largest_cc)


def _height_of_edge(hu: Tensor, patch: Tensor, clear: Tensor, spacing_mm: tuple[float, ...]) -> float:
    """The mean step into the patch, or zero if too little of its edge can be seen. Shading cancels around it."""
    inward = gradient(patch, spacing_mm)
    weights = length_squared(inward)
    if (seen := weights[clear].sum()) <= 0.6 * weights.sum():
        return 0.0
    return float((inward * gradient(hu, spacing_mm)).sum(0)[clear].sum() / seen)
