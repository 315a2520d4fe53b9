"""Whether the synthetic CT's values are those of tissue, and whether the model was sure of them."""

from sctnode.conversion.checks.measures import percent
from sctnode.conversion.scene import GAS_HU, SOFT_HU, Coarse, Scene
from sctnode.imaging.findings import Finding, at_most

_LOOK = "Look for streaks or motion in the CBCT, and check the alignment and the model."
_LEAST_SLICE_CM2 = 10
_DENSEST_BONE_HU = 1500  # metal would outweigh the skeleton
_LITTLE_BONE = 10_000  # in HU x cc. A change in less than this is not worth a percentage.


def plausible_values(coarse: Coarse) -> Finding:
    """Most of what was soft tissue, and has not become air, must be soft tissue still."""
    was_soft = coarse.inside & (coarse.planning.abs() < SOFT_HU) & (coarse.synthetic > GAS_HU)
    problem = f"{{:.0f}}% of the planning CT's soft tissue has implausible values in the synthetic CT. {_LOOK}"
    return at_most("plausible HU", percent(coarse.synthetic.abs() > 250, was_soft), 20, "%", problem)


def soft_tissue(coarse: Coarse) -> Finding:
    """As the model gave it too, since the trim that follows would hide a model that is wrong."""
    changes = ((hu - coarse.planning)[coarse.deep_soft_tissue] for hu in (coarse.synthetic, coarse.untrimmed))
    off_hu = max(abs(float(change.median())) if len(change) else 0.0 for change in changes)
    problem = f"Soft tissue as a whole is {{:.0f}} HU off the planning CT's. {_LOOK}"
    return at_most("level of soft tissue", off_hu, 40, "HU", problem)


def bands(coarse: Coarse) -> Finding:
    """A few slices that are wrong throughout vanish in every average over the scan."""
    changes = (
        image[soft] for image, soft in zip(coarse.synthetic - coarse.planning, coarse.deep_soft_tissue, strict=True)
    )
    least = _LEAST_SLICE_CM2 * 100 / (coarse.grid.spacing_mm[1] * coarse.grid.spacing_mm[2])
    off_hu = max((abs(float(change.median())) for change in changes if len(change) > least), default=0.0)
    problem = f"In one slice, most of the soft tissue is {{:.0f}} HU off the planning CT's. {_LOOK}"
    return at_most("bright or dark slices", off_hu, 170, "HU", problem)


def bone(coarse: Coarse) -> Finding:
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
    return at_most("amount of bone", 100 * abs(today - planned) / max(planned, _LITTLE_BONE), 50, "%", problem)


def contrast_agent(scene: Scene) -> Finding:
    """Marrow can look the same, but is smaller than a liver."""
    problem = (
        "{:.0f} cc of tissue stand out more in the planning CT than in the CBCT, as with contrast agent, and may be as "
        "bright in the synthetic CT. Approve it if the plan's own dose was computed with them so bright."
    )
    return at_most("contrast agent", scene.prepared.calibration.enhanced_cc, 600, "cc", problem)


def planes_agree(scene: Scene) -> Finding:
    problem = (
        "The model's three planes disagree by {:.0f} HU on average, so it is guessing. "
        "Look for streaks, noise or motion in the CBCT."
    )
    mean_hu = float(scene.today.disagreement_hu.sum() / scene.prepared.region.count_nonzero().clamp(min=1))
    return at_most("agreement of the planes", mean_hu, 120, "HU", problem)
