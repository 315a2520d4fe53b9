"""A plan's dose on a scan, by collapsed-cone superposition.

Rays from the source give the energy that each voxel releases. Point kernels, scaled by density, then carry it away:
that of the electrons on the dose's own voxels, and that of the scattered photons on coarser ones.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d, interpolate

from sctmodels.arrays.filters import bounding_box
from sctnode.config.beams import BeamModel
from sctnode.config.dose import DoseSettings
from sctnode.dicom.completeness import Values
from sctnode.dicom.structures import StructureSet
from sctnode.dose.beam_frame import Direction
from sctnode.dose.beam_models import model_note, model_of
from sctnode.dose.collapsed_cone import transported
from sctnode.dose.distribution import Dose
from sctnode.dose.fluence import fluences, leaving_the_head
from sctnode.dose.kernels import DEPTH_STEP_MM, Kernel, kernels_of
from sctnode.dose.overrides import density_of, override_notes, overrides_in
from sctnode.dose.plans import Beam, Plan
from sctnode.dose.ray_tracing import SOLID_DENSITY, RayTracer
from sctnode.imaging.resampling import averaged_for, box_around, no_finer_than, values_on
from sctnode.imaging.volume import Floats, Grid, Mask, Volume

ENGINE_VERSION = 5  # raise it with any change in the doses, since stored ones are found by it
CPU = torch.device("cpu")
FINEST_MM = 2.0
AIR_MARGIN_MM = 15  # around all matter; further out there is no dose
ELECTRON_REACH_MM = 30  # beyond the last voxel that a beam reaches
SCATTER_VOXELS = 2  # along each axis, to one voxel of the scattered photons
KERNEL_TURN_DEGREES = 20  # beams that are no further apart share the direction of their kernels

Field = tuple[Direction, Floats]


@torch.inference_mode()
def plan_dose(
    plan: Plan,
    scan: Volume,
    structures: StructureSet | None,
    grid: Grid,
    region: Mask,
    settings: DoseSettings,
    device: torch.device = CPU,
) -> Dose:
    """The dose of the whole plan in Gy at the voxels of `grid` in `region`, with the overrides of `structures`."""
    alike: defaultdict[tuple[BeamModel, float, frozenset[int]], list[Beam]] = defaultdict(list)
    for beam in plan.beams:
        alike[model_of(beam, settings), beam.source_axis_mm, beam.boli].append(beam)
    total = np.zeros(grid.shape, np.float32)
    for (model, source_axis_mm, boli), beams in alike.items():
        overrides, body = overrides_in(structures, boli), structures.body if structures else None
        density, lattice = _on_lattice(*density_of(scan, settings.density_curve, overrides, body), grid)
        step_mm = min(lattice.spacing_mm)
        fields = [(direction, leaving_the_head(each, model, step_mm)) for direction, each in fluences(beams, model)]
        dose = _dose(fields, kernels_of(model, source_axis_mm), RayTracer(density.to(device), lattice))
        total += values_on(grid, dose, lattice, 0).cpu().numpy()
    return Dose(total * region, grid)


def beam_notes(plan: Plan, structures: StructureSet | None, settings: DoseSettings) -> tuple[str, ...]:
    """What `plan_dose` assumes, in sentences."""
    models = dict.fromkeys(filter(None, (model_note(beam, settings) for beam in plan.beams)))
    boli = frozenset[int]().union(*(beam.boli for beam in plan.beams))
    return (*plan.notes, *models, *override_notes(structures, boli))


def _on_lattice(density: Floats, source: Grid, grid: Grid) -> tuple[Tensor, Grid]:
    """The density on the voxels of `grid`, carried on as far as there is matter."""
    grid = no_finer_than(grid, (FINEST_MM,) * 3)
    beyond = [int(np.linalg.norm(np.multiply(source.shape, source.spacing_mm)) / step) for step in grid.spacing_mm]
    wide = grid.cropped(tuple(slice(-more, size + more) for more, size in zip(beyond, grid.shape, strict=True)))
    whole = wide.cropped(box_around(source, wide))
    averaged = torch.from_numpy(averaged_for(Volume(density, source), whole.spacing_mm))
    values = values_on(whole, averaged, source, 0)
    margin = [round(AIR_MARGIN_MM / step) for step in whole.spacing_mm]
    box = bounding_box(values >= min(SOLID_DENSITY, float(values.max())), margin)
    return values[box].contiguous(), whole.cropped(box)


def _dose(fields: Sequence[Field], kernels: tuple[Kernel, Kernel], tracer: RayTracer) -> Tensor:
    density, spacing_mm, groups = tracer.density, tracer.grid.spacing_mm, _grouped(fields)
    coarse_mm, coarse = [SCATTER_VOXELS * step for step in spacing_mm], _coarsened(density)
    by_electrons, by_photons, voxels = [], [], tuple(tracer.solid.T)
    for group in groups:
        to_electrons, to_photons = _released(group, kernels, tracer)
        by_electrons.append(to_electrons)
        energy = torch.zeros_like(density).index_put_(voxels, to_photons) * density
        by_photons.append(_coarsened(energy) / coarse.clamp(min=SOLID_DENSITY / SCATTER_VOXELS**3))
    released = torch.stack(by_electrons, -1)
    (lit,) = released.any(-1).nonzero(as_tuple=True)
    if not len(lit):
        return torch.zeros_like(density)
    axes = [[_axis_on(tracer.grid, direction) for direction, _ in group] for group in groups]
    scattered = transported(torch.stack(by_photons, -1), axes, kernels[1], coarse, coarse_mm)
    dose = interpolate(scattered[None, None], scale_factor=SCATTER_VOXELS, mode="trilinear")[0, 0]
    dose = dose[tuple(map(slice, density.shape))].contiguous()

    reached = torch.zeros_like(density, dtype=torch.bool)
    reached[tuple(tracer.solid[lit].T)] = True
    box = bounding_box(reached, [round(ELECTRON_REACH_MM / step) for step in spacing_mm])
    in_box = density.new_zeros(*density[box].shape, len(groups))
    in_box[tuple((tracer.solid[lit] - lit.new_tensor([side.start for side in box])).T)] = released[lit]
    dose[box] += transported(in_box, axes, kernels[0], density[box], spacing_mm)
    return dose


def _released(fields: Iterable[Field], kernels: Sequence[Kernel], tracer: RayTracer) -> Tensor:
    """The Gy that each solid voxel gives to each kernel."""
    tables = tracer.density.new_tensor(np.array([kernel.released for kernel in kernels]))
    total = tables.new_zeros(len(kernels), len(tracer.solid))
    for lit, fluence, depths_mm in filter(None, (tracer.trace(*field) for field in fields)):
        steps = (depths_mm / DEPTH_STEP_MM).round_().clamp_(max=tables.shape[1] - 1).long()
        for part, table in zip(total, tables, strict=True):
            part.index_add_(0, lit, table.index_select(0, steps) * fluence)
    return total


def _grouped(fields: Iterable[Field]) -> list[list[Field]]:
    groups: list[list[Field]] = []
    firsts: list[Values] = []
    for field in fields:
        axis = field[0].beam_to_patient[:3, 1]
        close = [index for index, first in enumerate(firsts) if first @ axis > np.cos(np.radians(KERNEL_TURN_DEGREES))]
        if close:
            groups[close[0]].append(field)
        else:
            groups.append([field])
            firsts.append(axis)
    return groups


def _axis_on(grid: Grid, direction: Direction) -> Values:
    return (direction.beam_to_patient[:3, 1] @ grid.index_to_patient[:3, :3])[::-1] / grid.spacing_mm


def _coarsened(values: Tensor) -> Tensor:
    return avg_pool3d(values[None], SCATTER_VOXELS, ceil_mode=True, divisor_override=SCATTER_VOXELS**3)[0]
