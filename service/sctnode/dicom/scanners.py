"""Telling a CBCT from a planning CT by the scanner that made it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from sctnode.dicom.headers import Header, has_cbct_model_name

PLANNING_CT_MODEL_NAMES = ("ARIA RTM",)
_CONE_BEAM = re.compile(r"cbct|cone.?beam", re.IGNORECASE)
_LINAC = re.compile(rf"varian|elekta|accuray|tomotherapy|artiste|oncor|linac|mvct|{_CONE_BEAM.pattern}", re.IGNORECASE)
_CT_SCANNER = re.compile(
    r"siemens|philips|\bge\b|canon|toshiba|hitachi|fujifilm|united imaging|\buih\b|neusoft|simulat|\bsim\b",
    re.IGNORECASE,
)


class ScanKind(StrEnum):
    CBCT = "cbct"
    LIKELY_CBCT = "likely cbct"  # no rule names its scanner, but something points to a linac
    PLANNING_CT = "planning ct"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Rule:
    """A site's rule for what a scanner makes.

    Each text is how the attribute starts, in any case; an empty one fits all.
    """

    cbct: bool
    manufacturer: str = ""
    model: str = ""
    station: str = ""

    def fits(self, header: Header) -> bool:
        pairs = (
            (header.manufacturer, self.manufacturer),
            (header.model_name, self.model),
            (header.station_name, self.station),
        )
        return all(value.casefold().startswith(start.casefold()) for value, start in pairs)


def rules_for_models(cbct_models: Sequence[str], ct_models: Sequence[str]) -> list[Rule]:
    return [Rule(cbct, model=model) for cbct, models in ((True, cbct_models), (False, ct_models)) for model in models]


def scan_kind_of(header: Header, rules: Sequence[Rule] = ()) -> ScanKind:
    """What a CT image is. Our own is never a CBCT. Of any other, the site's rules decide before the built-in ones."""
    if header.own_output:
        return ScanKind.PLANNING_CT
    if rule := next((rule for rule in rules if rule.fits(header)), None):
        return ScanKind.CBCT if rule.cbct else ScanKind.PLANNING_CT
    if header.model_name.startswith(PLANNING_CT_MODEL_NAMES):
        return ScanKind.PLANNING_CT
    if has_cbct_model_name(header):
        return ScanKind.CBCT
    equipment = f"{header.manufacturer} {header.model_name}"
    # A planning CT is older than any plan that it could name.
    if header.plan_uids or _LINAC.search(equipment):
        return ScanKind.LIKELY_CBCT
    if _CT_SCANNER.search(equipment):
        return ScanKind.PLANNING_CT
    return ScanKind.LIKELY_CBCT if _CONE_BEAM.search(header.description) else ScanKind.UNKNOWN


def is_cbct(header: Header, rules: Sequence[Rule] = ()) -> bool:
    return scan_kind_of(header, rules) in (ScanKind.CBCT, ScanKind.LIKELY_CBCT)
