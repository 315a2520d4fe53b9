"""Whether the synthetic CT's values are those of tissue, and whether the model was sure of them."""

import torch

from sctmodels.inference import Prediction
from sctnode.conversion.checks.measures import percent
from sctnode.conversion.coarse_volumes import GAS_HU, CoarseVolumes
from sctnode.conversion.field_of_view import AlignedInputs
from sctnode.imaging.calibration.scans import SOFT_HU
from sctnode.imaging.findings import Finding, at_most
from sctnode.imaging.metal import new_metal_cc
from sctnode.imaging.volume import Volume

_PLAUSIBLE_HU, _IMPLAUSIBLE_LIMIT_PERCENT = 250, 20
_LEVEL_LIMIT_HU = 40
_SLICE_LIMIT_HU = 170
_BONE_LIMIT_PERCENT = 50
_NEW_METAL_LIMIT_CC = 2
_DISAGREEMENT_LIMIT_HU = 120
_LOOK = "Look for streaks or motion in the CBCT, and check the alignment and the model."
_LEAST_SLICE_CM2 = 10
_DENSEST_BONE_HU = 1500  # metal would outweigh the skeleton
_LITTLE_BONE = 10_000  # in HU x cc. A change in less than this is not worth a percentage.


def plausible_values(coarse: CoarseVolumes) -> Finding:
    """Most of what was soft tissue, and has not become air, must be soft tissue still."""
    was_soft = coarse.inside & (coarse.planning.abs() < SOFT_HU) & (coarse.synthetic > GAS_HU)
    problem = f"{{:.0f}}% of the planning CT's soft tissue has implausible values in the synthetic CT. {_LOOK}"
    return at_most(
        "plausible HU",
        percent(coarse.synthetic.abs() > _PLAUSIBLE_HU, was_soft),
        _IMPLAUSIBLE_LIMIT_PERCENT,
        "%",
        problem,
    )


def soft_tissue(coarse: CoarseVolumes) -> Finding:
    """As the model gave it too, since the residual correction that follows would hide a model that is wrong."""
    changes = ((hu - coarse.planning)[coarse.deep_soft_tissue] for hu in (coarse.synthetic, coarse.answer))
    off_hu = max((abs(float(change.median())) for change in changes if len(change)), default=None)
    problem = f"Soft tissue as a whole is {{:.0f}} HU off the planning CT's. {_LOOK}"
    return at_most("level of soft tissue", off_hu, _LEVEL_LIMIT_HU, "HU", problem)


def bands(coarse: CoarseVolumes) -> Finding:
    """A few slices that are wrong throughout vanish in every average over the scan."""
    changes = (
        image[soft] for image, soft in zip(coarse.synthetic - coarse.planning, coarse.deep_soft_tissue, strict=True)
    )
    least = _LEAST_SLICE_CM2 * 100 / (coarse.grid.spacing_mm[1] * coarse.grid.spacing_mm[2])
    off_hu = max((abs(float(change.median())) for change in changes if len(change) > least), default=None)
    problem = f"In one slice, most of the soft tissue is {{:.0f}} HU off the planning CT's. {_LOOK}"
    return at_most("bright or dark slices", off_hu, _SLICE_LIMIT_HU, "HU", problem)


def bone(coarse: CoarseVolumes) -> Finding:
    """Bone moves, but there is as much of it as at planning."""
    where = coarse.inside & (coarse.body | coarse.planned_body)
    planned, today = (
        float((hu[where].clamp(SOFT_HU, _DENSEST_BONE_HU) - SOFT_HU).sum()) * coarse.voxel_cc
        for hu in (coarse.planning, coarse.synthetic)
    )
    problem = (
        f"The synthetic CT has {{:.0f}}% {'more' if today > planned else 'less'} bone than the planning CT. "
        "Look for contrast agent in either scan and for saturated values in the CBCT, and check the model."
    )
    change = 100 * abs(today - planned) / max(planned, _LITTLE_BONE) if where.any() else None
    return at_most("amount of bone", change, _BONE_LIMIT_PERCENT, "%", problem)


def new_metal(inputs: AlignedInputs, synthetic: Volume) -> Finding:
    """A few markers or clips pass, and their volume is shown."""
    today_hu, planning_hu = (torch.from_numpy(scan.hu[inputs.box]) for scan in (synthetic, inputs.planning))
    problem = (
        "The CBCT shows {:.1f} cc of metal that the planning CT lacks, and cannot measure its density. "
        "Override it in the planning system, or use the series only if no beam passes there."
    )
    return at_most(
        "new metal", new_metal_cc(today_hu, planning_hu, synthetic.grid.spacing_mm), _NEW_METAL_LIMIT_CC, "cc", problem
    )


def planes_agree(prediction: Prediction) -> Finding:
    problem = (
        "The model's three planes disagree by {:.0f} HU on average, so it is guessing. "
        "Look for streaks, noise or motion in the CBCT."
    )
    return at_most("agreement of the planes", prediction.mean_disagreement_hu, _DISAGREEMENT_LIMIT_HU, "HU", problem)
