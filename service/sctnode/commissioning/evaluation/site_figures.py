"""The figures that a verdict rests on, from the held-out patients of one body site."""

from collections.abc import Callable, Iterator, Sequence

from sctnode.commissioning.evaluation.running import Outcome
from sctnode.commissioning.evaluation.statistics import Summary
from sctnode.commissioning.verdict import ProtocolFigures, SiteFigures
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.dose.records import Comparison


def site_figures(site: str, outcomes: Sequence[Outcome], label: str, doses: Sequence[Comparison]) -> SiteFigures:
    """`doses` were calculated elsewhere. Each counts for the patient whose name it was saved under.

    Dose is judged in the patients whose series would go out unseen. The checks' share of holds bounds the others.
    """
    sent = [each for each in outcomes if not each.holds[label]]
    imported = [each for each in doses if each.label in {outcome.record.name for outcome in sent}]
    deviations = [each.scores[label]["target_dose_percent"] for each in sent]
    deviations += [each for each in _target_deviations(imported) if each is not None]
    rates = [each.scores[label]["gamma_2_2_percent"] for each in sent]
    rates += [each.gamma_2_2 for each in imported]
    protocols = sorted({each.protocol for each in outcomes if each.protocol})
    return SiteFigures(
        site=site,
        patients=len(outcomes),
        protocols=tuple(_protocol_figures(each, outcomes, label) for each in protocols),
        mae_hu=_mean(outcomes, label, "mae_hu"),
        path_error_mm=_mean(outcomes, label, "path_error_mm"),
        surviving_changes_percent=_surviving_percent(outcomes, label),
        target_dose_percent=_worst(max, deviations),
        gamma_percent=_worst(min, rates),
        held_percent=100 * (len(outcomes) - len(sent)) / len(outcomes),
    )


def _protocol_figures(protocol: ImagingProtocol, of_the_site: Sequence[Outcome], label: str) -> ProtocolFigures:
    outcomes = [each for each in of_the_site if each.protocol == protocol]
    return ProtocolFigures(
        protocol=protocol,
        patients=sum(not each.holds[label] for each in outcomes),
        mae_hu=_mean(outcomes, label, "mae_hu"),
        path_error_mm=_mean(outcomes, label, "path_error_mm"),
        surviving_changes_percent=_surviving_percent(outcomes, label),
    )


def _mean(outcomes: Sequence[Outcome], label: str, key: str) -> float | None:
    return Summary.of(each.scores[label][key] for each in outcomes).mean


def _worst(choose: Callable[[list[float]], float], values: Sequence[float | None]) -> float | None:
    """By their size. None if one could not be measured, since that one may be the worst."""
    sizes = [abs(each) for each in values if each is not None]
    return choose(sizes) if sizes and len(sizes) == len(values) else None


def _surviving_percent(outcomes: Sequence[Outcome], label: str) -> float | None:
    """A change that is lost where a check then fails has neither survived nor gone unnoticed, and is left out."""
    changes = [
        change.survives(found)
        for each in outcomes
        for change, found in each.survivals[label].items()
        if change.survives(found) or not found.held
    ]
    return 100 * sum(changes) / len(changes) if changes else None


def _target_deviations(doses: Sequence[Comparison]) -> Iterator[float | None]:
    targets = (row for each in doses for row in each.structures if row.role == "target")
    return (row.deviation_percent[figure] for row in targets for figure in ("dmean", "d95"))
