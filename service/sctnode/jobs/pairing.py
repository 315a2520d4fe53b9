"""The resolver, given what the node has stored and what a person has chosen."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.queries import companions_of, headers, images_by_series, series_around
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.headers import Scan
from sctnode.dicom.resolver import Pairing, PatientObjects, resolve


def objects_of(
    session: Session, cbct: Series, config: Config, companions: Sequence[Instance] | None = None
) -> PatientObjects:
    """`companions` are those of `companions_of`, where the caller has read them already."""
    others = headers(companions_of(session, cbct) if companions is None else companions)
    unnamed = (listing for each in others for listing in each.listings if not listing.series_uid)
    image_uids = images_by_series(session, {uid for listing in unnamed for uid in listing.instance_uids})
    frame_uids = {cbct.frame_uid}.union(*(each.referenced_frame_uids for each in others))
    scans = {
        series: Scan(series.header, frozenset(image_uids.get(series.uid, ())))
        for series in (cbct, *series_around(session, cbct, frame_uids))
    }
    return PatientObjects(
        cbct=scans.pop(cbct),
        other_cbcts=[scan for series, scan in scans.items() if series.is_cbct],
        cts=[scan for series, scan in scans.items() if not series.is_cbct],
        companions=others,
        max_age_days=config.limits.planning_ct_age_days,
    )


def pairing_of(session: Session, job: Job, objects: PatientObjects) -> Pairing:
    chosen = session.get(Series, job.chosen_planning_id) if job.chosen_planning_id else None
    pairing = resolve(objects, chosen.uid if chosen else "", job.chosen_alignment)
    real = [ct for ct in objects.candidates if not ct.is_synthetic]
    if pairing.planning_ct.uid or not job.waits_ended or len(real) != 1:
        return pairing
    # This is not stored as a choice, so that the right CT still makes a new version when it comes.
    pairing = resolve(objects, real[0].uid, job.chosen_alignment)
    evidence = "It was the only CT that had come when a person ended the wait."
    return replace(pairing, planning_ct=replace(pairing.planning_ct, evidence=evidence))
