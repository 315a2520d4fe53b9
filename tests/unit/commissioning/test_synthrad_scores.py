import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from sctnode.commissioning.evaluation.synthrad_scores import SynthradScorer
from sctnode.imaging.volume import Grid, Volume

GRID, RANDOM = Grid.axial((20, 40, 44), (3, 1, 1)), np.random.default_rng(0)
CT = (gaussian_filter(RANDOM.normal(0, 20_000, GRID.shape), 2) + 1000).round().astype(np.float32)
MASK = np.hypot(*(np.indices(GRID.shape)[1:] - 20)) < 19


def scores(hu):
    return SynthradScorer(CT, MASK).score(Volume(hu.astype(np.float32), GRID))


def test_the_figures_of_2023_are_scikit_images_within_the_mask_and_the_range():
    hu = (CT + RANDOM.normal(50, 200, GRID.shape)).round()
    found, (a, b) = scores(hu), (np.where(MASK, each.clip(-1024, 3000), -1024) + 1024.0 for each in (hu, CT))
    inner = (slice(3, -3),) * 3
    assert CT[MASK].max() > 3000
    assert found["synthrad_mae_hu"] == pytest.approx(np.abs(hu - CT)[MASK].mean(), abs=1e-3)
    psnr_db = peak_signal_noise_ratio(a[MASK], b[MASK], data_range=4024)
    ssim = structural_similarity(a, b, data_range=4024, full=True)[1][inner][MASK[inner]].mean()
    assert (found["synthrad2023_psnr_db"], found["synthrad2023_ssim"]) == pytest.approx((psnr_db, ssim), abs=1e-4)


def test_multi_scale_ssim_ignores_all_outside_the_mask_and_falls_with_an_error_inside():
    outside, slight, gross = (scores(CT + error)["synthrad2025_ms_ssim"] for error in (900 * ~MASK, 200, 900))
    assert outside == 1 > slight > gross
