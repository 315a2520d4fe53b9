"""Rigid registration of a CBCT to its planning CT, and a test for an alignment that came from elsewhere."""

from sctnode.imaging.registration.match import MATCH_LIMIT, OFFSET_LIMIT_MM, Match, judge_alignment
from sctnode.imaging.registration.rigid import RigidFit, register_rigid

__all__ = ["MATCH_LIMIT", "OFFSET_LIMIT_MM", "Match", "RigidFit", "judge_alignment", "register_rigid"]
