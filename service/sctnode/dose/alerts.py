"""Holding a change in dose against the site's thresholds."""

from collections.abc import Iterator

from sctnode.config.dose import DoseSettings
from sctnode.dose.records import DoseChange, Exceeded

TARGET_D95, ORGAN_MEAN, ORGAN_MAXIMUM, HOT_SPOT = WATCHED = "Target D95", "Organ mean", "Organ maximum", "Hot spot"


def exceeded_by(change: DoseChange, settings: DoseSettings) -> tuple[Exceeded, ...]:
    return tuple(figure for _, figure in _watched(change, settings) if figure.value / figure.threshold > 1)


def worst_figures(change: DoseChange, settings: DoseSettings) -> dict[str, Exceeded]:
    """For each of the WATCHED, the figure of the structure that fares worst, past its threshold or not."""
    return dict(sorted(_watched(change, settings), key=lambda each: each[1].value / each[1].threshold))


def _watched(change: DoseChange, settings: DoseSettings) -> Iterator[tuple[str, Exceeded]]:
    for each in change.structures:
        hot_spot = HOT_SPOT, "maximum", each.max_change, settings.hot_spot_rise_percent
        watched = {
            "target": [(TARGET_D95, "D95", each.d95_change, -settings.target_d95_drop_percent), hot_spot],
            "organ": [
                (ORGAN_MEAN, "mean", each.mean_change, settings.organ_mean_rise_percent),
                (ORGAN_MAXIMUM, "maximum", each.max_change, settings.organ_max_rise_percent),
            ],
            "body": [hot_spot],
        }
        for what, metric, percent, threshold in watched[each.role]:
            yield what, Exceeded(each.name, metric, percent, "%", threshold)


def alerts_for(change: DoseChange, settings: DoseSettings) -> tuple[str, ...]:
    return tuple(
        f"{each.structure}: {'D95 is down' if each.value < 0 else f'the {each.metric} is up'} by "
        f"{abs(each.value):.1f}% of the planned target dose; the threshold is {abs(each.threshold):g}%."
        for each in exceeded_by(change, settings)
    )
