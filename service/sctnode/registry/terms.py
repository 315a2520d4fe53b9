"""From a report and a physicist's decision to the terms of a commissioning."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from sctnode.commissioning.verdict import SIMULATED
from sctnode.config.commissioning import CommissioningSettings
from sctnode.coverage import ScanType
from sctnode.db.commissioning_records import Terms
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.errors import SctnodeError
from sctnode.registry.reports import Report

SHORTEST_REASON = 10


@dataclass(frozen=True)
class Decision:
    physicist: str
    override_reason: str | None = None
    sites_left_out: Collection[str] = ()
    protocols: Collection[ImagingProtocol] = ()  # for the sites at which the report names none
    review_on: date | None = None


def checked_name(physicist: str) -> str:
    if not physicist.strip() or not physicist.isprintable():
        raise SctnodeError("--by needs the name of the physicist who signs.")
    return physicist.strip()


def protocol_of(cbct: Path) -> ImagingProtocol:
    """That of a CBCT's folder, or of one of its slices."""
    from sctnode.dicom.exports import ct_series, open_instances

    protocols = {each.first.protocol for each in ct_series(open_instances([cbct], "CBCT"), "CBCT")}
    if len(protocols) > 1:
        raise SctnodeError(f"{cbct} holds scans of {len(protocols)} imaging protocols. Give one CBCT as --protocol-of.")
    return protocols.pop()


def terms_of(report: Report, decision: Decision, settings: CommissioningSettings, today: date) -> Terms:
    """A site must pass by the tolerances in the report, and by the node's own."""
    sites = [each.figures.site for each in report.verdicts]
    if not set(decision.sites_left_out) < set(sites):
        raise SctnodeError(f"--leave-out takes some, and not all, of the report's body sites: {', '.join(sites)}.")
    kept = [each for each in report.verdicts if each.figures.site not in decision.sites_left_out]
    by_the_node = [replace(each, tolerances=settings.tolerances_for(each.figures.site)) for each in kept]
    failed = dict.fromkeys(failure for each in (*kept, *by_the_node) for failure in each.failures)
    failures = (SIMULATED,) * report.simulated + tuple(failed)
    unnamed = [each.figures.site for each in kept if not each.scan_types]
    if decision.protocols and not unnamed:
        raise SctnodeError("--protocol-of is for a report that names no imaging protocol. This one covers its own.")
    if (reason := decision.override_reason) is not None:
        if len(reason.strip()) < SHORTEST_REASON or not reason.isprintable():
            raise SctnodeError("--override needs the reason, as one line of words. It is kept with the commissioning.")
        covers = {ScanType(site, protocol) for site in unnamed for protocol in decision.protocols}
        covers = covers.union(*(each.scan_types for each in kept))
        failures += tuple(dict.fromkeys(text for each in (*kept, *by_the_node) for text in each.protocol_failures))
    elif failures:
        raise SctnodeError(
            "\n  ".join(["The report does not pass:", *failures])
            + "\nLeave a failing site out with --leave-out SITE, or accept it with --override REASON."
        )
    else:
        both = zip(kept, by_the_node, strict=True)
        covers = {each for own, nodes in both for each in own.passed_scan_types & nodes.passed_scan_types}
    if not covers:
        raise SctnodeError(
            "The report names no imaging protocol, so it would cover no CBCT. "
            "Give a CBCT of each protocol that you accept as --protocol-of."
        )
    review_on = decision.review_on or today + timedelta(days=settings.review_days)
    if review_on <= today:
        raise SctnodeError("--review-on needs a date after today.")
    return Terms(
        covers=tuple(sorted(covers)),
        left_out=tuple(sorted({each for verdict in report.verdicts for each in verdict.scan_types} - covers)),
        failures=failures,
        override_reason=(reason or "").strip(),
        review_on=review_on,
        needs_second_signature=settings.second_signature,
        self_test_sha256=report.self_test_sha256,
    )
