"""The checks of AAPM TG-132 that need no truth, on the deformation and around each structure. None holds a job."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, gradient
from sctnode.imaging.contour_report import StructureReport
from sctnode.imaging.contours import Points, Structure
from sctnode.imaging.deformable import Deformation
from sctnode.imaging.deformable.folding import determinant
from sctnode.imaging.findings import Finding
from sctnode.imaging.resampling import values_at
from sctnode.imaging.structure_rules import is_hollow
from sctnode.imaging.volume import Grid, Mask

# The limits on match and strain are from the simulated pairs of tests/benchmarks/contours.py. The rest are judgement.
_LEAST_MATCH_OVERALL, _LEAST_MATCH = 0.7, 0.8
# Where there is no edge, any deformation matches. That is harmless as long as the tissue moves as one piece.
_LEAST_EDGES, _MOST_UNSEEN_STRAIN, _STRAIN_BLUR_MM = 0.2, 0.1, 8
_JACOBIAN_RANGE = 0.25, 4
_MOST_CHANGED_SHARE = 0.25  # of a surface, where the registration had nothing to follow
_CHANGED_HU = 150  # a fainter change leaves the edges in it to be followed
_MOST_CUT_SHARE = 0.1
_MOST_VOLUME_PERCENT, _SMALLEST_JUDGED_CC = 30, 1  # one slice more or less is that much of a smaller structure
_SURFACE_POINTS = 1000


@dataclass(frozen=True, eq=False)
class DeformationEvidence:
    """The tensors are today's, on `grid`."""

    deformation: Deformation
    grid: Grid
    match: Tensor  # NaN where nothing was compared
    edges: Tensor  # `edges_nearby` of the deformed planning CT
    change_hu: Tensor  # today less the planning CT, where the calibration found a change
    image_grid: Grid
    field_of_view: Mask  # on `image_grid`

    @property
    def voxel_mm(self) -> float:
        """The image's largest voxel dimension, which is TG-132's tolerance."""
        return max(self.image_grid.spacing_mm)

    @cached_property
    def _slopes(self) -> Tensor:
        return gradient(self.deformation.shift_mm, self.deformation.grid.spacing_mm)

    @cached_property
    def _strain(self) -> Tensor:
        """How much the tissue around each of the deformation's nodes changes its shape. A turn is no strain."""
        size = ((self._slopes + self._slopes.transpose(0, 1)) / 2).square().sum((0, 1)).sqrt()
        return gaussian_mm(size, _STRAIN_BLUR_MM, self.deformation.grid.spacing_mm)

    def checks(self) -> tuple[Finding, ...]:
        deformation = self.deformation
        # A fold of the shift has no inverse to show in, so both directions are looked at.
        backward = determinant(*(self._slopes + torch.eye(3).view(3, 3, 1, 1, 1)))
        jacobian = float(min(deformation.jacobian.min(), backward.min()))
        error_mm = float(np.percentile(deformation.inverse_error_mm.numpy(), 99.9))
        compared = self.match[self.match.isfinite()]
        match = float(compared.mean()) if len(compared) else 0.0
        folds = None if jacobian > 0 else "The deformation folds."
        one_way = None if error_mm <= self.voxel_mm else f"The deformation and its inverse differ by {error_mm:.1f} mm."
        poor = None if match >= _LEAST_MATCH_OVERALL else "The deformed planning CT does not match today's image."
        return (
            Finding("smallest Jacobian determinant", folds, jacobian, 0, at_least=True),
            Finding("inverse consistency error", one_way, error_mm, self.voxel_mm, "mm"),
            Finding("match after the deformation", poor, match, _LEAST_MATCH_OVERALL, at_least=True),
        )

    def outside_percent(self, points_mm: Points) -> float:
        return 100 * float((~self._in_view(points_mm)).mean())

    def judged(self, report: StructureReport, inside_mm: Points, today: Structure, cut_share: float) -> StructureReport:
        """The report of a deformed structure with its figures and doubts. `inside_mm` lie in the planned one."""
        deformation = self.deformation
        jacobians = values_at(inside_mm, deformation.jacobian, deformation.grid, 1)
        returned_mm = deformation.to_planning(deformation.to_today(inside_mm))
        surface_mm = today.points_on_contours(_SURFACE_POINTS) if today.slabs else inside_mm
        matches = values_at(surface_mm, self.match, self.grid, np.nan)
        changed = np.abs(values_at(surface_mm, self.change_hu, self.grid, 0)) > _CHANGED_HU
        seen = self._in_view(surface_mm)
        flat = seen & (values_at(surface_mm, self.edges, self.grid) < _LEAST_EDGES)
        unseen_strain = float((flat * values_at(surface_mm, self._strain, deformation.grid, 0)).mean())
        report = replace(
            report,
            jacobian=(float(jacobians.min()), float(jacobians.max())),
            inverse_error_mm=float(np.linalg.norm(returned_mm - inside_mm, axis=1).max()),
            match=float(np.nanmean(matches)) if np.isfinite(matches).any() else None,
        )
        doubts = self._doubts(report, float((changed & seen).mean()), unseen_strain, cut_share)
        return replace(report, doubts=tuple(doubts))

    def _in_view(self, points_mm: Points) -> Mask:
        at = self.image_grid.indices_at(points_mm)
        return np.asarray(map_coordinates(self.field_of_view, at, order=0, mode="grid-constant"), np.bool_)

    def _doubts(
        self, report: StructureReport, changed_share: float, unseen_strain: float, cut_share: float
    ) -> Iterator[str]:
        (least, most), change_percent = report.jacobian or (1, 1), report.change_percent or 0
        if not _JACOBIAN_RANGE[0] <= least <= most <= _JACOBIAN_RANGE[1]:
            yield f"Its tissue is squeezed or stretched too far (Jacobian {least:.2f} to {most:.2f})."
        if not (report.inverse_error_mm or 0) <= self.voxel_mm:
            yield f"The deformation and its inverse differ by {report.inverse_error_mm:.1f} mm in it."
        if report.match is not None and report.match < _LEAST_MATCH:
            yield f"The images match poorly along its surface ({report.match:.2f})."
        if unseen_strain > _MOST_UNSEEN_STRAIN:
            yield "Much of its surface shows no edge to follow, in tissue that has changed its shape."
        if changed_share > _MOST_CHANGED_SHARE:
            yield f"{changed_share:.0%} of its surface lies where tissue, gas or fluid has come or gone."
        if cut_share > _MOST_CUT_SHARE:
            yield f"{cut_share:.0%} of it lay in air, and was cut off."
        judged = (report.planned_cc or 0) >= _SMALLEST_JUDGED_CC and not is_hollow(report.name)
        if judged and abs(change_percent) > _MOST_VOLUME_PERCENT:
            yield f"Its volume has changed by {change_percent:+.0f}%."
