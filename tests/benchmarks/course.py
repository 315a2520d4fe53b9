"""The summed mean dose of each organ over a course with a shrinking neck: through our deformations, and the true ones.

    python tests/benchmarks/course.py [FRACTIONS]

A generated head and neck loses up to 9 mm under the skin by the last of 30 fractions, and lies differently each
day. Each day's CBCT is simulated and goes through `convert` and `dose accumulate`. The dose is the same in the room on
every day, and comes as each fraction's RTDOSE, so that the figures are those of the deformations and not of the engine.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.sampling import positions, sample_sharp
from sctmodels.inference import load_model
from sctmodels.simulation.canvas import ellipsoid, enclosed, paint
from sctmodels.simulation.generated import head_and_neck
from sctnode.config import Config
from sctnode.conversion import convert
from sctnode.demo.example_plans import beam
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, save, structure_set
from sctnode.demo.phantom import phantom_canvas, scanned
from sctnode.dicom.profiles import Profile
from sctnode.dicom.rois import Roi
from sctnode.dicom.structures import read_structures
from sctnode.dose.course_folders import accumulate_folders
from sctnode.dose.distribution import Dose
from sctnode.imaging.resampling import values_at
from sctnode.imaging.volume import Grid, Volume

sys.path.append(str(Path(__file__).parents[1]))
from courses import plan_rtdose
from rt import coordinates
from sctnode.demo.example_plans import course_plan

SPACING_MM, LOST_MM, POSTURE_MM, LIMIT_GY = (3.0, 2.5, 2.5), 9, 1.2, 0.5
# The centre and the radii in (z, y, x), and the HU of a gland.
ORGANS = {
    "Parotid_L": ((-22, 6, 46), (20, 12, 8), -10),
    "Parotid_R": ((-22, 6, -46), (20, 12, 8), -10),
    "Submandibular_L": ((-62, -20, 24), (10, 9, 8), 20),
    "Submandibular_R": ((-62, -20, -24), (10, 9, 8), 20),
    "Larynx": ((-68, -18, 0), (12, 15, 15), None),
    "OralCavity": ((-30, -48, 0), (14, 18, 20), None),
    "SpinalCord": ((-35, 21, 0), (42, 5, 5), None),
}


def planned_gy(x, y, z):
    """70 Gy around the throat, which falls by up to 2.3 Gy a millimetre across the glands, and spares the cord."""
    beyond_mm = (np.sqrt((x / 40) ** 2 + ((y + 10) / 34) ** 2 + ((z + 35) / 46) ** 4) - 1) * 40
    return (10 + 60 / (1 + np.exp(beyond_mm / 6.5))) * (1 - 0.4 * np.exp(-(x**2 + (y - 21) ** 2) / 200))


def shrinking(canvas, hu):
    """From today to planning, for 1 mm lost under the skin of the neck. Bones stay."""
    spacing_mm, z = canvas.spacing_mm, canvas.axes_mm()[0]
    depth = gaussian_mm(enclosed(hu > -500).float(), 14, spacing_mm)
    free = gaussian_mm((1 - 6 * gaussian_mm((hu > 280).float(), 4, spacing_mm)).clamp(min=0), 5, spacing_mm)
    outward = [-torch.gradient(depth, spacing=spacing_mm[a], dim=a)[0] * 14 * (2 * np.pi) ** 0.5 for a in (1, 2)]
    return torch.stack([torch.zeros_like(depth), *outward]) * free * ((25 - z) / 35).clamp(0, 1)


def places_today(points_mm, shift_mm, grid):
    today_mm = points_mm
    for _ in range(60):
        miss_mm = today_mm + values_at(today_mm, shift_mm, grid).T[:, ::-1] - points_mm
        today_mm = today_mm - miss_mm / 2
    assert np.abs(miss_mm).max() < 0.05
    return today_mm


def main(folder, count):
    canvas, patient, model = phantom_canvas(0, SPACING_MM), Patient(), load_model(device="cpu")
    hu, grid, drawn = head_and_neck(canvas), Grid.axial(canvas.shape, SPACING_MM), []
    for name, (centre_mm, radii_mm, gland_hu) in ORGANS.items():
        share = canvas.fill(ellipsoid(canvas.axes_mm(), centre_mm, radii_mm)) * (hu > -500)
        hu = hu if gland_hu is None else paint(hu, gland_hu, share * (hu < 200))
        drawn.append(Roi(name, "ORGAN", Roi.around((share > 0.5).numpy(), grid)))
    planning = planning_ct_slices(Volume(hu.numpy().round(), grid), patient)
    structures = structure_set(planning, drawn)
    plan, dose_grid = course_plan([beam()], planning[0], structures, count), Grid.axial((80, 80, 80), (2.5,) * 3)
    dose = plan_rtdose(Dose(planned_gy(*coordinates(dose_grid)), dose_grid), plan)
    *_, structures_file, _, _ = save([*planning, structures, plan, dose], folder / "planning")
    points_mm = {each.name: each.points_inside(4000) for each in read_structures(structures_file).structures}

    true_gy, lost_mm, held = dict.fromkeys(ORGANS, 0.0), shrinking(canvas, hu), 0
    profiles = {"": Profile(companions=frozenset({"contours", "deformation"}))}
    for number in range(1, count + 1):
        shift_mm = LOST_MM * number / count * lost_mm + torch.stack([POSTURE_MM * canvas.field(120) for _ in range(3)])
        at = positions(canvas.shape, hu.device) + shift_mm / torch.tensor(SPACING_MM).view(3, 1, 1, 1)
        day = scanned(canvas, hu, sample_sharp(hu, at).clamp(min=-1000))
        cbct = cbct_slices(day.cbct, patient)
        files = save([*cbct, online_match(cbct, planning, day.cbct_to_planning)], folder / f"cbct-{number}")
        held += bool(convert(files, folder / "planning", folder / str(number), model, profiles=profiles).hold_reasons)
        save([dose], folder / str(number))
        for name, points in points_mm.items():
            true_gy[name] += planned_gy(*places_today(points, shift_mm, grid).T).mean() / count
    started = time.process_time()
    fractions = [folder / str(number) for number in range(1, count + 1)]
    course = accumulate_folders([folder / "planning"], fractions, folder / "sum", Config())
    print(f"{count} fractions, {held} held; summed in {time.process_time() - started:.0f} CPU seconds")
    print(f"{'Mean dose in Gy':18}{'true':>8}{'ours':>8}{'error':>8}{'if rigid':>10}")
    errors_gy = []
    for row in course.structures:
        true, ours = true_gy[row.name], row.so_far.figures.mean_gy
        errors_gy.append(abs(ours - true))
        print(f"{row.name:18}{true:8.2f}{ours:8.2f}{ours - true:+8.2f}{row.rigid_so_far.mean_gy - true:+10.2f}")
    return max(errors_gy) <= LIMIT_GY


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 30))
