"""Refine an alignment by Gauss-Newton steps on small patches of the CBCT.

Each patch has its own brightness and contrast, so shading does not matter, and is weighted by how well it fits,
so anatomy that has changed drops out.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.transform import Rotation

from sctnode.imaging.registration.pyramid import Level, transformed, values_at
from sctnode.imaging.volume import Floats, Matrix

SIDE = 5
CANDIDATES = 20_000
FAINTEST = 0.005
AIR_BELOW = 0.4


@dataclass(frozen=True, eq=False)
class Patches:
    """`pattern` has zero mean and unit length in each patch; `slope` is its change per mm along x, y and z."""

    centres_mm: Matrix
    offsets_mm: Matrix
    pattern: Floats
    slope: Floats
    trust: Floats


def pick_patches(cbct: Level, count: int, air_trust: float, least_seen: float) -> Patches:
    """The patches of most contrast. Skin, lung and gas move against the skeleton, so they count for `air_trust`."""
    density = np.pad(cbct.density, 1, mode="edge")
    corners = _candidate_corners(cbct, least_seen)
    blocks = sliding_window_view(density, (SIDE + 2,) * 3)
    inner = blocks[..., 1:-1, 1:-1, 1:-1][tuple(corners.T)].reshape(-1, SIDE**3)
    trust = np.interp(inner.min(1), [AIR_BELOW - 0.1, AIR_BELOW + 0.1], [air_trust, 1]).astype(np.float32)
    contrast = inner.std(1)
    best = np.argsort(-contrast * trust, kind="stable")[:count]
    best = best[contrast[best] > FAINTEST]
    pattern, slope = _pattern_and_slope(blocks[tuple(corners[best].T)])
    axes = cbct.grid.index_to_patient[:3, :3]
    offsets = np.indices((SIDE,) * 3).reshape(3, -1)[::-1].T - SIDE // 2
    return Patches(
        centres_mm=transformed(cbct.grid.index_to_patient, corners[best, ::-1] + SIDE // 2),
        offsets_mm=offsets @ axes.T,
        pattern=pattern,
        slope=slope @ np.linalg.inv(axes).astype(np.float32),
        trust=trust[best],
    )


def _candidate_corners(cbct: Level, least_seen: float) -> np.ndarray:
    usable = cbct.seen > least_seen
    for axis in range(3):
        if usable.shape[axis] < SIDE:
            return np.empty((0, 3), int)
    stride = max(2, int(np.ceil((usable.sum() / CANDIDATES) ** (1 / 3))))
    for axis in range(3):
        usable = np.moveaxis(usable, axis, 0)
        usable = np.moveaxis(np.all([usable[k : len(usable) - SIDE + 1 + k : stride] for k in range(SIDE)], 0), 0, axis)
    return np.argwhere(usable) * stride


def _pattern_and_slope(blocks: Floats) -> tuple[Floats, Floats]:
    def shifted(axis: int, by: int) -> Floats:
        return np.roll(blocks, -by, axis)[:, 1:-1, 1:-1, 1:-1].reshape(-1, SIDE**3)

    pattern = shifted(1, 0) - shifted(1, 0).mean(1, keepdims=True)
    length = np.linalg.norm(pattern, axis=1, keepdims=True)
    pattern /= length
    slope = np.stack([(shifted(axis, 1) - shifted(axis, -1)) / (2 * length) for axis in (3, 2, 1)], -1)
    # What a change of brightness or contrast could explain says nothing about position.
    slope -= slope.mean(1, keepdims=True)
    slope -= pattern[..., None] * (pattern[:, None] @ slope)
    return pattern, slope


def planned_patterns(patches: Patches, planning: Level, cbct_to_planning: Matrix) -> tuple[Floats, Floats]:
    """The planning CT under each patch, scaled like `pattern`, and how far each patch is inside that scan (0 to 1)."""
    to_index = np.linalg.inv(planning.grid.index_to_patient) @ cbct_to_planning
    centres = transformed(to_index, patches.centres_mm)
    values = values_at(planning.density, centres[:, None] + patches.offsets_mm @ to_index[:3, :3].T)
    values -= values.mean(1, keepdims=True)
    values /= np.sqrt((values**2).sum(1, keepdims=True) + SIDE**3 * (FAINTEST / 5) ** 2)
    depth = np.minimum(centres, np.array(planning.grid.shape[::-1]) - 1 - centres).min(1)
    return values, np.clip(depth - SIDE // 2 - 0.3, 0, 1).astype(np.float32)


def refined(patches: Patches, planning: Level, cbct_to_planning: Matrix, slack: float, steps: int) -> Matrix:
    """The nearest best alignment. A patch loses half its weight when `slack` of its variance is unexplained."""
    if not len(patches.centres_mm):
        return cbct_to_planning
    pivot = patches.centres_mm.mean(0)
    arms = patches.centres_mm - pivot
    radius_mm = np.sqrt((arms**2).sum(1).mean()) + planning.voxel_mm
    motion = np.concatenate([np.cross(np.eye(3), arms[:, None] / radius_mm), np.tile(np.eye(3), (len(arms), 1, 1))], 1)
    stiffness = motion @ (patches.slope.mT @ patches.slope) @ motion.mT
    for _ in range(steps):
        planned, inside = planned_patterns(patches, planning, cbct_to_planning)
        correlation = (planned * patches.pattern).sum(1).clip(0, 1)
        weight = patches.trust * inside * correlation**2 / (1 - correlation**2 + slack)
        hessian = np.tensordot(weight * correlation, stiffness, 1)
        pull = weight @ (motion @ (planned[:, None] @ patches.slope).mT)[..., 0]
        step = -np.linalg.solve(hessian + np.eye(6) * (1e-4 * np.trace(hessian) + 1e-12), pull)
        cbct_to_planning = cbct_to_planning @ rigid_motion(step[:3] / radius_mm, step[3:], pivot)
        if np.linalg.norm(step) < 0.003 * planning.voxel_mm:
            break
    return cbct_to_planning


def rigid_motion(turn_rad: Matrix, shift_mm: Matrix, pivot_mm: Matrix) -> Matrix:
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(turn_rad).as_matrix()
    matrix[:3, 3] = pivot_mm + shift_mm - matrix[:3, :3] @ pivot_mm
    return matrix
