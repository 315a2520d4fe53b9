"""What the resolver is given: the headers of a patient's objects, seen from one CBCT."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from sctnode.dicom.headers import Header, Kind, ReferencedSeries, Scan

MAX_AGE_DAYS = 90


@dataclass(frozen=True)
class CtReference:
    """What a REG, a structure set or a plan says of the CT that it was made on."""

    listings: tuple[ReferencedSeries, ...]
    frame_uids: frozenset[str]

    @classmethod
    def of(cls, listings: Iterable[ReferencedSeries], frame_uids: Iterable[str]) -> Self:
        return cls(tuple(each for each in listings if not each.is_empty), frozenset(frame_uids) - {""})

    @property
    def series_uids(self) -> frozenset[str]:
        return frozenset(each.series_uid for each in self.listings) - {""}

    def fits(self, scan: Scan) -> bool:
        """Where images are listed, another series in the same frame, such as another breathing phase, will not do."""
        if self.listings:
            return scan.is_among(self.listings)
        return not self.frame_uids or scan.frame_uid in self.frame_uids


@dataclass(frozen=True)
class PatientObjects:
    cbct: Scan
    other_cbcts: Sequence[Scan]
    cts: Sequence[Scan]  # real and synthetic; also any under another PatientID in a frame that the CBCT refers to
    companions: Sequence[Header]  # REGs, structure sets, plans and doses
    max_age_days: int = MAX_AGE_DAYS  # of a planning CT that nothing names

    @property
    def candidates(self) -> list[Scan]:
        """The CTs that can be this CBCT's planning CT. Its own synthetic CT cannot."""
        own = (ct for ct in self.cts if self.is_patients(ct.header) and ct.header.source_cbct_uid != self.cbct.uid)
        return sorted(own, key=lambda ct: ct.uid)

    def ct(self, series_uid: str) -> Scan | None:
        return next((ct for ct in self.cts if ct.uid == series_uid), None)

    def companion(self, uid: str) -> Header | None:
        return next((each for each in self.companions if each.sop_instance_uid == uid), None)

    def of_kind(self, *kinds: Kind) -> list[Header]:
        """By UID, so that nothing can depend on the order of arrival."""
        return sorted((each for each in self.companions if each.kind in kinds), key=lambda each: each.sop_instance_uid)

    def fitting(self, reference: CtReference) -> list[Scan]:
        return [ct for ct in self.candidates if reference.fits(ct)]

    def is_patients(self, header: Header) -> bool:
        """An empty PatientID matches nothing."""
        patient_id = self.cbct.header.identity.patient_id
        return bool(patient_id) and header.identity.patient_id == patient_id

    def is_later(self, header: Header) -> bool:
        """Whether it is known to have been made after the CBCT, and so cannot be what was treated."""
        return is_before(self.cbct.header.acquired, header.acquired)

    def is_old(self, header: Header) -> bool:
        scanned, made = self.cbct.header.acquired, header.acquired
        return bool(scanned and made and (scanned.date() - made.date()).days > self.max_age_days)

    def is_recent(self, header: Header) -> bool:
        return not self.is_later(header) and not self.is_old(header)


def is_before(first: datetime | None, second: datetime | None) -> bool:
    """False where either time is not known."""
    return bool(first and second and first < second)


def drawn_on(structure_set: Header) -> CtReference:
    return CtReference.of(structure_set.listings, structure_set.referenced_frame_uids or {structure_set.frame_uid})
