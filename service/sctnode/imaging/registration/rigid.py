"""Search, refine, and judge the result."""

from dataclasses import dataclass

import numpy as np

from sctnode.imaging.registration.match import MATCH_LIMIT, agreement
from sctnode.imaging.registration.patches import pick_patches, refined
from sctnode.imaging.registration.pyramid import halved, level_pair
from sctnode.imaging.registration.search import starting_points
from sctnode.imaging.volume import Matrix, Volume


@dataclass(frozen=True, eq=False)
class RigidFit:
    """The best alignment found. `problem` is None if it can be trusted, and otherwise the reason to hold the job."""

    cbct_to_planning: Matrix
    score: float
    problem: str | None


def register_rigid(cbct: Volume, planning: Volume) -> RigidFit:
    """Align the CBCT to the planning CT, from any offset and from rotations of up to about 10 degrees."""
    fine = level_pair(cbct, planning, 2.0)
    medium = halved(fine)
    coarse = halved(medium)
    rough, closer = pick_patches(coarse.cbct, 150, 1.0, 0.5), pick_patches(medium.cbct, 600, 0.3, 0.8)
    starts = starting_points(coarse, np.eye(4), 4) or [np.eye(4)]
    fits = [refined(rough, coarse.planning, start, 0.3, 12) for start in starts]
    matrix = max(fits, key=lambda fit: agreement(closer, medium.planning, fit))
    matrix = refined(closer, medium.planning, matrix, 0.1, 12)
    matrix = refined(pick_patches(fine.cbct, 1200, 0.05, 0.98), fine.planning, matrix, 0.02, 15)
    score = agreement(closer, medium.planning, matrix)
    problem = None
    if score < MATCH_LIMIT:
        problem = (
            f"The CBCT does not match the planning CT in any position (score {score:.2f}, limit {MATCH_LIMIT}). "
            "Check that both show the same patient and body part, or send the registration (REG) made at the linac."
        )
    return RigidFit(matrix, score, problem)
