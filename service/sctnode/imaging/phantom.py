"""A generated head and neck at planning and on a later day, with a simulated CBCT of that day."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sctmodels.simulation.canvas import Canvas
from sctmodels.simulation.changes import two_days
from sctmodels.simulation.detector import Beam
from sctmodels.simulation.dice import Dice
from sctmodels.simulation.generated import head_and_neck
from sctmodels.simulation.scanner import Geometry, Scan, scan
from sctnode.imaging.volume import AIR_HU, Floats, Grid, Matrix, Volume

_EXTENT_MM = (252, 288, 352)
_ORDINARY_BEAM = Beam(
    hardening=0.015,
    scatter_ratio=0.7,
    scatter_removed=0,
    scatter_width_mm=70,
    bow_tie=1,
    crescent=0.03,
    rings=0.001,
    blur_mm=0.6,
    noise=0.06,
    half_fan=False,
    short_arc=True,
)


@dataclass(frozen=True)
class Fraction:
    planning: Volume
    today: Volume  # the truth, on the planning grid
    cbct: Volume
    cbct_to_planning: Matrix

    @classmethod
    def simulated(cls, planning_hu: Floats, today_hu: Floats, spacing_mm: tuple[float, ...], cbct: Scan) -> "Fraction":
        grid = Grid.axial(planning_hu.shape, spacing_mm)
        values = cbct.values.cpu().numpy()
        planning, today = (Volume(hu.round().clip(AIR_HU), grid) for hu in (planning_hu, today_hu))
        return cls(planning, today, Volume(values, Grid.axial(values.shape, cbct.spacing_mm)), cbct.scan_to_patient)


def phantom_canvas(seed: int, spacing_mm: tuple[float, ...]) -> Canvas:
    shape = tuple(round(mm / step) for mm, step in zip(_EXTENT_MM, spacing_mm, strict=True))
    return Canvas(shape, spacing_mm, Dice(seed))


def scanned(canvas: Canvas, planning: Tensor, today: Tensor) -> Fraction:
    """Today's anatomy on an ordinary linac, with a small set-up error."""
    dice, spacing_mm = canvas.dice, canvas.spacing_mm
    matrix = np.eye(4)
    matrix[:3, :3] = dice.rotation((2, 2, 3)).as_matrix()
    matrix[:3, 3] = dice.around(8), dice.around(8) - 5, dice.around(8) - 10
    pixel_mm = spacing_mm[2]
    geometry = Geometry(260, 170, pixel_mm, spacing_mm[0] * 2 / 3, max(round(280 / pixel_mm), 90), matrix)
    return Fraction.simulated(
        planning.numpy(), today.numpy(), spacing_mm, scan(canvas, today, geometry, _ORDINARY_BEAM)
    )


def phantom_fraction(seed: int = 0, spacing_mm: tuple[float, ...] = (3.0, 1.0, 1.0)) -> Fraction:
    """Each seed is another person. Coarser spacing is quicker."""
    canvas = phantom_canvas(seed, spacing_mm)
    return scanned(canvas, *two_days(canvas, head_and_neck(canvas)))
