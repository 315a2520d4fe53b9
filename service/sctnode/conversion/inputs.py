"""Checks on the files themselves: whose they are, whether they are whole, and whether they belong together."""

from collections.abc import Callable
from pathlib import Path

from sctnode.dicom.completeness import completeness, listed_uids
from sctnode.dicom.exports import Export
from sctnode.dicom.headers import COMPANION_NAMES
from sctnode.dicom.identity import Identity, conflicts_among, require_one_patient
from sctnode.dicom.structures import StructureSet, read_structures
from sctnode.errors import IncompleteSeries, Refused
from sctnode.imaging.findings import Finding
from sctnode.reasons import ReasonCode


def identities_in(export: Export) -> tuple[list[tuple[str, Identity]], list[tuple[str, Identity]]]:
    """Those of the images, and those of the objects that belong to them. Each comes with its object's name."""
    scans = [series for series in (export.cbct, export.planning, export.grey_scale) if series]
    images = [(series.what, header.identity) for series in scans for header in series.headers]
    companions = [
        (COMPANION_NAMES[each.header.kind], each.header.identity)
        for each in export.companions
        if each.header.sop_instance_uid in export.pairing.companion_uids
        or any(listed_uids(series.headers, [each.header]) for series in scans)
    ]
    return images, companions


def check_identity(export: Export) -> Finding:
    """Refuse differing PatientIDs, and hold a conflict under one."""
    images, companions = identities_in(export)
    require_one_patient((identity for _, identity in images), "the CBCT and the planning CT")
    for companion in companions:
        require_one_patient((images[0][1], companion[1]), f"the images and the {companion[0]} that refers to them")
    if not (export.planning.first.study_uid and export.planning.first.frame_uid):
        raise Refused(
            "The planning CT names no study or no frame of reference to write into. Export it again.",
            ReasonCode.ATTRIBUTES_MISSING,
        )
    differing = " and the ".join(map(str, conflicts_among(images + companions)))
    problem = (
        f"The files have one PatientID, but disagree on the {differing}. "
        "Confirm that this is the right patient and planning CT."
    )
    return Finding("identity", problem if differing else None)


def check_plan(export: Export) -> list[Finding]:
    """Without a plan there is nothing that could pass."""
    doubt = export.pairing.planning_ct.doubt
    return [Finding("plan", doubt or None)] if doubt or export.pairing.plan.uid else []


def check_completeness(export: Export) -> Finding:
    """Refuse a CBCT that is shorter than it is listed, and hold such a planning CT. Reading refuses any gap."""
    companions = [companion.header for companion in export.companions]
    cbct, planning = (completeness(series.headers, companions) for series in (export.cbct, export.planning))
    if cbct.missing:
        raise IncompleteSeries(f"{cbct.problem('CBCT')} Export it again from the linac.")
    problem = f"{planning.problem('planning CT')} Send the rest, or confirm that no beam passes through that part."
    return Finding("completeness", problem if planning.missing else None, planning.missing, 0, "slices")


def planned_structures(
    export: Export, read: Callable[[Path, str], StructureSet] = read_structures
) -> tuple[StructureSet | None, Finding]:
    """The images do not depend on them, so a damaged structure set holds the job and does not refuse it."""
    found, structures, problem = export.structure_set, None, None
    try:
        structures = read(found.path, export.planning.first.frame_uid) if found else None
    except Refused as error:
        problem = f"{error} The synthetic CT is whole, but its targets were not looked at and no structure was copied."
    return structures, Finding("structure set", problem)
