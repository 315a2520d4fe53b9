"""Whether objects belong to one patient. No message here quotes what it compared."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from sctnode.errors import Refused
from sctnode.reasons import ReasonCode


@dataclass(frozen=True, repr=False)  # no repr, so that a logged header shows no patient
class Identity:
    patient_id: str
    name: str = ""
    birth_date: str = ""
    issuer: str = ""
    patient_position: str = ""


def require_one_patient(identities: Iterable[Identity], what: str) -> None:
    """Refuse unless all have one PatientID. An empty one matches nothing."""
    patient_ids = {identity.patient_id for identity in identities}
    if "" in patient_ids:
        raise Refused(
            f"A PatientID is empty in {what}, so the patient cannot be confirmed. Export with the ID set.",
            ReasonCode.PATIENT_MISMATCH,
        )
    if len(patient_ids) > 1:
        raise Refused(
            f"There are different PatientIDs in {what}. Check that all are of the same patient.",
            ReasonCode.PATIENT_MISMATCH,
        )


def conflicts(identities: Iterable[Identity]) -> tuple[str, ...]:
    """The fields that contradict each other. A field that one side leaves empty contradicts nothing."""
    pairs = list(combinations(set(identities), 2))
    found = {
        "name": any(_names_differ(a.name, b.name) for a, b in pairs),
        "birth date": any(_differ(a.birth_date, b.birth_date) for a, b in pairs),
        "issuer of the ID": any(_differ(a.issuer, b.issuer) for a, b in pairs),
        "patient position": any(_differ(a.patient_position, b.patient_position) for a, b in pairs),
    }
    return tuple(field for field, differs in found.items() if differs)


def _differ(a: str, b: str) -> bool:
    return bool(a and b and a != b)


def _names_differ(a: str, b: str) -> bool:
    """Compare the writing systems that both give. Two names with none in common cannot be confirmed as one."""
    first, second = _name_groups(a), _name_groups(b)
    shared = [(x, y) for x, y in zip(first, second, strict=False) if x and y]
    return any(x != y for x, y in shared) or (any(first) and any(second) and not shared)


def _name_groups(name: str) -> list[str]:
    groups = unicodedata.normalize("NFKC", name).casefold().split("=")
    return ["^".join(part.strip() for part in group.split("^")).rstrip("^") for group in groups]
