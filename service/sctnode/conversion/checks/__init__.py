"""Checks on the images themselves. One that fails holds the job. `tests/benchmarks/checks.py` sets the limits."""

from collections.abc import Collection

from sctnode.conversion.checks.extent import beyond_the_grid, covered_by_the_model, overlap
from sctnode.conversion.checks.scan import legible, streaks
from sctnode.conversion.checks.seam import step_in_outline, step_in_values
from sctnode.conversion.checks.values import bands, bone, planes_agree, plausible_values, soft_tissue
from sctnode.conversion.scene import Scene
from sctnode.imaging.findings import Finding

COARSE_CHECKS = overlap, legible, streaks, step_in_values, step_in_outline, plausible_values, soft_tissue, bands, bone


def check_images(scene: Scene, covers: Collection[str]) -> tuple[Finding, ...]:
    return (
        covered_by_the_model(scene, covers),
        beyond_the_grid(scene),
        *(check(scene.coarse) for check in COARSE_CHECKS),
        planes_agree(scene),
    )
