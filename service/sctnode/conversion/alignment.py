"""Where the CBCT lies on the planning CT: as a person chose, else by a REG, a shared frame or our own registration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from sctmodels.arrays.threads import when_needed
from sctnode.dicom.exports import Export
from sctnode.dicom.reg import read_transform
from sctnode.dicom.resolver.regs import RegKind, kind_of
from sctnode.imaging.findings import ANATOMY_MATCH, Finding
from sctnode.imaging.registration import MATCH_LIMIT, OFFSET_LIMIT_MM, judge_alignment, register_rigid
from sctnode.imaging.volume import Matrix, Volume

# "reg" is the online match. Only it and typed shifts give the position that was treated.
AlignmentSource = Literal["reg", "offline REG", "other REG", "typed shifts", "shared frame", "own registration"]
REG_SOURCES: dict[RegKind, AlignmentSource] = {
    RegKind.ONLINE: "reg",
    RegKind.OFFLINE: "offline REG",
    RegKind.OTHER: "other REG",
}


@dataclass(frozen=True, eq=False)
class Alignment:
    source: AlignmentSource
    cbct_to_planning: Matrix
    checks: Callable[[], tuple[Finding, ...]]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.checks()


def align(export: Export, cbct: Volume, planning: Volume) -> Alignment:
    choice, problem = export.pairing.chosen_alignment, export.pairing.reg.doubt or None
    if reg := export.companion(export.pairing.reg.uid):
        matrix = read_transform(reg.header, export.cbct.scan, export.planning.scan)
        assert matrix is not None  # or the resolver would not have taken the REG
        return given(REG_SOURCES[kind_of(reg.header)], matrix, cbct, planning, problem)
    if choice and choice.cbct_to_planning:
        return given("typed shifts", np.reshape(choice.cbct_to_planning, (4, 4)), cbct, planning)
    if not choice and export.cbct.first.frame_uid == export.planning.first.frame_uid:
        return given("shared frame", np.eye(4), cbct, planning, problem)
    return registered(cbct, planning, problem)


def given(
    source: AlignmentSource, cbct_to_planning: Matrix, cbct: Volume, planning: Volume, problem: str | None = None
) -> Alignment:
    """An alignment from elsewhere, tested against the images. `problem` is what the files left in doubt."""
    return Alignment(source, cbct_to_planning, when_needed(partial(_judged, cbct, planning, cbct_to_planning, problem)))


def _judged(cbct: Volume, planning: Volume, cbct_to_planning: Matrix, problem: str | None) -> tuple[Finding, ...]:
    match = judge_alignment(cbct, planning, cbct_to_planning)
    # Where the anatomy does not match, its offset means nothing.
    offset = Finding("offset of the bones", match.misplacement, match.offset_mm, OFFSET_LIMIT_MM, "mm")
    findings = Finding("alignment", problem), _similarity(match.similarity, match.mismatch)
    return findings if match.mismatch else (*findings, offset)


def registered(cbct: Volume, planning: Volume, problem: str | None = None) -> Alignment:
    fit = register_rigid(cbct, planning)
    doubts = Finding("alignment", " ".join(filter(None, (problem, fit.doubt))) or None)
    return Alignment("own registration", fit.cbct_to_planning, lambda: (doubts, _similarity(fit.score, fit.mismatch)))


def _similarity(score: float, problem: str | None) -> Finding:
    return Finding(ANATOMY_MATCH, problem, score, MATCH_LIMIT, at_least=True)
