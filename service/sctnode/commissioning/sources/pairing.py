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
from sctnode.dicom.exports import Export, open_export
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.dicom.resolver import Pairing, resolve
from sctnode.dicom.resolver.likelihood import likeliest
from sctnode.dicom.resolver.plans import possible_plans
from sctnode.errors import Refused, SctnodeError


def _when(entry: Entry) -> datetime:
    return entry.header.acquired or datetime.max


def _paired(cbct: Entry, patient: PatientSeries) -> Pairing:
    """Without any plan the likeliest CT will do, since a training pair needs like anatomy and not the treated plan."""
    objects = patient.seen_from(cbct)
    pairing = resolve(objects)
    unsettled = pairing.obstacle and not pairing.obstacle.awaited_series and not possible_plans(objects)
    return resolve(objects, guess.uid) if unsettled and (guess := likeliest(objects)) else pairing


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


def _read(cbct_files: list[str], planning_files: list[str], pairing: Pairing) -> Scans:
    try:
        return _aligned(open_export(cbct_files, planning_files, pairing))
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
    earliest: dict[Entry, tuple[Entry, Pairing]] = {}
    cts, problem = {ct.header.series_uid: ct for ct in patient.cts}, ""
    for cbct in sorted(patient.cbcts, key=_when):
        pairing = _paired(cbct, patient)
        if pairing.planning_ct.doubt:
            problem = f"A CBCT was not paired. {pairing.planning_ct.doubt}"
        else:
            earliest.setdefault(cts[pairing.planning_ct.uid], (cbct, pairing))
    for ct, (cbct, pairing) in earliest.items():
        files = [*cbct.files, *(path for entry in patient.companions for path in entry.files)]
        yield Candidate(
            patient_id,
            _folder([ct, cbct, *patient.companions]),
            partial(_read, files, ct.files, pairing),
            planning_uid=ct.header.series_uid,
            cbct_uid=cbct.header.series_uid,
            protocol=cbct.header.protocol,
        )
    if problem:
        yield unusable(problem=problem)


def pair_up(catalogue: Catalogue) -> list[Candidate]:
    return [each for name, patient in catalogue.patients.items() for each in _candidates(name, patient)]
