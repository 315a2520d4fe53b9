"""Implants. No CBCT measures their density, so one that the planning CT shows too gets that CT's values."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt, find_objects, label, maximum_filter
from torch import Tensor

from sctmodels.arrays.filters import bounding_box
from sctmodels.arrays.sampling import positions, sample, sample_sharp
from sctnode.imaging.volume import AIR_HU, Box

METAL_HU = 2500  # above all bone, and below the 2976 or 3071 HU at which many CTs saturate
_MOST_IMPLANTS = 200  # the largest; a seed implant has about 100
_MOST_VOXELS_MATCHED = 1000
_DEFORMATION_MM = 15  # how far the registration may have carried an implant
# Empirical, and bounded by tests/unit/imaging/test_metal.py.
_SEARCH_MM = 6  # a marker in a soft organ can move farther than the smooth deformation around it
_COST_HU_PER_MM = 60  # of such a move
_SHOWN_HU = 1400  # the least mean that a CBCT gives metal, blurred and hardened as it is
_PRESENT_HU, _PRESENT_MM = 900, 3  # a part with nothing so dense so near has been taken out
_BLOOM_MM = (1.5, 3.0)  # a CBCT shows metal wider than it is; between these distances today's values take over
_NEW_HU, _KNOWN_MM = 1000, 6  # what is so much denser than all that the planning CT has so near is new


def _voxels(mm: float, spacing_mm: tuple[float, ...]) -> list[int]:
    return [math.ceil(mm / step) for step in spacing_mm]


def _moves(mm: float, spacing_mm: tuple[float, ...]) -> Tensor:
    """All whole steps of up to so many mm along each axis."""
    return torch.cartesian_prod(*(torch.arange(-far, far + 1) for far in _voxels(mm, spacing_mm)))


def _around(voxels: Tensor, moves: Tensor, hu: Tensor) -> Tensor:
    """The values at the voxels after each move, as [move, voxel]."""
    return hu[torch.minimum((moves[:, None] + voxels).clamp_(min=0), torch.tensor(hu.shape) - 1).unbind(-1)]


def _pieces(hu: Tensor, margin: list[int]) -> Iterator[tuple[Box, Tensor]]:
    """Each connected piece of metal, as a box with that margin and a mask in it."""
    if not (metal := hu >= METAL_HU).any():
        return
    around = bounding_box(metal, margin)
    labels, _ = label(metal[around].numpy(), np.ones((3, 3, 3)))
    boxes, sizes = find_objects(labels), np.bincount(labels[labels > 0])[1:]
    for index in np.argsort(-sizes, kind="stable")[:_MOST_IMPLANTS]:
        sides = zip(boxes[index], margin, labels.shape, strict=True)
        box = tuple(slice(max(side.start - more, 0), min(side.stop + more, size)) for side, more, size in sides)
        whole = tuple(
            slice(side.start + outer.start, side.stop + outer.start) for side, outer in zip(box, around, strict=True)
        )
        yield whole, torch.from_numpy(labels[box] == index + 1)


def _move(implant: Tensor, today_hu: Tensor, spacing_mm: tuple[float, ...]) -> list[int] | None:
    """By how many voxels the implant lies elsewhere today, or None if the CBCT does not show it."""
    voxels = implant.nonzero()
    voxels = voxels[:: len(voxels) // _MOST_VOXELS_MATCHED + 1]
    moves = _moves(_SEARCH_MM, spacing_mm)
    shown_hu = _around(voxels, moves, today_hu).clamp_(max=METAL_HU).mean(1)
    best = (shown_hu - _COST_HU_PER_MM * (moves * torch.tensor(spacing_mm)).norm(dim=1)).argmax()
    return moves[best].tolist() if shown_hu[best] > _SHOWN_HU else None


def restore_implants(today_hu: Tensor, planning_hu: Tensor, shift_mm: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """`today_hu` with the planning CT's implants where it shows them. The argument is not changed.

    `shift_mm` leads from today's tissue to where it lay at planning, on a coarse grid over the same extent.
    """
    if planning_hu.max() < METAL_HU:
        return today_hu
    shown_hu, planning_hu, shift_mm = (each.cpu() for each in (today_hu, planning_hu, shift_mm))
    to_coarse = (torch.tensor(shift_mm.shape[1:]) / torch.tensor(today_hu.shape)).view(3, 1, 1, 1)
    step_mm, restored_hu = torch.tensor(spacing_mm).view(3, 1, 1, 1), shown_hu.clone()
    for box, piece in _pieces(planning_hu, _voxels(_DEFORMATION_MM, spacing_mm)):
        at = positions(piece.shape, piece.device)
        corner = torch.tensor([side.start for side in box]).view(3, 1, 1, 1)
        at += sample(shift_mm, (at + corner + 0.5) * to_coarse - 0.5) / step_mm
        share = sample(piece.float(), at, 0)
        implant = share >= share.max().clamp(min=0.1) * 0.6
        if not implant.any() or (move := _move(implant, shown_hu[box], spacing_mm)) is None:
            continue
        implant = implant.roll(move, (0, 1, 2))
        near = bounding_box(implant, _voxels(_BLOOM_MM[1] + _PRESENT_MM, spacing_mm))
        planned_hu = sample_sharp(planning_hu[box], at.roll(move, (1, 2, 3))[:, *near]).clamp_(
            AIR_HU, float(planning_hu[box].max())
        )
        window = [2 * far + 1 for far in _voxels(_PRESENT_MM, spacing_mm)]
        present = implant[near].numpy() & (maximum_filter(shown_hu[box][near].numpy(), window) > _PRESENT_HU)
        if present.any():
            away_mm = torch.from_numpy(distance_transform_edt(~present, spacing_mm)).float()
            restored_hu[box][near].lerp_(
                planned_hu, ((_BLOOM_MM[1] - away_mm) / (_BLOOM_MM[1] - _BLOOM_MM[0])).clamp_(0, 1)
            )
    return restored_hu.to(today_hu.device)


def new_metal_cc(today_hu: Tensor, planning_hu: Tensor, spacing_mm: tuple[float, ...]) -> float:
    """The volume that is as dense as a CBCT shows metal, and far denser than all that the planning CT has near it."""
    dense = (today_hu > _SHOWN_HU).nonzero()
    voxels = dense[(today_hu[*dense.T] - planning_hu[*dense.T]) > _NEW_HU]
    some = voxels[:: len(voxels) // _MOST_VOXELS_MATCHED + 1]
    if not len(some):
        return 0.0
    planned_hu = _around(some, _moves(_KNOWN_MM, spacing_mm), planning_hu).amax(0)
    new = (today_hu[*some.T] - planned_hu > _NEW_HU) & (planned_hu < METAL_HU)
    return float(new.float().mean()) * len(voxels) * math.prod(spacing_mm) / 1000
