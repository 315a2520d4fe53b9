"""A held-out patient's dose on each image, against that on the reference, by one engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.ndimage import binary_dilation, distance_transform_edt

from sctmodels.arrays.filters import bounding_box, resize
from sctnode.commissioning.cases import Case
from sctnode.commissioning.evaluation.planned import NOT_MODELLED, Planned
from sctnode.commissioning.evaluation.scores import Scores
from sctnode.config.dose import DoseSettings
from sctnode.dicom.structures import StructureSet
from sctnode.dose.comparison import DosePair
from sctnode.dose.distribution import Dose
from sctnode.dose.engine import plan_dose
from sctnode.dose.plans import Plan
from sctnode.dose.records import CRITERIA
from sctnode.dose.standard_plan import standard_plan
from sctnode.errors import Refused
from sctnode.imaging.resampling import no_finer_than
from sctnode.imaging.volume import Grid, Mask, Volume

OWN_PLAN = "The patient's plan."
_VOXEL_MM = (2.5, 2.5, 2.5)
_MARGIN_VOXELS = 3  # around the body, which gamma's search reaches into
_LEAST_IN_VIEW_SHARE = 0.5  # of a target. Beyond the field of view every image is the same, and would always pass
_TREATED_SHARE = 0.5  # of the maximum. A target with a lower mean dose is another plan's
_STANDARD_TARGET_RADIUS_MM = 25


@dataclass(frozen=True, repr=False)
class DoseScorer:
    """All is measured in the body inside the field of view."""

    calculate: "partial[Dose]"
    reference: Dose
    body: Mask
    targets: Sequence[Mask]
    plan_note: str

    @classmethod
    def of(
        cls, case: Case, reference: Volume, planned: Planned, settings: DoseSettings, device: torch.device
    ) -> "DoseScorer":
        """With the patient's own plan if that treats a target in the field of view, and else with the standard plan."""
        grid, body = _body_on_a_dose_grid(case)
        region = binary_dilation(body, np.ones((3, 3, 3)), _MARGIN_VOXELS)
        voxel_cc = np.prod(grid.spacing_mm) / 1000
        seen = ((each.mask(grid) & body, each.volume_cc) for each in planned.targets)
        targets = [mask for mask, whole_cc in seen if mask.sum() * voxel_cc > _LEAST_IN_VIEW_SHARE * whole_cc > 0]

        def scorer(plan: Plan, structures: StructureSet | None, targets: Sequence[Mask], note: str) -> DoseScorer:
            fixed = partial(
                plan_dose, structures=structures, grid=grid, region=region, settings=settings, device=device
            )
            dose = fixed(plan, reference)
            treated = [each for each in targets if dose.values[each].mean() > _TREATED_SHARE * dose.values[body].max()]
            return cls(partial(fixed, plan), dose, body, treated, note)

        why = planned.why_no_plan or "The plan treats no target that lies mostly in the field of view."
        if planned.plan and targets:
            try:
                if (own := scorer(planned.plan, planned.structures, targets, OWN_PLAN)).targets:
                    return own
            except Refused:
                why = NOT_MODELLED
        target = max(targets, key=np.count_nonzero) if targets else _ball_in_the_middle(body, grid)
        return scorer(standard_plan(target, grid), None, [target], f"The standard plan. {why}")

    def score(self, image: Volume) -> Scores:
        dose = self.calculate(image)
        agreement = DosePair.of(self.reference, dose, within=self.body).agreement(CRITERIA)
        deviations = [
            100 * (figure(dose.values[target]) / figure(self.reference.values[target]) - 1)
            for target in self.targets
            for figure in (np.mean, partial(np.percentile, q=5))
        ]
        worst = max(map(float, deviations), key=abs, default=None)
        rates = {f"{each.criterion.key}_percent": round(each.percent, 4) for each in agreement.pass_rates}
        return {"target_dose_percent": worst and round(worst, 4), **rates}


def _body_on_a_dose_grid(case: Case) -> tuple[Grid, Mask]:
    grid = no_finer_than(case.planning.grid.cropped(case.box), _VOXEL_MM)
    body = resize(case.body.float(), grid.shape) > 0.5
    box = bounding_box(body, (_MARGIN_VOXELS,) * 3)
    return grid.cropped(box), body[box].numpy()


def _ball_in_the_middle(body: Mask, grid: Grid) -> Mask:
    """Around the point of the body that is nearest to its centre, which between two legs lies in air."""
    inside = np.argwhere(body)
    middle = inside[np.linalg.norm((inside - inside.mean(0)) * grid.spacing_mm, axis=1).argmin()]
    elsewhere = np.ones_like(body)
    elsewhere[tuple(middle)] = False
    return body & (distance_transform_edt(elsewhere, grid.spacing_mm) <= _STANDARD_TARGET_RADIUS_MM)
