"""Setting today's anatomy into the planning CT."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sctmodels.arrays.filters import bounding_box, gaussian, ramp, resized_slices
from sctmodels.arrays.sampling import positions, sample
from sctmodels.arrays.slabs import for_each_slab
from sctnode.imaging.deformable import Deformation, Patient
from sctnode.imaging.resampling import AlongAxes, box_around, index_to_index, values_on
from sctnode.imaging.volume import AIR_HU, Box, Floats, Grid, Volume

_MOVING_LEVELS = (0.15, 0.35)  # of the patient's outline: all up to 1 or 2 mm outside the skin moves with it
_NEAR_SHARE = 0.01
_WHOLLY = 0.999


def bent(planning: Volume, patient: Patient, deformation: Deformation, in_view: Tensor, view: Grid) -> Floats:
    """A copy of the planning CT whose patient is deformed, except where it is wholly `in_view`. Couch and mask stay.

    Where the deformation is zero, the voxels stay exactly as they are.
    """
    nodes, outline = deformation.grid, patient.outline.cpu()
    in_view, view = pad(in_view.cpu(), (1,) * 6), view.cropped(tuple(slice(-1, size + 1) for size in view.shape))
    either_day = values_on(nodes, outline, patient.grid, 0) + deformation.carried(outline, patient.grid, nodes, 0)
    wanted = (gaussian(either_day, (0.7,) * 3) > _NEAR_SHARE) & deformation.shift_mm.any(0)
    result, planning_hu = planning.hu.copy(), torch.from_numpy(planning.hu)
    if not wanted.any():
        return result
    box = box_around(nodes.cropped(bounding_box(wanted, (1, 1, 1))), planning.grid)
    grid, part = planning.grid.cropped(box), torch.from_numpy(result)[box]
    from_nodes, from_view, from_patient = (AlongAxes.between(each, grid) for each in (nodes, view, patient.grid))
    fields = torch.cat([deformation.shift_mm / outline.new_tensor(grid.spacing_mm).view(3, 1, 1, 1), wanted[None]])
    fields[:3] += positions(nodes.shape, fields.device, index_to_index(nodes, planning.grid))
    to_patient = outline.new_tensor(index_to_index(planning.grid, patient.grid)[[2, 1, 0]][:, [2, 1, 0, 3]])

    def bend(slices: slice) -> None:
        values = from_nodes(fields, slices)
        chosen = ((values[3] > 0) & (from_view(in_view, slices) < _WHOLLY)).numpy()
        if not chosen.any():
            return
        # numpy picks by a mask many times as fast as torch.
        volumes = *values[:3], from_patient(outline, slices), part[slices]
        picked = torch.from_numpy(np.stack([volume.numpy()[chosen] for volume in volumes]))
        at, left, hu = picked[:3], ramp(picked[3], _MOVING_LEVELS), picked[4]
        come = ramp(sample(outline, to_patient[:, :3] @ at + to_patient[:, 3:]), _MOVING_LEVELS)
        staying, coming = ((each - AIR_HU).clamp_(min=0) for each in (hu, sample(planning_hu, at)))
        share = torch.maximum(left, come)
        part[slices].numpy()[chosen] = torch.where(
            share > 0, AIR_HU + staying * (1 - share) + coming * come, hu
        ).numpy()

    for_each_slab(bend, grid.shape, part.device)
    return result


def stitch(planning_hu: Floats, box: Box, today_hu: Tensor, share: Tensor) -> Floats:
    """Blend `today_hu`, which covers `box`, into the planning CT by `share`, in place.

    Where the share is zero, the planning CT's voxels stay exactly as they are.
    """
    part = torch.from_numpy(planning_hu)[box]

    def blend(slices: slice) -> None:
        hu, weight = (resized_slices(volume, part.shape, slices).cpu() for volume in (today_hu, share))
        part[slices].lerp_(hu.clamp(min=AIR_HU), weight.clamp(0, 1).masked_fill_(weight < 0.02, 0))

    for_each_slab(blend, part.shape, today_hu.device)
    return planning_hu
