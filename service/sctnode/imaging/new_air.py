"""Where there is air today in place of what was tissue at planning. No contour may follow its tissue into it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sctnode.imaging.contours import Points
from sctnode.imaging.resampling import values_at
from sctnode.imaging.volume import Grid, Volume

SKIN_HU = -500  # halfway from air to water
_GAS_HU = -850  # inside the patient, so that lung and a tumour blurred by breathing do not count
_NEVER_HU = -3000
_LEAST_FALL_HU = 300  # from planning to today; a smaller one is the blur of an edge
_HU_A_MM, _CLEAR_HU = 200, 350  # about how steep an edge is, and from where on it no longer matters


@dataclass(frozen=True, eq=False)
class NewAir:
    today: Volume
    planning: Volume
    deep: Tensor  # 1 well inside today's skin and 0 elsewhere, on `deep_grid`
    deep_grid: Grid

    def share_drawn_in_air(self, planned_mm: Points) -> float:
        return float((_hu_at(planned_mm, self.planning) < SKIN_HU).mean())

    def clearance_mm(self, today_mm: Points, planned_mm: Points, holds_gas: bool) -> NDArray[np.float32]:
        """For tissue that has gone from the second points to the first: about how far it is from new air, or in it.

        For a structure that holds gas, only the air around the patient counts.
        """
        deep = values_at(today_mm, self.deep, self.deep_grid, 1)
        air_hu = SKIN_HU + deep * ((_NEVER_HU if holds_gas else _GAS_HU) - SKIN_HU)
        today_hu = _hu_at(today_mm, self.today)
        clearance_hu = today_hu - air_hu
        dark = clearance_hu < _CLEAR_HU
        fall_hu = _hu_at(planned_mm[dark], self.planning) - today_hu[dark]
        clearance_hu[dark] = np.maximum(clearance_hu[dark], _LEAST_FALL_HU - fall_hu)
        return clearance_hu / _HU_A_MM


def _hu_at(points_mm: Points, volume: Volume) -> NDArray[np.float32]:
    return values_at(points_mm, torch.from_numpy(volume.hu), volume.grid)
