"""Small cubes of the CBCT, each compared with the planning CT on its own grey scale."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sctnode.imaging.registration.pyramid import Level, LevelPair, transformed, values_at
from sctnode.imaging.volume import Floats, Matrix

# Empirical values. tests/benchmarks/registration.py measures the accuracy that they give.
SIDE = 5  # Of a patch, in voxels.
CANDIDATES = 12_000  # Patches that are considered.
FAINTEST = 0.002  # Contrast, as a share of tissue's density, under which a patch is blank.
AIRY = (0.3, 0.5)  # A patch touches air if its darkest voxel is under these, wholly or in part.


@dataclass(frozen=True)
class Choice:
    """Which patches to use at one scale."""

    count: int
    air_trust: float  # Skin, lung and gas move against the skeleton, so edges to air count for only this much.
    least_seen: float  # The share of each of its voxels that the scanner must have measured.
    least_depth: float  # In voxels, of a patch's centre within the planning CT.


@dataclass(frozen=True, eq=False)
class Patches:
    """Small cubes of the CBCT. `pattern` has unit length in each, and `slope` is its change per mm along x, y and z."""

    centres_mm: Matrix
    offsets_mm: Matrix
    pattern: Floats
    slope: Floats
    trust: Floats
    planning: Level
    least_depth: float

    def __len__(self) -> int:
        return len(self.trust)

    def thinned(self, count: int) -> "Patches":
        keep = slice(None, None, max(1, len(self) // count))
        return replace(
            self,
            centres_mm=self.centres_mm[keep],
            pattern=self.pattern[keep],
            slope=self.slope[keep],
            trust=self.trust[keep],
        )

    def compared(self, cbct_to_planning: Matrix) -> tuple[Floats, Floats, Floats]:
        """For each patch: the planning CT's pattern there, the correlation (0 to 1), and the weight it deserves."""
        to_index = np.linalg.inv(self.planning.grid.index_to_patient) @ cbct_to_planning
        centres = transformed(to_index, self.centres_mm)
        offsets = self.offsets_mm @ to_index[:3, :3].T
        indices = np.add(centres[:, None, None], offsets, dtype=np.float32)
        planned = _detrended(values_at(self.planning.density, indices)[:, 0])
        planned /= np.sqrt((planned**2).sum(1, keepdims=True) + SIDE**3 * (FAINTEST / 2) ** 2)
        depth = np.minimum(centres, np.array(self.planning.grid.shape[::-1]) - 1 - centres).min(1)
        weight = self.trust * np.clip(depth - self.least_depth, 0, 1).astype(np.float32)
        return planned, (planned * self.pattern).sum(1).clip(0, 1), weight

    def apart_mm(self, one: Matrix, other: Matrix) -> float:
        """How far apart two alignments put the patches, as a root mean square."""
        return float(np.sqrt((transformed(one - other, self.centres_mm) ** 2).sum(1).mean()))


def pick_patches(pair: LevelPair, choice: Choice) -> Patches:
    """The patches of most contrast, which are mostly on bone."""
    cbct = pair.cbct
    corners = _candidate_corners(cbct, choice.least_seen)
    blocks = sliding_window_view(np.pad(cbct.density, (1, SIDE), mode="edge"), (SIDE + 2,) * 3)
    inner = blocks[..., 1:-1, 1:-1, 1:-1][tuple(corners.T)].reshape(-1, SIDE**3)
    trust = np.interp(inner.min(1), AIRY, [choice.air_trust, 1]).astype(np.float32)
    contrast = _detrended(inner).std(1)
    best = np.argsort(-contrast * trust, kind="stable")[: choice.count]
    best = best[contrast[best] > FAINTEST]
    pattern, slope = _pattern_and_slope(blocks[tuple(corners[best].T)])
    axes = cbct.grid.index_to_patient[:3, :3]
    return Patches(
        centres_mm=transformed(cbct.grid.index_to_patient, corners[best, ::-1] + SIDE // 2),
        offsets_mm=_offsets()[::-1].T @ axes.T,
        pattern=pattern,
        slope=slope @ np.linalg.inv(axes).astype(np.float32),
        trust=trust[best],
        planning=pair.planning,
        least_depth=choice.least_depth,
    )


def _offsets() -> NDArray[np.int64]:
    return np.indices((SIDE,) * 3).reshape(3, -1) - SIDE // 2


def _candidate_corners(cbct: Level, least_seen: float) -> NDArray[np.int64]:
    """First voxels of a lattice of patches that lie wholly in the field of view."""
    usable = cbct.seen > least_seen
    if min(usable.shape) < SIDE:
        return np.empty((0, 3), np.int64)
    stride = max(1, round((usable.sum() / CANDIDATES) ** (1 / 3)))
    for axis in range(3):
        lattice = np.arange(0, usable.shape[axis] - SIDE + 1, stride)
        usable = np.logical_and.reduce([usable.take(lattice + step, axis) for step in range(SIDE)])
    return np.argwhere(usable) * stride


def _pattern_and_slope(blocks: Floats) -> tuple[Floats, Floats]:
    def shifted(axis: int, by: int) -> Floats:
        return np.roll(blocks, -by, axis)[:, 1:-1, 1:-1, 1:-1].reshape(-1, SIDE**3)

    pattern = _detrended(shifted(1, 0))
    length = np.linalg.norm(pattern, axis=1, keepdims=True)
    pattern /= length
    slope = np.stack([_detrended(shifted(axis, 1) - shifted(axis, -1)) / (2 * length) for axis in (3, 2, 1)], -1)
    # What a change of contrast could explain says nothing about position.
    return pattern, slope - pattern[..., None] * (pattern[:, None] @ slope)


def _detrended(values: Floats) -> Floats:
    """Each patch less its mean and its linear trend, which is all that shading amounts to over so short a way."""
    trends = np.vstack([np.ones(SIDE**3), _offsets()]).astype(np.float32)
    trends /= np.linalg.norm(trends, axis=1, keepdims=True)
    return values - values @ trends.T @ trends
