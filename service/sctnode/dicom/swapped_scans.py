"""Noticing that a person has given the CBCT as the planning CT, and the planning CT as the CBCT."""

from collections.abc import Sequence

from sctnode.dicom.headers import Header, Kind, Scan, has_cbct_model_name
from sctnode.dicom.resolver.objects import drawn_on
from sctnode.dicom.scanners import ScanKind, is_cbct, scan_kind_of
from sctnode.errors import Refused
from sctnode.reasons import ReasonCode


def refuse_if_swapped(cbct: Scan, planning: Scan, companions: Sequence[Header]) -> None:
    """Refuse on a linac's model name, or on two lesser signs.

    One of those alone has innocent causes, such as a CT on rails, an exporter's name, or the CT of a replan.
    """
    today, planned = cbct.header, planning.header
    if is_cbct(today):
        return
    drawn = [drawn_on(each) for each in companions if each.kind is Kind.RTSTRUCT]
    signs = {
        "the planning CT comes from a linac": is_cbct(planned),
        "the CBCT comes from a CT scanner": scan_kind_of(today) is ScanKind.PLANNING_CT
        and scan_kind_of(planned) is not ScanKind.PLANNING_CT,
        "the structures are drawn on the CBCT": any(each.fits(cbct) for each in drawn)
        and not any(each.fits(planning) for each in drawn),
        "the CBCT is the older scan": bool(
            today.acquired and planned.acquired and today.acquired.date() < planned.acquired.date()
        ),
    }
    found = [sign for sign, holds in signs.items() if holds]
    if len(found) > 1 or (is_cbct(planned) and has_cbct_model_name(planned)):
        raise Refused(
            f"These look swapped: {'; '.join(found)}. Give each scan in the other's place.",
            ReasonCode.SCANS_SWAPPED,
        )
