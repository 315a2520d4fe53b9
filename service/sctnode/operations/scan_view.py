"""A received series, as the status page and the API show it."""

from dataclasses import dataclass
from datetime import datetime

from sctnode.db.tables import Series
from sctnode.dicom.identity import conflicts


@dataclass(frozen=True)
class ScanView:
    id: int
    series_uid: str
    is_cbct: bool
    patient_id: str
    patient_name: str
    birth_date: str
    issuer: str
    patient_position: str
    conflicts: tuple[str, ...]  # of those, where a job's planning CT differs from its CBCT
    acquired: datetime | None  # by the scanner's clock
    received_at: datetime
    images: int
    scanner: str
    station: str
    source: str
    description: str
    series_number: str
    title: str
    synthetic: bool  # a synthetic CT of ours


def scan_view(series: Series, cbct: Series | None = None) -> ScanView:
    header, identity = series.header, series.header.identity
    return ScanView(
        id=series.id,
        series_uid=series.uid,
        is_cbct=series.is_cbct,
        patient_id=series.patient_id,
        patient_name=identity.name,
        birth_date=identity.birth_date,
        issuer=identity.issuer,
        patient_position=identity.patient_position,
        conflicts=tuple(conflicts([identity, cbct.header.identity])) if cbct else (),
        acquired=header.acquired,
        received_at=series.last_image_at,
        images=series.images,
        scanner=f"{header.manufacturer} {header.model_name}".strip(),
        station=header.station_name,
        source=series.source,
        description=header.description,
        series_number=header.series_number,
        title=series.title,
        synthetic=header.own_output,
    )
