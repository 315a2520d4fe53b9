"""Trying the node on one's own files."""

import re
import shutil
import zipfile

import pydicom
import pytest
from playwright.sync_api import expect

from sctnode.demo.examples import Patient, planning_ct_slices, save
from sctnode.web import uploads


def choose(page, box, button, files):
    page.get_by_role("group", name=box).get_by_label(button).set_input_files(files)


def test_scans_of_two_names_come_back_in_doubt_as_a_synthetic_ct(bench, page, varian_example, tiny_fraction, tmp_path):
    planning = save(planning_ct_slices(tiny_fraction.planning, Patient(name="Other^Person")), tmp_path / "planning")
    jobs = len(bench.jobs)
    page.goto(bench.url("uploads"))
    choose(page, "CBCT", "Choose files", varian_example.cbct)
    choose(page, "Planning CT", "Choose files", shutil.make_archive(tmp_path / "ct", "zip", tmp_path / "planning"))
    page.get_by_role("button", name="Convert").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the result").click()
    expect(page.locator("[data-index]")).to_have_count(3)
    expect(page.locator(".subject")).to_contain_text(re.compile("Phantom, Head.*PHANTOM-001.*In doubt", re.S))
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"Phantom\^Head in the CBCT.*Other\^Person in the pl"))
    expect(page.locator("main")).not_to_contain_text(re.compile("Done|approve", re.I))
    assert re.fullmatch(r"synthetic-ct_PHANTOM-001_[\d-]+_upload-\d\.zip", download.value.suggested_filename)
    with zipfile.ZipFile(download.value.path()) as result:
        images = [pydicom.dcmread(result.open(each)) for each in result.infolist() if not each.is_dir()]
    assert (len(images), len(bench.jobs)) == (len(planning), jobs)
    assert all(image.SeriesDescription.startswith("NONCLINICAL") for image in images)
    page.get_by_role("link", name="Upload", exact=True).click()
    expect(page.get_by_role("row", name="In doubt")).to_contain_text("Not passed: identity")
    page.get_by_role("link", name="Phantom, Head").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", name="Try it on your own scans")).to_be_visible()
    assert list(bench.config.data_dir.glob("uploads/*/*.zip")) == []


@pytest.fixture
def without_a_child_process(monkeypatch):
    monkeypatch.setattr(uploads, "call_in_child", lambda function, task, **_: function(task))


def test_swapped_scans_are_refused_and_the_form_takes_files_again(bench, page, varian_example, without_a_child_process):
    page.goto(bench.url("uploads"))
    for again in (False, True):
        choose(page, "CBCT", "Choose a folder", varian_example.planning_dir)
        choose(page, "Planning CT", "Choose a folder", varian_example.cbct_dir)
        expect(page.get_by_role("button", name="Convert")).to_be_enabled()
        if not again:
            page.get_by_role("button", name="Convert").click()
            expect(page.get_by_role("alert")).to_contain_text("These look swapped")
            page.go_back()
    box, count = page.get_by_role("group", name="CBCT"), len(varian_example.planning)
    expect(box.get_by_label("Choose a folder")).to_have_value("")
    choose(page, "CBCT", "Choose files", varian_example.reg)
    expect(box.locator("output")).to_contain_text(f"{count + 1} files")
    box.get_by_role("button", name="Clear").click()
    expect(box.locator("output")).to_have_text("Nothing yet")
    expect(page.get_by_role("button", name="Convert")).to_be_disabled()
