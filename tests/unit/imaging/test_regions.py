import numpy as np
import pytest

from benchmarks.check_cases import drawn_body
from sctmodels.simulation.canvas import Canvas
from sctmodels.simulation.generated import head_and_neck, insert_phantom
from sctmodels.simulation.random_source import RandomSource
from sctnode.conversion.synthesis import synthesise
from sctnode.image_files import read_image
from sctnode.imaging.regions import region_shares
from sctnode.imaging.volume import Grid, Volume

GRID = Grid.axial((30, 104, 144), (6.0, 3.0, 3.0))
BODIES = {
    "head and neck": head_and_neck,
    "phantom": insert_phantom,
    "limb": lambda canvas: drawn_body(canvas, "limb"),
    "abdomen": lambda canvas: drawn_body(canvas, "abdomen"),
}


def generated(region):
    return Volume(BODIES[region](Canvas(GRID.shape, GRID.spacing_mm, RandomSource(0))).numpy(), GRID)


@pytest.mark.parametrize("region", BODIES)
def test_generated_anatomy_is_named(region):
    assert region_shares(generated(region))[region] > 0.8


def test_a_dense_couch_top_is_not_taken_for_hips():
    belly = generated("abdomen")
    back = np.flatnonzero((belly.hu > -500).any((0, 2)))[-1]
    belly.hu[:, back - 2 : back + 2] = 400
    assert region_shares(belly)["abdomen"] > 0.8


def test_kidneys_with_contrast_agent_are_not_taken_for_hips():
    belly = generated("abdomen")
    y, x = ((axis - axis.mean()) * 3 for axis in np.indices(GRID.shape[1:]))
    belly.hu[:, np.hypot(y - 20, abs(x) - 75) < 25] = 250
    assert region_shares(belly)["abdomen"] > 0.8


@pytest.mark.parametrize(
    ("name", "region"), [("head-ge", "head and neck"), ("thorax-4d-lung-113", "thorax"), ("pelvis-005", "pelvis")]
)
def test_real_anatomy_is_named(test_data, name, region):
    assert region_shares(read_image(test_data / "training" / f"{name}.mha", name))[region] > 0.6


def test_a_region_that_the_card_does_not_name_is_held(starter_model):
    thigh = generated("limb")
    problems = [each.problem for each in synthesise(thigh, thigh, np.eye(4), starter_model).findings if each.problem]
    assert "looks like limb" in problems[0]
