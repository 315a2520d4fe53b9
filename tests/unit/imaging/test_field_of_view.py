import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sctnode.errors import Refused
from sctnode.imaging.field_of_view import find_field_of_view
from sctnode.imaging.volume import Grid, Volume

GRID = Grid.axial((40, 160, 160), (3, 2, 2))
Z, Y, X = np.meshgrid(
    *((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(GRID.shape, GRID.spacing_mm, strict=True)), indexing="ij"
)


def found_in(body, seen, noise_hu, planned=None):
    hu = gaussian_filter(np.where(body, 0.0, -1000), (0, 0.6, 0.6)) + np.random.default_rng(0).normal(
        0, noise_hu, GRID.shape
    )
    hu[np.hypot(Y, X - 20) < 15] = -1000  # gas, exactly as dark as the padding
    cbct = Volume(np.where(seen, hu.clip(-1000), -1000).astype(np.float32), GRID)
    return find_field_of_view(cbct, lambda: (body if planned is None else planned).any(0))


@pytest.mark.parametrize("noise_hu", [0, 30])
def test_an_off_centre_field_that_cuts_the_patient_is_found(noise_hu):
    from_axis = np.hypot(Y + 20, X - 30)
    found = found_in(np.hypot(Y / 85, X / 150) < 1, from_axis < 110, noise_hu)
    assert found[(from_axis < 102) & (abs(Z) < 50)].all()
    assert not found[from_axis > 111].any()


def test_a_shallow_cut_in_clean_air_is_not_taken_for_lost_tissue():
    found = found_in(np.hypot(Y / 100, X / 128) < 1, np.hypot(Y, X) < 118, 0)
    assert not found[np.hypot(Y, X) > 120].any()


def test_narrowing_and_blank_ends_are_left_out():
    seen = np.hypot(Y, X) < np.minimum(150, (50 - abs(Z)) * 12)
    found = found_in(np.hypot(Y, X) < 100, seen, 30)
    assert not found[~seen].any()
    assert found[(np.hypot(Y, X) < 140) & (abs(Z) < 30)].all()


@pytest.mark.parametrize("width_mm", [70, 90])
def test_clean_air_where_the_patient_has_shrunk_counts_as_seen(width_mm):
    planned = np.hypot(Y / 100, X / (width_mm + 10)) < 1
    found = found_in(np.hypot(Y / 90, X / width_mm) < 1, np.hypot(Y, X) < 158, 0, planned)
    assert found[planned & (abs(Z) < 50)].all()


def test_a_blank_scan_is_refused():
    with pytest.raises(Refused, match="blank"):
        found_in(Z > 1000, Z < 1000, 0)


def test_a_blank_slice_among_others_is_not_taken_for_air():
    with pytest.raises(Refused, match="2 blank slices"):
        found_in(np.hypot(Y, X) < 100, (np.hypot(Y, X) < 150) & (abs(Z) > 2), 30)
