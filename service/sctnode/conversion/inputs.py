"""Checks on the files themselves: whose they are, whether they are whole, and whether they belong together."""

from sctnode.dicom.completeness import completeness, is_about, listed_uids
from sctnode.dicom.exports import Export, structure_sets_of_the_plan
from sctnode.dicom.identity import conflicts, require_one_patient
from sctnode.dicom.structures import StructureSet, read_structures
from sctnode.errors import IncompleteSeries, Refused
from sctnode.imaging.findings import Finding
from sctnode.reasons import ReasonCode


def check_identity(export: Export) -> Finding:
    """Refuse differing PatientIDs, and hold a conflict under one."""
    cbct, planning = export.cbct.headers, export.planning.headers
    used = export.structure_set
    companions = [
        each.header
        for each in export.companions
        if each is used or is_about(each.header, cbct, planning) or listed_uids(cbct + planning, [each.header])
    ]
    identities = [header.identity for header in cbct + planning + companions]
    require_one_patient(identities[: len(cbct + planning)], "the CBCT and the planning CT")
    require_one_patient(identities, "the images and the REG or structure set that refers to them")
    if not (export.planning.first.study_uid and export.planning.first.frame_uid):
        raise Refused(
            "The planning CT names no study or no frame of reference to write into. Export it again.",
            ReasonCode.ATTRIBUTES_MISSING,
        )
    fields = " and ".join(conflicts(identities))
    problem = (
        f"The CBCT and the planning CT have one PatientID, but their files disagree on the {fields}. "
        "Confirm that this is the right patient and planning CT."
    )
    return Finding("identity", problem if fields else None)


def check_plan(export: Export) -> Finding:
    """After a replan, the old planning CT is the same person's and passes every check on the images."""
    planned = structure_sets_of_the_plan(export.cbct.first, [companion.header for companion in export.companions])
    elsewhere = any(header.listings for header in planned) and not listed_uids(export.planning.headers, planned)
    problem = "The plan that the CBCT names was made on another planning CT. Convert with that one, or confirm this."
    return Finding("plan", problem if elsewhere else None)


def check_completeness(export: Export) -> Finding:
    """Refuse a CBCT that is shorter than it is listed, and hold such a planning CT. Reading refuses any gap."""
    companions = [companion.header for companion in export.companions]
    cbct, planning = (completeness(series.headers, companions) for series in (export.cbct, export.planning))
    if cbct.missing:
        raise IncompleteSeries(f"{cbct.problem('CBCT')} Export it again from the linac.")
    problem = f"{planning.problem('planning CT')} Send the rest, or confirm that no beam passes through that part."
    return Finding("completeness", problem if planning.missing else None, planning.missing, 0, "slices")


def planned_structures(export: Export) -> tuple[StructureSet | None, Finding]:
    """The images do not depend on them, so a damaged structure set holds the job and does not refuse it."""
    found, structures, problem = export.structure_set, None, None
    try:
        structures = read_structures(found.path, export.planning.first.frame_uid) if found else None
    except Refused as error:
        problem = f"{error} The synthetic CT is whole, but its targets were not looked at and no structure was copied."
    return structures, Finding("structure set", problem)
