"""What is shipped: the wheel, and the files of the Docker deployment."""

import re
import shutil
import subprocess
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.utils import canonicalize_name

from declared import ROOT, requirements
from sctnode.config import load_config


@pytest.fixture(scope="module")
def shipped(tmp_path_factory) -> dict[str, int]:
    """The size of each file in the wheel."""
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        return {member.filename: member.file_size for member in archive.infolist()}


def test_the_wheel_holds_the_starter_model_templates_and_migrations(shipped):
    assert "sctmodels/starter/card.json" in shipped
    assert 0 < shipped["sctmodels/starter/weights.safetensors"] < 10_000_000
    assert 0 < shipped["sctmodels/change_detector.safetensors"] < 10_000_000
    assert "sctnode/config/template.toml" in shipped
    assert any(name.startswith("sctnode/web/templates/") for name in shipped)
    assert any(name.startswith("sctnode/db/migrations/versions/") for name in shipped)


def test_the_wheel_holds_the_two_packages_whole_and_nothing_else(shipped):
    sources = {
        path.relative_to(package.parent).as_posix()
        for package in (ROOT / "service" / "sctnode", ROOT / "models" / "sctmodels")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in shipped if ".dist-info/" not in name} == sources


def test_the_constraints_pin_each_library_within_its_range_and_name_no_address():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    for each in requirements("onnx", "perceptual", "test"):
        assert (pin := pins.get(canonicalize_name(each.name))) and pin in each.specifier, f"make constraints: {each}"


def test_no_message_or_page_installs_the_project_by_a_name_that_is_not_its_own_on_pypi():
    files = [path for place in ("*.md", "docs/*.md", "service/**/*.py", "models/**/*.py") for path in ROOT.glob(place)]
    assert [path.name for path in files if re.search(r"pip install (-\S+ )*['\"]?sctnode", path.read_text())] == []


def test_the_containers_configuration_loads_and_accepts_no_uncommissioned_model():
    config = load_config(ROOT / "deploy" / "sctnode.toml")
    assert [destination.accept_uncommissioned for destination in config.destinations] == [False]


def test_passwords_are_random_private_and_never_replaced(tmp_path):
    script = shutil.copytree(ROOT / "deploy", tmp_path / "deploy") / "make-env.sh"
    subprocess.run([script], check=True, capture_output=True)
    written = (tmp_path / ".env").read_text()
    values = dict(line.split("=") for line in written.splitlines() if not line.startswith("#"))
    secrets = {values[name] for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "SCTNODE_API_TOKEN")}
    assert [len(secret) for secret in secrets] == [48] * 3
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    assert subprocess.run([script], capture_output=True).returncode == 1
    assert (tmp_path / ".env").read_text() == written
