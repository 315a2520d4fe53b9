"""What fuzzing has found, and a few fresh trials. tests/benchmarks/fuzz.py runs thousands."""

import numpy as np
import pytest

from clinic.bench import config_for
from clinic.fuzzing import DicomTrials, configurations, try_configuration
from clinic.scans import planning_ct, reg, varian_cbct
from sctnode.db.database import open_database
from sctnode.dicom.headers import Scan
from sctnode.dicom.reg import read_transform
from sctnode.dicom.summarising import header_of
from sctnode.errors import Refused

DESTINATION = '[[destinations]]\nae_title = "TPS"\nport = 104\n'


def test_damaged_objects_are_taken_or_refused_and_never_break_the_scheduler(tmp_path):
    with open_database(config_for(tmp_path / "data")) as database:
        trials = DicomTrials(database, tmp_path)
        for seed in range(30):
            trials.run(seed)


def test_odd_settings_are_taken_or_refused(tmp_path):
    taken = [try_configuration(text, tmp_path / "node.toml") for _, text in list(configurations())[::17]]
    assert set(taken) == {True, False}


@pytest.mark.parametrize(
    "text",
    [
        "data_dir = " + "9" * 5000,
        "data_dir = " + "[" * 2000 + "]" * 2000,
        'data_dir = "~nobody-here/data"',
        'api_token_file = "~nobody-here/token"',
        'data_dir = "a\\u0000b"',
        f'{DESTINATION}name = "tps"\nhost = "tps..example"',
        f'{DESTINATION}name = "tps"\nhost = "{"a" * 64}"',
        f'{DESTINATION}name = "a\\u0000b"\nhost = "tps"',
    ],
    ids=lambda text: text[-24:],
)
def test_settings_that_once_gave_a_traceback_are_refused(tmp_path, text):
    assert not try_configuration(text, tmp_path / "node.toml")


@pytest.mark.parametrize("host", ["tps", "tps_1.example.", "192.0.2.1", "::", "2001:db8::1", "::ffff:192.0.2.1"])
def test_every_form_of_host_is_still_taken(tmp_path, host):
    assert try_configuration(f'{DESTINATION}name = "tps"\nhost = "{host}"', tmp_path / "node.toml")


@pytest.mark.parametrize("matrix", [np.full((4, 4), 1e200), np.eye(4) + 1e308 * np.eye(4, k=3)])
def test_a_reg_whose_numbers_would_overflow_is_refused(matrix):
    cbct, planning = varian_cbct(3), planning_ct(3)
    match = reg(cbct, planning)
    step = match.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence[0]
    step.FrameOfReferenceTransformationMatrix = [f"{value:g}" for value in matrix.flat]
    with pytest.raises(Refused, match="malformed matrix"):
        read_transform(header_of(match), Scan(header_of(cbct[0])), Scan(header_of(planning[0])))


def test_a_position_that_would_overflow_counts_as_none():
    assert header_of(varian_cbct(1, ImagePositionPatient=["1e308", "0", "-1e308"])[0]).planes == ()
