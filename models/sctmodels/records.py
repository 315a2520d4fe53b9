"""Dataclasses from parsed JSON or TOML."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_origin, get_type_hints

Record = TypeVar("Record")


def from_mapping(kind: type[Record], values: Mapping[str, Any]) -> Record:
    """Raises TypeError, naming the key, for one that is unknown, missing or of the wrong kind."""
    hints = get_type_hints(kind)

    def converted(key: str, value: object) -> object:
        hint = hints.get(key)
        if isinstance(hint, type) and is_dataclass(hint) and isinstance(value, Mapping):
            return from_mapping(hint, value)
        if (hint is float and not isinstance(value, int | float)) or (is_dataclass(hint) and not is_dataclass(value)):
            raise TypeError(f"`{key}` cannot be {value!r}")
        return tuple(value) if get_origin(hint) is tuple and isinstance(value, list) else value

    return kind(**{key: converted(key, value) for key, value in values.items()})
