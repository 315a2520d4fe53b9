import pytest

import scans
from sctnode.dicom.identity import Identity, conflicts, require_one_patient
from sctnode.errors import Refused


@pytest.mark.parametrize("patient_ids", [("A17", "B42"), ("A17", "a17"), ("A17", ""), ("", "")])
def test_differing_or_empty_ids_are_refused_without_being_quoted(patient_ids):
    with pytest.raises(Refused, match="PatientID") as refusal:
        require_one_patient(map(Identity, patient_ids), "the scans")
    assert "17" not in str(refusal.value)


@pytest.mark.parametrize(
    ("field", "a", "b", "found"),
    [
        ("name", "Doe^Jane", "DOE^JANE^^^", ()),
        ("name", "Doe^Jane", "", ()),
        ("name", "Doe^Jane", "^^^^", ()),
        ("name", "M\u00fcller^Jo", "Mu\u0308ller^Jo", ()),
        ("name", "Yamada^Tarou=山田^太郎", "Yamada^Tarou", ()),
        ("name", "=山田^太郎", "Yamada^Tarou", ("name",)),
        ("name", "Doe^Jane", "Doe^John", ("name",)),
        ("birth_date", "19700101", "19700102", ("birth date",)),
        ("birth_date", "19700101", "", ()),
        ("issuer", "NORTH", "SOUTH", ("issuer of the ID",)),
        ("patient_position", "HFS", "HFP", ("patient position",)),
    ],
)
def test_conflicts_under_one_id(field, a, b, found):
    assert conflicts([Identity("A", **{field: a}), Identity("A", **{field: b})]) == found


def test_one_name_in_two_character_sets_is_one_name(tmp_path):
    slices = scans.slices_of(scans.noise_volume((2, 4, 4)))
    slices[0].SpecificCharacterSet = "ISO_IR 100"
    slices[0].PatientBirthDate = "00010101"  # Varian's way to leave it empty
    scans.set_all(slices, PatientName="Müller^Zoë")
    first, second = (scans.read_header(path).identity for path in scans.store(slices, tmp_path).iterdir())
    assert first.name == second.name == "Müller^Zoë"
    assert conflicts([first, second]) == ()
