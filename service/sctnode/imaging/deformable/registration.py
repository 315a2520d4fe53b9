"""The registration from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, ramp, resize
from sctnode.imaging.body import filled
from sctnode.imaging.deformable.contrast_agent import without_contrast_agent
from sctnode.imaging.deformable.deformation import NODE_MM, Deformation
from sctnode.imaging.deformable.elasticity import Elasticity
from sctnode.imaging.deformable.hollow_organs import distended, wall_equations
from sctnode.imaging.deformable.moving import Moving
from sctnode.imaging.deformable.patient import Patient
from sctnode.imaging.deformable.step import Matching, improved
from sctnode.imaging.deformable.viscera import with_viscera_followed
from sctnode.imaging.neighbourhoods import Equations, Neighbourhoods
from sctnode.imaging.resampling import no_finer_than, values_on
from sctnode.imaging.volume import AIR_HU, Grid


@dataclass(frozen=True)
class _Level:
    voxel_mm: float
    cell_mm: float  # of the shift's lattice
    steps: int
    reach_mm: float
    strictness: float
    stretching_mm2: float
    bending_mm4: float
    bone_rigidity_mm2: float
    change_weight: float = 1  # of what has changed. A shrunken tumour is among that, so it is first followed freely.


# Empirical, from the pairs of tests/benchmarks/deformation.py. Coarse levels reach far, and so are stiff.
_ROUGH = (
    _Level(16, 24, 10, 14, 0.0, 9.6, 1280, 48),
    _Level(11, 18, 10, 12, 0.2, 5.0, 660, 25),
    _Level(8, 14, 8, 7, 0.5, 2.4, 320, 12),
    _Level(6, 10, 6, 4, 1.0, 1.8, 240, 9),
    _Level(4, 8, 3, 3, 1.5, 1.2, 160, 6),
)
_FINE = _Level(3, 8, 6, 2.7, 1.3, 0.14, 160, 2.3), _Level(2, NODE_MM, 4, 2.4, 1.3, 0.09, 100, 1.5, change_weight=0.5)
_BLUR_VOXELS, _CONTRAST_VOXELS = 0.85, 0.8
_NOISE_HU = 5  # a local contrast that is not worth raising
_FAINT_PER_VOXEL = 0.16  # a slope of the normalised detail
_USUAL_WEIGHT, _MOST_GAIN = 0.45, 8  # of the edges at a node in the body, in a clean scan
_HOLLOW_MM = 4  # the voxels in which hollow organs are looked for
_PLEURA_FIRMNESS, _PLEURA_MM = 0.4, 3

_BONE_HU, _SKIN_HU, _LUNG_HU = (130, 230), -500, -450
_MOSTLY_SEEN = 0.7


class _Detail:
    """An image's fine detail over its local contrast. Shading, contrast agent and a denser lung leave that as it is."""

    def __init__(self, seen: Tensor, grid: Grid, voxel_mm: float) -> None:
        self._seen, self._spacing_mm = seen, grid.spacing_mm
        self._blur_mm, self._contrast_mm = _BLUR_VOXELS * voxel_mm, _CONTRAST_VOXELS * voxel_mm
        self._shares = {mm: gaussian_mm(seen, mm, grid.spacing_mm) + 1e-4 for mm in (self._blur_mm, self._contrast_mm)}

    def _mean(self, values: Tensor, sigma_mm: float) -> Tensor:
        return gaussian_mm(values * self._seen, sigma_mm, self._spacing_mm).div_(self._shares[sigma_mm])

    def __call__(self, hu: Tensor) -> Tensor:
        detail = self._mean(hu, self._blur_mm)
        detail -= self._mean(detail, self._contrast_mm)
        return detail.mul_(self._mean(detail.square(), self._contrast_mm).add_(_NOISE_HU**2).rsqrt_())


def _tissue(today_hu: Tensor, planned_hu: Tensor, local: Neighbourhoods, level: _Level) -> Elasticity:
    """Bone is what both days show as bone, which contrast agent is not. Along the pleura, tissue may slide."""
    bone = local.pooled(ramp(torch.minimum(today_hu, planned_hu), _BONE_HU)).mul_(2).clamp_(0, 1)
    lung = local.blurred(local.pooled((filled(today_hu > _SKIN_HU) & (today_hu < _LUNG_HU)).float()), _PLEURA_MM)
    firmness = 1 - (1 - _PLEURA_FIRMNESS) * 4 * lung * (1 - lung)
    return Elasticity(level.stretching_mm2, level.bending_mm4, firmness, level.bone_rigidity_mm2 * bone)


def _at_usual_weight(equations: Equations, body: Tensor) -> Equations:
    """Noise makes every edge doubtful. Unless all are weighted up, the tissue springs back to its planned shape."""
    normal, pull = equations
    gain = (_USUAL_WEIGHT * body.sum() / (normal.diagonal().sum(-1).mul_(body).sum() + 1e-6)).clamp(1, _MOST_GAIN)
    return normal * gain, pull * gain


@dataclass(frozen=True)
class Registration:
    """Of two patients whose grids have the same axes, and voxels of about 2 mm. Each result is computed when read."""

    planned: Patient
    today: Patient
    seen: Tensor  # the share of each of today's voxels that was measured
    changed: Tensor  # the probability that tissue has come or gone, on any grid over today's

    @cached_property
    def rough(self) -> Deformation:
        """From the coarse levels alone. It is final outside the field of view."""
        return Deformation.fading_out(self._rough_mm, self.seen, self.today.grid)

    @cached_property
    def refined(self) -> Deformation:
        seen = ramp(self.seen, (_MOSTLY_SEEN, 1))
        planned_hu = without_contrast_agent(self.planned, self.today, resize(self.changed, seen.shape) * seen)
        fine_mm = self._through(_FINE, planned_hu, self._rough_mm)
        return self.rough.with_shift(with_viscera_followed(fine_mm, self.planned, self.today, seen), self.seen)

    @cached_property
    def _rough_mm(self) -> Tensor:
        return self._through(_ROUGH, self.planned.hu, self.seen.new_zeros(3, 1, 1, 1))

    @cached_property
    def _hollow(self) -> Tensor | None:
        grid = no_finer_than(self.today.grid, (_HOLLOW_MM,) * 3)
        planned_hu = values_on(grid, self.planned.hu, self.planned.grid, AIR_HU)
        today_hu, seen = (resize(volume, grid.shape) for volume in (self.today.hu, self.seen))
        return distended(today_hu, planned_hu, seen > _MOSTLY_SEEN, grid.spacing_mm)

    def _through(self, levels: Sequence[_Level], planned_hu: Tensor, shift_mm: Tensor) -> Tensor:
        for level in levels:
            grid = no_finer_than(self.today.grid, (level.voxel_mm,) * 3)
            local = Neighbourhoods(grid.shape, grid.spacing_mm, level.cell_mm)
            moving = Moving(planned_hu, self.planned.grid, grid, level.voxel_mm)
            today_hu, seen = resize(self.today.hu, grid.shape), ramp(resize(self.seen, grid.shape), (_MOSTLY_SEEN, 1))
            trust = seen * (1 - (1 - level.change_weight) * resize(self.changed, grid.shape).clamp(0, 1))
            detail = _Detail(seen, grid, level.voxel_mm)
            matching = Matching(_FAINT_PER_VOXEL / level.voxel_mm, level.reach_mm, level.strictness)
            hollow = None if self._hollow is None else resize(self._hollow, grid.shape).clamp(0, 1) * seen
            body = local.pooled(seen * (today_hu > _SKIN_HU)) > _MOSTLY_SEEN
            today, shift_mm, tissue = detail(today_hu), resize(shift_mm, local.lattice), None
            for _ in range(level.steps):
                moved_hu = moving(shift_mm)
                tissue = tissue or _tissue(today_hu, moved_hu, local, level)
                equations = [_at_usual_weight(matching.equations(today, detail(moved_hu), trust, local), body)]
                if hollow is not None:
                    equations.append(wall_equations(today_hu, moved_hu, hollow, local))
                shift_mm = improved(shift_mm, local, tissue, *equations)
        return shift_mm
