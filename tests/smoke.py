"""A walk through each library, which `make floors` takes on the lowest versions that pyproject.toml allows."""

import importlib
import pkgutil
import sys
from contextlib import closing
from importlib.metadata import version

import httpx2
import pytest
import torch
from packaging.version import Version

import sctmodels
import sctnode
from clinic.services import postgres_server
from clinic.site import Site
from declared import requirements
from sctnode.commissioning.evaluation.features import feature_mapping_ratio, find_features
from sctnode.image_files import read_image, write_image


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the lowest versions have no wheels for a later Python")
def test_each_floor_but_torchs_is_what_is_installed():
    floors = {
        each.name: Version(rule.version)
        for each in requirements("onnx", "perceptual")
        for rule in each.specifier
        if rule.operator == ">=" and each.name != "torch"
    }
    assert {name: version(name) for name, floor in floors.items() if Version(version(name)) != floor} == {}


def test_every_module_imports_and_so_does_each_library_that_is_loaded_later(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    names = [
        each.name for top in (sctnode, sctmodels) for each in pkgutil.walk_packages(top.__path__, f"{top.__name__}.")
    ]
    names += ["huggingface_hub", "kombu.transport.redis", "onnx", "onnxruntime"]
    modules = [importlib.import_module(name) for name in names if not name.endswith("migrations.env")]
    assert len(modules) > 100


def test_an_image_file_reads_back_with_the_same_features(tiny_fraction, tmp_path):
    write_image(tmp_path / "ct.nii.gz", tiny_fraction.planning)
    slices = torch.as_tensor(read_image(tmp_path / "ct.nii.gz", "The CT").hu[10:12].copy())
    large = slices.repeat_interleave(4, 1).repeat_interleave(4, 2)
    features = find_features(large, large > -2000)
    assert feature_mapping_ratio(features, features) > 0.5


def test_a_node_on_postgres_delivers_a_cbct_with_its_companions_and_shows_it(tmp_path, varian_example):
    with postgres_server() as new_database, closing(Site(tmp_path)) as site:
        site.configure(top=f'database_url = "{new_database()}"')
        text = site.config.read_text().replace("[limits]", 'companions = ["contours", "reg", "sr"]\n[limits]')
        site.config.write_text(text.replace("[web]", '[web]\ntrusted_proxies = ["127.0.0.0/8"]'))
        site.start_tps()
        site.start("node", "serve")
        site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
        site.assert_one_series(site.wait_until("delivered"), len(varian_example.planning))

        assert site.run("user", "add", "maria", stdin="correct horse battery\n").returncode == 0
        with httpx2.Client(base_url=site.url, trust_env=False, timeout=60) as browser:
            login = {"name": "maria", "password": "correct horse battery"}
            browser.post("/login", data=login, headers={"X-Forwarded-For": "192.0.2.7"})
            assert [browser.get(path).status_code for path in ("/", "/jobs/1", "/metrics")] == [200] * 3
        assert "From 192.0.2.7" in site.run("audit", "--csv").stdout
        assert "Usage" in site.run("convert", "--help").stdout
        assert "Traceback" not in site.log("node")
