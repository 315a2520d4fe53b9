"""The site's scanner rules, and the doubts that hold a job when no rule names a scanner."""

from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.tables import Series
from sctnode.dicom.scanners import Rule, ScanKind, scan_kind_of
from sctnode.jobs.needs_reconciling import of_patient
from sctnode.reasons import ReasonCode

ADD_A_RULE = "Add a [[scanners]] rule that says what it makes, and restart the node."


def site_rules(config: Config) -> list[Rule]:
    return [Rule(each.makes == "cbct", each.manufacturer, each.model, each.station) for each in config.scanners]


def cbct_doubt(cbct: Series) -> str | None:
    if cbct.recognised:
        return None
    return ReasonCode.UNKNOWN_SCANNER.tag(
        f"The series was taken for a CBCT, but no rule names its scanner ({scanner_of(cbct)}). {ADD_A_RULE}"
    )


def pairing_doubt(session: Session, cbct: Series, planning: Series, config: Config) -> str | None:
    """Why a planning CT that nothing names may be the wrong one: it may be a CBCT, or a CBCT may be its successor."""
    for series in session.scalars(select(Series).where(of_patient(cbct.patient_id), ~Series.recognised)):
        between = scan_date(planning) <= scan_date(series) <= scan_date(cbct) and scanner_of(series) != scanner_of(cbct)
        if series is planning or (between and scan_kind_of(series.header, site_rules(config)) is ScanKind.UNKNOWN):
            what = "The planning CT may be a CBCT" if series is planning else "A later CT may be the planning CT"
            return ReasonCode.UNKNOWN_SCANNER.tag(
                f"{what}: no rule names its scanner ({scanner_of(series)}). {ADD_A_RULE}"
            )
    return None


def scan_date(series: Series) -> date:
    return (series.header.acquired or series.last_image_at).date()


def scanner_of(series: Series) -> str:
    return f"manufacturer {series.header.manufacturer!r}, model {series.header.model_name!r}"
