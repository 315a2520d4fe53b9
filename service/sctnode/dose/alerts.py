"""Holding a change in dose against the site's thresholds."""

from sctnode.config.dose import DoseSettings
from sctnode.dose.records import DoseChange, Exceeded


def exceeded_by(change: DoseChange, settings: DoseSettings) -> tuple[Exceeded, ...]:
    found = []
    for each in change.structures:
        watched = {
            "target": [("D95", each.d95_change, -settings.target_d95_drop_percent)],
            "organ": [
                ("mean", each.mean_change, settings.organ_mean_rise_percent),
                ("maximum", each.max_change, settings.organ_max_rise_percent),
            ],
            "body": [("maximum", each.max_change, settings.hot_spot_rise_percent)],
        }
        watched["target"] += watched["body"]
        found += [
            Exceeded(each.name, metric, percent, "%", threshold)
            for metric, percent, threshold in watched[each.role]
            if percent / threshold > 1
        ]
    return tuple(found)


def alerts_for(change: DoseChange, settings: DoseSettings) -> tuple[str, ...]:
    return tuple(
        f"{each.structure}: {'D95 is down' if each.value < 0 else f'the {each.metric} is up'} by "
        f"{abs(each.value):.1f}% of the planned target dose; the threshold is {abs(each.threshold):g}%."
        for each in exceeded_by(change, settings)
    )
