"""How much of a faint change in soft tissue the calibration takes for shading.

    python tests/benchmarks/faint_changes.py

A ball in the brain of a generated head is made brighter or darker in one scan. The error is the synthetic CT's mean
in the ball, less the truth and less the error without any change.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_erosion, gaussian_filter

sys.path.insert(0, str(Path(__file__).parents[1]))

from drawn import GRID, ball, plain_head, scanned
from sctmodels.inference import load_model
from sctnode.conversion.synthesis import synthesise
from sctnode.imaging.volume import Volume

# By how much the ball differs from the brain, at planning and today.
CHANGES_HU = (60, 0), (150, 0), (-100, 0), (0, 60), (0, 150), (0, 300)


def main():
    model, head = load_model(device="cpu"), plain_head()

    def error_hu(planning, today):
        return synthesise(scanned(today), Volume(planning, GRID), np.eye(4), model).volume.hu - today

    unchanged = error_hu(head, head)
    for diameter_mm in (12, 20, 36, 56):
        where = ball(50, 0, 10, diameter_mm / 2) & (abs(head) < 100)
        blurred = gaussian_filter(where.astype(np.float32), 0.5)
        core = binary_erosion(where, np.ones((1, 3, 3)))
        errors = (error_hu(head + then * blurred, head + now * blurred) - unchanged for then, now in CHANGES_HU)
        cells = (
            f"{then} to {now}: {each[core].mean():+.0f}" for (then, now), each in zip(CHANGES_HU, errors, strict=True)
        )
        print(f"{diameter_mm} mm:", "; ".join(cells), flush=True)


if __name__ == "__main__":
    main()
