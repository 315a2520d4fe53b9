"""A job's pages: what can be done there, and whether they tell the truth about it."""

import io
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from clinic import inline
from clinic.visitors import PASSWORD, log_in
from sctnode.db.tables import Job
from sctnode.demo.examples import Patient, cbct_slices, planning_ct_slices, write_example
from sctnode.jobs.deliveries import claim_delivery, record_success


def test_a_job_arrives_is_reviewed_and_approved_and_reaches_the_planning_system(site, page, tiny_fraction):
    example = write_example(site.folder, tiny_fraction, patient=Patient(name="=1+<u>Müller</u>^Ann"))
    site.configure(accept=False)
    site.start_tps()
    site.start("node", "serve")
    page.goto(site.url)
    expect(page.get_by_text("sctnode user add")).to_be_visible()
    assert site.run("user", "add", "maria", "--role", "physicist", stdin=f"{PASSWORD}\n").returncode == 0
    page.reload()
    log_in(page, password="wrong password")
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


def test_a_physicist_picks_the_planning_ct_by_its_picture_and_types_the_shifts(bench, page, tiny_fraction):
    patient = Patient("PICKER")
    plain, contrast = (planning_ct_slices(tiny_fraction.planning, patient) for _ in range(2))
    for image in contrast:
        image.update({"SeriesNumber": 4, "SeriesDescription": "Neck with contrast"})
    inline.store(bench, *contrast, *plain, *cbct_slices(tiny_fraction.cbct, patient, "elekta"))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(bench.url(f"jobs/{bench.job.id}"))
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


def test_the_reg_in_use_is_listed_once(bench, page):
    path = bench.held(cbct_to_planning=tuple(np.eye(4).ravel()))
    page.goto(bench.url(f"{path}/inputs"))
    rows = page.get_by_role("table", name="Alignments").locator("tbody tr")
    expect(rows).to_have_text([re.compile(text, re.S) for text in ("ONLINEMATCH_1.*In use", "on bone.*Use", "Typed")])


def test_a_double_click_approves_once_and_says_so(bench, page):
    path, posts = bench.held(), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.goto(bench.url(path))
    page.get_by_role("button", name="Approve").dblclick(delay=20)
    expect(page.locator("#subject")).to_contain_text("Sending")
    assert posts == [bench.url(f"{path}/approve")]


def test_a_job_that_is_cancelled_during_a_transfer_says_what_arrives(bench, page):
    path, questions = bench.new_patient(), []
    bench.convert()
    with bench.database.writing() as session:
        job = session.get_one(Job, bench.job.id)
        claim_delivery(session, job, bench.config.limits.model_copy(update={"lease_s": 3600}), bench.now)
        job.sent_at = bench.now
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.goto(bench.url(path))
    page.get_by_role("button", name="Cancel the job").click()
    expect(page.get_by_role("row", name="tps")).to_contain_text("Still being sent")
    assert "One that has begun is finished" in questions[0]
    with bench.database.writing() as session:
        record_success(session, session.get_one(Job, job.id).deliveries[0], "", bench.now)
    expect(page.locator("#notices")).to_contain_text("tps has stored the series.")
    page.goto(bench.url(f"?search={job.id}"))
    expect(page.get_by_role("row", name="Cancelled")).to_contain_text("tps has stored the series.")


def test_a_rejected_job_that_is_retried_says_who_rejected_it_and_why(bench, page):
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.goto(bench.url(bench.held()))
    page.get_by_label("Comment").fill('The "mask" & <b>bolus</b> were off')
    page.get_by_role("button", name="Reject").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#subject")).to_contain_text("version 2")
    expect(page.locator("#notices")).to_contain_text(
        re.compile('maria rejected version 1 on .*: The "mask" & <b>bolus')
    )
    assert questions == ['maria rejected version 1: “The "mask" & <b>bolus</b> were off” Convert it again?']
