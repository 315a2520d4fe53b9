"""A treatment day drawn at random: a new patient, changed since planning, on a new scanner."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sctmodels.simulation.anatomy import SourceCt, draw_patient
from sctmodels.simulation.changes import two_days
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import SimulatedScan, random_scan
from sctmodels.simulation.wide_changes import breathed, has_lungs, with_implants, with_wide_changes


def draw_fraction(
    sources: Sequence[SourceCt], shares: Mapping[str, float], spacing_mm: tuple[float, ...], random: RandomSource
) -> tuple[Tensor, Tensor, SimulatedScan]:
    """The planning CT, the true CT of the day, and its CBCT. `shares` says how often each kind of anatomy is drawn."""
    canvas, hu = draw_patient(sources, shares, spacing_mm, random)
    if random.chance(0.12):
        hu = with_implants(canvas, hu)
    if random.chance(0.2):  # so that what is unusual is not always new
        hu = with_wide_changes(canvas, hu, rate=0.7, contrast_agent=0.25)
    planning, today = two_days(canvas, hu)
    rate = random.between(0.3, 1.5) * random.chance(0.88)
    planning = with_wide_changes(canvas, planning, 0.5 * rate, contrast_agent=0.45).clamp(max=3071)
    today, other_phase = with_wide_changes(canvas, today, rate, contrast_agent=0.03), None
    if has_lungs(hu):
        if random.chance(0.3):
            planning = breathed(canvas, planning, random.around(1))
        if random.chance(0.25):
            other_phase = breathed(canvas, today, random.between(0.2, 0.6))
    cbct = random_scan(canvas, today, other_phase)
    return planning, today if other_phase is None else torch.lerp(today, other_phase, 0.5), cbct
