"""The status page in Chromium."""

import shutil

from playwright.sync_api import expect, sync_playwright

from clinic.scans import elekta_cbct
from sctnode.dicom.examples import save


def log_in(page, password):
    page.get_by_label("Name").fill("maria")
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def test_a_person_logs_in_and_sees_why_a_job_waits(site):
    site.configure(source="quiet_s = 0")
    site.start("node", "serve", *("--role", "listener", "--role", "scheduler", "--role", "web"))
    expect.set_options(timeout=60_000)
    chromium = shutil.which("chromium")
    assert chromium, "install Debian's chromium"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        page.goto(site.url)
        expect(page.get_by_text("sctnode user add")).to_be_visible()

        assert site.run("user", "add", "maria", stdin="correct horse\n").returncode == 0
        page.reload()
        log_in(page, "wrong password")
        expect(page.get_by_role("alert")).to_contain_text("do not match")
        log_in(page, "correct horse")
        expect(page.get_by_role("heading", name="No CBCT has come yet")).to_be_visible()

        site.push(*save(elekta_cbct(PatientName="<u>Müller</u>^Ann"), site.folder / "linac"))
        site.wait_until("waiting")
        page.reload()
        row = page.get_by_role("row").nth(1)
        expect(row).to_contain_text("<u>Müller</u>, Ann")
        expect(row).to_contain_text("A planning CT for this patient has not come.")
        expect(row.get_by_text("waiting")).to_have_css("text-transform", "capitalize")

        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        page.goto(site.url)
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
