"""How well changes in the patient survive, and whether the checks hold the scans where they do not.

    python tests/benchmarks/changes.py             # balls in a generated chest, on three scanners
    python tests/benchmarks/changes.py --scans CTS # the validation scans that set the calibration

CTS is the folder of the model card. The validation scans have seeds, patients and scanners of their own. Their coarse
heads are from the CTs that were kept back, but the fine CTs are too few for that, and are those of training.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1]))

from chest import BEAMS, X, Z, ball_in, chest, fraction, lung
from sctmodels.arrays.filters import gaussian, gradient, length_squared, resize
from sctmodels.inference import load_model
from sctmodels.simulation.random_source import RandomSource
from sctnode.commissioning.detector_set import PREPROCESSING, SHARES, SPACING_MM
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.commissioning.sources.catalogue import all_files
from sctnode.commissioning.sources.ct_files import read_cts, split
from sctnode.conversion.checks.correction import change_or_shading, changed_tissue, crescents, local_correction
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.conversion.synthesis import synthesise
from sctnode.imaging.body import filled
from sctnode.imaging.calibration import calibrate
from sctnode.imaging.calibration.comparison import SOFTENING_VOXELS

KEPT_BACK = "pt_002", "pt_017", "pt_043", "pt_055"
FIRST_SEED = 1_000_000


def balls(model):
    """The mean error in each change's core, in HU."""
    hu = chest()
    soft, middle = hu.abs() < 100, Z.abs() < 45
    for height_hu, diameter_mm in ((50, 30), (100, 15), (100, 30), (-100, 50), (300, 50)):
        shares = ball_in(soft, diameter_mm) * soft, ball_in(lung(hu), diameter_mm) * lung(hu)
        shares += ((lung(hu) & (X < 0)).float(),) * (diameter_mm == 50)
        changed, row = hu + abs(height_hu) * sum(shares), []
        for scanner in BEAMS:
            day = fraction(*((hu, changed) if height_hu > 0 else (changed, hu)), scanner)
            result = synthesise(day.cbct, day.planning, day.cbct_to_planning, model)
            error = torch.from_numpy(result.volume.hu - day.today.hu)
            errors = (f"{error[(share > 0.9) & middle].mean():+.0f}" for share in shares)
            row.append(", ".join(errors) + " (held)" * any(finding.problem for finding in result.findings))
        print(f"| {height_hu:+} HU, {diameter_mm} mm | {' | '.join(row)} |", flush=True)


def scored(day):
    """The calibration's local mean error in unchanged and in changed tissue and lung, and the values of its checks."""
    inputs = aligned_inputs(day.aligned_cbct, day.planning, PREPROCESSING, torch.device("cpu"))
    calibration = calibrate(inputs.scan_pair)
    evidence = calibration.comparison.evidence
    volumes = torch.from_numpy(day.today.hu[inputs.box]), calibration.hu(inputs.raw)
    truth, hu = (gaussian(resize(each.clamp(-1000, 2200), evidence.seen.shape), SOFTENING_VOXELS) for each in volumes)
    inside = gaussian(evidence.seen, (1, 1, 1)) > 0.95
    flat = filled(truth > -500) & inside & (length_squared(gradient(truth)) < 70**2) & (truth < 350)
    changed = gaussian((gaussian(truth - evidence.planned_hu, (0.7,) * 3).abs() > 45).float(), (1,) * 3) > 0.85

    def error_in(mask):
        total, mass = gaussian(torch.stack([(hu - truth) * mask, mask.float()]), (1.2,) * 3)
        return float((total / (mass + 1e-3))[mask].abs().mean()) if mask.sum() > 60 else np.nan

    masks = (flat & (changed == state) & ((truth < -450) == airy) for state in (False, True) for airy in (False, True))
    findings = [check(calibration) for check in (local_correction, change_or_shading, changed_tissue, crescents)]
    return [*map(error_in, masks), *(each.value for each in findings), any(each.problem for each in findings)]


def validation_scans(folder, count):
    training, validation = split(read_cts(all_files(folder)), KEPT_BACK)
    sources = validation + [ct for ct in training if ct.kind != "coarse"]
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        yield SimulatedFraction.drawn(sources, SHARES, SPACING_MM, RandomSource(seed))


def summarise(rows):
    rows = np.array(rows, float)
    print("| Scans | Tissue | Lung and air | Changed tissue | Changed lung and air | The four checks |")
    for name, some in (("passed", rows[rows[:, -1] == 0]), ("held", rows[rows[:, -1] == 1])):
        cells = (f"{median:.0f} / {high:.0f}" for median, high in np.nanpercentile(some[:, :-1], (50, 90), 0).T)
        print(f"| {len(some)} {name}, median / 90th percentile | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=Path, metavar="CTS")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    if options.scans:
        return summarise(list(map(scored, validation_scans(options.scans, options.count))))
    balls(load_model(options.model, "cpu"))


if __name__ == "__main__":
    main()
