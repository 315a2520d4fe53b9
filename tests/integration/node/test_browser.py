"""The status page in Chromium."""

import base64
import io
import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from clinic import inline
from clinic.bench import Bench, config_for
from clinic.peers import free_port
from clinic.reviews import SHAPE, numbered_review, with_maps, with_todays_contours
from sctnode.accounts.users import Person, add_account, hashed
from sctnode.clock import utc_now
from sctnode.db.account_roles import AccountRole
from sctnode.db.database import open_database
from sctnode.demo.examples import Patient, cbct_slices, planning_ct_slices, write_example
from sctnode.imaging.contour_report import ContourReport, StructureReport
from sctnode.imaging.findings import Finding
from sctnode.web.app import create_app
from sctnode.web.server import serving

PASSWORD = "correct horse"


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium")
    assert path, "install Debian's chromium"
    expect.set_options(timeout=240_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def page(chromium):
    """No script may break, nothing may offend the content policy, and nothing may come from elsewhere."""
    faults = []
    with chromium.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(240_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []


def log_in(page, password=PASSWORD):
    page.get_by_label("Name").fill("maria")
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def test_a_job_arrives_is_reviewed_and_approved_and_reaches_the_planning_system(site, page, tiny_fraction):
    example = write_example(site.folder, tiny_fraction, patient=Patient(name="=1+<u>Müller</u>^Ann"))
    site.configure(accept=False)
    site.start_tps()
    site.start("node", "serve")
    page.goto(site.url)
    expect(page.get_by_text("sctnode user add")).to_be_visible()
    assert site.run("user", "add", "maria", "--role", "physicist", stdin=f"{PASSWORD}\n").returncode == 0
    page.reload()
    log_in(page, "wrong password")
    expect(page.get_by_role("alert")).to_contain_text("do not match")
    log_in(page)
    expect(page.get_by_role("heading", name="No CBCT has come yet")).to_be_visible()

    site.push(*example.planning, *example.cbct)
    row = page.get_by_role("row").nth(1)
    expect(row).to_contain_text("for the REG")
    expect(row).to_contain_text("=1+<u>Müller</u>, Ann")
    page.evaluate("window.notReloaded = true")
    site.push(example.reg)
    expect(row).to_contain_text("The model is not commissioned")
    expect(page).to_have_title(re.compile(r"\(\d\) Queue"))
    assert page.evaluate("window.notReloaded")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert ",'=1+<u>Müller</u>^Ann," in download.value.path().read_text("utf-8")

    row.get_by_role("link", name="Review").press("Enter")
    expect(page.locator("[data-value=synthetic]")).to_have_text(re.compile(r"-?\d+"))
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_label("Comment")).to_be_focused()
    page.keyboard.type("Fine: 1 view, 2 windows")
    assert site.received() == []
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#subject")).to_contain_text("Delivered")
    expect(page.locator("#timeline")).to_contain_text(re.compile("maria approved.*Fine: 1 view, 2 windows", re.DOTALL))
    site.assert_one_series(site.jobs()[0], len(example.planning))

    site.kill("node")
    expect(page.get_by_text("The node does not answer")).to_be_visible()


@pytest.fixture
def bench(tmp_path, page):
    """A node of only the web role, with Maria logged in."""
    config = config_for(tmp_path / "data", web={"port": free_port()})
    with open_database(config) as database, serving(create_app(database, config, list), config.web):
        with database.writing() as session:
            add_account(session, Person("maria", AccountRole.PHYSICIST), hashed(PASSWORD), utc_now(), "setup")
        page.goto(config.web.url)
        log_in(page)
        expect(page.get_by_role("button", name="Log out")).to_be_visible()
        yield Bench(database, config)
        page.close()


def test_a_physicist_picks_the_planning_ct_by_its_picture_and_types_the_shifts(bench, page, tiny_fraction):
    patient = Patient()
    plain, contrast = (planning_ct_slices(tiny_fraction.planning, patient) for _ in range(2))
    for image in contrast:
        image.update({"SeriesNumber": 4, "SeriesDescription": "Neck with contrast"})
    inline.store(bench, *contrast, *plain, *cbct_slices(tiny_fraction.cbct, patient, "elekta"))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{bench.config.web.url}jobs/1")
    page.get_by_role("link", name="Choose the planning CT").click()
    likely, other = page.locator(".picker label").all()
    expect(other).to_contain_text("Series 4, Neck with contrast")
    picture = Image.open(io.BytesIO(page.request.get(likely.locator("img").evaluate("image => image.src")).body()))
    assert np.ptp(np.asarray(picture.convert("L"))) == 255
    expect(likely.locator("img")).to_have_js_property("naturalWidth", picture.width)
    likely.locator("img").click()
    page.get_by_role("button", name="Use this planning CT").click()
    expect(page.locator("#timeline")).to_contain_text(
        re.compile("maria chose a planning CT.*Series 1, Planning CT", re.S)
    )

    inline.catch_up(bench)
    bench.deliver()
    page.get_by_role("link", name="Inputs").click()
    for axis, value in {"Left": 1.5, "Posterior": -2, "Superior": 0, "Pitch": 0, "Yaw": 0.7, "Roll": 0}.items():
        page.get_by_label(f"{axis}, ").fill(str(value))
    with page.expect_response(page.url):  # what has been typed outlasts the page's update
        pass
    page.get_by_role("button", name="Use these").click()
    expect(page.locator("#subject")).to_contain_text("version 2")
    expect(page.locator("#timeline")).to_contain_text(
        "left +1.5, posterior -2.0, superior +0.0 mm; pitch +0.0, yaw +0.7"
    )


def open_review(bench, page, review, **result):
    page.goto("about:blank")  # the queue reloads itself when its first job comes, which would abort the next visit
    review.save(bench.config.data_dir / "review")
    bench.push_fraction()
    bench.convert(review="review", **{"hold_reasons": ("Look.",)} | result)
    page.goto(f"{bench.config.web.url}jobs/1/review")
    expect(page.locator("[data-index]")).to_have_count(3)


def pixels_of(page, plane, column):
    canvas = page.locator(f"[data-plane={plane}] canvas").nth(column)
    image = Image.open(io.BytesIO(base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2])))
    return np.asarray(image.convert("RGB"))


def test_the_review_washes_what_the_calibration_found_and_did_and_reads_it_out(bench, page):
    flat = np.full(SHAPE, 40, np.int16)
    open_review(bench, page, with_maps(replace(numbered_review(), synthetic=flat, cbct=flat)))
    z, y = (int(plane.get_attribute("data-index")) for plane in page.locator("[data-plane]").all()[:2])
    expect(page.locator("[data-value=change]")).to_have_text("-100")
    expect(page.locator("[data-value=correction]")).to_have_text(str(2 * z + 4 * y - 8 * 35))

    def warmth(view):
        """Red less blue, on the patient's right and left, near the back."""
        page.get_by_label("Comparison").select_option(label=view)
        image = pixels_of(page, "axial", 2).astype(int)
        rows, columns, _ = image.shape
        red, _, blue = image[rows * 7 // 8, [columns // 2 + rows * mm // 80 for mm in (-20, 15)]].T
        return (red - blue).tolist()

    assert warmth("Changes found") == pytest.approx([204, -102], abs=2)
    expect(page.locator(".scale")).to_have_text("-200+200 HU")
    right, left = warmth("Correction applied")
    assert right > 0 > left


def test_planned_and_todays_contours_and_the_deformation_are_shown_and_doubts_are_named(bench, page):
    flat = np.full(SHAPE, 40, np.int16)
    review = with_todays_contours(replace(numbered_review("<u>CTV"), synthetic=flat, cbct=flat, planning=flat))
    report = StructureReport("<u>CTV", "deform", (), ("The images match poorly.",), 3.0, 3.3, (6, 0, -0.5), 12)
    open_review(bench, page, review, contours=ContourReport((), (report,)))
    expect(page.locator("#decision")).to_contain_text("Doubtful: <u>CTV.")
    expect(page.locator("#structures")).to_contain_text("Doubtful", use_inner_text=True)
    expect(page.locator("[data-value=moved]")).to_have_text("6.0 mm")
    page.get_by_label("Cursor").uncheck()
    page.wait_for_load_state("networkidle")

    def red_span_mm(column):
        red, green, _ = np.moveaxis(pixels_of(page, "axial", column).astype(int), 2, 0)
        columns = np.flatnonzero((red - green > 80).any(0))
        return (columns[[0, -1]] - red.shape[1] / 2) * 80 / len(red)

    assert red_span_mm(1) == pytest.approx([0, 16], abs=1)
    page.get_by_label("As planned").uncheck()
    assert red_span_mm(1) == pytest.approx([6, 16], abs=1)
    assert red_span_mm(2) == pytest.approx([0, 10], abs=1)
    page.get_by_label("Contours", exact=True).uncheck()
    page.get_by_label("Comparison").select_option(label="Deformation")
    image = pixels_of(page, "axial", 2).astype(int)
    red, _, blue = np.median(image[:, image.shape[1] // 2], axis=0)
    assert red - blue == pytest.approx(0.8 * 0.6 * 255, abs=2)
    assert (image.min(2) > 200).any(), "the arrows"

    page.goto(f"{bench.config.web.url}jobs/1")
    row = page.get_by_role("table", name="Today's contours").get_by_role("row").nth(1)
    expect(row).to_contain_text(
        re.compile(r"<u>CTV.*match poorly.*3\.3 cc\+10 %\s+6 mm\s+L 6\.0.*I 0\.5.*12 %.*Doubtful", re.S)
    )
    page.goto(bench.config.web.url)
    expect(page.get_by_role("link", name="Check the contours")).to_be_visible()


def test_the_review_scrolls_in_step_and_reads_out_the_voxel_under_the_pointer(bench, page):
    open_review(bench, page, numbered_review("<u>PTV"))
    axial, coronal, _ = page.locator("[data-plane]").all()
    synthetic = page.locator("[data-value=synthetic]")
    expect(page.get_by_label("<u>PTV")).to_be_checked()
    expect(page.get_by_role("option", name="Changes found")).to_have_count(0)  # this review has no maps
    expect(page.locator("#readout")).not_to_contain_text("Correction")
    expect(page.get_by_role("option", name="Deformation")).to_have_count(0)
    expect(page.get_by_label("As planned")).to_be_hidden()
    z, y = (int(plane.get_attribute("data-index")) for plane in (axial, coronal))
    page.keyboard.press("ArrowUp")
    page.keyboard.press("2")
    page.keyboard.press("PageDown")
    expect(synthetic).to_have_text(str(1000 * (z + 1) + 10 * (y - 5) + 3))

    canvas = axial.locator("canvas").nth(2)
    box = canvas.bounding_box()
    spot = {"x": box["width"] / 2 + box["height"] * 15 / 80, "y": box["height"] * 30.5 / 40}  # 80 mm fill its height
    canvas.hover(position=spot)
    page.mouse.wheel(0, 100)
    expect(synthetic).to_have_text(str(1000 * z + 10 * 30 + 4))
    expect(page.locator("[data-value=difference]")).to_have_text("+50")
    canvas.click(position=spot)
    expect(coronal).to_have_attribute("data-index", "30")


def test_a_cube_is_drawn_square_and_towards_the_letters_of_its_side(bench, page):
    empty = np.zeros(SHAPE, np.int16)
    cube = empty.copy()
    cube[14:18, 4:10, 42:54] = 1000  # 12 mm each way, towards the head, the front and the left
    review = replace(numbered_review(), synthetic=cube, planning=empty, cbct=empty, structures=())
    open_review(bench, page, review)
    for name in ("Field of view", "Cursor"):
        page.get_by_label(name, exact=True).uncheck()
    for plane, index, letters in (("axial", 15, "AL"), ("coronal", 5, "SL"), ("sagittal", 45, "SA")):
        page.get_by_label(f"{plane} slice").fill(str(index))
        expect(page.locator(f"[data-plane={plane}]")).to_have_attribute("data-index", str(index))
        image = pixels_of(page, plane, 1)[..., 0]
        rows, columns = np.nonzero(image > 180)
        assert np.ptp(rows) == pytest.approx(np.ptp(columns), abs=2)
        sides = (
            "top" if rows.mean() < len(image) / 2 else "bottom",
            "left" if columns.mean() < image.shape[1] / 2 else "right",
        )
        assert "".join(page.locator(f"[data-plane={plane}] .{side}").first.inner_text() for side in sides) == letters
    seen = []
    for key in "vvvvw":
        page.keyboard.press(key)
        seen.append(pixels_of(page, "axial", 2).tobytes())
    assert len(set(seen)) == 5  # difference, checkerboard, disagreement, plain, and another window


def test_the_report_is_one_page_however_much_there_is_to_say(bench, page):
    checks = tuple(Finding(f"PTV {n} " * 9, "A long reason. " * 9, 1, 0, "mm") for n in range(40))
    open_review(bench, page, numbered_review(), checks=checks, hold_reasons=tuple(each.problem for each in checks))
    page.get_by_label("Comment").fill("A long comment. " * 120)
    page.get_by_role("button", name="Approve").click()
    page.get_by_role("link", name="Report").click()
    expect(page.locator("[data-index]")).to_have_count(3)
    expect(page.get_by_role("article")).to_contain_text("Approved by maria")
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


def test_uploaded_scans_come_back_as_a_synthetic_ct(bench, page, varian_example, tmp_path):
    page.get_by_role("link", name="Upload", exact=True).click()
    page.get_by_role("group", name="CBCT").get_by_label("Choose a folder").set_input_files(varian_example.cbct_dir)
    archive = shutil.make_archive(tmp_path / "planning", "zip", varian_example.planning_dir)
    page.get_by_role("group", name="Planning CT").get_by_label("Choose files").set_input_files(archive)
    page.get_by_role("button", name="Convert").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the result").click()
    expect(page.locator("[data-index]")).to_have_count(3)
    with zipfile.ZipFile(download.value.path()) as result:
        images = [pydicom.dcmread(result.open(each)) for each in result.infolist() if not each.is_dir()]
    assert (len(images), bench.jobs) == (len(varian_example.planning), [])
    assert all(image.SeriesDescription.startswith("NONCLINICAL") for image in images)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", name="Try it on your own scans")).to_be_visible()
    assert list(bench.config.data_dir.glob("uploads/*")) == []
