"""Gamma pass rates and times against pymedphys, on real doses that are shifted and scaled.

    python tests/benchmarks/gamma.py DOSE... --peer PYTHON

Each DOSE is an RTDOSE or a MetaImage. PYTHON is an interpreter that has pymedphys, numba and scipy.
Times are CPU seconds of warm calls. pymedphys gets its quickest settings that give the same pass rate.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from sctnode.dose.comparison import DosePair
from sctnode.dose.distribution import Dose
from sctnode.dose.records import Criterion
from sctnode.dose.rtdose import read_dose
from sctnode.imaging.volume import Grid

PEER = """
import json, sys, time, numpy as np, pymedphys
given = np.load(sys.argv[1])
dose, axes = given["dose"].astype(float), tuple(given[name] for name in "zyx")
def rate(shift, scale, percent, mm, local, subset=None):
    moved = tuple(axis + step for axis, step in zip(axes, shift[::-1]))
    gamma = pymedphys.gamma(axes, dose, moved, dose * scale, percent, mm, lower_percent_dose_cutoff=10, max_gamma=1.1,
                            local_gamma=local, skip_once_passed=True, random_subset=subset)
    return 100 * np.mean(gamma[~np.isnan(gamma)] <= 1)
rate([0.5, 0, 0], 1.01, 1, 1, False, 50)
for case in json.loads(sys.argv[2]):
    started = time.process_time()
    print(rate(*case), time.process_time() - started)
"""
CASES = (  # shift in mm, scale, percent, mm, local
    ((1.0, 0, 0), 1.0, 1, 1, False),
    ((0.7, -0.6, 0.8), 1.015, 1, 1, False),
    ((0, 0, 0), 1.03, 1, 1, False),
    ((2.0, 1.5, -1.0), 0.97, 2, 2, False),
    ((1.5, 1.0, 1.0), 1.02, 2, 2, True),
)


def load(path):
    if path.suffix != ".mha":
        return read_dose(path, "dose").dose
    image = sitk.ReadImage(path)
    values = sitk.GetArrayFromImage(image).astype(np.float32)
    return Dose(values, Grid.axial(values.shape, image.GetSpacing()[::-1]))


def by_peer(python, dose):
    axes = {name: np.arange(n) * mm for name, n, mm in zip("zyx", dose.grid.shape, dose.grid.spacing_mm, strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "dose.npz"), dose=dose.values, **axes)
        command = [python, "-c", PEER, Path(folder, "dose.npz"), json.dumps(CASES)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [tuple(map(float, line.split())) for line in printed.splitlines()]


def by_us(dose, shift, scale, *criterion):
    matrix = np.eye(4)
    matrix[:3, 3] = shift
    evaluated = Dose(dose.values * np.float32(scale), dose.grid.moved(matrix))
    started = time.process_time()
    (rate,) = DosePair.of(dose, evaluated).agreement([Criterion(*criterion)]).pass_rates
    return rate.percent, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("doses", type=Path, nargs="+")
    parser.add_argument("--peer", required=True)
    arguments = parser.parse_args()
    for path in arguments.doses:
        dose = load(path)
        by_us(dose, *CASES[1])
        for case, (peer_rate, peer_s) in zip(CASES, by_peer(arguments.peer, dose), strict=True):
            rate, seconds = by_us(dose, *case)
            print(
                f"{path.parent.name} {case}: {rate:.2f}% against {peer_rate:.2f}% ({rate - peer_rate:+.2f}), "
                f"{seconds:.2f} s against {peer_s:.2f} s ({peer_s / seconds:.1f}x)",
                flush=True,
            )


if __name__ == "__main__":
    main()
