"""The chart of a training run: its loss, and its error on validation."""

from pathlib import Path

from matplotlib.figure import Figure

from sctmodels.training.curves import Curves


def draw_curves(curves: Curves, path: Path) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    loss, error = figure.subplots(1, 2, sharex=True)
    loss.plot(list(curves.losses), list(curves.losses.values()))
    loss.set(xlabel="Step", ylabel="Training loss")
    for key, label in (("mae_hu", "Model"), ("input_mae_hu", "Its input")):
        error.plot(list(curves.scores), [scores[key] for scores in curves.scores.values()], marker=".", label=label)
    error.set(xlabel="Step", ylabel="MAE on validation (HU)")
    error.legend()
    figure.savefig(path)
