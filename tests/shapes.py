"""Structures and deformations whose true shapes are known."""

import numpy as np
import torch

from sctnode.imaging.contours import Slab, Structure
from sctnode.imaging.deformable import Deformation
from sctnode.imaging.volume import Grid

UP = np.array([0.0, 0.0, 1.0])


def circle(radius_mm, z_mm, x_mm=0.0, y_mm=0.0, count=200):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.c_[x_mm + radius_mm * np.cos(angles), y_mm + radius_mm * np.sin(angles), np.full(count, z_mm)]


def heights_of(grid):
    return grid.index_to_patient[2, 3] + grid.index_to_patient[2, 2] * np.arange(grid.shape[0])


def ball_polygons(radius_mm, centre_mm, heights_mm):
    x, y, z = centre_mm
    return [circle(np.sqrt(radius_mm**2 - (at - z) ** 2), at, x, y) for at in heights_mm if abs(at - z) < radius_mm]


def structure_of(planes, step_mm, name="Organ", kind="ORGAN", normal=UP):
    """Each of `planes` is a polygon, or a tuple of them."""
    slabs = (Slab(each if isinstance(each, tuple) else (each,), step_mm / 2, step_mm / 2) for each in planes)
    return Structure(1, name, kind, (255, 0, 0), normal, tuple(slabs))


def points_of(structure):
    return np.concatenate([polygon for slab in structure.slabs for polygon in slab.polygons])


def voxel_centres(grid):
    """[z, y, x], and then (x, y, z) in mm."""
    return (
        np.moveaxis(np.indices(grid.shape)[::-1], 0, -1) @ grid.index_to_patient[:3, :3].T
        + grid.index_to_patient[:3, 3]
    )


def deformation_of(to_planning, extent_mm=150):
    """`to_planning` takes today's points, with (x, y, z) last."""
    nodes = Grid.axial((extent_mm // 5,) * 3, (5.0,) * 3)
    today = voxel_centres(nodes)
    return Deformation(nodes, torch.tensor(to_planning(today) - today).float().movedim(-1, 0).flip(0).contiguous())
