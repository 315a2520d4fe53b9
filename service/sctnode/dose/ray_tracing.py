"""The fluence and the water-equivalent depth of one direction's beam, at the voxels that it reaches."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from sctnode.dose.beam_frame import Direction
from sctnode.errors import Refused
from sctnode.imaging.volume import Floats, Grid

SOLID_DENSITY = 0.02  # relative to water: foam and masks count, and the noise in air does not
LIT_SHARE = 1e-3  # of a direction's largest fluence; below it, a ray releases nothing
NEAREST_SHARE = 0.2  # of the way from the source to the isocentre, within which no patient can be


class RayTracer:
    def __init__(self, density: Tensor, grid: Grid) -> None:
        self.density, self.grid = density, grid
        self.solid = (density > SOLID_DENSITY).nonzero()  # [voxel, (z, y, x)]
        self._indices = self.solid.flip(1).T.float().contiguous()

    def trace(self, direction: Direction, fluence: Floats) -> tuple[Tensor, Tensor, Tensor] | None:
        """Which of the `solid` voxels are lit, the monitor units' fluence there, and their depths in mm."""
        rows, columns = (np.flatnonzero(fluence.max(axis) > LIT_SHARE * fluence.max()) for axis in (1, 0))
        if not len(rows):
            return None
        middle, source_mm = (len(fluence) - 1) / 2, direction.source_axis_mm
        low, high = (np.array([columns[end], rows[end]]) - middle for end in (0, -1))
        matrix = self._indices.new_tensor(np.linalg.inv(direction.beam_to_patient) @ self.grid.index_to_patient)
        x, y, z = torch.addmm(matrix[:3, 3:], matrix[:3, :3], self._indices)
        spread = (y / source_mm).add_(1).clamp_(min=NEAREST_SHARE / 2)
        x, z = x.div_(spread), z.div_(spread)  # where their rays cross the isocentre's plane
        (lit,) = ((x >= low[0]) & (x <= high[0]) & (z >= low[1]) & (z <= high[1])).nonzero(as_tuple=True)
        if not len(lit):
            return None
        x, y, z, spread = (each.index_select(0, lit) for each in (x, y, z, spread))
        if spread.min() < NEAREST_SHARE:
            raise Refused("The plan puts the source at or in the patient. Check that it belongs to this CT.")
        passing = _read(x.new_tensor(fluence), torch.stack([x, z], -1) / middle)
        return lit, passing / spread**2, self._depths_mm(direction, torch.stack([x, z, y], -1))

    def _depths_mm(self, direction: Direction, points: Tensor) -> Tensor:
        """By summing density along a fan of rays. `points` are x and z in the isocentre's plane, and y."""
        step_mm, source_mm = min(self.grid.spacing_mm), direction.source_axis_mm
        # On multiples of the step, so that two scans are sampled by the same rays.
        first, last = (points.amin(0) / step_mm).floor() - 2, (points.amax(0) / step_mm).ceil() + 1
        x, z, y = (
            step_mm * torch.arange(a, b + 1, device=points.device)
            for a, b in zip(first.tolist(), last.tolist(), strict=True)
        )
        to_unit = np.linalg.inv(self.grid.index_to_patient) @ direction.beam_to_patient
        to_unit[:3, 3] += 0.5
        to_unit = to_unit[:3] * 2 / np.array(self.grid.shape[::-1])[:, None] - [0, 0, 0, 1]
        along_x, along_y, along_z, origin = points.new_tensor(to_unit.T)
        rays = along_x * x[:, None] + along_z * z[:, None, None] + along_y * source_mm
        at = torch.addcmul(origin - along_y * source_mm, rays, (1 + y / source_mm).view(-1, 1, 1, 1))
        # torch shares this work among threads by batch only, so each plane is one entry.
        volumes = self.density.expand(len(y), 1, -1, -1, -1)
        density = grid_sample(volumes, at[:, None], "bilinear", "zeros", False)[:, 0, 0]
        slant = torch.sqrt(1 + (x**2 + z[:, None] ** 2) / source_mm**2)
        depths = density.cumsum(0).sub_(density, alpha=0.5).mul_(slant * step_mm)
        return _read(depths, (points / step_mm - first).mul_(2 / (last - first)).sub_(1))


def _read(values: Tensor, at: Tensor) -> Tensor:
    """An image or a volume at points whose coordinates run from -1 to 1 between its outer centres, last axis first."""
    where = at.view(*[1] * values.ndim, *at.shape)
    return grid_sample(values[None, None], where, "bilinear", "border", True).flatten()
