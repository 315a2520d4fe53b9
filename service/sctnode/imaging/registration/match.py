"""Whether an alignment that came from a REG or a shared frame can be trusted."""

from dataclasses import dataclass

from sctnode.imaging.registration.comparison import Comparison
from sctnode.imaging.registration.pyramid import within_reach
from sctnode.imaging.volume import Matrix, Volume

MATCH_LIMIT = 0.23
OFFSET_LIMIT_MM = 7.0


@dataclass(frozen=True)
class Match:
    """`likeness` is that of the best match on bone nearby, which lies `offset_mm` from the alignment in question."""

    likeness: float
    offset_mm: float

    @property
    def mismatch(self) -> str | None:
        if self.likeness >= MATCH_LIMIT:
            return None
        return (
            f"The CBCT does not match the planning CT at or near the given position (score {self.likeness:.2f}, "
            f"limit {MATCH_LIMIT}). Check that both show the same patient and body part, and check the match."
        )

    @property
    def misplacement(self) -> str | None:
        if self.mismatch or self.offset_mm <= OFFSET_LIMIT_MM:
            return None
        return (
            f"The anatomy is the planning CT's, but its bones lie {self.offset_mm:.0f} mm from where the alignment "
            f"puts them (limit {OFFSET_LIMIT_MM:.0f} mm). Check that this is the match that was treated with: "
            "one on soft tissue or markers can differ so much."
        )

    @property
    def problem(self) -> str | None:
        return self.mismatch or self.misplacement


def judge_alignment(cbct: Volume, planning: Volume, cbct_to_planning: Matrix) -> Match:
    """Let the alignment settle and see how far it goes, since a body slid along its length still correlates well."""
    near_cbct = within_reach(planning, cbct.grid, cbct_to_planning)
    if near_cbct is None:
        return Match(0.0, 0.0)
    comparison = Comparison.of(cbct, near_cbct)
    if not len(comparison.broad):
        return Match(0.0, 0.0)
    fits = [comparison.settled(start) for start in (cbct_to_planning, comparison.approached(cbct_to_planning))]
    near, far = (Match(comparison.likeness(fit), comparison.broad.apart_mm(fit, cbct_to_planning)) for fit in fits)
    return far if far.likeness > 1.02 * near.likeness else near
