"""The kinds of value that configuration keys take."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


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
    if not re.fullmatch(r"[\w.-]+|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*", value, re.ASCII):
        raise ValueError("must be a host name or an IP address, without a port")
    return value


def _not_blank(value: object) -> object:
    # Path("") is the current folder, which nobody means.
    if isinstance(value, str) and not value.strip():
        raise ValueError("must name a folder or file")
    return value


def _beside_the_configuration(path: Path, info: ValidationInfo) -> Path:
    """The context of validation is the folder of the file that is being loaded."""
    return info.context / path.expanduser() if info.context else path


Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_a_truth_value)]
Count = Annotated[int, Field(ge=1, le=100_000), BeforeValidator(_not_a_truth_value)]
Seconds = Annotated[float, Field(ge=0, le=31_536_000), BeforeValidator(_not_a_truth_value)]
Gigabytes = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_not_a_truth_value)]
PositiveSeconds = Annotated[Seconds, Field(gt=0)]
AETitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Name = Annotated[str, Field(min_length=1, max_length=64)]
Location = Annotated[Path, BeforeValidator(_not_blank), AfterValidator(_beside_the_configuration)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True)
