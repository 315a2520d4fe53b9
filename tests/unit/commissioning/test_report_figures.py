"""The statistics against scipy and values worked out on paper, and the feature mapping ratio."""

import math

import pytest
import torch
from scipy import stats

from sctmodels.arrays.filters import gaussian
from sctnode.commissioning.evaluation.features import feature_mapping_ratio, find_features
from sctnode.commissioning.evaluation.statistics import Summary, difference


def test_mean_and_sd_leave_out_what_was_not_measured():
    assert Summary.of([2, None, 4, 6]) == Summary(4, 2, 3)
    assert Summary.of([3]) == Summary(3, None, 1)
    assert Summary.of([None]) == Summary(None, None, 0)


def test_the_t_tests_are_scipys():
    first, second = [46.0, 51.2, 39.9, 60.3, 44.4], [51.0, 52.5, 47.1, 61.0, 43.9]
    found, paired = difference([*first, None], [*second, 50]), stats.ttest_rel(first, second)
    assert (found.paired_t, found.paired_p) == pytest.approx(tuple(paired))
    assert found.interval_95 == pytest.approx(tuple(paired.confidence_interval()))
    assert (found.independent_t, found.independent_p) == pytest.approx(tuple(stats.ttest_ind(first, second)))


def test_a_t_test_on_paper():
    """Differences of 1 and 3 have a mean of 2 and a standard error of 1. One degree of freedom is Cauchy's law."""
    found = difference([5, 9], [4, 6])
    assert (found.mean, found.paired_t, found.paired_p) == pytest.approx((2, 2, 1 - 2 * math.atan(2) / math.pi))


def test_there_is_no_t_test_without_spread():
    assert difference([1], [2]) is None
    assert difference([1, 5], [2, 6]) is None


def texture(seed):
    return gaussian(torch.randn(2, 160, 160, generator=torch.Generator().manual_seed(seed)), (0, 3, 3)) * 4000


def test_the_feature_mapping_ratio_is_the_share_of_detail_that_is_kept():
    reference, mask = texture(0), torch.ones(2, 160, 160, dtype=torch.bool)
    wanted = find_features(reference, mask)
    one_slice_blank = reference * torch.tensor([1, 0]).view(2, 1, 1)
    same, half, other = (
        feature_mapping_ratio(find_features(hu, mask), wanted) for hu in (reference, one_slice_blank, texture(1))
    )
    assert same == 1
    assert half == len(wanted[0]) / (len(wanted[0]) + len(wanted[1]))
    assert other < 0.2
    assert math.isnan(feature_mapping_ratio(wanted, find_features(reference, ~mask)))
