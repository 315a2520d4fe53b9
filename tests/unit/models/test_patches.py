from dataclasses import replace

import pytest
import torch

from sctmodels.arrays.sampling import positions
from sctmodels.design import PLANES
from sctmodels.training import patches
from sctmodels.training.augmentation import blurred, rotated
from sctmodels.training.process_group import ProcessGroup
from sctmodels.training.recipe import Recipe
from sctmodels.training.stream import PairStream
from small_sets import pair_of

CPU = torch.device("cpu")


def pool_of(folder, volumes, **recipe):
    torch.manual_seed(0)
    for number, hu in enumerate(volumes):
        pair_of(hu, hu + 1, hu > 500).write(folder / str(number))
    pool = patches.Pool(PairStream(tuple(folder.iterdir()), True), Recipe("any", 1, **recipe), ProcessGroup(CPU))
    pool.refill()
    return pool


def numbered():
    z, y, x = positions((10, 20, 30), CPU)
    return z * 1000 + y * 30 + x


@pytest.mark.parametrize("plane", PLANES)
def test_a_patch_matches_its_target_and_lies_in_its_plane(plane, tmp_path):
    batch = pool_of(tmp_path, [numbered()]).draw(plane, 50, (3, 16, 16))
    assert torch.equal(batch.target_hu[batch.mask], batch.slices_hu[:, 1][batch.mask] + 1)
    assert batch.target_hu[batch.mask].min() > 501
    assert batch.slices_hu.diff(dim=1).abs().max() == (1000, 30, 1)[PLANES[plane][0]]


@pytest.mark.parametrize(("mirror", "expected"), [("all", [1, 1]), ("left-right", [0, 1]), ("none", [0, 0])])
def test_patches_are_mirrored_as_the_recipe_allows(mirror, expected, tmp_path):
    slices = pool_of(tmp_path, [numbered()], mirror=mirror).draw("axial", 50, (1, 16, 16)).slices_hu
    assert [(slices.diff(dim=dim) < 0).any() for dim in (2, 3)] == expected


def test_a_set_larger_than_the_pool_passes_through_it(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "_CENTRES", 1000)
    volumes = [torch.full((4, 8, 8), hu) for hu in (600.0, 700.0, 800.0, 900.0)]
    pool, seen = pool_of(tmp_path, volumes, pool_gb=2.5 * 4 * volumes[0].numel() / 1e9), []
    assert [step for step in range(1, 500) if pool.is_spent(step)] == [200, 400]
    for _ in range(8):
        seen.append(set(pool.draw("axial", 50, (1, 8, 8)).slices_hu.unique().tolist()))
        pool.refill()
    assert {len(values) for values in seen} == {2}
    assert set.union(*seen) == {600, 700, 800, 900}


def test_rotation_turns_input_and_target_together_and_keeps_distances():
    torch.manual_seed(0)
    _, y, x = positions((40, 24, 40), CPU)
    radius = torch.hypot(y - 11.5, x - 19.5)
    batch = patches.Batch(torch.stack([radius, x], 1), torch.zeros(40, 3), x, x >= 0)
    turned = rotated(batch, 30)
    assert torch.equal(turned.slices_hu[:, 1], turned.target_hu)
    assert (turned.slices_hu[:, 0] - radius)[turned.mask].abs().max() < 0.2
    degrees = torch.asin(turned.target_hu[:, 12, 20] - turned.target_hu[:, 11, 20]).rad2deg()
    assert -30 < degrees.min() < -15 < 15 < degrees.max() < 30


def test_blur_spreads_the_input_of_some_patches_and_never_the_target():
    torch.manual_seed(0)
    point = torch.zeros(20, 15, 15)
    point[:, 7, 7] = 1
    batch = patches.Batch(point[:, None], torch.zeros(20, 3), point, point >= 0)
    spread = blurred(batch, 1.5)
    assert torch.allclose(spread.slices_hu.sum((1, 2, 3)), torch.ones(20))
    assert spread.slices_hu[:, 0, 7, 7].min() < 0.2 < 0.99 < spread.slices_hu[:, 0, 7, 7].max()
    assert replace(spread, slices_hu=batch.slices_hu) == batch
