"""Whether objects belong to one patient. No message here quotes what it compared."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from sctnode.errors import Refused
from sctnode.reasons import ReasonCode

FIELDS = {
    "PatientID": "patient_id",
    "name": "name",
    "birth date": "birth_date",
    "issuer of the ID": "issuer",
    "patient position": "patient_position",
}


@dataclass(frozen=True, repr=False)  # no repr, so that a logged header shows no patient
class Identity:
    patient_id: str
    name: str = ""
    birth_date: str = ""
    issuer: str = ""
    patient_position: str = ""


@dataclass(frozen=True, repr=False)
class Spelling:
    text: str
    objects: tuple[str, ...]  # that have it

    @property
    def where(self) -> str:
        *others, last = self.objects
        return f"in the {', '.join(others)} and {last}" if others else f"in the {last}"


@dataclass(frozen=True, repr=False)
class IdentityConflict:
    field: str
    spellings: tuple[Spelling, ...]

    def __str__(self) -> str:
        """Names the objects, and leaves the spellings out."""
        return f"{self.field} (one {'; another '.join(each.where for each in self.spellings)})"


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
    return tuple(conflict.field for conflict in conflicts_among(("", identity) for identity in identities))


def conflicts_among(objects: Iterable[tuple[str, Identity]]) -> tuple[IdentityConflict, ...]:
    """The same, with who says what. Each identity comes with the name of its object, such as "planning CT"."""
    distinct, found = list(dict.fromkeys(objects)), []
    for field, attribute in FIELDS.items():
        differ = _names_differ if attribute == "name" else _differ
        texts = [(what, text) for what, identity in distinct if (text := getattr(identity, attribute))]
        contested = [(what, text) for what, text in texts if any(differ(text, other) for _, other in texts)]
        sides = {text: tuple(dict.fromkeys(what for what, its in contested if its == text)) for _, text in contested}
        if sides:
            found.append(IdentityConflict(field, tuple(Spelling(*side) for side in sides.items())))
    return tuple(found)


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
