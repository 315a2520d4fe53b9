import numpy as np
import pytest
import torch
from scipy import ndimage

from sctmodels.arrays.filters import bounding_box, curvature, gaussian, gradient, resize
from sctmodels.arrays.sampling import positions, sample, sample_affine, sample_sharp

CPU = torch.device("cpu")


@pytest.mark.parametrize("sigma", [0.3, 1.0, 4.0])
def test_gaussian_has_the_stated_variance_below_one_voxel_too(sigma):
    point = torch.zeros(1, 1, 81)
    point[..., 40] = 1
    spread = gaussian(point, (0, 0, sigma)).flatten()
    assert float((spread * (torch.arange(81) - 40) ** 2).sum()) == pytest.approx(sigma**2, rel=0.01)


def test_filters_keep_a_constant_up_to_the_edges():
    flat = torch.full((5, 9, 14), 7.0)
    for result in (gaussian(flat, (2, 3, 30)), resize(flat, (11, 4, 20))):
        assert torch.allclose(result, torch.tensor(7.0), atol=1e-4)


def test_shrinking_averages():
    volume = torch.randn(4, 6, 9, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(resize(volume, (2, 3, 3)), volume.view(2, 2, 3, 2, 3, 3).mean((1, 3, 5)), atol=1e-5)


def test_a_volume_that_is_filtered_in_bands_gives_what_its_lines_give_alone():
    volume = torch.randn(70, 90, 100, generator=torch.Generator().manual_seed(0))
    for axis in range(3):
        few = tuple(slice(None) if other == axis else slice(2) for other in range(3))
        assert torch.allclose(*(gaussian(each, np.eye(3)[axis] * 2)[few] for each in (volume, volume[few])), atol=1e-5)
        for size in (37, 150):
            shapes = [
                [size if other == axis else each.shape[other] for other in range(3)] for each in (volume, volume[few])
            ]
            assert torch.allclose(resize(volume, shapes[0])[few], resize(volume[few], shapes[1]), atol=1e-5)


def test_affine_sampling_is_sampling_at_the_positions():
    volume = torch.randn(9, 10, 11, generator=torch.Generator().manual_seed(0))
    matrix = np.array([[0.9, 0.1, 0.02, -1.3], [-0.1, 1.1, 0.05, 0.4], [0.03, 0, 0.45, 0.7], [0, 0, 0, 1]])
    expected = sample(volume, positions((20, 12, 13), CPU, matrix), 99)
    assert torch.allclose(sample_affine(volume, (20, 12, 13), matrix, 99), expected, atol=1e-4)


def test_derivatives_of_a_parabola():
    z, y, x = positions((6, 7, 8), CPU)
    volume = 3 * z + y**2 - 2 * x**2
    assert gradient(volume, (3, 1, 2))[:, 2, 3, 4].tolist() == [1, 6, -8]
    assert curvature(volume)[:, 2, 3, 4].tolist() == [0, 2, -4]


def test_sampling_agrees_with_scipy_and_marks_the_outside():
    numbers = np.random.default_rng(0)
    volume, at = numbers.normal(size=(5, 6, 7)), numbers.uniform(0, 4, (3, 2, 3, 4))
    at[2, 0, 0, 0] = 6.6
    found = sample(torch.tensor(volume), torch.tensor(at), outside=99).flatten()
    assert found[0] == 99
    assert np.allclose(found[1:], ndimage.map_coordinates(volume, at, order=1).flatten()[1:])


def test_sharp_sampling_is_exact_on_a_parabola():
    at = torch.tensor([2.0, 2.0, 3.5]).view(3, 1, 1, 1)
    assert float(sample_sharp(positions((5, 5, 8), CPU)[2] ** 2, at)) == pytest.approx(3.5**2, abs=1e-4)


def test_bounding_box_stops_at_the_array():
    mask = torch.zeros(5, 6, 7, dtype=torch.bool)
    mask[1, 2:4, 6] = True
    assert bounding_box(mask, (2, 1, 1)) == (slice(0, 4), slice(1, 5), slice(5, 7))
