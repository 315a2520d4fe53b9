"""The figures that a verdict rests on, from the held-out patients of one body site."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sctnode.commissioning.evaluation.running import Outcome
from sctnode.commissioning.evaluation.statistics import Summary
from sctnode.commissioning.verdict import ProtocolCount, SiteFigures
from sctnode.dose.records import Comparison


def site_figures(site: str, outcomes: Sequence[Outcome], label: str, doses: Sequence[Comparison]) -> SiteFigures:
    """`doses` were calculated elsewhere. Each counts for the patient whose name it was saved under.

    Dose is judged in the patients whose series would go out unseen. The checks' share of holds bounds the others.
    """
    sent = [each for each in outcomes if not each.holds[label]]
    imported = [each for each in doses if each.label in {outcome.record.name for outcome in sent}]
    deviations = [each.scores[label]["target_dose_percent"] for each in sent] + list(_target_deviations(imported))
    rates = [each.scores[label]["gamma_2_2_percent"] for each in sent] + [each.gamma_2_2 for each in imported]
    # A change that is lost where a check then fails has neither survived nor gone unnoticed.
    changes = [
        change.survives(found)
        for each in outcomes
        for change, found in each.survivals[label].items()
        if change.survives(found) or not found.held
    ]
    protocols = Counter(each.protocol for each in outcomes if each.protocol)
    return SiteFigures(
        site=site,
        patients=len(outcomes),
        protocols=tuple(ProtocolCount(*each) for each in sorted(protocols.items())),
        mae_hu=Summary.of(each.scores[label]["mae_hu"] for each in outcomes).mean,
        path_error_mm=Summary.of(each.scores[label]["path_error_mm"] for each in outcomes).mean,
        surviving_changes_percent=100 * sum(changes) / len(changes) if changes else None,
        target_dose_percent=max((abs(each) for each in deviations if each is not None), default=None),
        gamma_percent=min((each for each in rates if each is not None), default=None),
        held_percent=100 * (len(outcomes) - len(sent)) / len(outcomes),
    )


def _target_deviations(doses: Sequence[Comparison]) -> Iterator[float | None]:
    targets = (row for each in doses for row in each.structures if row.role == "target")
    return (row.deviation_percent[figure] for row in targets for figure in ("dmean", "d95"))
