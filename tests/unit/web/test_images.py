import shutil

import numpy as np
import pytest

from clinic.reviews import SHAPE, numbered_review, with_maps


@pytest.fixture
def client(bench, visit):
    numbered_review().save(bench.config.data_dir / "review")
    bench.push_fraction()
    bench.convert(review="review", hold_reasons=("Look.",))
    return visit("admin")


@pytest.mark.parametrize(("plane", "at"), [("axial", np.s_[3]), ("coronal", np.s_[:, 3]), ("sagittal", np.s_[..., 3])])
def test_a_slice_holds_every_layer_unchanged(client, plane, at):
    layers = client.get("/api/jobs/1/images").json()["layers"]
    expected = np.stack([getattr(numbered_review(), layer)[at] for layer in layers])
    assert (
        np.frombuffer(client.get(f"/api/jobs/1/images/{plane}/3").content, "<i2").tolist() == expected.ravel().tolist()
    )


@pytest.mark.parametrize(("plane", "at"), [("axial", np.s_[9]), ("coronal", np.s_[:, 9]), ("sagittal", np.s_[..., 9])])
def test_the_coarse_maps_lie_on_their_voxels_and_only_in_the_field_of_view(bench, client, plane, at):
    with_maps(numbered_review()).save(bench.config.data_dir / "review")
    layers = client.get("/api/jobs/1/images").json()["layers"]
    z, y, x = np.indices(SHAPE)
    pixels = np.frombuffer(client.get(f"/api/jobs/1/images/{plane}/9").content, "<i2").reshape(-1, *z[at].shape)
    images = dict(zip(layers, pixels, strict=True))
    mapped = ((z >= 2) & (z < 18) & (y >= 2) & (y < 38) & (x >= 5) & (x < 56))[at]
    inner = ((z >= 3) & (z < 17) & (y >= 3) & (y < 37) & (x >= 5) & (x < 54))[at]
    assert np.array_equal(images["correction"][inner], (2 * z + 4 * y - 8 * x)[at][inner])
    assert set(images["change"][mapped & (x[at] < 26)]) == {200}
    assert not images["correction"][~mapped].any() and not images["change"][~mapped].any()


def test_it_opens_on_the_target_whose_contour_lies_where_it_was_drawn(client):
    z, y, x = client.get("/api/jobs/1/images").json()["start"]
    expected = {
        f"axial/{z}": [[30, 10], [40, 20]],
        f"coronal/{y}": [[30, 8], [40, 13]],
        f"sagittal/{x}": [[10, 8], [20, 13]],
    }
    for where, corners in expected.items():
        (outline,) = client.get(f"/api/jobs/1/images/{where}/contours").json()
        points = np.reshape(outline["points"], (-1, 2))
        assert [points.min(0).tolist(), points.max(0).tolist()] == corners
    assert client.get("/api/jobs/1/images/axial/0/contours").json() == []


def test_many_slices_are_one_view_in_the_audit_trail(client):
    for index in range(3):
        client.get(f"/api/jobs/1/images/axial/{index}")
    assert [each["action"] for each in client.get("/api/audit?job=1").json()] == ["viewed the images"]


def test_images_that_are_not_there_get_a_message(bench, client):
    assert client.get("/api/jobs/1/images/axial/20").status_code == 404
    shutil.rmtree(bench.config.data_dir / "review")
    assert client.get("/api/jobs/1/images/axial/0").status_code == 404
    assert "no longer on the node" in client.get("/jobs/1/review").text
