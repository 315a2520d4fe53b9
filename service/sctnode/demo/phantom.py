"""A generated head and neck at planning and on a later day, with a simulated CBCT of that day."""

import numpy as np
from torch import Tensor

from sctmodels.simulation.canvas import Canvas
from sctmodels.simulation.changes import two_days
from sctmodels.simulation.detector import BeamPhysics
from sctmodels.simulation.generated import head_and_neck
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import Geometry, scan
from sctnode.commissioning.simulated_fraction import SimulatedFraction

_EXTENT_MM = (252, 288, 352)
_ORDINARY_BEAM = BeamPhysics(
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


def phantom_canvas(seed: int, spacing_mm: tuple[float, ...]) -> Canvas:
    shape = tuple(round(mm / step) for mm, step in zip(_EXTENT_MM, spacing_mm, strict=True))
    return Canvas(shape, spacing_mm, RandomSource(seed))


def scanned(canvas: Canvas, planning: Tensor, today: Tensor) -> SimulatedFraction:
    """Today's anatomy on an ordinary linac, with a small set-up error."""
    random, spacing_mm = canvas.random, canvas.spacing_mm
    matrix = np.eye(4)
    matrix[:3, :3] = random.rotation((2, 2, 3)).as_matrix()
    matrix[:3, 3] = random.around(8), random.around(8) - 5, random.around(8) - 10
    pixel_mm = spacing_mm[2]
    geometry = Geometry(260, 170, pixel_mm, spacing_mm[0] * 2 / 3, max(round(280 / pixel_mm), 90), matrix)
    return SimulatedFraction.simulated(
        planning.numpy(), today.numpy(), spacing_mm, scan(canvas, today, geometry, _ORDINARY_BEAM)
    )


def phantom_fraction(seed: int = 0, spacing_mm: tuple[float, ...] = (3.0, 1.0, 1.0)) -> SimulatedFraction:
    """A generated patient on one day. Each seed is another person, and coarser spacing is quicker."""
    canvas = phantom_canvas(seed, spacing_mm)
    return scanned(canvas, *two_days(canvas, head_and_neck(canvas)))
