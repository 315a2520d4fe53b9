"""The list of patients, a patient's page, and the physicist's decision."""

import re
from datetime import timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from clinic import inline
from clinic.printing import sheets_of
from clinic.visitors import pixels_on
from clinic.weeks import Weeks
from sctnode.db.decision_tables import CourseDecision
from sctnode.db.dose_tables import StoredCourse
from sctnode.operations.conditions import FINDINGS, current_alerts


def told(bench, weeks):
    with bench.database.reading() as session:
        alerts = current_alerts(session, bench.config, bench.now - timedelta(days=1), bench.now)
    return {each.key for each in alerts if each.kind in FINDINGS and each.job_id in weeks.job_ids}


@pytest.fixture(scope="module")
def worrying(shared_bench):
    weeks = Weeks(shared_bench, "WORRYING", "Weekly^Worrying", structures=40)
    weeks.scan(-1, gy=2.0)
    weeks.scan(-2, gy=2.1)
    weeks.scan(-3, cord_percent=3.5, hot_spot_percent=6, gy=1.8)
    weeks.sum(parotid_gy=27.4)
    return weeks


def test_the_list_puts_the_most_worrying_first_and_a_held_cbct_is_never_green(bench, page, worrying):
    fine, waiting, worse = (Weeks(bench, name.upper(), f"Weekly^{name}") for name in ("Fine", "Waiting", "Worse"))
    for weeks, gy in ((fine, 25.5), (waiting, 25), (worse, 29)):
        weeks.scan()
        weeks.sum(gy)
    waiting.scan(-9, held=True)
    page.goto(bench.url("patients"))
    rows = (
        "Worse.*Consider.*29.00 Gy",
        "Worrying.*<u>Parotid mean at most 26 Gy.*by 1.40",
        "Waiting.*is waiting",
        "On track",
    )
    expect(page.get_by_role("row", name="Weekly,")).to_have_text([re.compile(row, re.S) for row in rows])
    expect(page.get_by_role("row", name="Worrying").get_by_role("img", name="From 25.8 to 27.4")).to_be_visible()
    page.get_by_role("link", name="Weekly, Waiting").click()
    expect(page.locator("#course")).to_contain_text(re.compile("is held.*-9 % in body volume.*beyond the thr", re.S))
    expect(page.locator("#course")).not_to_contain_text("Within the thresholds")
    page.goto(fine.url)
    expect(page.locator("#course .good")).to_contain_text("is projected to be met")

    page.get_by_label("Fractions given").fill("4")
    page.get_by_role("button", name="Correct").click()
    expect(page.locator("#course")).to_have_text(re.compile(r"^\s*These figures are out of date"))
    expect(page.get_by_role("table", name="Goals")).not_to_contain_text("Met")
    said = next(each for each in inline.rows(bench, StoredCourse) if each.patient_id == "FINE").correction
    assert (said.given, said.total) == (4, None)


def test_a_patients_page_has_each_goal_and_each_structures_charts_and_fits_a_phone(bench, page, worrying):
    page.goto(worrying.url)
    goal = page.get_by_role("table", name="Goals").get_by_role("row").nth(1)
    expect(goal).to_contain_text(re.compile(r"25.00 Gy\s+2.35 Gy\s+27.40 Gy\s+25.00.*since fraction 2", re.S))
    titles = page.locator("#structure path title")
    assert {"Planned", "So far", "Projected", "Fraction 3: 27.4 Gy", "Fraction 3: -13.3 %"} < {
        *titles.all_text_contents()
    }
    page.get_by_role("table", name="Structures").get_by_role("link", name="PTV").click()
    expect(page.locator("#structure")).to_contain_text("D95%, Gy")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_figure_that_fired_is_named_everywhere_and_its_chart_has_its_threshold(bench, page, worrying):
    limits = bench.config.dose.organ_max_rise_percent, bench.config.dose.hot_spot_rise_percent
    page.goto(worrying.url)
    for title, figure, limit in zip(
        ("Organ maximum", "Hot spot"), ("Cord maximum +3.5", "PTV maximum +6"), limits, strict=True
    ):
        chart = page.get_by_role("img", name=title)
        expect(chart.locator(".limit title")).to_have_text([f"+{limit:g} %"])
        expect(chart.locator(".warn title")).to_have_text([f"CBCT 3: {figure} %"])
    job = f"jobs/{worrying.job_ids[-1]}"
    for path in (job, f"{job}/report", f"{job}/course", f"{job}/course/report", "?search=worrying"):
        page.goto(bench.url(path))
        expect(page.locator("main")).to_contain_text("PTV: the maximum is up by 6.0% of the planned target dose")


def test_the_fractions_are_stepped_through_on_one_slice(bench, page, worrying):
    page.goto(worrying.url)
    stepper = page.get_by_label("The fractions on one slice")
    planning, today = stepper.locator("canvas").all()

    def step(key, fraction, z_mm):
        stepper.get_by_label("Fraction", exact=True).press(key)
        expect(stepper).to_have_attribute("data-shown", f"{worrying.job_ids[fraction - 1]} {z_mm}")

    def at(image, x_mm):
        return image[len(image) // 2 + 20, round(image.shape[1] / 2 + x_mm * min(image.shape[1] / 60, len(image) / 80))]

    expect(stepper).to_have_attribute("data-shown", f"{worrying.job_ids[2]} 1.5")
    stepper.get_by_label("Wash").select_option("change")
    red, _, blue = at(pixels_on(today), 22).astype(int)
    assert blue - red > 150 and np.ptp(at(pixels_on(today), -22)) == np.ptp(at(pixels_on(planning), 22)) == 0
    step("ArrowUp", 3, 4.5)
    step("ArrowLeft", 2, 4.5)
    expect(stepper.locator("[data-caption]")).to_contain_text("Fraction 2")
    box = today.bounding_box()
    today.hover(position={"x": box["width"] / 2 + 40, "y": box["height"] / 2})
    expect(stepper.locator("[data-readout]")).to_have_text("2.10 Gy, planned 2.00")

    def red_span_mm(canvas):
        red, green, _ = np.moveaxis(pixels_on(canvas).astype(int), 2, 0)
        columns = np.flatnonzero((red - green > 80).any(0))[[0, -1]]
        return (columns - red.shape[1] / 2) / min(red.shape[1] / 60, len(red) / 80)

    stepper.get_by_label("Wash").select_option("")
    assert red_span_mm(planning) == pytest.approx([0, 10], abs=0.6)
    assert red_span_mm(today) == pytest.approx([0, 16], abs=0.6)


def test_a_decision_quiets_the_warning_until_things_get_worse_and_is_audited_and_printed(bench, page):
    weeks = Weeks(bench, "DECIDED")
    weeks.scan(-6)
    weeks.sum(26.5)
    page.goto(weeks.url)
    page.get_by_label("Comment").fill("Weigh <u>weekly</u>")
    weeks.sum(27)
    page.get_by_role("button", name="Watch").click()
    expect(page.locator("#refused")).to_contain_text("The figures have changed")
    first = told(bench, weeks)
    assert len(first) == 2

    page.reload()
    page.get_by_label("Comment").fill("Weigh <u>weekly</u>")
    page.get_by_role("button", name="Watch").dblclick()
    verdict = page.locator("#course")
    expect(verdict).to_contain_text(
        re.compile("maria decided to watch on .*: Weigh <u>weekly.*2 warnings are quiet", re.S)
    )
    assert len(inline.rows(bench, CourseDecision)) == 1
    weeks.scan(-6.5)
    weeks.sum(27.1)
    page.reload()
    expect(verdict.locator(".warn")).to_have_count(0)
    assert told(bench, weeks) == set()
    page.goto(bench.url("?search=decided"))
    expect(page.get_by_role("link", name="Decided: watch")).to_have_count(2)

    weeks.scan(-6.5)
    weeks.sum(27.5)
    page.goto(weeks.url)
    expect(verdict.locator(".warn")).to_contain_text(re.compile("worse since maria decided.*missed by 1.50 Gy", re.S))
    expect(verdict.locator(".warn")).not_to_contain_text("volume")
    assert len(told(bench, weeks) - first) == 1
    page.get_by_role("link", name="Report").click()
    expect(page.get_by_role("heading", name="Weekly review")).to_be_visible()
    printed = " ".join(sheets_of(page.pdf(format="A4")))
    assert re.search("DECIDED.*watch on .* Weigh <u>weekly</u> It was taken on .*27.00 projected.*27.50 Gy", printed)
    page.goto(bench.url("audit?patient_id=decided&hide_views=1"))
    expect(page.locator("tbody tr")).to_have_text([re.compile("maria.*Decided to watch.*Weigh <u>weekly", re.S)])
