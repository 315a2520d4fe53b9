"""Which planned structures follow today's anatomy, which stay where the plan put them, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

Action = Literal["deform", "rigid", "omit"]

# The names of what this software adds to a structure set. They are out of date once a plan has been made on that set.
FIELD_OF_VIEW_NAME, DOUBT_PREFIX = "CBCT_FOV", "DOUBTFUL "

_RIGID_TYPES = re.compile(
    "PTV|ITV|OAR_PRV|SUPPORT|FIXATION|BOLUS|CONTROL|DOSE_REGION|TREATED_VOLUME|IRRAD_VOLUME|REGISTRATION|.*ISO.*"
)
# Many systems leave the type out, or call everything an organ. These are searched for in a name's words.
_AID_WORDS = re.compile(
    r"ptv|prv|\bitv|\+ ?\d|\d ?[mc]m\b|\b(margin|exp|expanded|couch\w*|table|mask|bolus|flash|rings?|shell|avoid\w*"
    r"|dose|isodose|iso|isocent\w+|hot|cold|help\w*|aux|tuning|dummy)\b|\bopti?\b(?! ?(n\b|nrv|nerv|chias|tract))"
)
_AID_PREFIX = re.compile(r"_|z[A-Z_ \d]|[zZ]{2}|Z[_ ]")  # as in AAPM TG-263
_HOLLOW_WORDS = re.compile(
    r"rect|bowel|colon|sigm|stomach|duoden|jejun|ileum|intestin|\banal\b|anus|sophag|trachea|bronch|lung|laryn|glott"
    r"|pharyn|constrict|cavity|oral\b|sinus|nasal|airway|vagina|bladder"
)
_SOLID_WORDS = re.compile(
    r"brain|cord|spinal|canal|parotid|submand|gl(a)?nd|mandib|eye|lens|optic|chiasm|cochlea|thyroid|plex|heart|liver"
    r"|kidney|spleen|pancrea|breast|fem(ur|oral)|prostate|uterus|bulb"
)


@dataclass(frozen=True)
class StructureRule:
    """A site's rule, for the structures of that type and name. Case is ignored, and in a name `*` is any text."""

    action: Action
    type: str = ""
    name: str = ""

    def __post_init__(self) -> None:
        if self.action not in get_args(Action):
            raise ValueError(f"a structure's action is one of {', '.join(get_args(Action))}, not {self.action!r}")
        if not (self.type or self.name):
            raise ValueError("a structure's rule needs a type, a name or both")

    def fits(self, kind: str, name: str) -> bool:
        return self.type.upper() in ("", kind) and name_fits(self.name or "*", name)


def name_fits(pattern: str, name: str) -> bool:
    """Case is ignored, and `*` is any text."""
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.IGNORECASE | re.DOTALL))


def action_for(kind: str, name: str, has_volume: bool, rules: Sequence[StructureRule] = ()) -> Action:
    """That of the first rule that fits, or else the default."""
    if rule := next((rule for rule in rules if rule.fits(kind, name)), None):
        return rule.action
    if kind == "CONTROL" and (name == FIELD_OF_VIEW_NAME or name.startswith(DOUBT_PREFIX)):
        return "omit"
    if not has_volume or _RIGID_TYPES.fullmatch(kind):
        return "rigid"
    if kind in ("EXTERNAL", "GTV", "CTV") and not re.search("ptv", name, re.IGNORECASE):
        return "deform"
    words = _words(name)
    if _AID_PREFIX.match(name) or _AID_WORDS.search(words):
        return "rigid"
    # Some clinics give their organs at risk the type AVOIDANCE, and others their optimisation aids.
    return "rigid" if kind == "AVOIDANCE" and not (is_hollow(name) or _SOLID_WORDS.search(words)) else "deform"


def is_hollow(name: str) -> bool:
    """Whether the name is that of an organ which holds gas, or fills and empties."""
    return bool(_HOLLOW_WORDS.search(_words(name)))


def _words(name: str) -> str:
    """In lower case, with spaces between them: `zRing2_PTV+5mm` is `z ring 2 ptv + 5 mm`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|\+", name)).lower()
