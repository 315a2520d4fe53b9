import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scans
from sctnode.demo.examples import online_match, structure_set
from sctnode.dicom.completeness import Gap, completeness, find_gaps
from sctnode.dicom.headers import Plane


def planes_at(heights_mm, orientation=(1, 0, 0, 0, 1, 0)):
    return [Plane((0, 0, float(z)), orientation) for z in heights_mm]


@pytest.mark.parametrize(
    ("steps", "missing"),
    [
        ([3, 3, 3, 3, 3], 0),
        ([3, 3, 6, 3, 3], 1),
        ([6, 3, 3, 3, 3], 1),
        ([3, 3, 3, 3, 12], 3),
        ([3, 3, 3, 3, 6, 6, 3, 3, 3, 3], 2),
        ([3, 3, 3, 3, 6, 6, 6, 6], 0),
        ([5, 5, 5, 5, 2.5, 2.5, 2.5, 2.5, 5, 5, 5, 5], 0),
        ([5, 5, 5, 5, 3.75, 2.5, 2.5, 2.5, 2.5], 0),
        ([5, 5, 5, 5, 10, 2.5, 2.5, 2.5, 2.5], 1),
        ([2.5, 2.5, 2.5, 2.5, 5, 2.5, 5, 5, 5, 5], 1),
        ([3, 0, 3, 0, 3, 0], 0),
        ([0, 0], 0),
        ([3], 0),
    ],
)
def test_a_multiple_of_the_steps_around_it_is_a_gap_and_a_lasting_change_is_not(steps, missing):
    assert sum(gap.missing for gap in find_gaps(planes_at(np.cumsum([0, *steps])))) == missing


@given(
    step_mm=st.floats(0.6, 5),
    start_mm=st.floats(-900, 900),
    lost=st.sets(st.integers(1, 38), max_size=3),
    position=st.sampled_from(list(scans.ORIENTATIONS)),
)
def test_lost_slices_are_counted_among_rounded_positions(step_mm, start_mm, lost, position):
    heights = np.delete(start_mm + step_mm * np.arange(40), list(lost)).round(1)
    gaps = find_gaps(planes_at(heights, scans.ORIENTATIONS[position]))
    assert sum(gap.missing for gap in gaps) == len(lost)


def test_a_gap_says_where_it_is():
    assert find_gaps(planes_at([-18, -15, -9, -6])) == (Gap(-12, 1),)


@pytest.fixture
def slices():
    return scans.slices_of(scans.noise_volume((8, 4, 4)))


def test_a_gapless_series_that_nothing_lists_is_whole_but_not_confirmed(slices):
    other = scans.slices_of(scans.noise_volume((8, 4, 4)))
    result = completeness(scans.headers_of(slices), scans.headers_of([structure_set(other)]))
    assert result.whole
    assert not result.confirmed
    assert result.problem("CBCT") is None


@pytest.mark.parametrize("lister", ["structure set", "reg", "reg without series references"])
def test_a_listing_confirms_a_series_and_shows_a_missing_end(lister, slices):
    companion = online_match(slices, scans.slices_of(scans.noise_volume((3, 4, 4))), np.eye(4))
    if lister == "structure set":
        companion = structure_set(slices)
    elif lister == "reg without series references":
        del companion.ReferencedSeriesSequence
    companions = scans.headers_of([companion])
    assert completeness(scans.headers_of(slices), companions).confirmed
    short = completeness(scans.headers_of(slices[:-2]), companions)
    assert not short.whole
    assert "2 of the 8 slices" in short.problem("CBCT")


def test_a_listing_of_some_slices_confirms_nothing(slices):
    assert not completeness(scans.headers_of(slices), scans.headers_of([structure_set(slices[:3])])).confirmed


def test_a_listed_localizer_counts_as_there_and_makes_no_gap(slices):
    images = [*slices, scans.localizer_for(slices[0])]
    assert completeness(scans.headers_of(images), scans.headers_of([structure_set(images)])).confirmed
