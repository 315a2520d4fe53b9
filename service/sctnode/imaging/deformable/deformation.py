"""A deformation between the planning CT and today's patient, in both directions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn.functional import pad

from sctmodels.arrays.filters import gaussian, gaussian_mm, gradient, length_squared, ramp, resize
from sctmodels.arrays.sampling import positions, sample
from sctmodels.arrays.slabs import for_each_slab, shrunk
from sctnode.imaging.deformable.folding import determinant, unfolded
from sctnode.imaging.resampling import index_to_index, resized, values_at
from sctnode.imaging.volume import Floats, Grid

Points = NDArray[np.float64]  # (n, 3), in patient coordinates

NODE_MM = 6
REACH_MM = 50  # from the field of view; nothing farther moves
# From the nearest node in view. The interpolation between nodes reaches up to a cell's diagonal farther.
_FADE_MM = (6, 36)
_CALM_MM = 8  # on its way out, the shift is smoothed by up to so much
_WHOLLY = 0.9
_HANDOVER_NODES, _HANDOVER_LEVELS = 0.8, (0.45, 0.9)  # the last node in view gets about half of another shift
_INVERSE_STEPS, _INVERSE_TOLERANCE_MM = 80, 0.01


def _margins(nodes: Grid) -> list[int]:
    return [round(_FADE_MM[1] / step + 1.501) for step in nodes.spacing_mm]


@dataclass(frozen=True, eq=False)
class Deformation:
    """Upright, and in the planning CT's frame. It is trilinear between the nodes of `grid`, and zero beyond them.

    Its tensors are on the CPU.
    """

    grid: Grid
    shift_mm: Tensor

    @classmethod
    def fading_out(cls, shift_mm: Tensor, in_view: Tensor, extent: Grid) -> "Deformation":
        """A shift that is known in view, continued beyond. Each tensor covers `extent` with voxels of its own."""
        sizes = zip(extent.shape, extent.spacing_mm, strict=True)
        nodes = resized(extent, tuple(max(round(size * step / NODE_MM), 2) for size, step in sizes))
        margins = _margins(nodes)
        grid = nodes.cropped(tuple(slice(-more, size + more) for more, size in zip(margins, nodes.shape, strict=True)))
        sides = [more for more in margins[::-1] for _ in range(2)]
        unseen = pad(shrunk(in_view, nodes.shape).cpu() < 0.5, sides, value=True)
        away_mm = torch.from_numpy(distance_transform_edt(unseen.numpy(), grid.spacing_mm)).float()
        out = ramp(away_mm, _FADE_MM).masked_fill_(unseen.all(), 1)
        shift_mm = pad(resize(shift_mm, nodes.shape).cpu(), sides, "replicate")
        shift_mm.lerp_(gaussian_mm(shift_mm, _CALM_MM, grid.spacing_mm), (2 * out).clamp_(max=1))
        return cls(grid, unfolded(shift_mm * (1 - out * out * (3 - 2 * out)), grid.spacing_mm, out < 1))

    def with_shift(self, shift_mm: Tensor, in_view: Tensor) -> "Deformation":
        """With another shift at the nodes that are wholly in view. Both tensors are as `fading_out` got them."""
        margins = _margins(self.grid)
        box = tuple(slice(more, size - more) for more, size in zip(margins, self.grid.shape, strict=True))
        result, free = self.shift_mm.clone(), torch.zeros(self.grid.shape, dtype=torch.bool)
        free[box] = shrunk(in_view, free[box].shape).cpu() > _WHOLLY
        result[:, *box] = resize(shift_mm, free[box].shape).cpu()
        share = ramp(gaussian(free.float(), (_HANDOVER_NODES,) * 3), _HANDOVER_LEVELS) * free
        blended_mm = torch.lerp(self.shift_mm, result, share)
        return Deformation(self.grid, unfolded(blended_mm, self.grid.spacing_mm, free, self.shift_mm))

    def to_today(self, points_mm: Points) -> Points:
        """Where tissue that lay at these points at planning lies today."""
        return points_mm + self._at_points(self.forward_mm, points_mm)

    def to_planning(self, points_mm: Points) -> Points:
        """Where tissue that lies at these points today lay at planning."""
        return points_mm + self._at_points(self.shift_mm, points_mm)

    def displacement_mm(self, grid: Grid) -> Floats:
        """From each voxel of any grid at planning to its place today: [z, y, x], then the patient's (x, y, z)."""
        vectors = sample(self.forward_mm, positions(grid.shape, self.shift_mm.device, index_to_index(grid, self.grid)))
        return (vectors.movedim(0, -1).numpy() @ self._axes).astype(np.float32)

    def origins(self, grid: Grid, source: Grid) -> Tensor:
        """For each voxel of `grid` today, the (z, y, x) index in `source` at which its tissue lay at planning."""
        to_voxels = self.shift_mm.new_tensor(np.linalg.inv(source.index_to_patient[:3, :3])[::-1] @ self._axes.T)
        nodes, at = (
            positions(grid.shape, to_voxels.device, index_to_index(grid, each)) for each in (self.grid, source)
        )
        return at.add_(torch.tensordot(to_voxels, sample(self.shift_mm, nodes), 1))

    def carried(self, values: Tensor, source: Grid, grid: Grid, outside: float | None = None) -> Tensor:
        """A planning volume on `source`, as it lies today on `grid`. Beyond it: `outside`, or else its edge's value.

        A mask goes in as floats, and comes out as the share of each voxel.
        """

        def slab(slices: slice) -> Tensor:
            part = grid.cropped((slice(*slices.indices(grid.shape[0])), *(slice(0, size) for size in grid.shape[1:])))
            return sample(values, self.origins(part, source).to(values.device), outside)

        return torch.cat(for_each_slab(slab, grid.shape, values.device), -3)

    @cached_property
    def forward_mm(self) -> Tensor:
        """The inverse of the shift: from each node at planning to its place today."""
        home, forward_mm = self._home.flatten(1), -self.shift_mm.flatten(1)
        step_mm, open_nodes = self._step_mm.view(3, 1), forward_mm.any(0).nonzero()[:, 0]
        for attempt in range(_INVERSE_STEPS):
            if not len(open_nodes):
                break
            guess_mm = forward_mm[:, open_nodes]
            miss_mm = guess_mm + sample(self.shift_mm, home[:, open_nodes] + guess_mm / step_mm)
            # Whole steps are quickest where the strain is small; damped ones also converge where it is large.
            forward_mm[:, open_nodes] = guess_mm - miss_mm / (1 + math.sqrt(attempt) / 3)
            open_nodes = open_nodes[length_squared(miss_mm) > _INVERSE_TOLERANCE_MM**2]
        return forward_mm.view_as(self.shift_mm)

    @cached_property
    def jacobian(self) -> Tensor:
        """On `grid` at planning: the tissue's volume today over its planned one."""
        strain = gradient(self.forward_mm, self.grid.spacing_mm)
        return determinant(*(strain + torch.eye(3).view(3, 3, 1, 1, 1)))

    @cached_property
    def inverse_error_mm(self) -> Tensor:
        """On `grid` today: by how much a point misses its start after `to_planning` and `to_today`."""
        return_mm = sample(self.forward_mm, self._home + self.shift_mm / self._step_mm)
        return length_squared(self.shift_mm + return_mm).sqrt_()

    @property
    def _home(self) -> Tensor:
        return positions(self.grid.shape, self.shift_mm.device)

    @property
    def _step_mm(self) -> Tensor:
        return self.shift_mm.new_tensor(self.grid.spacing_mm).view(3, 1, 1, 1)

    @property
    def _axes(self) -> NDArray[np.float64]:
        """The rows are the grid's z, y and x as unit vectors in the patient."""
        return self.grid.index_to_patient[:3, 2::-1].T / np.array(self.grid.spacing_mm)[:, None]

    def _at_points(self, field_mm: Tensor, points_mm: Points) -> Points:
        if not len(points_mm):
            return np.zeros((0, 3))
        return values_at(points_mm, field_mm, self.grid).T @ self._axes
