"""Text as a search compares it."""

import re
import unicodedata

_PLAIN = str.maketrans({"æ": "ae", "œ": "oe", "ð": "d", "þ": "th", "\u2019": "'", "\0": None})
# Unicode takes no stroke, bar or missing dot off a letter, but the letter's name tells which it is.
_LATIN_VARIANT = re.compile(r"LATIN SMALL LETTER (?:DOTLESS )?([A-Z])(?: WITH .*)?")


def folded(text: str) -> str:
    """Without case and accents, so that a name is found from any keyboard."""
    letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN)
    return "".join(_base_of(letter) for letter in letters if not unicodedata.combining(letter))


def _base_of(letter: str) -> str:
    variant = _LATIN_VARIANT.fullmatch(unicodedata.name(letter, ""))
    return variant[1].lower() if variant else letter
