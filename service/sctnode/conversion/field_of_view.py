"""Step 3: find what the CBCT has seen, and carry it onto the planning CT's grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.filters import resize
from sctmodels.arrays.slabs import shrunk
from sctmodels.arrays.threads import Meanwhile, when_needed
from sctmodels.design import Preprocessing
from sctnode.conversion.planned_body import SOLID_HU, PlannedBody
from sctnode.conversion.working_grid import patient_box, reached_box, seen_box, working_grid
from sctnode.errors import NoOverlap
from sctnode.imaging.calibration import FIT_SPACING_MM, Gantry, ScanPair
from sctnode.imaging.deformable.deformation import REACH_MM
from sctnode.imaging.field_of_view import find_field_of_view
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.resampling import averaged_for, coarsened, thinned, values_on, without_file_rounding
from sctnode.imaging.volume import AIR_HU, Box, Floats, Grid, Mask, Volume

_SAMPLE_MM = 4
_WHOLLY = 0.999
_FLOOR_QUANTILE = 0.001  # of the CBCT's values, padding included


@dataclass(frozen=True)
class AlignedInputs:
    """All that the later steps need of the two scans, so that the CBCT can leave memory before the network runs.

    Everything is upright and in the planning CT's frame. The tensors are on `grid`, which covers `box` of `planning`:
    the patient of either day, as far as the field of view reaches.
    """

    preprocessing: Preprocessing
    reorientation: Reorientation  # upright, the network sees the same arrays however the patient lay
    given_grid: Grid  # the planning CT's, before that
    planning: Volume
    planned_body: Callable[[], PlannedBody]
    box: Box
    grid: Grid
    planning_hu: Tensor
    real_hu: Tensor  # the same, unless the planning CT is a synthetic one: then the real CT that it was made on
    raw: Tensor  # the CBCT in its own grey scale
    measured: Tensor
    cbct_sample: Volume  # a voxel every few millimetres, on the CBCT's whole grid
    scan_pair: ScanPair
    seen: Mask  # the field of view, on the CBCT's grid. It may reach beyond the box, and beyond the planning CT.
    cbct_grid: Grid

    @property
    def seen_grid(self) -> Grid:
        return self.cbct_grid.cropped(seen_box(self.seen))

    def seen_on(self, grid: Grid) -> Tensor:
        return values_on(grid, torch.from_numpy(self.seen).float(), self.cbct_grid, 0) > _WHOLLY

    def cbct_on(self, grid: Grid, cbct: Volume) -> tuple[Floats, Mask]:
        """The values of the same aligned CBCT on any grid, and where it has any."""
        upright = Volume(Reorientation.upright(cbct.grid).of(cbct).hu, self.cbct_grid)
        values, known = _resampled(upright, self.seen, grid, torch.device("cpu"))
        return values.numpy(), known.numpy()


def _whole_slices(ct: Volume, cbct: Grid, device: torch.device) -> tuple[Volume, Volume]:
    """Coarse copies of those that the CBCT reaches, and of those that the deformation does."""
    reached, more = reached_box(cbct, ct.grid)[0], math.ceil(REACH_MM / ct.grid.spacing_mm[0])
    wider = slice(max(reached.start - more, 0), min(reached.stop + more, len(ct.hu)))
    in_plane = coarsened(ct.grid, FIT_SPACING_MM).shape[1:]
    thin = shrunk(torch.from_numpy(ct.hu[wider]).to(device), (wider.stop - wider.start, *in_plane))

    def coarse(slices: slice) -> Volume:
        grid = coarsened(ct.grid.cropped((slices, *(slice(0, size) for size in ct.grid.shape[1:]))), FIT_SPACING_MM)
        part = thin[slices.start - wider.start : slices.stop - wider.start]
        return Volume(resize(part, grid.shape).cpu().numpy(), grid)

    if (whole := coarse(reached)).hu.max() <= SOLID_HU:
        raise NoOverlap
    return whole, coarse(wider)


def _resampled(cbct: Volume, seen: Mask, grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """The CBCT's values on the grid, and where it has any."""
    # NaN marks the unseen, so that one interpolation carries both the image and the field of view.
    measured = averaged_for(cbct, grid.spacing_mm)
    np.copyto(measured, np.nan, where=~seen)
    values = values_on(grid, torch.from_numpy(measured).to(device), cbct.grid, math.nan)
    known = ~values.isnan()
    return values.nan_to_num_(AIR_HU), known


def _gantry(cbct: Grid, seen: Mask, grid: Grid) -> Gantry:
    """The axis runs through the middle of the field of view, which an export may have cropped or set off centre."""
    middle = int(np.median(np.flatnonzero(seen.any((1, 2)))))
    outlines, _ = cv2.findContours(seen[middle].view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    (column, row), radius = cv2.minEnclosingCircle(np.concatenate(outlines))
    x, y, _, _ = np.linalg.inv(grid.index_to_patient) @ cbct.index_to_patient @ [column, row, middle, 1]
    return Gantry(((y + 0.5) * grid.spacing_mm[1], (x + 0.5) * grid.spacing_mm[2]), radius * cbct.spacing_mm[2])


def aligned_inputs(
    cbct: Volume,
    planning: Volume,
    preprocessing: Preprocessing,
    device: torch.device,
    grey_scale_ct: Volume | None = None,
    meanwhile: Meanwhile = when_needed,
) -> AlignedInputs:
    """All volumes are in one frame. The calibration gets `grey_scale_ct`, or else the planning CT."""
    reorientation, given_grid = Reorientation.upright(planning.grid), planning.grid
    cbct, planning = without_file_rounding(Reorientation.upright(cbct.grid).of(cbct), reorientation.of(planning))
    slices = meanwhile(partial(_whole_slices, planning, cbct.grid, device))
    body = meanwhile(lambda: PlannedBody.find(slices()[1], device))
    seen = find_field_of_view(cbct, lambda: body().shadow_on(cbct.grid))
    whole, _ = slices()
    box, grid = working_grid(cbct.grid, patient_box(cbct, seen, whole, body), planning.grid, preprocessing)
    planning_hu = resize(torch.from_numpy(planning.hu[box]).to(device), grid.shape)
    raw, measured = _resampled(cbct, seen, grid, device)

    real_hu, coarse, sample = planning_hu, coarsened(grid, FIT_SPACING_MM), thinned(cbct, _SAMPLE_MM)
    if grey_scale_ct:
        real_hu = values_on(grid, torch.from_numpy(grey_scale_ct.hu).to(device), grey_scale_ct.grid, AIR_HU)
    floor, seen_share = float(np.quantile(sample.hu, _FLOOR_QUANTILE)), shrunk(measured, coarse.shape)
    scan_pair = ScanPair(
        grid=coarse,
        cbct=shrunk(raw, coarse.shape) + (floor - AIR_HU) * (1 - seen_share),
        seen=seen_share,
        planning_hu=shrunk(real_hu, coarse.shape),
        whole_planning=whole,
        gantry=_gantry(cbct.grid, seen, grid),
        floor=floor,
    )
    return AlignedInputs(
        preprocessing,
        reorientation,
        given_grid,
        planning,
        body,
        box,
        grid,
        planning_hu,
        real_hu,
        raw,
        measured,
        sample,
        scan_pair,
        seen,
        cbct.grid,
    )
