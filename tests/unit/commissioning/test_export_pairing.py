"""Which scans of an export are paired. Only headers matter here, so the images are blank."""

from datetime import date, timedelta

import numpy as np
import pytest
from pydicom import Dataset
from rich.progress import Progress

from sctnode.commissioning.sources import catalogue
from sctnode.commissioning.sources.pairing import pair_up
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, save, structure_set
from sctnode.dicom.scanners import Rule
from sctnode.imaging.volume import Grid, Volume

BLANK = Volume(np.zeros((10, 4, 4), np.float32), Grid.axial((10, 4, 4), (3, 1, 1)))


def scan(slices_of, day, patient_id="A", **attributes):
    slices = slices_of(BLANK, Patient(patient_id))
    for each in slices:
        each.update({"AcquisitionDate": f"{date(2026, 1, 1) + timedelta(day):%Y%m%d}", **attributes})
    return slices


def ct(day, *arguments, **attributes):
    return scan(planning_ct_slices, day, *arguments, **attributes)


def cbct(day, *arguments, **attributes):
    return scan(cbct_slices, day, *arguments, **attributes)


def uids(planning, cone_beam):
    return planning[0].SeriesInstanceUID, cone_beam[0].SeriesInstanceUID


@pytest.fixture
def paired(tmp_path):
    """The pairs and the problems that are found among series in one flat folder."""

    def find(*series, rules=(), processes=1):
        save([each for slices in series for each in slices], tmp_path)
        found = pair_up(
            catalogue.read_catalogue(catalogue.all_files(tmp_path), rules, processes, Progress(disable=True))
        )
        return {(each.planning_uid, each.cbct_uid) for each in found if each.read}, [
            e.problem for e in found if not e.read
        ]

    return find


def test_each_planning_ct_gets_its_earliest_cbct(paired, monkeypatch):
    monkeypatch.setattr(catalogue, "_FILES_FOR_EACH_TASK", 7)  # so that every series is spread over tasks
    first, replan, other = ct(0), ct(20), ct(3, "B")
    cbcts = [cbct(day) for day in (12, 7, 30, 25)]
    of_other = cbct(5, "B")
    expected = {uids(first, cbcts[1]), uids(replan, cbcts[3]), uids(other, of_other)}
    assert paired(first, replan, other, of_other, *cbcts) == (expected, [])


def test_a_reg_or_a_shared_frame_outweighs_the_dates(paired):
    old, older, new, today = ct(0), ct(-200), ct(10), cbct(12)
    sharing = cbct(13, FrameOfReferenceUID=older[0].FrameOfReferenceUID)
    reg = online_match(today, old, np.eye(4))
    assert paired(old, older, new, today, sharing, [reg]) == ({uids(old, today), uids(older, sharing)}, [])


def test_of_several_phases_only_the_contoured_one_is_taken(paired):
    phases, today = [ct(0), ct(0)], cbct(5)
    pairs, problems = paired(*phases, today)
    assert not pairs
    assert "2 planning CTs" in problems[0]
    assert paired([structure_set(phases[1])]) == ({uids(phases[1], today)}, [])


def test_what_cannot_be_paired_gets_a_reason(paired):
    pairs, problems = paired(ct(0, ""), cbct(1, ""), ct(0, "B"), cbct(0, "C"), ct(0, "D"), cbct(91, "D"))
    assert not pairs
    for problem, words in zip(problems, ("no PatientID", "no CBCT", "no planning CT of", "90 days"), strict=True):
        assert words in problem


def test_synthetic_cts_scouts_and_damaged_files_are_passed_over(paired, tmp_path):
    software = Dataset()
    software.ManufacturerModelName = "sctnode"
    planning, today = ct(0), cbct(5)
    (tmp_path / "empty.dcm").touch()
    synthetic = ct(5, ContributingEquipmentSequence=[software])
    assert paired(planning, today, synthetic, ct(1)[:2]) == ({uids(planning, today)}, [])


def test_a_rule_names_an_unknown_linac_also_across_processes(paired, monkeypatch):
    planning, today = ct(0), cbct(5, Manufacturer="Acme", ManufacturerModelName="Ring 2")
    assert paired(planning, today)[0] == set()
    monkeypatch.setattr(catalogue, "_FILES_FOR_EACH_TASK", 15)
    assert paired(rules=[Rule(cbct=True, model="ring")], processes=2) == ({uids(planning, today)}, [])
