"""Fixtures for every test: a tiny generated study, the starter model, and the real files under TEST_DATA."""

import os
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from sctnode.tuning import tune_torch

tune_torch()  # before numpy is imported, so the fixtures import what they need

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def tiny_fraction():
    """A head phantom at planning and today, and today's simulated CBCT. Do not change its arrays."""
    from sctnode.demo.examples import TINY_SPACING_MM
    from sctnode.demo.phantom import phantom_fraction

    return phantom_fraction(seed=0, spacing_mm=TINY_SPACING_MM)


@pytest.fixture(scope="session")
def varian_example(tiny_fraction, tmp_path_factory):
    """The files of a planning CT, a CBCT and its REG. Shared between tests: copy them to change them."""
    from sctnode.demo.examples import write_example

    return write_example(tmp_path_factory.mktemp("varian"), tiny_fraction, "varian")


@pytest.fixture(scope="session")
def elekta_example(tiny_fraction, tmp_path_factory):
    """The files of a planning CT and of a CBCT in its own frame, without a REG."""
    from sctnode.demo.examples import write_example

    return write_example(tmp_path_factory.mktemp("elekta"), tiny_fraction, "elekta")


@pytest.fixture(scope="session")
def starter_model():
    from sctmodels.inference import load_model

    return load_model(device="cpu")


@pytest.fixture(scope="session")
def test_data() -> Path:
    if not os.environ.get("TEST_DATA"):
        pytest.skip("TEST_DATA is not set")
    return Path(os.environ["TEST_DATA"])


@pytest.fixture(scope="session")
def unpacked(test_data, tmp_path_factory) -> Callable[[str], Path]:
    """`unpacked("linac/pancreas")` is the folder in TEST_DATA's linac/pancreas.tar.xz, unpacked once."""

    @cache
    def unpack(archive: str) -> Path:
        folder = tmp_path_factory.mktemp("data")
        # Python's tarfile warns without a filter, and Debian 12's has none.
        subprocess.run(["tar", "-xf", test_data / f"{archive}.tar.xz", "-C", folder], check=True)
        return folder / Path(archive).name

    return unpack
