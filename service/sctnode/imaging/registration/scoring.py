"""Two scans made ready for trying and scoring many alignments."""

from dataclasses import dataclass

from sctnode.imaging.registration.patches import Choice, Patches, pick_patches
from sctnode.imaging.registration.pyramid import LevelPair, coarsened, level_pair
from sctnode.imaging.registration.refinement import Schedule, refined
from sctnode.imaging.volume import Matrix, Volume

# Empirical values. tests/benchmarks/registration.py measures the accuracy that they give.
COARSE_MM, MEDIUM_MM = 8.0, 3.0  # The voxels of the two scales.
COARSE_PATCHES = Choice(count=600, air_trust=0.5, least_seen=0.6, least_depth=0.5)
MEDIUM_PATCHES = Choice(count=1500, air_trust=0.2, least_seen=0.8, least_depth=1)
APPROACH_PATCHES, APPROACH = 150, Schedule(slack=0.3, steps=8, tolerance_mm=0.3)  # So many of the coarse ones.
SETTLE_PATCHES, SETTLE = 300, Schedule(slack=0.1, steps=12, tolerance_mm=0.05)  # So many of the medium ones.
CORRELATION_POWER = 12  # So that only a close fit counts towards the similarity.
LEAST_OVERLAP = 0.35  # Share of the CBCT's detail. With less on the planning CT, the rest counts as a mismatch.


@dataclass(frozen=True, eq=False)
class AlignmentScorer:
    coarse: LevelPair
    rough: Patches
    close: Patches
    broad: Patches

    @classmethod
    def of(cls, cbct: Volume, planning: Volume) -> "AlignmentScorer":
        medium = level_pair(cbct, planning, MEDIUM_MM)
        coarse = coarsened(medium, COARSE_MM)
        broad = pick_patches(medium, MEDIUM_PATCHES)
        rough = pick_patches(coarse, COARSE_PATCHES)
        return cls(coarse, rough.thinned(APPROACH_PATCHES), broad.thinned(SETTLE_PATCHES), broad)

    def approached(self, cbct_to_planning: Matrix) -> Matrix:
        """Refine an alignment to within a few millimetres, from up to about 20."""
        return refined(self.rough, cbct_to_planning, APPROACH)

    def settled(self, cbct_to_planning: Matrix) -> Matrix:
        """Refine an alignment to within a millimetre, from up to about 6."""
        return refined(self.close, cbct_to_planning, SETTLE)

    def similarity(self, cbct_to_planning: Matrix) -> float:
        """About the share of the detail that coincides. Strangers' bones look alike, but seldom closely so."""
        _, correlation, weight = self.broad.compared(cbct_to_planning)
        total = max(weight.sum(), LEAST_OVERLAP * self.broad.trust.sum(), 1e-6)
        return float(weight @ correlation**CORRELATION_POWER / total)
