"""Gauss-Newton steps to the nearest best alignment. Patches count by their fit, so changed anatomy drops out."""

from dataclasses import dataclass

import cv2
import numpy as np

from sctnode.imaging.registration.patches import Patches
from sctnode.imaging.volume import Matrix

# Empirical values. tests/benchmarks/registration.py measures the accuracy that they give.
DAMPING = 1e-4  # As a share of the Hessian's trace.
STEADY_COSINE = 0.7  # Between two steps that keep their direction.
LARGEST_HASTE = 4.0  # The factor by which such steps are lengthened.


@dataclass(frozen=True)
class Schedule:
    slack: float  # A patch loses half its weight when this share of its variance is unexplained.
    steps: int
    tolerance_mm: float  # A shorter step is the last.


@dataclass(frozen=True, eq=False)
class Motions:
    """The six rigid motions of a set of patches, scaled so that a step of unit length moves them by 1 mm."""

    pivot_mm: Matrix
    turns_rad: Matrix  # The rotation vector of each of the first three motions.
    travel_mm: Matrix  # [patch, motion, xyz]
    stiffness: Matrix  # [patch, motion, motion]: how strongly each patch's pattern resists.

    @classmethod
    def of(cls, patches: Patches) -> "Motions":
        pivot_mm = patches.centres_mm.mean(0)
        arms_mm = patches.centres_mm - pivot_mm
        spread, axes = np.linalg.eigh(arms_mm.T @ arms_mm / len(patches))
        turns_rad = (axes / np.sqrt(spread.sum() - spread + patches.planning.voxel_mm**2)).T
        shifts = np.broadcast_to(np.eye(3), (len(patches), 3, 3))
        travel_mm = np.concatenate([np.cross(turns_rad, arms_mm[:, None]), shifts], 1)
        return cls(pivot_mm, turns_rad, travel_mm, travel_mm @ (patches.slope.mT @ patches.slope) @ travel_mm.mT)

    def matrix(self, step: Matrix) -> Matrix:
        matrix = np.eye(4)
        matrix[:3, :3] = cv2.Rodrigues(step[:3] @ self.turns_rad)[0]
        matrix[:3, 3] = self.pivot_mm + step[3:] - matrix[:3, :3] @ self.pivot_mm
        return matrix


def refined(patches: Patches, cbct_to_planning: Matrix, schedule: Schedule) -> Matrix:
    """The nearest alignment at which the patches fit best."""
    if not len(patches):
        return cbct_to_planning
    motions = Motions.of(patches)
    previous, haste = np.zeros(6), 1.0
    for _ in range(schedule.steps):
        planned, correlation, weight = patches.compared(cbct_to_planning)
        weight = weight * correlation**2 / (1 - correlation**2 + schedule.slack)
        hessian = np.einsum("p,pij", weight * correlation, motions.stiffness)
        pull = np.einsum("p,pmx,px", weight, motions.travel_mm, (planned[:, None] @ patches.slope)[:, 0])
        step = -np.linalg.solve(hessian + np.eye(6) * (DAMPING * np.trace(hessian) + 1e-12), pull)
        # Reweighted steps fall short in a shallow valley, so lengthen them while they keep their direction.
        steady = step @ previous > STEADY_COSINE * np.linalg.norm(step) * np.linalg.norm(previous)
        previous, haste = step, min(2 * haste, LARGEST_HASTE) if steady else 1.0
        length_mm = float(np.linalg.norm(step))
        haste = min(haste, patches.planning.voxel_mm / (length_mm + 1e-9))
        cbct_to_planning = cbct_to_planning @ motions.matrix(haste * step)
        if length_mm < schedule.tolerance_mm:
            break
    return cbct_to_planning


def loosest_motion(patches: Patches, cbct_to_planning: Matrix, length_mm: float) -> Matrix:
    """The motion that the anatomy resists least, such as a skull's turn about its centre."""
    motions = Motions.of(patches)
    _, correlation, weight = patches.compared(cbct_to_planning)
    directions = np.linalg.eigh(np.tensordot(weight * correlation**2, motions.stiffness, 1))[1]
    return motions.matrix(length_mm * directions[:, 0])
