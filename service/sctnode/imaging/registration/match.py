"""How well an alignment fits, whatever the CBCT's grey scale."""

from sctnode.imaging.registration.patches import Patches, pick_patches, planned_patterns
from sctnode.imaging.registration.pyramid import Level, level_pair
from sctnode.imaging.volume import Matrix, Volume

MATCH_LIMIT = 0.5


def match_score(cbct: Volume, planning: Volume, cbct_to_planning: Matrix) -> float:
    """Near 1 for the same anatomy in the same place; under `MATCH_LIMIT` the alignment cannot be trusted."""
    pair = level_pair(cbct, planning, 4.0)
    return agreement(pick_patches(pair.cbct, 600, 0.3, 0.8), pair.planning, cbct_to_planning)


def agreement(patches: Patches, planning: Level, cbct_to_planning: Matrix) -> float:
    planned, inside = planned_patterns(patches, planning, cbct_to_planning)
    correlation = (planned * patches.pattern).sum(1).clip(0, 1)
    weight = patches.trust * inside
    return float(weight @ correlation**4 / max(weight.sum(), 0.25 * patches.trust.sum(), 1e-6))
