"""What scatter, beam hardening, the bow-tie filter and truncation do to an image of today's patient.

The patient is projected, each fault is applied to those projections, and the results are reconstructed. Images are
attenuation relative to water, on a coarse grid. A column is all its voxels along z, counted row by row.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.projector import back_project, centred, project, ramp_filtered
from sctmodels.arrays.threads import side_by_side
from sctnode.imaging.calibration.scans import ScanPair
from sctnode.imaging.resampling import values_on
from sctnode.imaging.volume import AIR_HU, Grid

# These span the physical range, and mixtures of them cover the scanners in between.
_WATER_PER_MM = 0.02
_HARDENING_KNEES = (-3.0, -1.0)  # line integrals, from that of the thick part of the patient
# The scatter kernel's width in mm, the bow-tie filter's attenuation at the field's edge, and the scatter-to-primary
# ratios behind the thick part.
_SCATTER = ((30, 0, (0.7, 4)), (100, 0, (0.7, 4)), (30, 1.5, (2,)), (100, 1.5, (2,)))
_EXTRAPOLATIONS = (0.1, 0.6)  # how far a scanner continues a truncated projection, in radii of the field of view
_THICK = 0.9  # as a quantile of the central rays, and as a share of that
_FARTHEST_MM = 320  # from the axis; a linac's bore is narrower
_MATTER = 0.2


@dataclass(frozen=True)
class Faults:
    """Sinograms, with the faults stacked in front. The first is the faultless scan itself."""

    added: Tensor  # to the line integrals
    slopes: Tensor  # how fast that grows with them

    def in_slices(self, slices: slice) -> "Faults":
        return Faults(self.added[..., slices], self.slopes[..., slices])

    def mixed(self, amounts: Tensor) -> "Faults":
        """The faultless scan, and that mixture."""
        return Faults(
            *(torch.stack([each[0], torch.tensordot(amounts, each, 1)]) for each in (self.added, self.slopes))
        )


class FaultProjector:
    """For one scan. `y` and `x` are each column's distance from the axis, in voxels."""

    def __init__(self, scans: ScanPair, grid: Grid) -> None:
        self._slice_mm, _, self._pixel_mm = grid.spacing_mm
        self.radius = scans.gantry.radius_mm / self._pixel_mm
        device, whole, (slices, *sizes) = scans.cbct.device, scans.whole_planning, grid.shape
        axis = [round(mm / step) for mm, step in zip(scans.gantry.axis_mm, grid.spacing_mm[1:], strict=True)]
        reach = max(round(_FARTHEST_MM / self._pixel_mm), *axis, sizes[0] - axis[0], sizes[1] - axis[1])
        room = grid.cropped((slice(0, slices), *(slice(at - reach, at + reach) for at in axis)))
        around = values_on(room, torch.from_numpy(whole.hu).to(device), whole.grid, AIR_HU).div_(1000).add_(1)
        y, x = torch.meshgrid([centred(2 * reach, device)] * 2, indexing="ij")
        box = [slice(reach - at, reach - at + size) for at, size in zip(axis, sizes, strict=True)]
        self.y, self.x = y[*box].flatten(), x[*box].flatten()

        matter = around.amax(0) > _MATTER
        self._rays = 2 * math.ceil(max(float((torch.hypot(y, x) * matter).max()), self.radius) + 2)
        matter[*box] = True
        empty = [reach - math.ceil(float((side * matter).abs().max())) for side in (y, x)]
        self._around = around[:, *(slice(margin, 2 * reach - margin) for margin in empty)]
        self._box = [slice(side.start - margin, side.stop - margin) for side, margin in zip(box, empty, strict=True)]

    def project(self, today: Tensor, views: int) -> Faults:
        """Around the grid, the patient is as in the planning CT."""
        patient = self._around.clone()
        patient[:, *self._box] = today
        integrals = project(patient, views, self._rays).mul_(self._pixel_mm * _WATER_PER_MM)
        across = centred(self._rays, today.device)[:, None] / self.radius
        excesses, truncations = self._log_excesses(integrals, across), self._truncations(integrals, across)
        added = torch.stack([integrals, *excesses, *truncations])
        slopes, logs = torch.zeros_like(added), added[1 : 1 + len(excesses)]
        slopes[0] = 1
        logs -= torch.sigmoid(logs, out=slopes[1 : 1 + len(excesses)]).log()  # softplus, in half the time
        return Faults(added, slopes)

    def _log_excesses(self, integrals: Tensor, across: Tensor) -> list[Tensor]:
        """For hardening and scatter: the logarithm of the unwanted signal over the primary one."""
        thick = integrals[::4, self._rays // 2].flatten().quantile(_THICK)
        behind_it, scattering = integrals[::4, ::2] > _THICK * thick, torch.exp(-integrals).mul_(integrals)

        def scattered(width_mm: float, bow_tie: float, ratios: tuple[float, ...]) -> list[Tensor]:
            flood = torch.exp(-bow_tie * across.clamp(-1, 1) ** 2)
            scatter = gaussian(flood * scattering, (0, width_mm / self._pixel_mm, width_mm / self._slice_mm))
            log_ratio = scatter.div_(flood).clamp_(min=1e-9).log_().add_(integrals)
            log_ratio -= log_ratio[::4, ::2][behind_it].median().nan_to_num()
            return [log_ratio + math.log(ratio) for ratio in ratios]

        kinds = side_by_side([partial(scattered, *kind) for kind in _SCATTER], integrals.device)
        return [*(integrals - (thick + knee) for knee in _HARDENING_KNEES), *chain(*kinds)]

    def _truncations(self, integrals: Tensor, across: Tensor) -> list[Tensor]:
        first, beyond = max(round(self._rays / 2 - self.radius), 0), (across.abs() - 1).clamp(min=0)
        edges = torch.where(across < 0, integrals[:, first, None], integrals[:, -1 - first, None])
        fades = (torch.cos((beyond / length).clamp(max=1) * math.pi / 2) ** 2 for length in _EXTRAPOLATIONS)
        return [(edges * fade - integrals) * (beyond > 0) for fade in fades]

    def reconstruct(self, faults: Faults, columns: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The shading and the gain that each fault adds, as [fault, z, column]."""
        count, views, rays, slices = faults.added.shape

        def image_of(sinograms: Tensor, filtered: bool) -> Tensor:
            stacked = sinograms.permute(1, 2, 0, 3).reshape(views, rays, -1)
            stacked = ramp_filtered(stacked, 0) if filtered else stacked
            return back_project(stacked, self.y[columns], self.x[columns]).view(count, slices, -1)

        both = partial(image_of, faults.added, True), partial(image_of, faults.slopes, False)
        images, gains = side_by_side(both, faults.added.device)
        images /= self._pixel_mm * _WATER_PER_MM
        return images - gains * images[0], gains
