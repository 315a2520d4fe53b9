"""A patient's CTs by how likely each is to be a CBCT's planning CT, where the resolver will not guess."""

from datetime import date

from sctnode.dicom.headers import Scan
from sctnode.dicom.resolver.objects import PatientObjects
from sctnode.dicom.resolver.planning_ct import find_planning_ct, naming_references
from sctnode.dicom.resolver.plans import plans_on, possible_plans, structure_sets_on
from sctnode.dicom.resolver.siblings import sign_of_siblings


def likeliest_first(objects: PatientObjects) -> list[Scan]:
    ranks = _ranks(objects)
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def likeliest(objects: PatientObjects) -> Scan | None:
    """The recent real CT that ranks above all others, if one does."""
    ranks = {ct: rank for ct, rank in _ranks(objects).items() if objects.is_recent(ct.header) and not ct.is_synthetic}
    best = [ct for ct, rank in ranks.items() if rank == max(ranks.values())]
    return best[0] if len(best) == 1 else None


def _ranks(objects: PatientObjects) -> dict[Scan, tuple[object, ...]]:
    found_uid, references, plans = find_planning_ct(objects).uid, naming_references(objects), possible_plans(objects)
    return {
        ct: (
            ct.uid == found_uid,
            sum(reference.fits(ct) for _, reference in references),
            objects.is_recent(ct.header),
            any(plan in plans for plan in plans_on(objects, ct)),
            not ct.is_synthetic,
            bool(structure_sets_on(objects, ct)),
            ct.header.acquired.date() if ct.header.acquired else date.min,
            not sign_of_siblings(ct.header),
        )
        for ct in objects.candidates
    }
