"""Steps 3 to 7, from two aligned volumes to a checked synthetic CT."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from sctmodels.arrays.filters import resize
from sctmodels.arrays.threads import Meanwhile, in_the_background, when_needed
from sctmodels.inference import Model
from sctnode.conversion.calibration import CalibratedCbct, calibrate_cbct, faded_in_view
from sctnode.conversion.checks import check_images
from sctnode.conversion.checks.extent import covered_by_the_model
from sctnode.conversion.coarse_volumes import CoarseVolumes
from sctnode.conversion.deformation import registration_to
from sctnode.conversion.field_of_view import AlignedInputs, aligned_inputs
from sctnode.conversion.network import run_network
from sctnode.conversion.stitching import bent_to_meet, on_the_planning_grey_scale, stitch_into
from sctnode.imaging.deformable import Deformation, Registration
from sctnode.imaging.deformable.match import local_match
from sctnode.imaging.findings import Finding
from sctnode.imaging.resampling import box_around, values_on
from sctnode.imaging.volume import AIR_HU, Mask, Matrix, Volume


@dataclass(frozen=True)
class Synthesis:
    """All but `volume` is upright."""

    cbct: CalibratedCbct
    disagreement: Callable[[], Tensor]  # in HU, of the model's planes, on the inputs' grid
    synthetic: Volume
    registration: Registration
    coarse: CoarseVolumes
    findings: tuple[Finding, ...]
    refined: Callable[[], Deformation]

    @property
    def planning(self) -> Volume:
        return self.cbct.inputs.planning

    @cached_property
    def volume(self) -> Volume:
        """The synthetic CT, laid out as the planning CT was given."""
        inputs = self.cbct.inputs
        return Volume(inputs.reorientation.undone(self.synthetic.hu), inputs.given_grid)

    @property
    def deformation(self) -> Deformation:
        """The one that has bent the seam, refined inside the field of view. That may not be done yet."""
        return self.refined()

    @cached_property
    def residual_match(self) -> Tensor:
        """`local_match` of today's image and the deformed planning CT, on the coarse grid. NaN outside the view."""
        coarse, planned, today = self.coarse, self.registration.planned, self.registration.today
        moved_hu = self.deformation.carried(planned.hu.cpu(), planned.grid, coarse.grid)
        today_hu = values_on(coarse.grid, today.hu.cpu(), today.grid, AIR_HU)
        unchanged = 1 - resize(self.cbct.calibration.changed, coarse.grid.shape).cpu().clamp(0, 1)
        match = local_match(today_hu, moved_hu, unchanged * coarse.inside * coarse.body, coarse.grid.spacing_mm)
        return match.masked_fill_(~coarse.inside, math.nan)

    def in_box(self, values: Tensor) -> Tensor:
        """From any grid over the inputs' box to the planning CT's voxels in it."""
        return resize(values, self.planning.hu[self.cbct.inputs.box].shape).cpu()

    @cached_property
    def field_of_view(self) -> Mask:
        """Where a patient in the synthetic CT is more today's than the planning CT's, on the whole grid."""
        inputs, grid = self.cbct.inputs, self.planning.grid
        reached = box_around(inputs.cbct_grid, grid)
        mask, part = np.zeros(grid.shape, np.bool_), grid.cropped(reached)
        mask[reached] = (faded_in_view(inputs.seen_on(part), part) > 0.5).numpy()
        mask[inputs.box] = (self.in_box(self.cbct.in_view) > 0.5).numpy()
        return mask


def inputs_for(
    model: Model,
    cbct: Volume,
    planning: Volume,
    cbct_to_planning: Matrix,
    grey_scale_ct: Volume | None,
    meanwhile: Meanwhile,
) -> AlignedInputs:
    """`grey_scale_ct` is the real CT in the same frame, where `planning` is itself a synthetic one."""
    aligned = cbct.moved(cbct_to_planning)
    return aligned_inputs(aligned, planning, model.card.preprocessing, model.device, grey_scale_ct, meanwhile)


def synthesise_from(inputs: AlignedInputs, model: Model, meanwhile: Meanwhile, *, refine: bool = False) -> Synthesis:
    """The images do not depend on the fine registration. It begins at once only with `refine`."""
    # What needs only the planning CT takes the core that the calibration leaves idle.
    meanwhile(lambda: inputs.planned_body().to_bend)
    covered = meanwhile(partial(covered_by_the_model, inputs, model.card.covers))
    cbct = calibrate_cbct(inputs)
    registration = meanwhile(partial(registration_to, cbct))
    rough = meanwhile(lambda: registration().rough)
    # The background has time for one of these two before it is needed.
    bent_hu = (when_needed if refine else meanwhile)(lambda: bent_to_meet(cbct, rough()))
    refined = (meanwhile if refine else when_needed)(lambda: registration().refined)
    prediction = run_network(cbct, model)
    today_hu = on_the_planning_grey_scale(cbct, prediction.hu)
    synthetic = stitch_into(bent_hu(), cbct, today_hu)
    coarse = CoarseVolumes.of(cbct, prediction.hu, synthetic, registration())
    findings = covered(), *check_images(cbct, prediction, synthetic, coarse)
    return Synthesis(cbct, prediction.disagreement, synthetic, registration(), coarse, findings, refined)


def synthesise(
    cbct: Volume, planning: Volume, cbct_to_planning: Matrix, model: Model, grey_scale_ct: Volume | None = None
) -> Synthesis:
    with in_the_background() as meanwhile:
        inputs = inputs_for(model, cbct, planning, cbct_to_planning, grey_scale_ct, meanwhile)
        return synthesise_from(inputs, model, meanwhile)
