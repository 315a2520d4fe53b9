"""A simulated treatment day: the planning CT, the true anatomy of the day, and its CBCT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sctmodels.simulation.anatomy import SourceCt
from sctmodels.simulation.fractions import draw_fraction
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import SimulatedScan
from sctnode.imaging.volume import AIR_HU, Floats, Grid, Matrix, Volume


@dataclass(frozen=True)
class SimulatedFraction:
    planning: Volume
    today: Volume  # the truth, on the planning grid
    cbct: Volume
    cbct_to_planning: Matrix

    @classmethod
    def simulated(
        cls, planning_hu: Floats, today_hu: Floats, spacing_mm: tuple[float, ...], cbct: SimulatedScan
    ) -> "SimulatedFraction":
        grid = Grid.axial(planning_hu.shape, spacing_mm)
        values = cbct.values.cpu().numpy()
        planning, today = (Volume(hu.round().clip(AIR_HU), grid) for hu in (planning_hu, today_hu))
        return cls(planning, today, Volume(values, Grid.axial(values.shape, cbct.spacing_mm)), cbct.scan_to_patient)

    @classmethod
    def drawn(
        cls,
        sources: Sequence[SourceCt],
        shares: Mapping[str, float],
        spacing_mm: tuple[float, ...],
        random: RandomSource,
    ) -> "SimulatedFraction":
        planning, today, cbct = draw_fraction(sources, shares, spacing_mm, random)
        return cls.simulated(planning.cpu().numpy(), today.cpu().numpy(), spacing_mm, cbct)

    @property
    def aligned_cbct(self) -> Volume:
        """In the planning CT's frame."""
        return Volume(self.cbct.hu, self.cbct.grid.moved(self.cbct_to_planning))
