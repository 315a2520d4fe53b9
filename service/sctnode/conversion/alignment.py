"""Where the CBCT lies on the planning CT: by a REG, else by a shared frame, else by our own registration."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np

from sctnode.dicom.completeness import is_about
from sctnode.dicom.exports import Export
from sctnode.dicom.headers import Kind
from sctnode.dicom.reg import RegTransform, read_transform
from sctnode.errors import Refused
from sctnode.imaging.findings import Finding
from sctnode.imaging.registration import MATCH_LIMIT, OFFSET_LIMIT_MM, judge_alignment, register_rigid
from sctnode.imaging.volume import Matrix, Volume
from sctnode.reasons import ReasonCode

SAME_MATCH_MM = 0.1

AlignmentSource = Literal["reg", "shared frame", "own registration"]


@dataclass(frozen=True, eq=False)
class Alignment:
    source: AlignmentSource
    cbct_to_planning: Matrix
    findings: tuple[Finding, ...]


def align(export: Export, cbct: Volume, planning: Volume) -> Alignment:
    headers = export.cbct.headers, export.planning.headers
    regs = [companion for companion in export.companions if is_about(companion.header, *headers)]
    regs.sort(key=lambda reg: (reg.header.acquired or datetime.min, reg.header.sop_instance_uid), reverse=True)
    rigid = [reg for reg in regs if reg.header.kind is Kind.REG]
    if matches := [match for reg in rigid if (match := read_transform(reg.dataset, *headers))]:
        return _by_reg(matches, cbct, planning)
    if len(rigid) < len(regs):
        raise Refused(
            "The REG is deformable, not rigid. Export the rigid match of the treatment.", ReasonCode.REG_UNUSABLE
        )
    unused = (
        "A REG places this CBCT, but not on this planning CT, so it was not used. "
        "Check that this is the planning CT of today's plan."
    )
    problem = unused if regs else None
    if export.cbct.first.frame_uid == export.planning.first.frame_uid:
        return given("shared frame", np.eye(4), cbct, planning, problem)
    return registered(cbct, planning, problem)


def given(
    source: AlignmentSource, cbct_to_planning: Matrix, cbct: Volume, planning: Volume, problem: str | None = None
) -> Alignment:
    """An alignment from elsewhere, tested against the images. `problem` is what the files left in doubt."""
    match = judge_alignment(cbct, planning, cbct_to_planning)
    # Where the anatomy does not match, its offset means nothing.
    offset = Finding("offset of the bones", match.misplacement, match.offset_mm, OFFSET_LIMIT_MM, "mm")
    findings = Finding("alignment", problem), _similarity(match.similarity, match.mismatch)
    return Alignment(source, cbct_to_planning, findings if match.mismatch else (*findings, offset))


def registered(cbct: Volume, planning: Volume, problem: str | None = None) -> Alignment:
    fit = register_rigid(cbct, planning)
    doubts = Finding("alignment", " ".join(filter(None, (problem, fit.doubt))) or None)
    return Alignment("own registration", fit.cbct_to_planning, (doubts, _similarity(fit.score, fit.mismatch)))


def _similarity(score: float, problem: str | None) -> Finding:
    return Finding("match of the anatomy", problem, score, MATCH_LIMIT, at_least=True)


def _by_reg(newest_first: list[RegTransform], cbct: Volume, planning: Volume) -> Alignment:
    matches = [match for match in newest_first if not match.for_other_images] or newest_first
    chosen = matches[0]
    apart_mm = max(_distance_mm(chosen.cbct_to_planning, other.cbct_to_planning, cbct) for other in matches)
    problem = None
    if chosen.for_other_images:
        problem = "The REG was made for other images in the CBCT's frame. Check that it is the match of this scan."
    elif apart_mm > SAME_MATCH_MM:
        problem = (
            f"{len(matches)} REGs place this CBCT up to {apart_mm:.1f} mm apart, and the newest was used. "
            "Check that it is the match that was treated with."
        )
    return given("reg", chosen.cbct_to_planning, cbct, planning, problem)


def _distance_mm(a: Matrix, b: Matrix, cbct: Volume) -> float:
    """How far apart two matrices put the corners of the CBCT."""
    corners = np.array([[*(np.array(corner) * cbct.grid.shape[::-1]), 1] for corner in np.ndindex(2, 2, 2)]).T
    return float(np.linalg.norm((a - b) @ cbct.grid.index_to_patient @ corners, axis=0).max())
