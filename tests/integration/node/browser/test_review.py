"""The review screen."""

import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from clinic.reviews import SHAPE, numbered_review, with_maps, with_todays_contours
from clinic.visitors import pixels_on
from sctnode.imaging.contour_report import ContourReport, StructureReport


def open_review(bench, page, review, **result):
    page.goto(bench.url(f"{bench.held(review, **result)}/review"))
    expect(page.locator("[data-index]")).to_have_count(3)


def pixels_of(page, plane, column):
    return pixels_on(page.locator(f"[data-plane={plane}] canvas").nth(column))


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

    page.goto(bench.url(f"jobs/{bench.job.id}"))
    row = page.get_by_role("table", name="Today's contours").get_by_role("row").nth(1)
    expect(row).to_contain_text(
        re.compile(r"<u>CTV.*match poorly.*3\.3 cc\+10 %\s+6 mm\s+L 6\.0.*I 0\.5.*12 %.*Doubtful", re.S)
    )
    page.goto(bench.url(f"?search={bench.job.id}"))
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


def drag(page, canvas, right, down, button="left"):
    box = canvas.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down(button=button)
    page.mouse.move(x + right, y + down)
    page.mouse.up(button=button)


def hide_the_lines(page):
    for name in ("Field of view", "Cursor", "Contours"):
        page.get_by_label(name, exact=True).uncheck()


def test_a_shaded_cbct_gets_a_window_that_fits_it_and_each_scans_can_be_dragged(bench, page):
    flat = np.full(SHAPE, 40, np.int16)
    shaded = np.broadcast_to(np.linspace(-600, 400, SHAPE[2]), SHAPE).astype(np.int16)
    open_review(bench, page, replace(numbered_review(), synthetic=flat, planning=flat, cbct=shaded))
    hide_the_lines(page)

    def greys(column):
        image = pixels_of(page, "axial", column)[..., 0]
        rows, columns = image.shape
        return image[rows // 2, [columns // 2 + rows * mm // 80 for mm in (-20, 25)]].tolist()

    dark, bright = greys(0)
    assert 0 < dark < 64 and 192 < bright < 255 and greys(1) == pytest.approx([128, 128], abs=1)
    cbct, synthetic, _ = page.locator("[data-plane=axial] canvas").all()
    drag(page, cbct, 0, 25, "right")
    assert greys(0)[1] == pytest.approx(bright - 25, abs=2) and greys(1) == pytest.approx([128, 128], abs=1)
    page.get_by_label("Dragging").select_option("window")
    drag(page, synthetic, 250, 0)
    expect(page.locator("[data-window]").last).to_have_text("40/800")
    page.get_by_role("button", name="Reset the view").click()
    assert greys(0) == [dark, bright]


def test_the_images_pan_with_the_pointer_and_the_arrow_keys_scroll_whatever_has_the_focus(bench, page):
    empty = np.zeros(SHAPE, np.int16)
    rod = empty.copy()
    rod[:, 18:22, 28:36] = 1000
    open_review(bench, page, replace(numbered_review(), synthetic=rod, planning=empty, cbct=empty))
    hide_the_lines(page)
    axial = page.locator("[data-plane=axial]")
    before, z = np.argwhere(pixels_of(page, "axial", 1)[..., 0] > 180).mean(0), int(axial.get_attribute("data-index"))
    drag(page, axial.locator("canvas").first, 30, -20, "middle")
    assert np.argwhere(pixels_of(page, "axial", 1)[..., 0] > 180).mean(0) - before == pytest.approx([-20, 30], abs=1)
    page.get_by_label("Comparison").press("ArrowDown")
    expect(axial).to_have_attribute("data-index", str(z - 1))
    expect(page.get_by_label("Comparison")).to_have_value("plain")


def test_the_cbct_is_shown_where_it_reaches_beyond_the_planning_ct(bench, page):
    tissue = np.full(SHAPE, 40, np.int16)
    short = np.where(np.indices(SHAPE)[0] < 14, tissue, -1000).astype(np.int16)
    review = replace(numbered_review(), cbct=tissue, synthetic=short, planning=short)
    open_review(bench, page, replace(review, on_planning_ct=np.s_[0:14, 0:40, 0:60]))
    hide_the_lines(page)
    cbct, _, planning = (pixels_of(page, "coronal", column).astype(int) for column in range(3))
    top, middle = slice(2, len(cbct) // 4), cbct.shape[1] // 2
    assert cbct[top, middle] == pytest.approx(128, abs=2)
    assert np.ptp(planning[top, middle, 0]) > 30, "stripes"
    assert planning[-9, middle] == pytest.approx(128, abs=2)
    page.get_by_label("axial slice").fill("18")
    expect(page.locator("#readout")).to_contain_text(re.compile(r"raw 40\s+Synthetic HU beyond.*Striped", re.S))
