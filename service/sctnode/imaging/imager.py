"""What one scan says of the imager that made it. The calibration removes a change in any of these from the result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ImagerFigures:
    """All but the gain are in the scanner's own values."""

    air: float
    water: float
    noise: float  # the standard deviation in soft tissue
    gain: float  # the scanner's values for each HU of the planning CT

    def __str__(self) -> str:
        return f"air {self.air:.0f}, water {self.water:.0f}, noise {self.noise:.1f}, gain {self.gain:.2f}"
