"""Signs that a CT series is one of several from its session, such as a breathing phase or a contrast scan."""

import re

from sctnode.dicom.headers import Header

_BREATHING = re.compile(
    r"\b4d|\d ?%|\bmip\b|\bminip\b|\bphase|\bgated|\bdibh\b|\b[ie][nx](hal|spir|pir)", re.IGNORECASE
)
_CONTRAST = re.compile(r"[ck]ontrast|arterial|venous|\+ ?c\b|\bc\+", re.IGNORECASE)
_NO_CONTRAST = re.compile(r"\b(non?|without|w/o|pre)[ _-]?contrast", re.IGNORECASE)


def sign_of_siblings(image: Header) -> str:
    """What shows that a series is seldom the only one of its session, or nothing."""
    description = image.description.replace("_", " ")
    if image.breathing_phase or _BREATHING.search(description):
        return "a breathing phase, or part of a 4D scan"
    if image.contrast or _CONTRAST.search(_NO_CONTRAST.sub("", description)):
        return "a scan with contrast agent"
    return "synthetic" if image.synthetic_data else ""
