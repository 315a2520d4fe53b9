"""Write the manual's two reference pages from the keys' descriptions and the commands' help."""

import json
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sctnode.cli import build_app
from sctnode.cli.options import DEFAULT_CONFIG
from sctnode.config import Config
from sctnode.config.fields import Section

DOCS = Path(__file__).parent
MARK = "<!-- From here on, `make reference` writes this page from the code. -->"
LONGEST_DEFAULT = 90

Command = Any  # Typer keeps the classes of its commands and parameters private


def pages() -> dict[Path, str]:
    """Each page as it should be. What stands above its mark is written by hand."""
    made = {"configuration.md": _tables(Config, "", set()), "commands.md": _commands(set())}
    return {
        DOCS / name: (DOCS / name).read_text().partition(MARK)[0] + "\n\n".join([MARK, *paragraphs]) + "\n"
        for name, paragraphs in made.items()
    }


def section_in(annotation: object) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def _tables(section: type[Section], prefix: str, shown: set[object]) -> Iterator[str]:
    """The section's own keys, and then each of its tables. A key or a kind of table that comes again is only named."""
    lines: list[str] = []
    repeated: list[str] = []
    tables: list[tuple[str, FieldInfo, type[Section] | None]] = []
    for key, field in section.model_fields.items():
        line = f"- `{key}`{_remarks(field, key in section.secret_keys())}: {field.description}"
        if (inner := section_in(field.annotation)) and inner not in shown:
            shown.add(inner)
            tables.append((prefix + key, field, inner))
        elif any(map(is_dataclass, get_args(field.annotation))):  # records, whose keys the description names
            tables.append((prefix + key, field, None))
        elif line in shown:
            repeated.append(f"`{key}`")
        else:
            shown.add(line)
            lines.append(line)
    if repeated:
        lines.append(f"- {', '.join(repeated)}: As above.")
    if not prefix:
        yield "## Top level"
    yield "\n".join(lines)
    for name, field, inner in tables:
        yield f"## `[[{name}]]`" if get_origin(field.annotation) is tuple else f"## `[{name}]`"
        yield str(field.description)
        if inner:
            yield from _tables(inner, f"{name}.", shown)


def _remarks(field: FieldInfo, secret: bool) -> str:
    """In brackets: that the key is required or a secret, or its default."""
    if field.is_required():
        return " (required)"
    if secret:
        return " (a secret)"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    if value in (None, "", []) or isinstance(value, dict):
        return ""
    return f" (`{text}`)" if len(text := json.dumps(value)) <= LONGEST_DEFAULT else " (built in)"


def commands(command: Command = None, name: str = "sctnode") -> Iterator[tuple[str, Command]]:
    """Every command and group of commands, under its whole name."""
    command = command or typer.main.get_command(build_app())
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def _commands(explained: set[str]) -> Iterator[str]:
    """A paragraph for each command, under its group. A parameter is explained where it first comes."""
    yield "## Single commands"
    for name, command in list(commands())[1:]:
        usage, lines = name.split()[1:], []
        if hasattr(command, "commands"):
            yield f"## {usage[0]}"
            continue
        for parameter in command.params:
            if parameter.default == DEFAULT_CONFIG:  # the page's introduction explains a node's --config
                continue
            label = _label(parameter, command)
            line = f"- `{label}`: {parameter.help}{_default_of(parameter)}"
            if parameter.required:
                usage.append(label)
            elif parameter.param_type_name == "argument":
                usage.append(f"[{label}]")
            elif line in explained:
                usage.append(f"[{parameter.opts[0]}]")
            if parameter.help and line not in explained:
                lines.append(line)
                explained.add(line)
        yield f"**`{' '.join(usage)}`** {' '.join(command.help.split())}"
        if lines:
            yield "\n".join(lines)


def _label(parameter: Command, command: Command) -> str:
    """Such as `JOB`, `--out DIR`, `--limit N` or `--queue convert|send`."""
    shown = parameter.get_help_record(typer.Context(command))[0].rpartition(", ")[2]
    choices = re.search(r"[\w.-]+(\|[\w.-]+)+", shown)
    if parameter.param_type_name == "argument":
        return parameter.metavar or (choices[0] if choices else parameter.name.upper())
    kind = "N" if re.search("<(int|float)", shown) else "PATH" if "<path" in shown else parameter.name.upper()
    value = choices[0] if choices else parameter.metavar or kind
    return shown if parameter.is_flag else f"{parameter.opts[0]} {value}"


def _default_of(parameter: Command) -> str:
    if parameter.default in (None, "", [], ()) or parameter.default is False:
        return ""
    values = parameter.default if isinstance(parameter.default, tuple | list) else [parameter.default]
    return f" Default: {' '.join(map(str, values))}."


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page)
