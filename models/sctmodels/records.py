"""Dataclasses from parsed JSON or TOML."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from sctmodels.errors import ModelError

Record = TypeVar("Record")

_PLAIN = {bool: (bool,), int: (int,), float: (int, float), str: (str,)}


def _converted(key: str, hint: object, value: object) -> object:
    if get_origin(hint) is tuple and isinstance(value, list | tuple):
        return tuple(_converted(key, get_args(hint)[0], item) for item in value)
    if isinstance(hint, type) and is_dataclass(hint) and isinstance(value, Mapping):
        return from_mapping(hint, value)
    if get_origin(hint) is Literal and value not in get_args(hint):
        raise TypeError(f"`{key}` cannot be {value!r}, only {', '.join(get_args(hint))}")
    if (
        get_origin(hint) is tuple
        or (is_dataclass(hint) and not is_dataclass(value))
        or (isinstance(hint, type) and hint in _PLAIN and type(value) not in _PLAIN[hint])
        or (isinstance(value, float) and not math.isfinite(value))
    ):
        raise TypeError(f"`{key}` cannot be {value!r}")
    return value


def from_mapping(kind: type[Record], values: Mapping[str, Any]) -> Record:
    """Raises TypeError, naming the key, for one that is unknown, missing or of the wrong kind."""
    hints = get_type_hints(kind)
    if unknown := values.keys() - hints.keys():
        raise TypeError(f"`{min(unknown)}` is not a known key")
    return kind(**{key: _converted(key, hints[key], value) for key, value in values.items()})


def require_within(record: object, lowest: float, highest: float, *keys: str) -> None:
    """Each key's number, or all of its numbers."""
    for key in keys:
        value = getattr(record, key)
        if not all(lowest <= number <= highest for number in (value if isinstance(value, tuple) else (value,))):
            raise ModelError(f"`{key}` must lie between {lowest:g} and {highest:g}.")
