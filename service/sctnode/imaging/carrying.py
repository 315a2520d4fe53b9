"""Carrying a structure through a deformation, onto the slices of the synthetic CT.

Moving a contour's points would take them off their slices. So each slice is followed back into the planned structure,
and its contours are drawn where it crosses the surface.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from sctmodels.arrays.sampling import positions
from sctnode.imaging.contours import Points, Slab, Structure
from sctnode.imaging.deformable import Deformation
from sctnode.imaging.level_sets import SignedDistance, zero_contours
from sctnode.imaging.volume import Floats, Grid

Polygons = Mapping[int, tuple[Points, ...]]  # by slice
Clearance = Callable[[Points, Points], Floats]  # from today's points and their planned places; negative where it is cut

ON_SLICE_MM = 0.15
_TOLERANCE_MM = 0.12  # of a polygon, from the curve that it stands for
_PIXELS_A_RADIUS, _PIXEL_RANGE_MM = 6, (0.4, 1.5)
# A structure that would take more pixels gets larger ones, up to a third of its thickness and to this size.
_USUAL_PIXELS, _LARGE_PIXEL_MM = 50_000, 2
_MOST_PIXELS = 10_000_000  # whatever its thickness, to bound the memory
_SHIFT_STEP_MM = 3.2  # the deformation is smooth, so it is read this often and interpolated
_STILL_MM = 0.02
_MARGIN_MM = 2


@dataclass(frozen=True, eq=False)
class Carried:
    structure: Structure
    cut_share: float = 0  # of its volume, which the clearance took


def carry(
    structure: Structure, grid: Grid, deformation: Deformation | None, clearance: Clearance | None = None
) -> Carried:
    """Without a deformation it stays in place. A slice on which nothing moves keeps its contours, point for point."""
    drawn = polygons_on(structure, grid)
    if drawn is not None and deformation is None:
        return Carried(on_slices(structure, drawn, grid))
    pixel_mm = _pixel_mm(structure)
    stride = max(round(_SHIFT_STEP_MM / pixel_mm), 1)
    first, nodes = _nodes_around(structure, grid, deformation, stride * pixel_mm)
    today_mm = _patient_points(nodes)
    planned_mm = deformation.to_planning(today_mm) if deformation else today_mm
    still = np.asarray((np.abs(planned_mm - today_mm) < _STILL_MM).reshape(*nodes.shape, 3).all((1, 2, 3)))
    if clearance and still.any():
        unmoved_mm = today_mm.reshape(len(still), -1, 3)[still].reshape(-1, 3)
        still[still] = (clearance(unmoved_mm, unmoved_mm) > 0).reshape(still.sum(), -1).all(1)
    moving = np.flatnonzero(~still | (drawn is None))
    if not len(moving):
        return Carried(on_slices(structure, drawn or {}, grid))
    start, stop = int(moving[0]), int(moving[-1]) + 1
    pixels = _subdivided(nodes.cropped((slice(start, stop), *(slice(0, size) for size in nodes.shape[1:]))), stride)
    distance = SignedDistance.of(structure, pixel_mm)
    own = planned_mm @ distance.patient_to_own[:3, :3].T + distance.patient_to_own[:3, 3]
    coarse = torch.from_numpy(own).float().view(*nodes.shape, 3)[start:stop].movedim(-1, 0)
    fine = interpolate(coarse.contiguous(), pixels.shape[1:], mode="bilinear", align_corners=True)
    level_mm = distance.at(fine).numpy()
    cut_cc = _cut(level_mm, pixels, fine, distance, clearance) if clearance else 0
    traced = zero_contours(level_mm, pixels, _TOLERANCE_MM, (2 * pixel_mm) ** 2)
    kept = {index: each for index, each in (drawn or {}).items() if not start <= index - first < stop}
    today = on_slices(structure, kept | {first + start + index: each for index, each in traced.items()}, grid)
    return Carried(today, cut_cc / (cut_cc + today.volume_cc) if cut_cc else 0)


def polygons_on(structure: Structure, grid: Grid) -> Polygons | None:
    """Its contours on the grid's slices, or None if it is drawn on other planes than those."""
    slice_mm, to_slice = grid.spacing_mm[0], np.linalg.inv(grid.index_to_patient)[2]
    found = {}
    for slab in structure.slabs:
        heights = np.concatenate(slab.polygons) @ to_slice[:3] + to_slice[3]
        index = round(heights[0])
        if np.abs(heights - index).max() * slice_mm > ON_SLICE_MM or index in found:
            return None
        found[index] = slab.polygons
    thickest_mm = max((slab.below_mm + slab.above_mm for slab in structure.slabs[1:-1]), default=0)
    if thickest_mm > 1.5 * slice_mm:  # as on a planning CT with uneven slices, which was resampled
        return None
    return {index: polygons for index, polygons in found.items() if 0 <= index < grid.shape[0]}


def on_slices(structure: Structure, polygons: Polygons, grid: Grid) -> Structure:
    """The structure with these contours in place of its own."""
    slice_mm = grid.spacing_mm[0]
    slabs = tuple(Slab(polygons[index], slice_mm / 2, slice_mm / 2) for index in sorted(polygons))
    return replace(structure, normal=grid.index_to_patient[:3, 2] / slice_mm, slabs=slabs)


def _pixel_mm(structure: Structure) -> float:
    """Fine enough for its thickness, which for a round structure is its radius."""
    thickness_mm, (_, rows, columns) = structure.thickness_mm, structure.own_grid(1, 1).shape
    area_mm2 = len(structure.slabs) * rows * columns
    fine_mm = np.clip(thickness_mm / _PIXELS_A_RADIUS, *_PIXEL_RANGE_MM)
    quick_mm = min((area_mm2 / _USUAL_PIXELS) ** 0.5, thickness_mm / 3, _LARGE_PIXEL_MM)
    return float(max(fine_mm, quick_mm, (area_mm2 / _MOST_PIXELS) ** 0.5))


def _nodes_around(
    structure: Structure, grid: Grid, deformation: Deformation | None, step_mm: float
) -> tuple[int, Grid]:
    """The first slice that the structure may reach today, and points on those slices that cover it in the image."""
    own = structure.own_grid(1, 1)
    lattice = np.stack(np.meshgrid(*(np.linspace(0, size - 1, 12) for size in own.shape[::-1])), -1).reshape(-1, 3)
    reach_mm = lattice @ own.index_to_patient[:3, :3].T + own.index_to_patient[:3, 3]
    reach_mm = deformation.to_today(reach_mm) if deformation else reach_mm
    spacing_mm = np.array(grid.spacing_mm[::-1])
    indices, last = grid.indices_at(reach_mm)[::-1].T, np.array(grid.shape[::-1]) - 1
    low, high = (indices.min(0) - _MARGIN_MM / spacing_mm).clip(0), (indices.max(0) + _MARGIN_MM / spacing_mm)
    low[2], steps = np.ceil(low[2]), np.array([*step_mm / spacing_mm[:2], 1])
    columns, rows, slices = (np.minimum(high, last) - low) / steps
    shape = max(int(np.floor(slices)) + 1, 0), *(max(int(np.ceil(size)), 1) + 1 for size in (rows, columns))
    matrix = np.diag([*steps, 1])
    matrix[:3, 3] = low
    return int(low[2]), Grid(shape, grid.index_to_patient @ matrix)


def _subdivided(nodes: Grid, stride: int) -> Grid:
    slices, *in_plane = nodes.shape
    shape = slices, *((size - 1) * stride + 1 for size in in_plane)
    return Grid(shape, nodes.index_to_patient @ np.diag([1 / stride, 1 / stride, 1, 1]))


def _patient_points(grid: Grid) -> Points:
    return positions(grid.shape, torch.device("cpu"), grid.index_to_patient).flip(0).flatten(1).T.double().numpy()


def _cut(level_mm: Floats, pixels: Grid, own: Tensor, distance: SignedDistance, clearance: Clearance) -> float:
    """Lower the level to the clearance, and return the volume in cc that this takes from the structure."""
    near = np.nonzero(level_mm > -pixels.spacing_mm[1])
    to_patient = np.linalg.inv(distance.patient_to_own)
    today_mm = (pixels.index_to_patient[:3, :3] @ np.array(near[::-1], float)).T + pixels.index_to_patient[:3, 3]
    planned_mm = (to_patient[:3, :3] @ np.array([each[near] for each in own.numpy()])).T + to_patient[:3, 3]
    before, allowed = level_mm[near], clearance(today_mm, planned_mm)
    level_mm[near] = np.minimum(before, allowed)
    return float(((before > 0) & (allowed <= 0)).sum() * np.prod(pixels.spacing_mm) / 1000)
