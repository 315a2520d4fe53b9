"""Learning curves, and what they say about when to stop."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

CURVES = "curves.csv"


@dataclass
class Curves:
    """Both are by step. A loss is the mean since the one before."""

    losses: dict[int, float] = field(default_factory=dict)
    scores: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def best_step(self) -> int:
        return min(self.scores, key=lambda step: self.scores[step]["mae_hu"])

    def has_stalled(self, patience: int) -> bool:
        """Whether so many validations in a row have not improved on the best."""
        return bool(patience and self.scores) and sum(step > self.best_step for step in self.scores) >= patience

    def write(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            columns = ["step", "training_loss", "mae_hu", "path_error_mm", "input_mae_hu", "input_path_error_mm"]
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            for step in sorted(self.losses.keys() | self.scores.keys()):
                writer.writerow({"step": step, "training_loss": self.losses.get(step), **self.scores.get(step, {})})
