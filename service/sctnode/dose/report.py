"""A comparison as a page with gamma maps and DVH curves, and its figures as JSON beside it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sctnode.dicom.folders import publish
from sctnode.dose.comparison import Compared, DosePair
from sctnode.dose.dvh import HistogramPair
from sctnode.dose.gamma import MAP_LIMIT, gamma_values
from sctnode.dose.records import FIGURES_FILE, Criterion, as_json
from sctnode.dose.tables import agreement_table, structure_table
from sctnode.imaging.volume import Floats, Grid
from sctnode.reporting import data_uri, render

CURVES_A_FIGURE = 10  # as many as there are distinct colours


def write_report(compared: Compared, folder: Path) -> Path:
    figures, pairs = compared.figures, compared.histograms
    groups = (pairs[start : start + CURVES_A_FIGURE] for start in range(0, len(pairs), CURVES_A_FIGURE))
    page = render(
        "sctnode.dose",
        "comparison.html",
        figures=figures,
        agreement=agreement_table(figures.agreement),
        structures=structure_table(figures),
        maps=list(_maps(compared.doses, [rate.criterion for rate in figures.agreement.pass_rates], figures.unit)),
        curves=[data_uri(_curves(group, figures.unit)) for group in groups],
    )
    files = ("report.html", page.encode()), (FIGURES_FILE, json.dumps(as_json(figures), indent=2).encode())
    return publish(folder, files)[0]


def _maps(doses: DosePair, criteria: Sequence[Criterion], unit: str) -> Iterator[tuple[str, str]]:
    """Three planes through the middle of the high dose."""
    values, grid = doses.reference.values, doses.reference.grid
    centre = np.argwhere(values >= 0.8 * doses.maximum).mean(0).round().astype(int)
    shown = np.zeros_like(doses.points)
    shown[centre[0]] = shown[:, centre[1]] = shown[:, :, centre[2]] = True
    shown &= doses.points
    caption = "The reference dose, in three planes through the middle of its high-dose region."
    yield caption, data_uri(_planes(values, grid, centre, "viridis", (0, doses.maximum), f"Dose ({unit})"))
    percent = np.where(shown, doses.difference * (100 / doses.maximum), np.nan)
    caption = "Evaluated minus reference, above the threshold."
    yield caption, data_uri(_planes(percent, grid, centre, "coolwarm", (-5, 5), "% of the maximum"))
    for criterion in criteria:
        gamma = np.full_like(values, np.nan)
        gamma[shown] = gamma_values(doses.reference, doses.evaluated, shown, criterion, doses.maximum)
        caption = f"Gamma at {criterion}. Blue passes, red fails."
        yield caption, data_uri(_planes(gamma, grid, centre, "coolwarm", (0, MAP_LIMIT), "Gamma"))


def _planes(
    values: Floats, grid: Grid, centre: Sequence[int], colours: str, limits: tuple[float, float], label: str
) -> Figure:
    figure = Figure((11, 3.4), layout="constrained")
    for across, axes in enumerate(figure.subplots(1, 3)):
        rows, columns = (axis for axis in range(3) if axis != across)
        (x_name, *x_ends), (y_name, *y_ends) = _axis(grid, columns, centre), _axis(grid, rows, centre)
        plane = values.take(centre[across], across)
        image = axes.imshow(plane, colours, vmin=limits[0], vmax=limits[1], origin="lower", extent=(*x_ends, *y_ends))
        axes.set(xlabel=f"{x_name} (mm)", ylabel=f"{y_name} (mm)")
        _as_anatomy_is_shown(axes, y_name)
    figure.colorbar(image, label=label)
    return figure


def _axis(grid: Grid, axis: int, centre: Sequence[int]) -> tuple[str, float, float]:
    """The patient's axis that a grid's axis follows, and where along that the grid begins and ends."""
    step = grid.index_to_patient[:3, 2 - axis]
    along = int(np.abs(step).argmax())
    at = (grid.index_to_patient @ [*centre[::-1], 1])[along]
    first, last = at + step[along] * (np.array([0, grid.shape[axis]]) - 0.5 - centre[axis])
    return "xyz"[along], float(first), float(last)


def _as_anatomy_is_shown(axes: Axes, upward: str) -> None:
    axes.xaxis.set_inverted(False)
    axes.yaxis.set_inverted(upward == "y")  # y grows towards the back


def _curves(pairs: Sequence[HistogramPair], unit: str) -> Figure:
    figure = Figure((11, 4.5), layout="constrained")
    axes, lines = figure.subplots(), []
    for index, pair in enumerate(pairs):
        colour = colormaps["tab10"](index)
        lines += axes.plot(pair.reference.doses, pair.reference.volume_percent, color=colour, linewidth=1.2)
        axes.plot(pair.evaluated.doses, pair.evaluated.volume_percent, "--", color=colour, linewidth=1.2)
    axes.set(xlabel=f"Dose ({unit})", ylabel="Volume (%)", xlim=(0, None), ylim=(0, 102))
    axes.grid(alpha=0.3)
    # Dollar signs in a structure's name would be read as a formula.
    figure.legend(lines, [pair.structure.name.replace("$", r"\$") for pair in pairs], loc="outside right upper")
    return figure
