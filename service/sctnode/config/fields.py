"""The kinds of value that configuration keys take."""

import re
import zoneinfo
from itertools import pairwise
from pathlib import Path
from typing import Annotated, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

Pairs = tuple[tuple[float, float], ...]


def _not_a_truth_value(value: object) -> object:
    # Pydantic would read `reg_wait_s = true` as one second.
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _ae_title(value: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", value):
        raise ValueError("an AE title is 1 to 16 ASCII characters, without a backslash")
    return value


def _host(value: str) -> str:
    name, ipv6 = r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", r"[0-9A-Fa-f]{0,4}(:[0-9A-Fa-f]{0,4}){2,7}(\.\d{1,3}){0,3}"
    if not re.fullmatch(f"{name}|{ipv6}", value, re.ASCII):
        raise ValueError("must be a host name or an IP address, without a port")
    return value


def _not_blank(value: object) -> object:
    # Path("") is the current folder, which nobody means.
    if isinstance(value, str) and (not value.strip() or "\0" in value):
        raise ValueError("must name a folder or file")
    return value


def _beside_the_configuration(path: Path, info: ValidationInfo) -> Path:
    """Take a relative path from the configuration file's folder, which is the context of validation."""
    try:
        return info.context / path.expanduser() if info.context else path
    except RuntimeError:
        raise ValueError("starts with ~ and a user whose home folder is not known") from None


def _printable(value: str) -> str:
    if not value.isprintable():
        raise ValueError("must be one line of printable text")
    return value


def _time_zone(name: str) -> str:
    # The C library would take a name for which the system has no file for UTC.
    files = (Path(folder, name) for folder in zoneinfo.TZPATH)
    if name not in zoneinfo.available_timezones() or not any(file.is_file() for file in files):
        raise ValueError('must be a zone of the system\'s tzdata package, such as "Europe/Berlin"')
    return name


def _rising(points: Pairs) -> Pairs:
    if not all(before[0] < after[0] for before, after in pairwise(points)):
        raise ValueError("the first numbers of the pairs must rise")
    return points


Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_a_truth_value)]
Count = Annotated[int, Field(ge=1, le=100_000), BeforeValidator(_not_a_truth_value)]
Seconds = Annotated[float, Field(ge=0, le=31_536_000), BeforeValidator(_not_a_truth_value)]
Gigabytes = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_not_a_truth_value)]
PositiveSeconds = Annotated[Seconds, Field(gt=0)]
AETitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Name = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_printable)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Curve = Annotated[Pairs, Field(min_length=2, max_length=200), AfterValidator(_rising)]
Location = Annotated[Path, BeforeValidator(_not_blank), AfterValidator(_beside_the_configuration)]


def require_url(key: str, url: str, schemes: tuple[str, ...]) -> None:
    """Reject a malformed URL here, since a library would quote a piece of its password as the host or the port."""
    if not url.startswith(schemes):
        raise ValueError(f"{key} must start with {schemes[0]}")
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        parts = None
    if parts is None or (not url.startswith("http") and url.count("@") > min(1, parts.netloc.count("@"))):
        raise ValueError(f"{key} is not a URL. In a password, write @ : / ? # as %40 %3A %2F %3F %23")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True)

    @classmethod
    def secret_keys(cls) -> list[str]:
        return [key for key, field in cls.model_fields.items() if SecretStr in get_args(field.annotation)]

    @model_validator(mode="before")
    @classmethod
    def _secrets_from_files(cls, given: object, info: ValidationInfo) -> object:
        """`KEY_file` names a file that holds the secret `KEY`."""
        if not isinstance(given, dict):
            return given
        keys = dict(given)
        for key in cls.secret_keys():
            if (name := keys.pop(f"{key}_file", None)) is None:
                continue
            if key in keys:
                raise ValueError(f"give {key} or {key}_file, not both")
            try:
                keys[key] = _beside_the_configuration(Path(name), info).read_text(encoding="utf-8-sig").strip()
            except (OSError, ValueError, TypeError) as error:
                # Not its name, in case the secret itself was given.
                raise ValueError(f"{key}_file cannot be read: {getattr(error, 'strerror', 'it is not text')}") from None
            if not keys[key]:
                raise ValueError(f"{key}_file is empty")
        return keys
