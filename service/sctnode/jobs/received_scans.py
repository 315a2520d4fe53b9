"""A job's series as far as they have come, and the inputs of a conversion that they make."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.queries import headers, images_of
from sctnode.db.records import Inputs
from sctnode.db.tables import Expectation, Instance, Series
from sctnode.dicom.completeness import Completeness, completeness, listed_uids
from sctnode.dicom.headers import REG_KINDS, Kind
from sctnode.dicom.resolver import Pairing
from sctnode.jobs.arrival import broke_off, settles_at
from sctnode.jobs.tombstones import lacks_removed_images
from sctnode.reasons import ReasonCode


@dataclass(frozen=True)
class ReceivedScan:
    what: str
    series: Series
    images: list[Instance]
    found: Completeness
    settles_at: datetime
    broke_off: bool
    in_archive: int  # the number of images that an archive has of it

    @property
    def shortfall(self) -> str | None:
        """Says so if the archive has more images than have come. Slices missing from an end leave no gap."""
        if len(self.images) >= self.in_archive:
            return None
        return f"The archive has {self.in_archive} images of the {self.what}, and {len(self.images)} have come."


def received_scan(
    session: Session, what: str, series: Series, companions: Sequence[Instance], config: Config, now: datetime
) -> ReceivedScan:
    images = images_of(session, series)
    found = completeness(headers(images), headers(companions))
    expected = session.get(Expectation, series.uid)
    partial = broke_off(session, series) or lacks_removed_images(session, series.uid, (each.uid for each in images))
    arrival = settles_at(session, series, config, now), partial
    return ReceivedScan(what, series, images, found, *arrival, expected.images if expected else 0)


def inputs_of(
    scans: Sequence[ReceivedScan], pairing: Pairing, companions: Sequence[Instance], doubts: Sequence[str | None]
) -> Inputs:
    """`scans` are the CBCT, the planning CT, and the real CT if that is another."""
    cbct, planning, *real = scans
    used = [each for each in companions if each.uid in pairing.companion_uids]
    with_cbct = [*(each for each in used if each.kind in REG_KINDS), *_structure_sets(cbct, companions)]
    plan = dict.fromkeys([*_structure_sets(planning, companions), *(each for each in used if each not in with_cbct)])
    incomplete = [
        f"The transfer of the {scan.what} broke off, so slices may be missing from one end. Check its length."
        for scan in scans
        if scan.broke_off and not scan.found.confirmed
    ]
    incomplete += filter(None, (ct.found.problem(ct.what) or ct.shortfall for ct in (planning, *real)))
    return Inputs(
        cbct=tuple(each.path for each in (*cbct.images, *with_cbct)),
        planning=tuple(each.path for each in (*planning.images, *plan)),
        doubts=(*filter(None, doubts), *map(ReasonCode.SLICES_MAY_BE_MISSING.tag, incomplete)),
        plan=tuple(each.path for each in plan),
        grey_scale=tuple(each.path for ct in real for each in ct.images),
        pairing=pairing,
    )


def fingerprint_of(scans: Sequence[ReceivedScan], pairing: Pairing) -> str:
    """A hash that changes with whatever would change the pixels, and when a series turns out to be short."""
    cbct, *cts = scans
    images = (each.uid for scan in scans for each in scan.images if each.kind is not Kind.LOCALIZER)
    facts = [*sorted([*images, *pairing.contending_regs]), f"short={bool(cbct.found.missing)}"]
    facts += [f"short {ct.what}" for ct in cts if ct.found.missing]
    if pairing.chosen_alignment:
        facts.append(repr(pairing.chosen_alignment))
    return hashlib.sha256(" ".join(facts).encode()).hexdigest()


def _structure_sets(scan: ReceivedScan, companions: Sequence[Instance]) -> list[Instance]:
    """Those that list its slices, and so show whether it is whole."""
    images = headers(scan.images)
    return [each for each in companions if each.kind is Kind.RTSTRUCT and listed_uids(images, [each.header])]
