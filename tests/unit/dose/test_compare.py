import json

import numpy as np
import pytest
from pydicom.uid import RTPlanStorage
from typer.testing import CliRunner

from dose_references import BREAST_PRESCRIPTION_GY, stored_and_our_means
from rt import coordinates, peak, rtdose, shifted, squares, tank_slices, write
from sctnode.cli.dose import dose_commands
from sctnode.demo.examples import structure_set
from sctnode.dicom.attributes import item
from sctnode.dicom.rois import Roi, contour_item
from sctnode.dose.comparison import compare_files
from sctnode.dose.distribution import Dose
from sctnode.dose.records import read_comparisons
from sctnode.dose.rtdose import read_dose
from sctnode.dose.tables import summary_table
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid

GRID = Grid.axial((24, 28, 32), (3, 2.5, 2))
SLICES = tank_slices()
HEIGHTS = range(-10, 11, 4)


@pytest.fixture
def saved(tmp_path):
    def save(name, dose=None, **attributes):
        return write(rtdose(dose or peak(GRID), SLICES[0], **attributes), tmp_path / f"{name}.dcm")

    return save


def drawn(tmp_path, *structures, slices=SLICES):
    return write(structure_set(slices, structures), tmp_path / "structures.dcm")


def run(*arguments):
    return CliRunner().invoke(dose_commands(), ["compare", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.mark.parametrize("flips", [(1, 1, -1), (-1, 1, -1), (-1, -1, 1), (-1, 1, 1)])
def test_one_dose_stored_in_another_order_is_the_same_dose(saved, flips):
    other = GRID.moved(np.diag([*flips, 1.0]))
    agreement = compare_files(saved("a"), saved("b", peak(other))).figures.agreement
    assert agreement.mean_absolute_difference_percent < 1e-3
    assert [rate.percent for rate in agreement.pass_rates] == [100, 100]


def test_planes_may_be_given_by_their_z_and_may_be_uneven(saved):
    z = coordinates(GRID)[2]
    kept = [0, 2, 4, 6, *range(7, 24)]
    uneven = Dose((100 + z[kept]).astype("f4"), Grid((len(kept), *GRID.shape[1:]), GRID.index_to_patient))
    dose = read_dose(saved("a", uneven, GridFrameOffsetVector=z[kept, 0, 0].tolist()), "dose").dose
    assert dose.on(GRID) == pytest.approx(100 + z, abs=1e-3)


def test_doses_on_different_grids_are_compared_in_the_patients_coordinates(saved):
    fine = shifted(Grid.axial((50, 50, 50), (1.5, 1.5, 1.5)), (0.4, 0.7, -0.2))
    figures = compare_files(saved("a"), saved("b", peak(fine))).figures
    assert figures.gamma_1_1 > 99.5
    assert compare_files(saved("a"), saved("c", peak(fine, at=(8, -3, 2)))).figures.gamma_1_1 < 50


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"FrameOfReferenceUID": "1.2.3"}, "same frame of reference"),
        ({"DoseUnits": "RELATIVE"}, "units: GY and RELATIVE"),
        ({"DoseSummationType": "BEAM"}, "summation types: PLAN and BEAM"),
        ({"DoseType": "EFFECTIVE"}, "dose types"),
        ({"PatientID": "other"}, "different PatientIDs"),
        ({"DoseGridScaling": None}, "DoseGridScaling"),
        ({"NumberOfFrames": 1}, "single plane"),
        ({"GridFrameOffsetVector": [0, 3]}, "24 planes but 2 positions"),
        ({"GridFrameOffsetVector": [0] * 24}, "spacing"),
        ({"GridFrameOffsetVector": list(range(7, 79, 3))}, "ambiguous"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "orientation"),
        ({"PixelData": b"\0" * 64}, "damaged"),
        ({"Rows": 60000, "Columns": 60000}, "million voxels"),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.2"}, "not an RTDOSE"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_cause(saved, attributes, message):
    with pytest.raises(Refused, match=message):
        compare_files(saved("a"), saved("b", **attributes))


def of_beam(number):
    group = item(ReferencedBeamSequence=[item(ReferencedBeamNumber=number)])
    plan = item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID="1.2.3")
    plan.ReferencedFractionGroupSequence = [group]
    return {"DoseSummationType": "BEAM", "ReferencedRTPlanSequence": [plan]}


def test_the_doses_of_two_different_beams_are_not_compared(saved):
    first = saved("a", **of_beam(1))
    assert compare_files(first, saved("b", **of_beam(1))).figures.agreement.pass_rates[0].percent == 100
    with pytest.raises(Refused, match="different beams: 1 and 2"):
        compare_files(first, saved("c", **of_beam(2)))


def test_dose_points_hide_neither_the_pixels_nor_the_plan(saved):
    points = [item(ReferencedROINumber=1, ContourSequence=[contour_item("POINT", np.zeros((1, 3)), None)])]
    found = read_dose(saved("a", ROIContourSequence=points, **of_beam(1)), "dose")
    assert found.header.plan_uids == {"1.2.3"} and found.dose.values == pytest.approx(peak(GRID).values, abs=1e-4)


def test_a_structure_set_of_another_frame_is_refused(saved, tmp_path):
    foreign = drawn(tmp_path, Roi("PTV", "PTV", squares(10, HEIGHTS)), slices=tank_slices())
    with pytest.raises(Refused, match="no contours in the frame"):
        compare_files(saved("a"), saved("b"), foreign)


def test_the_figures_of_a_box_a_ring_and_islands_on_a_slope(saved, tmp_path):
    x = coordinates(GRID)[0].astype("f4")
    structures = drawn(
        tmp_path,
        Roi("Box", "PTV", squares(10, HEIGHTS)),
        Roi("Ring", "ORGAN", squares(20, HEIGHTS) + squares(5, HEIGHTS, at=(10, 0))),
        Roi("Islands", "ORGAN", squares(10, HEIGHTS, at=(-15, 0)) + squares(5, HEIGHTS, at=(20, 0))),
        Roi("Half out", "ORGAN", squares(10, HEIGHTS, at=(32, 0))),
        Roi("Far", "ORGAN", squares(10, HEIGHTS, at=(200, 0))),
    )
    figures = compare_files(saved("a", Dose(50 + x, GRID)), saved("b", Dose(1.02 * (50 + x), GRID)), structures).figures
    box, ring, islands, half_out = figures.structures
    assert vars(box.reference) == pytest.approx({"d95": 41, "dmean": 50, "dmax": 60}, abs=0.2)
    assert box.deviation_percent == pytest.approx({"d95": 2, "dmean": 2, "dmax": 2}, abs=0.02)
    assert (ring.volume_cc, ring.reference.dmean) == pytest.approx((36, 50 - 10 / 15), abs=0.02)
    assert (islands.volume_cc, islands.reference.dmean) == pytest.approx((12, 42), abs=0.02)
    assert half_out.covered_percent == pytest.approx(50, abs=1)
    assert "Half out (50%)" in figures.notes[0] and "Far" in figures.notes[1]


def test_the_command_prints_tables_or_json_with_the_chosen_criteria(saved, tmp_path):
    files = saved("a"), saved("b", peak(GRID, gy=61.5))
    printed = json.loads(run(*files, "--json"))
    assert printed["gamma_1_1"] < printed["gamma_2_2"] <= 100
    assert printed["mean_difference"] == pytest.approx(0.6 * printed["agreement"]["mean_difference_percent"], rel=0.02)
    assert json.loads(run(*files, "--json", "--criterion", "3%/2mm"))["gamma_3_2"] == 100
    table = run(*files, "--local", "--structures", drawn(tmp_path, Roi("[b]PTV", "PTV", squares(10, HEIGHTS))))
    assert "1%/1 mm local" in table and "[b]PTV (9.6 cc)" in table and "+2.50%" in table
    with pytest.raises(Refused, match="percent/mm"):
        run(*files, "--criterion", "0/1")


def test_a_report_holds_maps_and_curves_and_its_figures_are_read_back_with_their_model(saved, tmp_path, starter_model):
    structures = drawn(tmp_path, Roi(r"<b>$\x$", "PTV", squares(10, HEIGHTS)))
    folder = tmp_path / "doses" / "p007"
    run(
        saved("a"),
        saved("b", peak(GRID, gy=60.6)),
        "--structures",
        structures,
        "--report",
        folder,
        "--model",
        "starter",
    )
    page = (folder / "report.html").read_text()
    assert page.count("data:image/png") == 5 and "&lt;b&gt;" in page and "PHANTOM" not in page.split("base64")[0]
    (figures,) = read_comparisons([tmp_path / "doses", folder])
    assert figures.model_sha256 == starter_model.sha256
    assert summary_table([figures]).rows[0][::2] == ("p007", "100.00%", "1.00%")


def test_the_histograms_agree_with_those_that_a_planning_system_stored(unpacked):
    rows = list(stored_and_our_means(unpacked("rt/breast-imrt")))
    large = [ours - stored for _, volume_cc, stored, ours in rows if volume_cc > 5]
    assert (len(rows), len(large)) == (9, 6)
    assert max(map(abs, large)) < BREAST_PRESCRIPTION_GY / 100
