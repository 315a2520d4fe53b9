"""How the patient has changed since planning. It is reported and never held, since it is what the user wants to see."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from sctmodels.density import DensityCurve, electron_density
from sctnode.conversion.coarse_volumes import CoarseVolumes
from sctnode.imaging.contours import Structure
from sctnode.imaging.findings import BODY_VOLUME, BODY_VOLUME_CHANGE, LARGEST_PATH_CHANGE, Finding

# How finely the water-equivalent path length (WEPL) is sampled.
_DIRECTIONS = 36  # gantry angles
_POINTS_IN_A_TARGET = 24
_STEP_MM = 1.5  # along a ray
_MIDDLE_RADIUS_MM = 10  # of what stands in for a target where there is none


def report_changes(coarse: CoarseVolumes, targets: Sequence[Structure], curve: DensityCurve) -> tuple[Finding, ...]:
    voxel_cc = coarse.voxel_cc
    planned_cc, today_cc = (
        float((body * coarse.in_view).sum()) * voxel_cc for body in (coarse.planned_body, coarse.body)
    )
    findings = [
        Finding(BODY_VOLUME, value=today_cc, unit="cc"),
        Finding(BODY_VOLUME_CHANGE, value=100 * (today_cc - planned_cc) / max(planned_cc, voxel_cc), unit="%"),
    ]
    # Rays end at the box. Beyond it lies only air, or the bent seam, which is a guess.
    denser = electron_density(coarse.synthetic.numpy(), curve) - electron_density(coarse.planning.numpy(), curve)
    for target in targets:
        coverage = target.coverage(coarse.grid)
        seen_cc = float(np.vdot(coverage, coarse.in_view.numpy())) * voxel_cc
        stitched = float(np.clip(100 - 100 * seen_cc / max(target.volume_cc, 1e-9), 0, 100))
        findings.append(Finding(f"{target.name}: share in the stitched part", value=stitched, unit="%"))
        if coverage.any():
            findings += _path_changes(target.name, np.argwhere(coverage > coverage.max() / 2), denser, coarse)
    if not targets:
        findings += _path_changes("middle of the field of view", _middle(coarse), denser, coarse)
    return tuple(findings)


def _middle(coarse: CoarseVolumes) -> NDArray[np.intp]:
    """The voxels within about a centimetre of the centre of all that was seen of the body."""
    weight = (coarse.in_view * coarse.planned_body).numpy()
    seen = np.argwhere(weight >= weight.max() / 2)
    distances_mm = np.linalg.norm((seen - seen.mean(0)) * coarse.grid.spacing_mm, axis=1)
    return seen[distances_mm < distances_mm.min() + _MIDDLE_RADIUS_MM]


def _path_changes(
    name: str, voxels: NDArray[np.intp], denser: NDArray[np.float32], coarse: CoarseVolumes
) -> Iterator[Finding]:
    """The change in water-equivalent depth, averaged over the voxels, from each gantry angle at a couch angle of 0."""
    points = voxels[np.random.default_rng(0).permutation(len(voxels))[:_POINTS_IN_A_TARGET]]
    spacing_mm, angles = np.array(coarse.grid.spacing_mm), np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    ways = np.stack([np.zeros(_DIRECTIONS), -np.cos(angles), np.sin(angles)]) / spacing_mm[:, None]
    along_mm = np.arange(_STEP_MM / 2, np.hypot(*(spacing_mm * denser.shape)[1:]), _STEP_MM)
    rays = points.T[:, :, None, None] + ways[:, None, :, None] * along_mm
    changes_mm = map_coordinates(denser, rays, order=1).sum(2).mean(0) * _STEP_MM
    yield Finding(f"{name}: mean change in path length", value=float(changes_mm.mean()), unit="mm")
    yield Finding(f"{name}: {LARGEST_PATH_CHANGE}", value=float(max(changes_mm, key=abs)), unit="mm")
