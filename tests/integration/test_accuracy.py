"""The starter model on scans that other software simulated from a real head. Skipped unless TEST_DATA is set."""

import pytest

from benchmarks.accuracy import score_case


@pytest.mark.parametrize("scanner", ["varian", "elekta"])
def test_the_starter_is_as_accurate_as_a_deformed_planning_ct(scanner, unpacked, starter_model):
    figures = score_case(unpacked("cases/head-neck") / scanner, starter_model)
    assert figures["all"] <= 46
    assert figures["path_mm"] <= 1.5
    assert not figures["held"]
