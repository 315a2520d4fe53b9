"""Our doses against published and stored ones, and the time and memory of the dose commands.

    python tests/benchmarks/dose_commands.py DATA [--only references|compare|recalculate]

DATA holds the unpacked `breast-imrt`, `vmat-plans` and `head-neck`. The three real plans are moved into the head and
neck, whose planning CT stands for the synthetic CT too. Each command is a new process, so its start is counted.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from pydicom import dcmread

sys.path.insert(0, str(Path(__file__).parents[1]))

import dose_references as references
from benchmarks.commands import timed
from benchmarks.dose import ISOCENTRE, generated_structures
from rt import rtdose, shifted, write
from sctnode.demo.examples import structure_set
from sctnode.dicom.rois import Roi
from sctnode.dose.distribution import Dose
from sctnode.dose.rtdose import read_dose
from sctnode.imaging.resampling import resized

PLANS = "breast-imrt/rtplan.dcm", "vmat-plans/monaco-vmat.dcm", "vmat-plans/eclipse-vmat.dcm"


def run(what, *arguments):
    timed(what, "dose", *arguments)


def against_references(data, scratch):
    for width, published in references.PUBLISHED.items():
        found = references.depth_doses(width, scratch)
        errors = 100 * (100 * found / found[3] / published - 1)
        print(f"Depth doses of a {width} mm field at {references.DEPTHS_MM} mm, off by %:", errors.round(1))
    for name, volume_cc, stored, ours in references.stored_and_our_means(data / "breast-imrt"):
        error = 100 * (ours - stored) / references.BREAST_PRESCRIPTION_GY
        print(f"Mean dose of {name} ({volume_cc:.1f} cc): {error:+.2f}% of the prescription")
    scale, rate = references.against_the_planning_system(data / "breast-imrt")
    print(f"The breast plan, times {scale:.3f}, against the planning system: {rate.percent:.1f}% at {rate.criterion}")


def time_compare(data, scratch):
    """The evaluated dose is 1.5% higher and 1.2 mm off, which leaves many points to search."""
    folder = data / "breast-imrt"
    dose, header = read_dose(folder / "rtdose.dcm", "dose").dose, dcmread(folder / "rtdose.dcm")
    for times in (1, 10):
        grid = resized(dose.grid, tuple(round(size * times ** (1 / 3)) for size in dose.grid.shape))
        values = np.nan_to_num(dose.on(grid))
        doses = Dose(values, grid), Dose(1.015 * values, shifted(grid, (0.7, -0.6, 0.8)))
        files = [write(rtdose(each, header), scratch / f"{number}.dcm") for number, each in enumerate(doses)]
        what, command = f"compare, {values.size / 1e6:.1f} million voxels", ("compare", *files)
        run(what, *command)
        run(
            f"{what}, with a report",
            *command,
            "--structures",
            folder / "rtstruct.dcm",
            "--report",
            scratch / str(times),
        )


def time_recalculate(data, scratch):
    folder = data / "head-neck/planning"
    slices = [dcmread(path, stop_before_pixels=True) for path in folder.iterdir()]
    drawn = [
        Roi(each.name, each.kind, [slab.polygons[0] for slab in each.slabs]) for each in generated_structures(ISOCENTRE)
    ]
    structures = write(structure_set(slices, drawn), scratch / "structures.dcm")
    for name in PLANS:
        plan = dcmread(data / name, force=True)
        plan.SpecificCharacterSet = "ISO_IR 192"
        for keyword in ("PatientID", "PatientName", "PatientBirthDate", "IssuerOfPatientID", "FrameOfReferenceUID"):
            setattr(plan, keyword, slices[0].get(keyword))
        for beam in plan.BeamSequence:
            for point in (point for point in beam.ControlPointSequence if "IsocenterPosition" in point):
                point.IsocenterPosition = list(ISOCENTRE)
        scans = "--planning", folder, "--synthetic", folder, "--structures", structures
        run(f"recalculate, {name}", "recalculate", write(plan, scratch / "plan.dcm"), *scans)


def main():
    parts = {"references": against_references, "compare": time_compare, "recalculate": time_recalculate}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
