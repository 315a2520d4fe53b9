"""The sheet that a physicist signs: one scan's readings, and the trend that leads up to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sctnode.clock import site_time
from sctnode.commissioning.catphan.records import Analysis, Group, Reading, Report, figures_of
from sctnode.reporting import Table, as_uri, image_file, render

_STAND_IN = (
    "The phantom has no planning CT here, so one was drawn from the published geometry, with the inserts' nominal "
    "values. The synthetic values show that the conversion is steady, not that it is on your CT scanner's scale."
)
_CAPTIONS = {
    Group.RAW: "Inserts, raw (HU)",
    Group.SYNTHETIC: "Inserts, synthetic (HU)",
    Group.UNIFORMITY: "Uniformity: the centre, and each side less the centre (HU)",
    Group.GEOMETRY: "Geometry: the distances between the pins (mm)",
}
_OUTCOMES = {True: "Passed", False: "Failed", None: "Not measured"}


@dataclass(frozen=True)
class Signature:
    name: str
    at: datetime
    note: str


def facts_of(analysis: Analysis) -> dict[str, str]:
    (left, back, head), synthetic = analysis.offset_mm, analysis.synthetic
    return {
        "Phantom": f"Catphan {analysis.phantom}, facing the {analysis.facing}, rolled by {analysis.roll_degrees:z.1f}°",
        "Offset": f"{left:+z.1f} mm left, {back:+z.1f} mm back, {head:+z.1f} mm cranial of the scan's middle",
        "Scanned": f"{site_time(analysis.at):%Y-%m-%d %H:%M}",
        "Station": analysis.station or "Not named",
        "Protocol": str(analysis.protocol),
        "Noise": "Not measured" if analysis.noise_hu is None else f"{analysis.noise_hu:.1f} HU",
        "Model": f"{synthetic.model_name} ({synthetic.model_hash[:12]}), method {synthetic.method}",
        "Planning CT": "The phantom's own." if synthetic.planning_hu else _STAND_IN,
        "Conversion's checks": " ".join(synthetic.hold_reasons) or "All passed.",
    }


def tables_of(report: Report) -> list[Table]:
    return [
        _table(caption, [each for each in report.readings if each.group is group])
        for group, caption in _CAPTIONS.items()
    ]


def _table(caption: str, readings: Sequence[Reading]) -> Table:
    headings = "", "Measured", "Expected", "Difference", "Tolerance", "Against", "Outcome"
    marked_rows = {row for row, each in enumerate(readings) if not each.passed}
    return Table(caption, headings, list(map(_cells, readings)), marked_rows)


def _cells(reading: Reading) -> list[str]:
    digits = 2 if reading.unit == "mm" else 0
    numbers = (reading.value, ""), (reading.expected, ""), (reading.difference, "+")
    cells = ["" if number is None else f"{number:{sign}z.{digits}f}" for number, sign in numbers]
    return [reading.name, *cells, f"±{reading.tolerance:g}", reading.against, _OUTCOMES[reading.passed]]


def trend_chart(report: Report, analyses: Sequence[Analysis]) -> bytes:
    """A PNG of each reading over time, as its difference from what this report expects."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.figure import Figure

    figure, ordered = Figure((11, 6), 100, layout="constrained"), sorted(analyses, key=lambda each: each.at)
    days, figures = [site_time(each.at).replace(tzinfo=None) for each in ordered], list(map(figures_of, ordered))
    for axes, group in zip(figure.subplots(2, 2, sharex=True).flat, Group, strict=True):
        readings = [each for each in report.readings if each.group is group]
        for each in readings:
            differences = [found.get((group, each.name), float("nan")) - each.expected for found in figures]
            axes.plot(days, differences, marker="o", markersize=4, linewidth=1, label=each.name)
        axes.axhspan(-readings[0].tolerance, readings[0].tolerance, color="#16693a", alpha=0.08)
        axes.set(title=group, ylabel=f"Difference ({readings[0].unit})")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    return image_file(figure, "png")


def sheet_of(report: Report, picture: bytes, analyses: Sequence[Analysis], signature: Signature | None = None) -> str:
    """An HTML page that stands alone. `analyses` are those of the trend, this one among them."""
    return render(
        "sctnode.commissioning.catphan",
        "sheet.html",
        report=report,
        facts=facts_of(report.analysis),
        tables=tables_of(report),
        picture=as_uri(picture, "jpeg"),
        trend=as_uri(trend_chart(report, analyses), "png") if len(analyses) > 1 else None,
        signature=signature,
        site_time=site_time,
    )
