"""What is shipped: the wheel, and the files of the Docker deployment."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from sctnode.config import load_config

ROOT = Path(__file__).parents[2]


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
