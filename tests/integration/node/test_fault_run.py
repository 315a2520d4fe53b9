"""The short form of tests/benchmarks/faults.py: a wave or two of eight CBCTs, and each kind of fault once."""

import math

import pytest

from clinic.storm import storm


@pytest.mark.parametrize(("production", "waves"), [(False, 1), (True, 2)], ids=["embedded", "postgres and redis"])
def test_each_cbct_arrives_as_one_series(tmp_path, varian_example, elekta_example, monkeypatch, production, waves):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with storm(tmp_path, varian_example, elekta_example, production) as clinic:
        report = clinic.run(waves, faults_a_wave=math.ceil(len(clinic.kinds) / waves), seed=1)
    assert set(report.faults) == set(clinic.kinds)
