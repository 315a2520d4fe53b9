import json
from functools import partial

import numpy as np
import pytest
from pydicom import dcmread
from typer.testing import CliRunner

from dose_references import PUBLISHED, against_the_planning_system, at, depth_doses, dose_in
from rt import coordinates, squares, tank, tank_slices, write
from sctnode.cli.dose import dose_commands
from sctnode.config.dose import DoseSettings
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import save, structure_set
from sctnode.dicom.attributes import item
from sctnode.dicom.rois import Roi
from sctnode.dicom.structures import read_structures
from sctnode.dose.beam_models import model_note, model_of
from sctnode.dose.overrides import override_notes
from sctnode.dose.plans import read_plan
from sctnode.dose.rtdose import read_dose
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid, Volume

SLICES = tank_slices()
HEIGHTS = range(-58, 59, 4)


@pytest.fixture
def dose(tmp_path):
    return partial(dose_in, tmp_path)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return dose_in(tmp_path_factory.mktemp("plain"), beam(), tank())


def with_gap(water, centre, half_mm, hu=-1000):
    inside = (abs(coordinates(water.grid).T - centre) < half_mm).all(-1).T
    return Volume(np.where(inside, np.float32(hu), water.hu), water.grid)


def slab(name, kind, top_mm, bottom_mm, half_mm=60):
    corners = [(-half_mm, top_mm), (half_mm, top_mm), (half_mm, bottom_mm), (-half_mm, bottom_mm)]
    return Roi(name, kind, [np.c_[corners, np.full(4, z)].astype(float) for z in HEIGHTS])


def with_densities(*drawn, physical_property="REL_ELEC_DENSITY"):
    dataset = structure_set(SLICES, [roi for roi, _ in drawn])
    for observation, (_, density) in zip(dataset.RTROIObservationsSequence, drawn, strict=True):
        if density is not None:
            stated = item(ROIPhysicalProperty=physical_property, ROIPhysicalPropertyValue=density)
            observation.ROIPhysicalPropertiesSequence = [stated]
    return dataset


def overriding(folder, *drawn, **how):
    return read_structures(write(with_densities(*drawn, **how), folder / "structures.dcm"))


def test_depth_doses_and_output_factors_in_water_are_the_published_ones(tmp_path):
    found = {width: depth_doses(width, tmp_path) for width in PUBLISHED}
    for width, gy in found.items():
        assert 100 * gy / gy[3] == pytest.approx(PUBLISHED[width], rel=0.025)
    assert found[100][0] == pytest.approx(1, abs=0.02)
    assert [found[width][0] / found[100][0] for width in (50, 200)] == pytest.approx([0.95, 1.05], abs=0.01)


def test_a_small_field_loses_dose_inside_lung_and_spreads_it_aside(dose):
    water, field = tank(size_mm=(88, 160, 104), air_mm=8), beam((-16, 16), (-16, 16), energy=10)
    solid, lung = (dose(field, scan) for scan in (water, with_gap(water, (0, 0, 0), (44, 40, 60), hu=-750)))
    # Scaling the depth alone would raise it by a tenth.
    assert at(lung, 0, 0, 0) < 0.9 * at(solid, 0, 0, 0)
    assert at(lung, 26, 0, 0) > 2 * at(solid, 26, 0, 0)
    assert at(lung, 0, 64, 0) > 1.15 * at(solid, 0, 64, 0)


def test_electrons_turn_aside_so_a_small_field_loses_its_dose_soon_after_it_enters_lung(dose):
    grid, densities = Grid.axial((28, 44, 28), (2.5,) * 3), np.repeat([1, 1.7, 1, 0.25], [12, 8, 8, 16])
    slabs = Volume(np.broadcast_to(1000 * (densities[:, None] - 1), grid.shape).astype("f4"), grid)
    field = beam((-15, 15), (-15, 15), isocentre=(0, -55, 0), energy=10)
    found = dose(field, slabs, density_curve=[[-1000, 0], [1000, 2]]).values[11:17, :, 11:17]
    # The first 10 mm of lung, as pyRadMC has them in the benchmark. Straight paths give 0.85.
    assert found[:, 28:32].mean() / found[:, 20:24].mean() == pytest.approx(0.806, rel=0.03)


def test_dose_goes_on_falling_beyond_400_mm(dose):
    found = dose(beam(), tank(8, (80, 640, 112)))
    shallow, deep, deepest = (at(found, 0, y, 0) * (1000 + y) ** 2 for y in (0, 120, 240))
    assert deepest / deep == pytest.approx(deep / shallow, rel=0.05) and deepest < 0.7 * deep


def test_an_air_gap_off_the_axis_raises_the_dose_behind_it_along_the_diverging_ray(dose):
    water, field = tank(4, (56, 320, 320)), beam((-130, 130), (-20, 20))
    solid, hollow = dose(field, water), dose(field, with_gap(water, (-88, -104, 0), (12, 16, 24)))

    def rise(x, y):
        return at(hollow, x, y, 0) / at(solid, x, y, 0) - 1

    # 32 mm less water, at about 4.5% a centimetre for the primary photons.
    assert 0.09 < rise(-110, 120) < 0.17
    assert abs(rise(-80, 120)) < 0.02  # straight below the gap, which the ray has left by then
    assert [rise(0, 120), rise(110, 120)] == pytest.approx([0, 0], abs=0.003)


def test_the_density_curve_decides_what_a_slab_takes_away(dose, plain):
    bone = with_gap(tank(), (0, -32, 0), (60, 16, 60), hu=1000)
    as_water = {"density_curve": [[-1000, 0], [0, 1], [1000, 1], [3000, 2]]}
    behind = [at(dose(beam(), bone, **curve), 0, 30, 0) / at(plain, 0, 30, 0) for curve in ({}, as_water)]
    assert behind == pytest.approx([0.94, 1], abs=0.012)


@pytest.mark.parametrize(("gantry", "couch", "source"), [(90, 0, (1, 0, 0)), (270, 90, (0, 0, 1)), (135, 0, (1, 1, 0))])
def test_a_beam_from_any_side_gives_the_same_dose_in_a_ball(dose, gantry, couch, source):
    grid, towards = tank(4, (144, 144, 144)).grid, np.array(source) / np.linalg.norm(source)
    ball = Volume((-250 * (np.linalg.norm(coordinates(grid), axis=0) - 62)).clip(-1000, 0).astype("f4"), grid)
    front, turned = dose(beam(), ball), dose(beam(gantry=gantry, couch=couch), ball)
    for mm in (40, -40):
        assert at(turned, *mm * towards) == pytest.approx(at(front, 0, -mm, 0), rel=0.015)


def test_an_override_gives_the_dose_of_a_scan_with_that_density(dose, plain, tmp_path):
    hollow, inner = with_gap(tank(), (0, -32, 0), (60, 16, 60)), slab("Gas", "ORGAN", -48, -16)
    structures = overriding(tmp_path, (inner, 1), (slab("Plain", "ORGAN", -8, 8), None))
    assert dose(beam(), hollow, structures).values == pytest.approx(plain.values, abs=0.003)
    assert "Gas (1)" in next(override_notes(structures, frozenset()))
    by_mass = overriding(tmp_path, (inner, 1.85), physical_property="REL_MASS_DENSITY")
    assert "Gas (1.7)" in next(override_notes(by_mass, frozenset()))


def test_a_couch_structure_beyond_the_scan_takes_the_place_of_the_scanners(dose, tmp_path):
    water, below = tank(air_mm=24), beam(gantry=180)
    drawn = (slab("Body", "EXTERNAL", -56, 56, 56), None), (slab("Couch", "SUPPORT", 100, 140), 0.5)
    scanned = with_gap(water, (0, 72, 0), (80, 8, 60), hu=1000)
    ratio = at(dose(below, scanned, overriding(tmp_path, *drawn)), 0, 0, 0) / at(dose(below, water), 0, 0, 0)
    assert ratio == pytest.approx(0.91, abs=0.015)  # 20 mm of water, too far away to scatter much back in


def test_a_bolus_counts_for_the_beams_that_name_it(dose, plain, tmp_path):
    structures, covered = overriding(tmp_path, (slab("Bolus", "BOLUS", -76, -64), 1)), beam()
    covered.NumberOfBoli, covered.ReferencedBolusSequence = 1, [item(ReferencedROINumber=1)]
    assert at(dose(covered, tank(), structures), 0, -62, 0) > 1.5 * at(plain, 0, -62, 0)
    assert np.array_equal(dose(beam(), tank(), structures).values, plain.values)
    assert list(override_notes(structures, frozenset())) == ["Bolus does not count, since no beam names it."]
    with pytest.raises(Refused, match="its contours were not given"):
        dose(covered, tank())


def test_each_machine_has_its_own_model_and_a_generic_one_says_so(tmp_path):
    fields = [beam(), beam(), beam()]
    for field, machine, maker in zip(fields, "ABC", ("Varian Medical Systems", "Elekta", "Elekta"), strict=True):
        field.TreatmentMachineName, field.Manufacturer = machine, maker
        field.PrimaryFluenceModeSequence = [item(FluenceMode="NON_STANDARD", FluenceModeID="FFF")]
    beams = read_plan(write(rtplan(fields), tmp_path / "plan.dcm")).beams
    model = {"machine": "C", "energy_mv": 6, "fff": True, "tpr_20_10": 0.68, "gy_per_mu": 0.01}
    with pytest.raises(ValueError, match="with fff, give the beam's profile"):
        DoseSettings(beams=[model])
    settings = DoseSettings(beams=[model | {"profile": [[0, 1], [180, 0.5]]}])
    assert [model_of(each, settings).tpr_20_10 for each in beams] == [0.63, 0.675, 0.68]
    _, generic, own = (model_note(each, settings) for each in beams)
    assert "beams of B have a generic Elekta-like model" in generic and own is None


@pytest.mark.parametrize("source_axis_mm", [1000, 900])
def test_the_dose_is_the_calibrations_where_that_was_taken(dose, source_axis_mm):
    model = {
        "energy_mv": 6,
        "tpr_20_10": 0.67,
        "gy_per_mu": 0.008,
        "calibration_depth_mm": 100,
        "calibration_ssd_mm": source_axis_mm - 100,
    }
    field = beam((-50, 50), (-50, 50), isocentre=(0, -10, 0))
    field.SourceAxisDistance = source_axis_mm
    assert at(dose(field, tank(5, (240, 240, 260), 10), beams=[model]), 0, -10, 0) == pytest.approx(0.8, rel=0.015)


def test_an_unknown_energy_is_refused_until_the_site_describes_it(dose, plain):
    with pytest.raises(Refused, match="no model of 23 MV"):
        dose(beam(energy=23), tank())
    hard = dose(beam(energy=23), tank(), beams=[{"energy_mv": 23, "tpr_20_10": 0.8}])
    assert at(hard, 0, 50, 0) > 1.1 * at(plain, 0, 50, 0)


def test_the_command_writes_the_dose_of_all_fractions_with_the_overrides_beside_the_ct(tmp_path, plain):
    drawn = with_densities((Roi("Clip", "ORGAN", squares(4, (-2, 2), at=(50, 50))), 1))
    save([*SLICES, drawn], tmp_path / "ct")
    plan, out = rtplan([beam()], SLICES[0], drawn), tmp_path / "dose.dcm"
    plan.FractionGroupSequence[0].NumberOfFractionsPlanned = 5
    command = ["calculate", str(write(plan, tmp_path / "plan.dcm")), "--ct", str(tmp_path / "ct"), "--out", str(out)]
    printed = json.loads(CliRunner().invoke(dose_commands(), [*command, "--json"], catch_exceptions=False).stdout)
    written = read_dose(out, "dose")
    assert at(written.dose, 0, 0, 0) == pytest.approx(5 * at(plain, 0, 0, 0), rel=0.01)
    assert written.header.plan_uids == {plan.SOPInstanceUID} and "ESTIMATE" in dcmread(out).DoseComment
    assert printed["maximum_gy"] == pytest.approx(written.dose.values.max(), rel=1e-3)
    assert all(word in " ".join(printed["notes"]) for word in ("generic", "Clip (1)"))
    with pytest.raises(Refused, match="nothing is ever overwritten"):
        CliRunner().invoke(dose_commands(), command, catch_exceptions=False)


def test_a_real_imrt_plan_gives_the_planning_systems_dose_in_a_patient_made_from_its_contours(unpacked):
    scale, rate = against_the_planning_system(unpacked("rt/breast-imrt"))
    assert 0.97 < scale < 1.03 and rate.percent > 97
