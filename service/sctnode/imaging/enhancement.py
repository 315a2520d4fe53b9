"""Tissue that was bright at planning and is no longer, as a tumour or an organ with contrast agent is.

Over centimetres, that difference between the scans looks like shading, and a calibration would paint it into the
result. But it has an edge, which the planning CT shows and the CBCT does not.
"""

import math
from dataclasses import dataclass

import torch
from scipy.ndimage import find_objects, label
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, gradient, length_squared

_SMALLEST_PATCH_CC = 3
# An edge against fat never vanishes. Blur and scatter alone can leave a third of one, as they do around marrow.
_GONE, _WEAKENED = 0.15, 0.6
_PLAIN_HU, _BRIGHT_HU, _BONE_HU = 45, 80, 320
_EDGE_MM, _MARGIN_VOXELS = 2.5, 4


@dataclass(frozen=True)
class Enhancement:
    excess_hu: Tensor  # by how much the planning CT is too bright in the patches whose edge has gone
    doubtful_cc: float  # the largest patch whose edge is only weaker, and which is left as it is


def find_enhancement(planned: Tensor, today: Tensor, trust: Tensor, spacing_mm: tuple[float, ...]) -> Enhancement:
    """`today` has the planning CT's contrast, and may have any shading."""
    soft = (trust > 0) & (planned > -250) & (planned < _BONE_HU)
    clear = gaussian_mm(soft.float(), _EDGE_MM, spacing_mm) > 0.93  # of air and bone, whose edges would outweigh all
    bright = clear & (planned > _BRIGHT_HU)
    labels, _ = label((bright & (gaussian_mm(bright.float(), _EDGE_MM, spacing_mm) > 0.5)).cpu().numpy())
    excess_hu, doubtful_cc = torch.zeros_like(planned), 0.0
    for number, tight in enumerate(find_objects(labels), 1):
        volume_cc = int((labels[tight] == number).sum()) * math.prod(spacing_mm) / 1000
        if volume_cc < _SMALLEST_PATCH_CC:
            continue
        box = tuple(slice(max(side.start - _MARGIN_VOXELS, 0), side.stop + _MARGIN_VOXELS) for side in tight)
        patch, above_plain = torch.from_numpy(labels[box] == number).to(planned.device), planned[box] - _PLAIN_HU
        blurred = gaussian_mm(patch.float(), _EDGE_MM, spacing_mm)
        then_hu, now_hu = (_height_of_edge(hu[box], blurred, clear[box], spacing_mm) for hu in (planned, today))
        faded = min((then_hu - max(now_hu, 0)) / float(above_plain[patch].mean()), 1)
        if faded > _WEAKENED and now_hu < _GONE * then_hu:
            removed = faded * above_plain.clamp(min=0) * (soft[box] & (blurred > 0.03))
            excess_hu[box] = torch.maximum(excess_hu[box], removed)
        elif faded > _WEAKENED:
            doubtful_cc = max(doubtful_cc, volume_cc)
    return Enhancement(excess_hu, doubtful_cc)


def _height_of_edge(hu: Tensor, patch: Tensor, clear: Tensor, spacing_mm: tuple[float, ...]) -> float:
    """The mean step into the patch, or zero if too little of its edge can be seen. Shading cancels around it."""
    inward = gradient(patch, spacing_mm)
    weights = length_squared(inward)
    if (seen := weights[clear].sum()) <= 0.6 * weights.sum():
        return 0.0
    return float((inward * gradient(hu, spacing_mm)).sum(0)[clear].sum() / seen)
