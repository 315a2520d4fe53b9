"""The short form of tests/benchmarks/faults.py: two waves of eight CBCTs, and each kind of fault at least once."""

import math

import pytest

from clinic.storm import storm


@pytest.mark.parametrize("production", [False, True], ids=["embedded", "postgres and redis"])
def test_each_acknowledged_cbct_arrives_as_one_series(
    tmp_path, varian_example, elekta_example, production, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with storm(tmp_path, varian_example, elekta_example, production) as clinic:
        report = clinic.run(waves=2, faults_a_wave=math.ceil(len(clinic.kinds) / 2), seed=1)
    assert set(report.faults) == set(clinic.kinds)
