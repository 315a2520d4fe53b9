"""Checks on the images themselves. One that fails holds the job. `tests/benchmarks/checks.py` sets the limits."""

from collections.abc import Collection
from functools import partial

from sctmodels.arrays.threads import side_by_side
from sctnode.conversion.checks.extent import beyond_the_grid, covered_by_the_model, overlap
from sctnode.conversion.checks.scan import streaks, usable_field_of_view
from sctnode.conversion.checks.seam import step_in_outline, step_in_values
from sctnode.conversion.checks.values import bands, bone, contrast_agent, planes_agree, plausible_values, soft_tissue
from sctnode.conversion.scene import Scene
from sctnode.imaging.findings import Finding

COARSE_CHECKS = (
    overlap,
    usable_field_of_view,
    streaks,
    step_in_values,
    step_in_outline,
    plausible_values,
    soft_tissue,
    bands,
    bone,
)


def check_images(scene: Scene, covers: Collection[str]) -> tuple[Finding, ...]:
    checks = [partial(covered_by_the_model, scene, covers), partial(beyond_the_grid, scene)]
    checks += [partial(check, scene.coarse) for check in COARSE_CHECKS]
    checks += [partial(contrast_agent, scene), partial(planes_agree, scene)]
    return tuple(side_by_side(checks, scene.today.hu.device))
