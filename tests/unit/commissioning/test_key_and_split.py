import csv
from collections import Counter
from pathlib import Path

import pytest

from sctnode.commissioning.key import Key
from sctnode.commissioning.paired_set import next_split
from sctnode.commissioning.sources.candidates import Candidate
from sctnode.errors import Refused


def candidate(patient_id, planning_uid="1.2"):
    return Candidate(patient_id, Path("/export"), planning_uid=planning_uid)


def split(patients, shares):
    counts = Counter()
    for _ in range(patients):
        counts[next_split(counts, shares)] += 1
    return counts["train"], counts["validation"], counts["test"]


def test_patients_are_split_by_their_shares_and_no_split_stays_empty():
    assert [split(count, (70, 10, 20)) for count in (2, 3, 100)] == [(1, 1, 0), (1, 1, 1), (70, 10, 20)]
    assert split(93, (58, 10, 25)) == (58, 10, 25)
    assert split(10, (4, 1, 0)) == (8, 2, 0)


def test_names_last_when_the_export_grows_and_a_spreadsheet_saves_the_key(tmp_path):
    path = tmp_path / "key.csv"
    key = Key.open(path, "set-1", [])
    before = {each.patient_id: name for name, each in key.enter([candidate("007"), candidate("=1+1")]).items()}
    key.write({})
    assert path.stat().st_mode & 0o077 == 0
    with path.open(encoding="utf-8-sig") as file:
        assert {row["patient_id"] for row in csv.DictReader(file)} == {"007", "'=1+1"}
    path.write_bytes(path.read_bytes().replace(b",007,", b",7,"))

    more = [candidate("new"), candidate("007", "1.3"), candidate("007"), candidate("=1+1")]
    after = Key.open(path, "set-1", list(before.values())).enter(more)
    assert [after[name] for name in ("p003", before["007"] + "-2", before["007"], before["=1+1"])] == more


def test_a_wrong_or_lost_key_is_refused(tmp_path):
    path = tmp_path / "key.csv"
    with pytest.raises(Refused, match="needs the set's key"):
        Key.open(path, "set-1", ["p001"])
    key = Key.open(path, "set-1", [])
    key.enter([candidate("A")])
    key.write({})
    with pytest.raises(Refused, match="another set"):
        Key.open(path, "set-2", [])
    for text in ("name,dose\nA,70\n", "A line of notes"):
        path.write_text(text)
        with pytest.raises(Refused, match="is not a key"):
            Key.open(path, "set-1", [])
