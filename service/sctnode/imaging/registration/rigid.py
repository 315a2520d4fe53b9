"""Search, refine, and judge the result."""

from dataclasses import dataclass

import cv2
import numpy as np

from sctnode.imaging.registration.match import MATCH_LIMIT
from sctnode.imaging.registration.patches import Choice, pick_patches
from sctnode.imaging.registration.pyramid import level_pair, within_reach
from sctnode.imaging.registration.refinement import Schedule, loosest_motion, refined
from sctnode.imaging.registration.scoring import AlignmentScorer
from sctnode.imaging.registration.search import starting_points
from sctnode.imaging.volume import Matrix, Volume

# Empirical values. tests/benchmarks/registration.py measures the accuracy that they give.
CONVINCING = 0.4  # A similarity that ends the search.
UNTURNED_STARTS = 3
TRIAL_TURN_DEG = 10  # About each axis and either way, if no unturned start is convincing.
LARGEST_TURN_DEG = 20  # A fit that needs more is held.
DISTINCT_MM, RIVAL_SHARE = 4.0, 0.9  # So is one with a rival this far away that has this share of its similarity.
FINE_MM = 2.0
# No patch may be touched by the rim of either scan, since that would pull on the result.
FINE_PATCHES = Choice(count=2000, air_trust=0.05, least_seen=0.98, least_depth=2.3)
POLISH = Schedule(slack=0.02, steps=15, tolerance_mm=0.005)
SEND_REG = "or send the registration (REG) made at the linac."


@dataclass(frozen=True, eq=False)
class RigidFit:
    """The best alignment found. It can be trusted if it has no `problem`."""

    cbct_to_planning: Matrix
    score: float
    mismatch: str | None  # the score is too low
    doubt: str | None = None  # it is not, but the alignment may be wrong all the same

    @property
    def problem(self) -> str | None:
        return self.mismatch or self.doubt


@dataclass(frozen=True, eq=False)
class _Candidate:
    cbct_to_planning: Matrix
    similarity: float


def register_rigid(cbct: Volume, planning: Volume) -> RigidFit:
    """Align the CBCT's bones to the planning CT's, from any offset and from rotations of up to about 10 degrees."""
    scorer = AlignmentScorer.of(cbct, planning)
    candidates = _candidates(scorer)
    if not candidates:
        return RigidFit(np.eye(4), 0.0, f"One of the scans shows no detail to align. Check both, {SEND_REG}")
    best = _best(candidates)
    matrix = _polished(cbct, planning, best.cbct_to_planning)
    score = scorer.similarity(matrix)
    if mismatch := _mismatch(score):
        return RigidFit(matrix, score, mismatch)
    return RigidFit(matrix, score, None, _ambiguity(scorer, best, candidates) or _twist(matrix))


def _candidates(scorer: AlignmentScorer) -> list[_Candidate]:
    if not len(scorer.broad):
        return []
    found = _searched(scorer, np.zeros(3), UNTURNED_STARTS)
    for turn_deg in TRIAL_TURN_DEG * np.vstack([np.eye(3), -np.eye(3)]):
        if not found or _best(found).similarity < CONVINCING:
            found += _searched(scorer, turn_deg, 1)
    if not found:
        return []
    # A round skull or a straight spine can stall the steps early, or fit as well elsewhere. A push shows both.
    best = _best(found).cbct_to_planning
    pushes = (loosest_motion(scorer.close, best, side * 2 * DISTINCT_MM) for side in (-1, 1))
    return found + [_settled(scorer, best @ push) for push in pushes]


def _searched(scorer: AlignmentScorer, turn_deg: Matrix, count: int) -> list[_Candidate]:
    turn = np.eye(4)
    turn[:3, :3] = cv2.Rodrigues(np.radians(turn_deg))[0]
    starts = starting_points(scorer.coarse, turn, count)
    # The likeliest start is also tried as it is, since coarse patches mislead where the overlap is short.
    return [_settled(scorer, start) for start in [*starts[:1], *map(scorer.approached, starts)]]


def _settled(scorer: AlignmentScorer, start: Matrix) -> _Candidate:
    matrix = scorer.settled(start)
    return _Candidate(matrix, scorer.similarity(matrix))


def _polished(cbct: Volume, planning: Volume, cbct_to_planning: Matrix) -> Matrix:
    fine = level_pair(cbct, within_reach(planning, cbct.grid, cbct_to_planning) or planning, FINE_MM)
    return refined(pick_patches(fine, FINE_PATCHES), cbct_to_planning, POLISH)


def _best(candidates: list[_Candidate]) -> _Candidate:
    return max(candidates, key=lambda candidate: candidate.similarity)


def _mismatch(score: float) -> str | None:
    if score >= MATCH_LIMIT:
        return None
    return (
        f"The CBCT does not match the planning CT in any position (score {score:.2f}, limit {MATCH_LIMIT}). "
        f"Check that both show the same patient and body part, {SEND_REG}"
    )


def _ambiguity(scorer: AlignmentScorer, best: _Candidate, candidates: list[_Candidate]) -> str | None:
    rivals = [rival for rival in candidates if rival.similarity > RIVAL_SHARE * best.similarity]
    apart_mm = max(scorer.broad.apart_mm(rival.cbct_to_planning, best.cbct_to_planning) for rival in rivals)
    if apart_mm < DISTINCT_MM:
        return None
    return (
        f"The CBCT fits the planning CT about equally well in positions {apart_mm:.0f} mm apart. "
        f"Check the alignment, {SEND_REG}"
    )


def _twist(cbct_to_planning: Matrix) -> str | None:
    turn_deg = np.degrees(np.linalg.norm(cv2.Rodrigues(cbct_to_planning[:3, :3])[0]))
    if turn_deg <= LARGEST_TURN_DEG:
        return None
    return (
        f"The CBCT fits the planning CT only when turned by {turn_deg:.0f} degrees. "
        f"Check the patient's position and the alignment, {SEND_REG}"
    )
