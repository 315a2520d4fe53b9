"""The report's pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray
from torch import Tensor

from sctmodels.arrays.filters import bounding_box
from sctnode.commissioning.cases import Case
from sctnode.reporting import data_uri

WINDOW_HU = (-300, 500)
_DIFFERENCE_HU = 200
_RAW_COLOUR = "#8a96a3"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

Image = NDArray[np.float32]


@dataclass(frozen=True)
class Cut:
    """One slice, through every image that is compared."""

    reference: Image
    scored: Image
    changed: Image
    images: Sequence[Image]  # the raw CBCT, then each model
    spacing_mm: tuple[float, ...]

    @classmethod
    def of(cls, layers: Sequence[Tensor], spacing_mm: tuple[float, ...]) -> "Cut":
        reference, scored, changed, *images = torch.stack(list(layers)).numpy()
        return cls(reference, scored, changed, images, spacing_mm)

    @property
    def size_mm(self) -> list[float]:
        return [size * step for size, step in zip(self.reference.shape, self.spacing_mm, strict=True)]


@dataclass(frozen=True)
class Cuts:
    axial: Cut
    sagittal: Cut
    row: int  # of the axial slice, along which the profile runs
    column: int  # and the one where the sagittal slice crosses it

    @classmethod
    def through(cls, case: Case, images: Mapping[str, Tensor], worst_of: str) -> "Cuts":
        """The slices to show.

        The axial one is that model's worst among the larger ones, so that the picture flatters nothing.
        """
        box, spacing_mm = bounding_box(case.body, (0, 6, 6)), case.planning.grid.spacing_mm
        areas = case.scored[box].sum((1, 2))
        errors = ((images[worst_of] - case.reference_hu).abs() * case.scored)[box].sum((1, 2)) / areas.clamp(min=1)
        z = int((errors * (areas > 0.6 * areas.max())).argmax())
        y, x = case.body[box][z].nonzero().median(0).values.tolist()
        layers = [each[box] for each in (case.deformed_hu, case.scored, case.changed & case.computed, *images.values())]
        axial, sagittal = [each[z] for each in layers], [each[..., x].flip(0) for each in layers]
        return cls(Cut.of(axial, spacing_mm[1:]), Cut.of(sagittal, spacing_mm[:2]), y, x)


def _colour(index: int) -> str:
    return _COLOURS[(index - 1) % len(_COLOURS)] if index else _RAW_COLOUR


def _plain(name: str) -> str:
    """Escape a label for Matplotlib, which takes dollar signs for a formula and hides a leading underscore."""
    return " " * name.startswith("_") + name.replace("$", r"\$")


def _show(axes: Axes, image: Image, cut: Cut, colours: str, limits: tuple[int, int]) -> AxesImage:
    axes.set(xticks=[], yticks=[], facecolor="#c9d1d9")
    aspect = cut.spacing_mm[0] / cut.spacing_mm[1]
    return axes.imshow(image, colours, vmin=limits[0], vmax=limits[1], aspect=aspect, interpolation="nearest")


def _draw_cut(figure: Figure, above: Sequence[Axes], below: Sequence[Axes], cut: Cut, plane: str) -> None:
    grey = _show(above[0], cut.reference, cut, "gray", WINDOW_HU)
    if cut.changed.any():
        above[0].contour(cut.changed, [0.5], colors="gold", linewidths=0.7)
    above[0].set_ylabel(plane)
    for image, top, bottom in zip(cut.images, above[1:], below[1:], strict=True):
        _show(top, image, cut, "gray", WINDOW_HU)
        difference = np.where(cut.scored, image - cut.reference, np.nan)
        coloured = _show(bottom, difference, cut, "RdBu_r", (-_DIFFERENCE_HU, _DIFFERENCE_HU))
    below[0].set_axis_off()
    if plane == "Axial":
        for shown, height, title in ((grey, 0.8, "Images (HU)"), (coloured, 0.35, "Image less reference (HU)")):
            bar = below[0].inset_axes((0.08, height, 0.84, 0.06))
            figure.colorbar(shown, bar, orientation="horizontal", label=title)


def slices_picture(cuts: Cuts, names: Sequence[str]) -> str:
    """The slices side by side. `names` are those of the raw CBCT and the models."""
    columns, width = len(names) + 1, min(11 / (len(names) + 1), 3)
    heights = [width * min(cut.size_mm[0] / cut.size_mm[1], 1.1) for cut in (cuts.axial, cuts.sagittal) for _ in "ab"]
    figure = Figure(figsize=(width * columns, sum(heights) + 0.4), dpi=110, layout="constrained")
    rows = figure.subplots(4, columns, height_ratios=heights)
    _draw_cut(figure, rows[0], rows[1], cuts.axial, "Axial")
    _draw_cut(figure, rows[2], rows[3], cuts.sagittal, "Sagittal")
    for axes, name in zip(rows[0], ("Reference", *names), strict=True):
        axes.set_title(_plain(name))
    rows[0][0].axhline(cuts.row, color="cyan", linewidth=0.7)
    rows[0][0].axvline(cuts.column, color="cyan", linewidth=0.7)
    return data_uri(figure, "jpeg")


def profiles_picture(cuts: Cuts, names: Sequence[str]) -> str:
    """HU profiles along both lines: the whole range above, and the soft tissues below."""
    figure, cut = Figure(figsize=(11, 4.6), dpi=100, layout="constrained"), cuts.axial
    lines = (cuts.row, 1, "Right to left (mm)"), (cuts.column, 0, "Anterior to posterior (mm)")
    for (whole, soft), (at, axis, title) in zip(figure.subplots(2, 2, sharex="col").T, lines, strict=True):
        mm = np.arange(cut.reference.shape[axis]) * cut.spacing_mm[axis]
        for axes in (whole, soft):
            axes.plot(mm, cut.reference.take(at, 1 - axis), "k", linewidth=1.8, label="Reference")
            for index, (image, name) in enumerate(zip(cut.images, names, strict=True)):
                axes.plot(mm, image.take(at, 1 - axis), color=_colour(index), linewidth=1, label=_plain(name))
            shading = {"transform": axes.get_xaxis_transform(), "color": "gold", "alpha": 0.25, "linewidth": 0}
            axes.fill_between(mm, 0, 1, cut.changed.take(at, 1 - axis) > 0, label="Changed anatomy", **shading)
            axes.set(ylabel="HU", xlim=(0, mm[-1]))
            axes.grid(alpha=0.3)
        soft.set(ylim=(-250, 250), xlabel=title)
    figure.legend(*whole.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return data_uri(figure)


def patients_picture(panels: Mapping[str, Sequence[Sequence[float | None]]], names: Sequence[str]) -> str:
    """Each panel has a list of values for each name. A line joins the dots of one patient."""
    figure = Figure(figsize=(11, 3.2), dpi=100, layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        table = np.array(values, float)
        axes.plot(table, color="#c9d1d9", linewidth=0.7)
        for index, row in enumerate(table):
            axes.plot([index] * len(row), row, "o", color=_colour(index), markersize=4)
        axes.axhline(0, color="k", linewidth=0.6)
        axes.set_xticks(range(len(names)), list(map(_plain, names)), rotation=25 * (len(names) > 3))
        axes.set(title=title, xlim=(-0.4, len(names) - 0.6))
    return data_uri(figure)
