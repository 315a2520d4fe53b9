"""The dose engine against pyRadMC, an independent Monte Carlo: in slabs, and for two plans in a thorax.

    python tests/benchmarks/engine.py [--thorax CASE_DIR] [--timed RTPLAN] [--cache DIR]

As in a clinic, the beam model gets its TPR20,10 and its calibration from a 10 cm field in water, here a simulated one.
Both see water of varying density, and the same apertures, with no head.
"""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from engine_cases import SLABS, TANK, TUMOUR_SLABS, open_field, slabs, thorax, thorax_plans
from monte_carlo import BARE_HEAD, monte_carlo

from sctnode.config.beams import BeamModel
from sctnode.config.dose import DoseSettings
from sctnode.dose.comparison import DosePair
from sctnode.dose.distribution import Dose
from sctnode.dose.engine import plan_dose
from sctnode.dose.plans import Plan, read_plan
from sctnode.dose.records import Criterion
from sctnode.imaging.resampling import resized
from sctnode.imaging.volume import Volume

DEPTHS_MM = np.arange(5, 250, 10)
SCORED = (DEPTHS_MM > 30) & (DEPTHS_MM < 210)  # beyond the build-up, and short of the tank's end
SLAB_CASES = ((SLABS, 30, 2), (SLABS, 50, 1), (SLABS, 100, 1), (TUMOUR_SLABS, 40, 1))  # with the field's mm, and runs
PLAN_RUNS = {"IMRT": 4, "VMAT": 1}  # sliding windows put fewer photons into the target
LINEAR = ((-1000, 0), (9000, 10))


def ours(beams, density, grid, *models):
    plan, scan = Plan(None, "", tuple(beams), 1, ()), Volume(1000 * (density - 1), grid)
    settings = DoseSettings(beams=models, density_curve=LINEAR)
    return plan_dose(plan, scan, None, grid, np.ones(grid.shape, bool), settings).values


def on_axis(dose, width_mm):
    """The mean over the middle half of the field's width, for each 10 mm of depth."""
    middle = slice(40 - width_mm // 10, 40 + width_mm // 10)
    return dose[..., middle, :, middle].mean((-3, -1)).reshape(*dose.shape[:-3], -1, 4).mean(-1)


def noise(batches):
    return batches.std(0, ddof=1) / np.sqrt(len(batches))


def commissioned(energy, cache):
    """The beam model whose depth dose in water falls as the Monte Carlo's, and the Monte Carlo's unit in its Gy."""
    field, water, deep = open_field(energy, 100), slabs([(250, 1)]), SCORED & (DEPTHS_MM > 50)
    theirs = on_axis(monte_carlo(field, water, TANK, 6_000_000, cache), 100).mean(0)[deep]
    models = [BeamModel(energy_mv=energy, tpr_20_10=tpr, **BARE_HEAD) for tpr in (0.65, 0.75)]
    ratios = [np.log(on_axis(ours(field, water, TANK, model), 100)[deep] / theirs) for model in models]
    slopes = [np.polyfit(DEPTHS_MM[deep], ratio, 1)[0] for ratio in ratios]
    model = BeamModel(energy_mv=energy, tpr_20_10=np.interp(0, slopes, (0.65, 0.75)), **BARE_HEAD)
    print(f"{energy} MV: TPR20,10 {model.tpr_20_10:.3f}")
    return model, (on_axis(ours(field, water, TANK, model), 100)[deep] / theirs).mean()


def in_slabs(model, gy, cache):
    for layers, width, runs in SLAB_CASES:
        field, density = open_field(model.energy_mv, width), slabs(layers)
        batches = gy * on_axis(monte_carlo(field, density, TANK, 4_000_000, cache, runs), width)[:, SCORED]
        off = 100 * (on_axis(ours(field, density, TANK, model), width)[SCORED] / batches.mean(0) - 1)
        sigma = 100 * (noise(batches) / batches.mean(0)).mean()
        print(f"  {width} mm: worst {abs(off).max():.1f}%, noise {sigma:.1f}%:", *(f"{each:+.1f}" for each in off))


def halved(values):
    *lead, z, y, x = values.shape
    return values.reshape(*lead, z // 2, 2, y // 2, 2, x // 2, 2).mean((-5, -3, -1))


def in_the_thorax(name, beams, model, gy, case, cache):
    grid, densities, target = case
    inside, means = target.coverage(grid), {}
    for scan, density in densities.items():
        photons, runs = (8_000_000, PLAN_RUNS[name]) if scan == "planning" else (2_000_000, 1)
        batches = gy * monte_carlo(beams, density, grid, photons, cache, runs)
        found = ours(beams, density, grid, model)
        means[scan] = [np.tensordot(each, inside, 3) / inside.sum() for each in (found, batches)]
        if scan == "planning":
            # Voxels of 5 mm keep the noise down. It is in the reference, where it can only lower the pass rate.
            coarse, mass = resized(grid, halved(density).shape), halved(density)
            batches, found = (halved(each * density) / mass for each in (batches, found))
            doses = DosePair.of(Dose(batches.mean(0), coarse), Dose(found, coarse), within=mass > 0.1)
            (rate,) = doses.agreement([Criterion(3, 2)]).pass_rates
            high = doses.points & (batches.mean(0) > doses.maximum / 2)
            sigma = 100 * noise(batches)[high].mean() / doses.maximum
            off = 100 * (means[scan][0] / means[scan][1].mean() - 1)
            print(f"{name}: {rate.percent:.1f}% at 3%/2 mm, noise {sigma:.1f}%; the target's mean is {off:+.1f}% off")
        else:
            (before, theirs_before), (after, theirs) = means["planning"], means[scan]
            sigma = 100 * np.hypot(noise(theirs), noise(theirs_before)) / theirs_before.mean()
            changes = 100 * (after / before - 1), 100 * (theirs.mean() / theirs_before.mean() - 1)
            print(f"  {scan}: the target's mean changes by {changes[0]:+.2f}%, against {changes[1]:+.2f} ± {sigma:.2f}")


def timed(plan, case):
    grid, densities, target = case
    beams = [replace(beam, isocentre_mm=tuple(target.centre_mm)) for beam in read_plan(plan).beams]
    started, cpu = time.perf_counter(), time.process_time()
    ours(beams, densities["planning"], grid)
    took = f"{time.perf_counter() - started:.1f} s and {time.process_time() - cpu:.1f} CPU s"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{plan.name}: {took} on {torch.get_num_threads()} threads, {peak:.1f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--thorax", type=Path, help="holds planning/, week4/ and week5/")
    parser.add_argument("--timed", type=Path, help="a plan to move to the thorax's target and time")
    parser.add_argument("--cache", type=Path, help="keeps the Monte Carlo's doses between runs")
    options = parser.parse_args()
    case = thorax(options.thorax) if options.thorax else None
    if case and options.timed:
        timed(options.timed, case)
    with tempfile.TemporaryDirectory() as scratch:
        cache, models = options.cache or Path(scratch), {}
        print(f"Slabs (mm, density): {SLABS}; for the 40 mm field, {TUMOUR_SLABS}.")
        print("Differences at each 10 mm from a depth of 35 mm, in percent.")
        for energy in (6, 10):
            models[energy] = commissioned(energy, cache)
            in_slabs(*models[energy], cache)
        for name, beams in (thorax_plans(case[2]) if case else {}).items():
            in_the_thorax(name, beams, *models[beams[0].energy_mv], case, cache)


if __name__ == "__main__":
    main()
