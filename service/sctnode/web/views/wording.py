"""Times, names and numbers as the pages and the command line write them."""

import re
from datetime import datetime

from sctnode.dose.records import Exceeded


def local_time(moment: datetime, seconds: bool = False) -> str:
    """The time in the node's zone. A scanner's time has no zone, and stays as it is."""
    return (moment.astimezone() if moment.tzinfo else moment).strftime(f"%Y-%m-%d %H:%M{':%S' if seconds else ''}")


def day(dicom_date: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", dicom_date)


def person_name(name: str) -> str:
    """DICOM's Family^Given^Middle as "Family, Given Middle", in every writing system that it has."""
    return "=".join(map(_name_group, name.split("="))).rstrip("=")


def _name_group(group: str) -> str:
    family, *others = group.split("^")
    return ", ".join(filter(None, [family, " ".join(filter(None, others))]))


def amount(value: float | None, unit: str = "", signed: bool = False) -> str:
    if value is None:
        return ""
    rounded = round(value, 0 if abs(value) >= 100 else 1 if abs(value) >= 1 or unit else 2) + 0.0
    return f"{rounded:{'+' if signed and rounded else ''},.10g} {unit}".strip()


def download_name(suffix: str, *parts: str | datetime | None) -> str:
    """A name that tells a download from the others, and that every file system takes."""
    words = (local_time(part).replace(":", "") if isinstance(part, datetime) else part for part in parts if part)
    return "_".join(re.sub(r"[^A-Za-z0-9]+", "-", word)[:64] for word in words) + f".{suffix}"


def figure_in_words(figure: Exceeded) -> str:
    return f"{figure.structure} {figure.metric} {amount(figure.value, figure.unit, signed=True)}".strip()
