"""The image metrics, against scikit-image and values worked out on paper."""

import math

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from sctmodels import metrics
from sctmodels.arrays.filters import gaussian


@pytest.fixture
def images():
    """Both reach past either end of the CT range."""
    numbers = torch.Generator().manual_seed(0)
    reference = gaussian(torch.randn(12, 20, 24, generator=numbers), (1, 1, 1)) * 9000
    return reference * 0.9 + 200 * torch.randn(reference.shape, generator=numbers), reference


def shifted(image):
    return image.clamp(-1024, 3071).double().numpy() + 1024


def test_errors_in_hu_count_only_the_mask_and_are_not_clipped():
    hu, reference = torch.tensor([10.0, -30, 5020, 999]), torch.tensor([0.0, 0, 4000, 0])
    mask = torch.tensor([True, True, True, False])
    assert metrics.mean_absolute_error_hu(hu, reference, mask) == pytest.approx((10 + 30 + 1020) / 3)
    assert metrics.mean_error_hu(hu, reference, mask) == pytest.approx((10 - 30 + 1020) / 3)


def test_psnr_is_scikit_images(images):
    hu, reference = images
    mask = reference < 2000
    expected = peak_signal_noise_ratio(shifted(reference[mask]), shifted(hu[mask]), data_range=4095)
    assert metrics.psnr_db(hu, reference, mask) == pytest.approx(expected)


def test_psnr_of_an_error_of_one_percent_is_40_db():
    zeros, mask = torch.zeros(5), torch.ones(5, dtype=torch.bool)
    assert metrics.psnr_db(zeros + 40.95, zeros, mask) == pytest.approx(40)
    assert metrics.psnr_db(zeros, zeros, mask) == math.inf


def test_ssim_is_scikit_images(images):
    hu, reference = images
    mask = reference > -500
    _, each = structural_similarity(shifted(hu), shifted(reference), data_range=4095, full=True)
    assert metrics.ssim(hu, reference, mask) == pytest.approx(each[mask.numpy()].mean())
    assert metrics.ssim(reference, reference, mask) == pytest.approx(1)


def test_every_voxel_has_one_tissue_class():
    reference = torch.tensor([-1000.0, -850, -201, -200, -30, 149, 150, 9000])
    masks = metrics.tissue_masks(reference, reference < 5000)
    assert {name: reference[mask].tolist() for name, mask in masks.items()} == {
        "air": [-1000],
        "lung": [-850, -201],
        "fat": [-200],
        "soft": [-30, 149],
        "bone": [150],
    }


def test_path_error_of_a_slab():
    """A block 40 mm high and 100 mm wide that is 10% too light: 50 vertical rays lack 4 mm, 40 lateral ones 10 mm."""
    water, mask = torch.zeros(1, 40, 50), torch.ones(1, 40, 50, dtype=torch.bool)
    assert metrics.path_error_mm(water - 100, water, mask, (3, 1, 2)) == pytest.approx((50 * 4 + 40 * 10) / 90)
    assert metrics.path_errors_mm(water + 200, water, mask, (3, 1, 2)).max() == pytest.approx(100 * 0.12)


def test_errors_of_opposite_sign_cancel_along_a_ray():
    water, mask = torch.zeros(1, 40, 40), torch.ones(1, 40, 40, dtype=torch.bool)
    checks = (torch.arange(40) + torch.arange(40)[:, None]) % 2 * 200.0 - 300
    assert metrics.path_error_mm(checks[None], water - 200, mask, (1, 1, 1)) == pytest.approx(0, abs=1e-4)
