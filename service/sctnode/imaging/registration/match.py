"""Whether an alignment that came from a REG or a shared frame can be trusted."""

from dataclasses import dataclass

from sctnode.imaging.registration.pyramid import within_reach
from sctnode.imaging.registration.scoring import AlignmentScorer
from sctnode.imaging.volume import Matrix, Volume

# Set by tests/benchmarks/checks.py, between its good cases and its strangers or wrong REGs.
MATCH_LIMIT = 0.23  # a similarity, from 0 to 1
OFFSET_LIMIT_MM = 7.0
FARTHER_FIT_ADVANTAGE = 1.02  # the ratio of similarities by which a farther fit must beat the nearest


@dataclass(frozen=True)
class Match:
    """How well a given alignment fits.

    `similarity` is that of the best bony match nearby, and `offset_mm` the residual offset to it.
    """

    similarity: float
    offset_mm: float

    @property
    def mismatch(self) -> str | None:
        if self.similarity >= MATCH_LIMIT:
            return None
        return (
            f"The CBCT does not match the planning CT at or near the given position (score {self.similarity:.2f}, "
            f"limit {MATCH_LIMIT}). Check that both show the same patient and body part, and check the match."
        )

    @property
    def misplacement(self) -> str | None:
        if self.mismatch or self.offset_mm <= OFFSET_LIMIT_MM:
            return None
        return (
            f"The anatomy is the planning CT's, but the alignment leaves a residual bony offset of "
            f"{self.offset_mm:.0f} mm (limit {OFFSET_LIMIT_MM:.0f} mm). "
            "Check that this is the match that was treated with: one on soft tissue or markers can differ so much."
        )

    @property
    def problem(self) -> str | None:
        return self.mismatch or self.misplacement


def judge_alignment(cbct: Volume, planning: Volume, cbct_to_planning: Matrix) -> Match:
    """Let the alignment settle and see how far it goes, since a body slid along its length still correlates well."""
    near_cbct = within_reach(planning, cbct.grid, cbct_to_planning)
    if near_cbct is None:
        return Match(0.0, 0.0)
    scorer = AlignmentScorer.of(cbct, near_cbct)
    if not len(scorer.broad):
        return Match(0.0, 0.0)
    fits = [scorer.settled(start) for start in (cbct_to_planning, scorer.approached(cbct_to_planning))]
    near, far = (Match(scorer.similarity(fit), scorer.broad.apart_mm(fit, cbct_to_planning)) for fit in fits)
    return far if far.similarity > FARTHER_FIT_ADVANTAGE * near.similarity else near
