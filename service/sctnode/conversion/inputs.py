"""Checks on the two series themselves: whose they are, and whether they are whole."""

from sctnode.conversion.findings import Finding
from sctnode.dicom.completeness import completeness, listed_uids
from sctnode.dicom.exports import Export
from sctnode.dicom.identity import conflicts, require_one_patient
from sctnode.dicom.reg import is_about
from sctnode.errors import IncompleteSeries, Refused


def check_identity(export: Export) -> Finding:
    """Refuse differing PatientIDs, and hold a conflict under one."""
    cbct, planning = export.cbct.headers, export.planning.headers
    companions = [
        header
        for header in (companion.header for companion in export.companions)
        if is_about(header, cbct, planning) or listed_uids(cbct + planning, [header])
    ]
    identities = [header.identity for header in cbct + planning + companions]
    require_one_patient(identities[: len(cbct + planning)], "the CBCT and the planning CT")
    require_one_patient(identities, "the images and the REG or structure set that refers to them")
    if not (export.planning.first.study_uid and export.planning.first.frame_uid):
        raise Refused("The planning CT names no study or no frame of reference to write into. Export it again.")
    fields = " and ".join(conflicts(identities))
    problem = (
        f"The CBCT and the planning CT have one PatientID, but their files disagree on the {fields}. "
        "Confirm that this is the right patient and planning CT."
    )
    return Finding("identity", problem if fields else None)


def check_completeness(export: Export) -> Finding:
    """Refuse a CBCT that is shorter than it is listed, and hold such a planning CT. Reading refuses any gap."""
    companions = [companion.header for companion in export.companions]
    cbct, planning = (completeness(series.headers, companions) for series in (export.cbct, export.planning))
    if cbct.missing:
        raise IncompleteSeries(f"{cbct.problem('CBCT')} Export it again from the linac.")
    problem = f"{planning.problem('planning CT')} Send the rest, or confirm that no beam passes through that part."
    return Finding("completeness", problem if planning.missing else None, planning.missing, 0, "slices")
