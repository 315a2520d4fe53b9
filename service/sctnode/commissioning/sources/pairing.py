"""Pairing each planning CT of an export with its earliest CBCT."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from sctnode.commissioning.sources.candidates import Candidate, Scans
from sctnode.commissioning.sources.catalogue import Catalogue, Entry, PatientSeries, without_file_names
from sctnode.conversion.alignment import align
from sctnode.conversion.inputs import check_completeness, check_identity
from sctnode.dicom.completeness import is_about, listed_uids
from sctnode.dicom.exports import Export, open_export
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.errors import Refused, SctnodeError

MOST_DAYS_APART = 90


def _when(entry: Entry) -> datetime:
    return entry.header.acquired or datetime.max


def _named(cbct: Header, patient: PatientSeries) -> list[Entry]:
    """The CTs that the CBCT's REG or plan lists, or else those in a frame that these or the CBCT itself have."""
    companions = [entry.header for entry in patient.companions]
    regs = [reg for reg in companions if all(is_about(reg, [cbct], [ct.header]) for ct in patient.cts)]
    plans = [plan for plan in companions if plan.sop_instance_uid in cbct.plan_uids]
    drawn = [each for each in companions if any(each.sop_instance_uid in plan.structure_set_uids for plan in plans)]
    frames = {cbct.frame_uid, *(plan.frame_uid for plan in plans)}
    frames = frames.union(*(each.referenced_frame_uids for each in regs + drawn)) - {""}
    listed = [ct for ct in patient.cts if listed_uids([ct.header], regs + drawn)]
    return listed or [ct for ct in patient.cts if ct.header.frame_uid in frames]


def _contoured(cts: list[Entry], patient: PatientSeries) -> list[Entry]:
    """Narrow several CTs down to those with a structure set, which were planned on."""
    structures = [entry.header for entry in patient.companions if entry.header.kind is Kind.RTSTRUCT]
    return [ct for ct in cts if listed_uids([ct.header], structures)] or cts


def _recent(cbct: Header, patient: PatientSeries) -> list[Entry]:
    """The CTs of the last day before the CBCT that has any."""
    if not cbct.acquired or not all(ct.header.acquired for ct in patient.cts):
        return patient.cts
    days = {ct: (cbct.acquired.date() - _when(ct).date()).days for ct in patient.cts}
    before = _contoured([ct for ct in patient.cts if 0 <= days[ct] <= MOST_DAYS_APART], patient)
    return [ct for ct in before if days[ct] == min(days[other] for other in before)]


def _aligned(export: Export) -> Scans:
    if problem := check_identity(export).problem:
        raise Refused(problem)
    check_completeness(export)  # a planning CT that was exported short does no harm here
    cbct, planning = read_cbct(export.cbct), read_planning_ct(export.planning)
    with suppress(Refused):  # a REG that cannot be used
        alignment = align(export, cbct, planning)
        if not any(finding.problem for finding in alignment.findings):
            source = "REG" if alignment.source == "reg" else alignment.source
            return Scans.placed(cbct, planning, alignment.cbct_to_planning, source)
    return Scans.registered(cbct, planning)


def _read(cbct_files: list[str], planning_files: list[str]) -> Scans:
    try:
        return _aligned(open_export(cbct_files, planning_files))
    except SctnodeError as error:
        raise Refused(without_file_names(str(error), cbct_files + planning_files)) from None


def _folder(entries: Sequence[Entry]) -> Path:
    return Path(os.path.commonpath({path.rpartition(os.sep)[0] for entry in entries for path in entry.files}))


def _candidates(patient_id: str, patient: PatientSeries) -> Iterator[Candidate]:
    unusable = partial(Candidate, patient_id, _folder(patient.cbcts + patient.cts))
    if not patient_id:
        yield unusable(problem="These scans have no PatientID, so they cannot be paired. Export them with the ID set.")
        return
    if not patient.cbcts or not patient.cts:
        yield unusable(problem=f"The export has no {'CBCT' if patient.cts else 'planning CT'} of this patient.")
        return
    earliest: dict[Entry, Entry] = {}
    problem = ""
    for cbct in sorted(patient.cbcts, key=_when):
        fitting = _contoured(_named(cbct.header, patient) or _recent(cbct.header, patient), patient)
        if len(fitting) == 1:
            earliest.setdefault(fitting[0], cbct)
        elif fitting:
            problem = f"{len(fitting)} CTs could be a CBCT's planning CT. Export the REG or the structure set too."
        else:
            problem = f"A CBCT has no planning CT from the {MOST_DAYS_APART} days before it, and no REG that names one."
    for ct, cbct in earliest.items():
        files = [*cbct.files, *(path for entry in patient.companions for path in entry.files)]
        yield Candidate(
            patient_id,
            _folder([ct, cbct]),
            partial(_read, files, ct.files),
            planning_uid=ct.header.series_uid,
            cbct_uid=cbct.header.series_uid,
        )
    if problem:
        yield unusable(problem=problem)


def pair_up(catalogue: Catalogue) -> list[Candidate]:
    return [each for name, patient in catalogue.patients.items() for each in _candidates(name, patient)]
