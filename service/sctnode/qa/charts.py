"""The chart of an imager's figures over time."""

from sctnode.clock import site_time
from sctnode.config.qa import QaSettings
from sctnode.qa.drift import followed
from sctnode.qa.views import ImagerDetail
from sctnode.reporting import image_file

_KINDS = (
    ("Before the baseline", "#b5bcc7", lambda point: not point.counts),
    ("A later scan", "#8ab4ff", lambda point: point.counts and not point.first_of_a_patient),
    ("A patient's first scan", "#1f5bc4", lambda point: point.counts and point.first_of_a_patient),
)


def drift_chart(detail: ImagerDetail, settings: QaSettings) -> bytes:
    """A PNG."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.figure import Figure

    chart = Figure((11, 6), 100, layout="constrained")
    for axes, figure in zip(chart.subplots(2, 2, sharex=True).flat, followed(settings), strict=True):
        for label, colour, belongs in _KINDS:
            if points := list(filter(belongs, detail.trend)):
                days = [site_time(each.at).replace(tzinfo=None) for each in points]
                values = [getattr(each.figures, figure.key) for each in points]
                axes.plot(days, values, "o", markersize=4, color=colour, label=label)
        if baseline := detail.imager.baseline:
            axes.axhline(getattr(baseline, figure.key), color="#16693a", linewidth=1, label="Baseline")
        axes.set_title(figure.title.capitalize())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    chart.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return image_file(chart, "png")
