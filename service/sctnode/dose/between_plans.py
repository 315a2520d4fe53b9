"""Carrying the doses of an earlier plan to the CT of a replan."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import find_objects

from sctmodels.arrays.filters import gaussian_mm
from sctnode.dose.hashing import hash_of
from sctnode.dose.planning import Planning
from sctnode.dose.stored_doses import Arrays, cached
from sctnode.dose.warping import Warp
from sctnode.errors import Refused
from sctnode.imaging.body import find_body
from sctnode.imaging.contours import Points
from sctnode.imaging.deformable import Deformation, Patient, Registration
from sctnode.imaging.deformable.match import local_match
from sctnode.imaging.registration import register_rigid
from sctnode.imaging.resampling import averaged_for, box_around, resample, resized, values_on
from sctnode.imaging.volume import Grid, Volume
from sctnode.method import METHOD_VERSION

VOXEL_MM = 2.0
TREATED_SHARE, MARGIN_MM = 0.1, 30  # the scans are registered along the slices that get this share of the maximum
LEAST_MATCH = 0.7


@dataclass(frozen=True, eq=False)
class PlanMap:
    """From the grid of an earlier plan's dose to that of the current plan's."""

    deformed: Warp
    rigid: Warp
    doubtful: bool = False


def plan_map(earlier: Planning, current: Planning) -> PlanMap:
    """Raises Refused if the two CTs do not show the same anatomy."""
    grid, dose_grid = current.planned_dose.grid, earlier.planned_dose.grid
    if earlier.ct_uids == current.ct_uids:
        same = Warp.of(grid, lambda points_mm: points_mm, dose_grid)
        return PlanMap(same, same)
    key = hash_of(METHOD_VERSION, earlier.ct_uids, current.ct_uids, earlier.header.sop_instance_uid)
    found = cached(current.cache, key, lambda: _registered(earlier, current))
    matrix, shift_mm = found["current_to_earlier"], found["shift_mm"]
    deformation = Deformation(Grid(shift_mm.shape[1:], found["nodes"]), torch.from_numpy(shift_mm))

    def aligned(points_mm: Points) -> Points:
        return points_mm @ matrix[:3, :3].T + matrix[:3, 3]

    deformed = Warp.of(grid, lambda points_mm: deformation.to_planning(aligned(points_mm)), dose_grid)
    return PlanMap(deformed, Warp.of(grid, aligned, dose_grid), bool(found["doubtful"]))


def _registered(earlier: Planning, current: Planning) -> Arrays:
    matrix, doubtful = np.eye(4), False
    if earlier.ct.series.first.frame_uid != current.ct.series.first.frame_uid:
        fit = register_rigid(current.ct.volume, earlier.ct.volume)
        if fit.mismatch:
            raise Refused(
                f"The CTs of the plans {earlier.label} and {current.label} do not show the same anatomy, so their "
                "doses cannot be added. If the second began a new course, set the course's first day."
            )
        matrix, doubtful = fit.cbct_to_planning, fit.doubt is not None
    grid = _treated_part(earlier)
    scans = earlier.ct.volume, Volume(current.ct.volume.hu, current.ct.volume.grid.moved(matrix))
    images = [torch.from_numpy(resample(Volume(averaged_for(s, grid.spacing_mm), s.grid), grid).hu) for s in scans]
    before, after = (Patient.of(hu, find_body(hu, grid.spacing_mm), grid) for hu in images)
    first, second = (values_on(grid, torch.ones(1, 1, 1), resized(scan.grid, (1, 1, 1)), 0) for scan in scans)
    seen = (gaussian_mm(first * second, VOXEL_MM, grid.spacing_mm) > 0.95).float()
    deformation = Registration(before, after, seen, changed=torch.zeros(1, 1, 1)).refined
    moved_hu = deformation.carried(before.hu, grid, grid)
    match = local_match(after.hu, moved_hu, seen * (after.outline > 0.5), grid.spacing_mm).nanmean()
    return {
        "current_to_earlier": matrix,
        "shift_mm": deformation.shift_mm.numpy(),
        "nodes": deformation.grid.index_to_patient,
        "doubtful": np.array(doubtful or not match >= LEAST_MATCH),
    }


def _treated_part(planning: Planning) -> Grid:
    """An upright grid over the patient, where the plan gives dose."""
    dose, lattice = planning.planned_dose, Grid.axial((10_000,) * 3, (VOXEL_MM,) * 3)
    (treated,) = find_objects((dose.values > TREATED_SHARE * dose.values.max()).view(np.uint8))
    along, more = box_around(dose.grid.cropped(treated), lattice)[0], round(MARGIN_MM / VOXEL_MM)
    body, *across = box_around(planning.ct.dose_grid[0], lattice)
    slices = slice(max(along.start - more, body.start), min(along.stop + more, body.stop))
    return lattice.cropped((slices, *(slice(side.start - more // 2, side.stop + more // 2) for side in across)))
