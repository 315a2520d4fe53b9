import json
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from pydicom import dcmread
from typer.testing import CliRunner

from rt import coordinates, squares, tank, write
from sctnode.cli.dose import dose_commands
from sctnode.config import Config, load_config
from sctnode.config.dose import DoseSettings
from sctnode.course.dose_inputs import DoseInputs
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import Patient, planning_ct_slices, save, structure_set
from sctnode.dicom.rois import Roi
from sctnode.dose.body_grid import dose_grid
from sctnode.dose.recalculation import recalculate
from sctnode.dose.records import NO_SUBSTITUTE, PLANNING_CONTOURS
from sctnode.errors import Refused, SctnodeError
from sctnode.imaging.volume import Volume
from sctnode.workers.dose_process import compute_day, in_child

HEIGHTS = range(-10, 11, 4)


@pytest.fixture
def files(tmp_path):
    """A tank under a beam from the front, which has lost 12 mm there since planning."""
    water = tank()
    thinner = Volume(np.where(coordinates(water.grid)[1] < -52, np.float32(-1000), water.hu), water.grid)
    planning, today = (planning_ct_slices(volume, Patient()) for volume in (water, thinner))
    for image in today:
        image.FrameOfReferenceUID = planning[0].FrameOfReferenceUID
    drawn = [
        Roi("PTV", "PTV", squares(10, HEIGHTS)),
        Roi("Aside", "ORGAN", squares(6, HEIGHTS, at=(50, 0))),
        Roi("Couch", "SUPPORT", squares(6, HEIGHTS, at=(0, 50))),
    ]
    save(planning, tmp_path / "planning")
    return SimpleNamespace(
        plan=rtplan([beam()], planning[0]),
        today=today,
        structures=write(structure_set(planning, drawn), tmp_path / "structures.dcm"),
    )


def written(files, folder):
    save(files.today, folder / "today")
    return write(files.plan, folder / "plan.dcm"), folder / "planning", folder / "today", files.structures


def test_the_command_reports_only_the_change_and_says_what_it_is_not(files, tmp_path):
    plan, planning, today, structures = map(str, written(files, tmp_path))
    command = ["recalculate", plan, "--planning", planning, "--synthetic", today, "--structures", structures]
    printed = json.loads(CliRunner().invoke(dose_commands(), [*command, "--json"], catch_exceptions=False).stdout)
    target, aside = printed["structures"]
    assert target["mean_change"] == pytest.approx(4.75, abs=0.5)  # TG-71's TPR of a 5 cm field, at 52 and 64 mm
    assert abs(aside["mean_change"]) < 0.3 and printed["gamma_1_1"] < 60
    table = CliRunner().invoke(dose_commands(), command, catch_exceptions=False).stdout
    assert NO_SUBSTITUTE in table and PLANNING_CONTOURS in table and " Gy" not in table


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: setattr(files.plan, "PatientID", "other"), "different PatientIDs"),
        (lambda files: setattr(files.plan, "PatientName", "Other^Person"), "differ in name"),
        (lambda files: setattr(files.plan, "FrameOfReferenceUID", "1.2.3"), "plan is not in the planning CT's frame"),
        (
            lambda files: [setattr(each, "FrameOfReferenceUID", "1.2.3") for each in files.today],
            "synthetic CT is not in",
        ),
        (lambda files: delattr(files.plan, "FrameOfReferenceUID"), "only its own structure set"),
        (lambda files: files.today.pop(), "not on the planning CT's grid"),
        (lambda files: files.plan.update(_beams(beam(isocentre=(0, 0, 400)))), "miss the patient"),
    ],
)
def test_inputs_that_do_not_belong_together_are_refused(files, tmp_path, spoil, message):
    spoil(files)
    with pytest.raises(Refused, match=message):
        recalculate(*written(files, tmp_path), DoseSettings())


def test_a_plan_without_a_frame_is_tied_to_the_ct_by_its_structure_set(files, tmp_path):
    files.plan = rtplan([beam()], files.today[0], dcmread(files.structures))
    del files.plan.FrameOfReferenceUID
    assert recalculate(*written(files, tmp_path), DoseSettings()).structures[0].mean_change > 3


def _beams(field):
    return {"BeamSequence": rtplan([field]).BeamSequence}


def test_a_couch_top_that_touches_the_patient_is_not_the_patient():
    water = tank(size_mm=(120, 200, 280), air_mm=60)
    x, y, _ = coordinates(water.grid)
    grid, body, _ = dose_grid(Volume(np.where((y > 40) & (y < 48), np.float32(0), water.hu), water.grid))
    assert 78 < abs(coordinates(grid)[0][body]).max() < 83 < 130 < x.max()


def test_a_forearm_on_the_couch_top_beside_the_patient_is_the_patient():
    water = tank(size_mm=(120, 200, 280), air_mm=60)
    x, y, _ = coordinates(water.grid)
    solid = (y > 40) & (y < 48) | (np.hypot(x - 115, y - 23) < 18)
    grid, body, _ = dose_grid(Volume(np.where(solid, np.float32(0), water.hu), water.grid))
    x, y, _ = coordinates(grid)
    forearm = np.hypot(x - 115, y - 23) < 14
    assert forearm.any()
    assert body[forearm].all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("density_curve = [[0, 1], [-1000, 0]]", "must rise"),
        ("density_curve = [[-1000, 0], [0, 1000], [1000, 1500]]", "relative to water"),
        ("[[dose.beams]]\nenergy_mv = 6\ntpr_20_10 = 67", r"dose.beams\[1\].tpr_20_10"),
        ("target_d95_drop_percent = -3", "greater than 0"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(tmp_path, table, message):
    (tmp_path / "node.toml").write_text(f"[dose]\n{table}")
    with pytest.raises(SctnodeError, match=message):
        load_config(tmp_path / "node.toml")


def test_the_nodes_process_is_ended_by_a_stop_or_its_time_limit(tmp_path):
    hurried, stopping = Config(data_dir=tmp_path, dose={"calculation_s": 1e-3}), threading.Event()
    assert "took over" in str(in_child(compute_day, hurried, None, tmp_path, stopping))
    stopping.set()
    assert in_child(compute_day, Config(data_dir=tmp_path), None, tmp_path, stopping) is None


def test_the_nodes_process_names_a_damaged_file(tmp_path):
    (tmp_path / "slice.dcm").write_bytes(b"changed")
    inputs = DoseInputs(None, ("slice.dcm",), {"slice.dcm": "0" * 64}, None, None, False)
    outcome = in_child(compute_day, Config(data_dir=tmp_path), inputs, tmp_path / "out", threading.Event())
    assert "slice.dcm is damaged" in str(outcome)
