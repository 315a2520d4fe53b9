"""A picture of the two modules with their ROIs, by which a physicist sees that the phantom was found."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon

from sctnode.commissioning.catphan.geometry import PINS_MM, RADIUS_MM
from sctnode.commissioning.catphan.locating import Located
from sctnode.commissioning.catphan.measuring import INSERT_ROI_MM, UNIFORM_ROI_MM, air_and_plastic, uniform_rois
from sctnode.reporting import image_file

_MARK = {"fill": False, "color": "#ffb000", "linewidth": 1}


def regions_picture(found: Located) -> bytes:
    figure, (air, plastic) = Figure((9, 4.5), 90, facecolor="black"), air_and_plastic(found)
    inserts, uniform = figure.add_axes((0, 0, 0.5, 1)), figure.add_axes((0.5, 0, 0.5, 1))
    (_, rows, columns), (_, row_mm, column_mm) = found.scan.grid.shape, found.scan.grid.spacing_mm
    extent = -column_mm / 2, (columns - 0.5) * column_mm, (rows - 0.5) * row_mm, -row_mm / 2
    for axes, z_mm, window in ((inserts, 0, 0.4), (uniform, found.phantom.uniform_z_mm, 0.2)):
        if len(slices := found.slices(z_mm)):
            low, high = plastic + window * (plastic - air) * np.array([-1.25, 0.75])
            axes.imshow(slices.mean(0), "gray", vmin=low, vmax=high, extent=extent)
        (x, y), reach = found.centre_mm, RADIUS_MM + 6
        axes.set(xlim=(x - reach, x + reach), ylim=(y + reach, y - reach))
        axes.set_axis_off()
    inserts.add_patch(Polygon(found.place(PINS_MM), **_MARK))  # type: ignore[arg-type]
    marks = [(inserts, each.name, found.place(each.centre_mm), INSERT_ROI_MM) for each in found.phantom.inserts]
    marks += [(uniform, name, centre_mm, UNIFORM_ROI_MM) for name, centre_mm in uniform_rois(found).items()]
    for axes, name, (x, y), radius_mm in marks:
        axes.add_patch(Circle((x, y), radius_mm, **_MARK))
        axes.text(x, y - radius_mm - 5, name, ha="center", size=8, color="white", backgroundcolor="#00000070")
    return image_file(figure, "jpeg")
