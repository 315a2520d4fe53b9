"""Which REGs place a CBCT, what kind each is, and which one is used."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import combinations

import numpy as np

from sctnode.dicom.headers import REG_KINDS, Header, Kind, Scan, has_cbct_model_name
from sctnode.dicom.reg import read_transform
from sctnode.dicom.resolver.objects import CtReference, PatientObjects, is_before
from sctnode.dicom.resolver.pairing import Answer
from sctnode.errors import Refused
from sctnode.imaging.volume import Matrix

SAME_MATCH_MM = 0.1
CBCT_RADIUS_MM = 250  # two matches are compared at the corners of a cube that reaches this far from the origin
CHOOSE = "Convert with the alignment that was treated with."


class RegKind(StrEnum):
    ONLINE = "online match"
    OFFLINE = "offline review"
    OTHER = "REG of a planning system or other software"


def kind_of(reg: Header) -> RegKind:
    """Varian labels the match at the linac ONLINEMATCH_1. Only that one gives the treated position."""
    if "OFFLINE" in f"{reg.label} {reg.model_name}".upper():
        return RegKind.OFFLINE
    if reg.label.upper().startswith("ONLINE") or (not reg.label and has_cbct_model_name(reg)):
        return RegKind.ONLINE
    return RegKind.OTHER


def target_of(reg: Header, cbct: Scan) -> CtReference:
    """The CT that a REG places the CBCT on."""
    frame_uids = (reg.referenced_frame_uids - {cbct.frame_uid}) or reg.referenced_frame_uids
    return CtReference.of((each for each in reg.listings if not cbct.is_among([each])), frame_uids)


def regs_of(objects: PatientObjects) -> list[Header]:
    """Every REG that is, or may be, a match of this CBCT to a planning CT."""
    return [
        reg for reg in objects.of_kind(*REG_KINDS) if objects.cbct in _owners(objects, reg) and _counts(objects, reg)
    ]


def best_regs(objects: PatientObjects, regs: Sequence[Header]) -> list[Header]:
    """Online matches come before any other REG, and of each those that can be no other CBCT's come first."""
    ranks = [(kind_of(reg) is RegKind.ONLINE, _is_certain(objects, reg)) for reg in regs]
    return [reg for reg, rank in zip(regs, ranks, strict=True) if rank == max(ranks)]


def rigid_regs(objects: PatientObjects, ct: Scan, regs: Sequence[Header]) -> dict[Header, Matrix]:
    """Those of the REGs that place the CBCT rigidly on this CT, each with its matrix."""
    matrices = {}
    for reg in regs:
        try:
            if target_of(reg, objects.cbct).fits(ct) and (matrix := read_transform(reg, objects.cbct, ct)) is not None:
                matrices[reg] = matrix
        except Refused:
            continue  # the conversion says why, unless a rigid one comes
    return matrices


def contending_regs(objects: PatientObjects, ct: Scan) -> list[Header]:
    """Those that the alignment is picked from. A further one can change the result."""
    regs = regs_of(objects)
    return [reg for reg in best_regs(objects, list(rigid_regs(objects, ct, regs)) or regs) if _is_certain(objects, reg)]


def find_reg(objects: PatientObjects, ct: Scan | None) -> Answer:
    """A REG in doubt is not used. Without a planning CT, the answer only says whether one is still to come."""
    regs = regs_of(objects)
    awaited = not any(kind_of(reg) is RegKind.ONLINE and _is_certain(objects, reg) for reg in regs)
    if ct is None:
        return Answer(may_come=awaited)
    matrices = rigid_regs(objects, ct, regs)
    best = best_regs(objects, list(matrices) or regs)
    if not best:
        stray = "A REG was made for other images in the CBCT's frame of reference, so it was not used."
        return Answer(doubt=f"{stray} {CHOOSE}" if _has_stray_reg(objects) else "", may_come=True)
    if not _is_certain(objects, best[0]):
        either = "A REG could be the match of this CBCT or of another in its frame of reference, so it was not used."
        return Answer(doubt=f"{either} {CHOOSE}", may_come=awaited)
    if matrices:
        return _newest(best, matrices, awaited)
    if unusable := [reg for reg in best if _is_unusable(reg, objects.cbct, ct)]:
        return Answer(unusable[0].sop_instance_uid, "No rigid REG has come.", may_come=awaited)
    elsewhere = "A REG places this CBCT, but not on this planning CT, so it was not used."
    return Answer(doubt=f"{elsewhere} Check that this is the planning CT of today's plan.", may_come=awaited)


def _owners(objects: PatientObjects, reg: Header) -> list[Scan]:
    """The CBCTs in this one's frame whose match it can be: those that it lists, or else all scanned before it."""
    cbct = objects.cbct
    scans = [cbct, *(other for other in objects.other_cbcts if other.frame_uid == cbct.frame_uid)]
    if listed := [scan for scan in scans if scan.is_among(reg.listings)]:
        return listed
    if not _names_only_the_frame(objects, reg):
        return []
    return [scan for scan in scans if not is_before(reg.latest_time, scan.header.acquired)]


def _names_only_the_frame(objects: PatientObjects, reg: Header) -> bool:
    frame_uid = objects.cbct.frame_uid
    if _shares_a_frame(objects):
        # The planning CT's fusions name that frame too.
        return reg.referenced_frame_uids == {frame_uid} and not reg.listings
    for_other_images = any(item.frame_uid == frame_uid and not item.images.is_empty for item in reg.reg_items)
    return frame_uid in reg.referenced_frame_uids and not for_other_images and len(reg.listings) < 2


def _shares_a_frame(objects: PatientObjects) -> bool:
    return any(ct.frame_uid == objects.cbct.frame_uid for ct in objects.cts)


def _is_certain(objects: PatientObjects, reg: Header) -> bool:
    return objects.cbct.is_among(reg.listings) or _owners(objects, reg) == [objects.cbct]


def _counts(objects: PatientObjects, reg: Header) -> bool:
    """Not if it links two CBCTs. Nor do our own REGs, and a planning system's that were made to study the result."""
    target = target_of(reg, objects.cbct)
    cts = [ct for ct in objects.cts if target.fits(ct)]
    names_another = target.listings or target.frame_uids != {objects.cbct.frame_uid}
    if not cts and names_another and any(map(target.fits, objects.other_cbcts)):
        return False
    if kind_of(reg) is RegKind.ONLINE:
        return True
    too_late = cts and all(objects.is_later(ct.header) or ct.header.source_cbct_uid == objects.cbct.uid for ct in cts)
    return not (too_late or reg.own_output or reg.kind is Kind.DEFORMABLE_REG)


def _has_stray_reg(objects: PatientObjects) -> bool:
    """Whether a REG names the CBCT's own frame but is of no CBCT that has come, as after an export with new UIDs."""
    in_frame = [reg for reg in objects.of_kind(Kind.REG) if objects.cbct.frame_uid in reg.referenced_frame_uids]
    return not _shares_a_frame(objects) and any(not _owners(objects, reg) and not reg.own_output for reg in in_frame)


def _is_unusable(reg: Header, cbct: Scan, ct: Scan) -> bool:
    try:
        read_transform(reg, cbct, ct)
    except Refused:
        return True
    return False


def _newest(regs: Sequence[Header], matrices: dict[Header, Matrix], awaited: bool) -> Answer:
    apart_mm = max((_distance_mm(matrices[a], matrices[b]) for a, b in combinations(regs, 2)), default=0)
    latest = [reg for reg in regs if not any(_is_newer(other, reg) for other in regs)] or regs
    evidence = f"It is the {'newest' if regs[1:] else 'only'} {kind_of(latest[0])} of this CBCT."
    if apart_mm <= SAME_MATCH_MM:
        return Answer(latest[0].sop_instance_uid, evidence, may_come=awaited)
    disagree = f"{len(regs)} REGs place this CBCT about {apart_mm:.1f} mm apart"
    if any(_distance_mm(matrices[latest[0]], matrices[other]) > SAME_MATCH_MM for other in latest):
        doubt = f"{disagree}, and their times do not say which is the newest, so none was used. {CHOOSE}"
        return Answer(doubt=doubt, may_come=awaited)
    doubt = f"{disagree}, and the newest was used. Check that it is the match that was treated with."
    return Answer(latest[0].sop_instance_uid, evidence, doubt, may_come=awaited)


def _is_newer(reg: Header, other: Header) -> bool:
    """By one of the times that both state, and older by none."""
    pairs = list(zip(reg.times, other.times, strict=False))
    return any(is_before(theirs, its) for its, theirs in pairs) and not any(is_before(*pair) for pair in pairs)


def _distance_mm(a: Matrix, b: Matrix) -> float:
    corners = np.array([[*(CBCT_RADIUS_MM * (2 * np.array(corner) - 1)), 1] for corner in np.ndindex(2, 2, 2)]).T
    return float(np.linalg.norm((a - b) @ corners, axis=0).max())
