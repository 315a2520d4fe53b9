"""Two scans made ready for trying and scoring many alignments."""

from dataclasses import dataclass

from sctnode.imaging.registration.patches import Choice, Patches, pick_patches
from sctnode.imaging.registration.pyramid import LevelPair, coarsened, level_pair
from sctnode.imaging.registration.refinement import refined
from sctnode.imaging.volume import Matrix, Volume

LEAST_OVERLAP = 0.35  # Share of the CBCT's detail. With less on the planning CT, the rest counts as a mismatch.


@dataclass(frozen=True, eq=False)
class AlignmentScorer:
    coarse: LevelPair
    rough: Patches
    close: Patches
    broad: Patches

    @classmethod
    def of(cls, cbct: Volume, planning: Volume) -> "AlignmentScorer":
        medium = level_pair(cbct, planning, 3.0)
        coarse = coarsened(medium, 8.0)
        broad = pick_patches(medium, Choice(count=1500, air_trust=0.2, least_seen=0.8, least_depth=1))
        rough = pick_patches(coarse, Choice(count=600, air_trust=0.5, least_seen=0.6, least_depth=0.5))
        return cls(coarse, rough.thinned(150), broad.thinned(300), broad)

    def approached(self, cbct_to_planning: Matrix) -> Matrix:
        """To within a few millimetres, from up to about 20."""
        return refined(self.rough, cbct_to_planning, slack=0.3, steps=8, tolerance_mm=0.3)

    def settled(self, cbct_to_planning: Matrix) -> Matrix:
        """To within a millimetre, from up to about 6."""
        return refined(self.close, cbct_to_planning, slack=0.1, steps=12, tolerance_mm=0.05)

    def similarity(self, cbct_to_planning: Matrix) -> float:
        """About the share of the detail that coincides. Strangers' bones look alike, but seldom closely so."""
        _, correlation, weight = self.broad.compared(cbct_to_planning)
        return float(weight @ correlation**12 / max(weight.sum(), LEAST_OVERLAP * self.broad.trust.sum(), 1e-6))
