"""How close our own registration comes to a known alignment, and whether it knows when it has not.

    python tests/benchmarks/registration.py [--first-seed 140] [--count 42] [--cache DIR]

The CBCTs are those of checks.py: truncated, shaded, noisy and far from HU. Each is put in a frame up to a metre and
10 degrees away. The planning CT is today's patient with up to 10 mm more tissue on one side and no new gas, so that
the bones have one true alignment. The error in mm is the largest within 50 mm of the scan's centre.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from check_cases import direction, fraction, motion
from scipy.ndimage import binary_fill_holes, distance_transform_edt
from scipy.spatial.transform import Rotation

from sctmodels.simulation.random_source import RandomSource
from sctnode.imaging.registration import register_rigid
from sctnode.imaging.volume import Volume


def heavier(today, random):
    hu, extra_mm = today.hu.copy(), random.between(3, 10) * np.linspace(0, 1, today.grid.shape[2])
    for image in hu:
        body = binary_fill_holes(image > -250)
        if body.any():
            image[(distance_transform_edt(~body, today.grid.spacing_mm[1:]) <= extra_mm) & ~body] = -80
    return Volume(hu.clip(max=3071), today.grid)


def errors(seed, cache):
    day, random = fraction(seed, cache), RandomSource(seed)
    frame = motion(direction(random) * random.between(0, 1000), direction(random) * random.between(0, 10))
    fit = register_rigid(Volume(day.cbct.hu, day.cbct.grid.moved(frame)), heavier(day.today, random))
    error = np.linalg.inv(day.cbct_to_planning) @ fit.cbct_to_planning @ frame - np.eye(4)
    points = np.c_[50 * np.r_[np.eye(3), -np.eye(3)], np.ones(6)]
    degrees = np.degrees(Rotation.from_matrix(error[:3, :3] + np.eye(3)).magnitude())
    return np.linalg.norm(points @ error.T, axis=1).max(), degrees, bool(fit.problem)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=140)
    parser.add_argument("--count", type=int, default=42)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "sctnode-check-cases"))
    options = parser.parse_args()
    rows = []
    for seed in range(options.first_seed, options.first_seed + options.count):
        rows.append(errors(seed, options.cache))
        print("seed {}: {:.2f} mm, {:.2f} degrees, held: {}".format(seed, *rows[-1]), flush=True)
    mm, degrees, held = np.array(rows).T
    within = (mm < 1) & (degrees < 0.5)
    print(f"median {np.median(mm):.2f} mm, {np.median(degrees):.2f} degrees; worst {mm.max():.2f}, {degrees.max():.2f}")
    for name, these in (("within 1 mm and 0.5 degrees", within), ("beyond", ~within)):
        print(f"{name}: {these.sum()}, of which {held[these].sum():.0f} held")


if __name__ == "__main__":
    main()
