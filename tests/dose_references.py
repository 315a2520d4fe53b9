"""Our doses beside those of others: published depth doses, and a planning system's dose and histograms."""

import numpy as np
from pydicom import dcmread

from rt import shifted, write
from sctnode.config.dose import DoseSettings
from sctnode.demo.example_plans import beam, rtplan
from sctnode.dicom.structures import read_structures
from sctnode.dose.comparison import DosePair, compare_files
from sctnode.dose.engine import plan_dose
from sctnode.dose.plans import read_plan
from sctnode.dose.records import Criterion
from sctnode.dose.rtdose import read_dose
from sctnode.imaging.volume import Grid, Volume

BREAST_PRESCRIPTION_GY = 14
# The 6 MV example of AAPM TG-71, as tabulated in SolutioCpp: percent of the dose at 100 mm, at an SSD of 1000 mm.
DEPTHS_MM = 15, 30, 50, 100, 150, 200, 250
PUBLISHED = {
    50: (158.6, 148.9, 134.0, 100, 74.0, 55.0, 41.0),
    100: (150.1, 141.6, 129.3, 100, 75.9, 57.6, 43.5),
    200: (143.4, 136.0, 125.4, 100, 78.5, 61.1, 47.3),
}


def dose_in(folder, field, scan, structures=None, **settings):
    plan, everywhere = read_plan(write(rtplan([field]), folder / "plan.dcm")), np.ones(scan.grid.shape, bool)
    return plan_dose(plan, scan, structures, scan.grid, everywhere, DoseSettings(**settings))


def at(dose, *point):
    return dose.on(shifted(Grid.axial((1, 1, 1), (1, 1, 1)), point)).item()


def depth_doses(width, folder):
    across, side = (width + 110) // 5, (-width / 2, width / 2)
    grid = Grid.axial((across, 128, across), (5, 2.5, 5))  # the build-up needs the voxels that a patient's dose has
    dose = dose_in(folder, beam(side, side, isocentre=(0, -160, 0)), Volume(np.zeros(grid.shape, np.float32), grid))
    return np.array([at(dose, 0, depth - 160, 0) for depth in DEPTHS_MM])


def against_the_planning_system(folder):
    """The breast plan in a patient of water and lung: the factor to its dose, and the pass rate after that."""
    theirs, drawn = read_dose(folder / "rtdose.dcm", "dose").dose, read_structures(folder / "rtstruct.dcm")
    body, lung = (next(each for each in drawn.structures if each.name == name) for name in ("BODY", "Lt Lung"))
    hu = 1000 * (body.coverage(theirs.grid) - 1) - 750 * lung.coverage(theirs.grid)
    inside, plan = body.mask(theirs.grid), read_plan(folder / "rtplan.dcm")
    ours = plan_dose(plan, Volume(hu, theirs.grid), None, theirs.grid, inside, DoseSettings())
    high = theirs.values > 0.8 * theirs.values.max()
    scale = theirs.values[high].mean() / ours.values[high].mean()
    ours.values[:] *= scale
    (rate,) = DosePair.of(theirs, ours, within=inside).agreement([Criterion(3, 3)]).pass_rates
    return scale, rate


def stored_and_our_means(folder):
    """The name, volume in cc and two mean doses of each structure whose histogram the RTDOSE holds."""
    compared = compare_files(folder / "rtdose.dcm", folder / "rtdose.dcm", folder / "rtstruct.dcm")
    ours = {pair.structure.number: pair for pair in compared.histograms}
    for stored in dcmread(folder / "rtdose.dcm").DVHSequence:
        pair = ours[int(stored.DVHReferencedROISequence[0].ReferencedROINumber)]
        widths, volumes = np.reshape(np.array(stored.DVHData, float), (-1, 2)).T
        yield (
            pair.structure.name,
            volumes[0],
            volumes @ widths / volumes[0] - widths[0] / 2,
            pair.reference.figures.dmean,
        )
