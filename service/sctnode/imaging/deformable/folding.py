"""Keeping a shift invertible."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from sctmodels.arrays.filters import bounding_box, gaussian

LEAST_JACOBIAN = 0.1
_SAFE_STRAIN = 0.5  # under this Frobenius norm, the determinant is over 0.35
_SMOOTHINGS, _ATTEMPTS = 12, 50
_MARGIN_NODES = 5


def determinant(along_z: Tensor, along_y: Tensor, along_x: Tensor) -> Tensor:
    """Of three vectors, whose components are stacked in front."""
    return (along_z * torch.linalg.cross(along_y, along_x, dim=0)).sum(0)


def least_jacobian(shift_mm: Tensor, spacing_mm: Sequence[float], enough: float = _SAFE_STRAIN) -> Tensor:
    """For each cell between eight nodes, the smallest Jacobian determinant at its corners.

    A cell whose strain is under `enough` is not worked out, and gets 1.
    """
    cells = [size - 1 for size in shift_mm.shape[1:]]
    strains = [shift_mm.diff(dim=axis + 1).div_(step) for axis, step in enumerate(spacing_mm)]
    squares = shift_mm.new_zeros(cells)
    for axis, strain in enumerate(strains):
        longest = strain.square().sum(0)
        for other in {0, 1, 2} - {axis}:
            longest = torch.maximum(longest.narrow(other, 0, cells[other]), longest.narrow(other, 1, cells[other]))
        squares += longest
    at, unit = (squares >= enough**2).nonzero().T, torch.eye(3, device=shift_mm.device)
    corners = at[:, None] + at.new_tensor(list(itertools.product((0, 1), repeat=3))).T[..., None]
    edges = []
    for axis, strain in enumerate(strains):
        z, y, x = (at[each] if each == axis else corners[each] for each in range(3))
        edges.append(strain[:, z, y, x] + unit[axis].view(3, 1, 1))
    return torch.ones_like(squares).index_put_(tuple(at), determinant(*edges).amin(0))


def unfolded(
    shift_mm: Tensor, spacing_mm: Sequence[float], free: Tensor | None = None, safe_mm: Tensor | None = None
) -> Tensor:
    """Smoothed where tissue would fold or all but vanish. Only the `free` nodes change.

    Where smoothing does not help, that place falls back toward `safe_mm`, which does not fold, or toward no shift.
    """
    shift_mm = shift_mm.clone()
    safe_mm = torch.zeros_like(shift_mm) if safe_mm is None else safe_mm
    tight = least_jacobian(shift_mm, spacing_mm) < LEAST_JACOBIAN
    for attempt in range(_ATTEMPTS):
        if not tight.any():
            return shift_mm
        nodes = torch.nn.functional.pad(tight, (0, 1) * 3) | torch.nn.functional.pad(tight, (1, 0) * 3)
        box = bounding_box(nodes, (_MARGIN_NODES + attempt // 4,) * 3)
        share = gaussian(nodes[box].float(), (1 + attempt / 10,) * 3).mul_(5 + attempt).clamp_(max=1)
        part = shift_mm[:, *box]
        if attempt < _SMOOTHINGS:
            better_mm = gaussian(part, (0.7 + attempt / 20,) * 3)
        else:
            better_mm = part.lerp(safe_mm[:, *box], (attempt + 1 - _SMOOTHINGS) / (_ATTEMPTS - _SMOOTHINGS))
        part.lerp_(better_mm, share if free is None else share * free[box])
        cells, corners = ([slice(max(side.start - 1, 0), side.stop + more) for side in box] for more in (0, 1))
        tight[*cells] = least_jacobian(shift_mm[:, *corners], spacing_mm) < LEAST_JACOBIAN
    return safe_mm if tight.any() else shift_mm
