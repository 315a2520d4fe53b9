"""Holding a change in dose against the site's thresholds."""

from sctnode.config.dose import DoseSettings
from sctnode.dose.records import DoseChange


def alerts_for(change: DoseChange, settings: DoseSettings) -> tuple[str, ...]:
    alerts = []
    for each in change.structures:
        watched = {
            "target": [("D95 is down", -each.d95_change, settings.target_d95_drop_percent)],
            "organ": [
                ("the mean is up", each.mean_change, settings.organ_mean_rise_percent),
                ("the maximum is up", each.max_change, settings.organ_max_rise_percent),
            ],
            "body": [("the maximum is up", each.max_change, settings.hot_spot_rise_percent)],
        }
        watched["target"] += watched["body"]
        alerts += [
            f"{each.name}: {what} by {percent:.1f}% of the planned target dose; the threshold is {limit:g}%."
            for what, percent, limit in watched[each.role]
            if percent > limit
        ]
    return tuple(alerts)
