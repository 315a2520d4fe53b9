"""From a TOML file and `SCTNODE_*` variables to a checked configuration."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from sctnode.clock import use_time_zone
from sctnode.config.schema import Config
from sctnode.errors import SctnodeError


class ConfigError(SctnodeError):
    """The configuration cannot be used."""


class _Environment(BaseSettings, Config):
    """Only tells pydantic-settings which variables to read. As a model, it would let misspelt keys through."""

    model_config = SettingsConfigDict(env_prefix="SCTNODE_", env_nested_delimiter="__", env_ignore_empty=True)


def load_config(path: Path) -> Config:
    """Read the file, let the environment override it, and take relative folders from the file's own.

    From then on, the site's time zone is this process's local one.
    """
    try:
        keys = _merged(_read_toml(path), EnvSettingsSource(_Environment)() | _secret_files())
        config = Config.model_validate(keys, context=path.absolute().parent)
    except ValidationError as error:
        problems = "".join(f"\n  {_describe(problem)}" for problem in error.errors())
        raise ConfigError(f"{path} (or an SCTNODE_ variable) needs correcting:{problems}") from None
    except SettingsError as error:
        raise ConfigError(f"An SCTNODE_ variable that sets a whole table must hold JSON: {error}") from None
    if config.time_zone:
        use_time_zone(config.time_zone)
    return config


def _secret_files() -> dict[str, str]:
    """At the top level, pydantic-settings reads only the variables that are named for a field."""
    keys = (f"{key}_file" for key in Config.secret_keys())
    return {key: path for key in keys if (path := os.environ.get(f"SCTNODE_{key.upper()}"))}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. Give --config FILE, or write one with `sctnode init`.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path} holds a number that is too long, or lists that are nested too deep.") from None


def _merged(file: object, environment: object) -> object:
    if isinstance(file, dict) and isinstance(environment, dict):
        return file | {key: _merged(file.get(key), value) for key, value in environment.items()}
    return environment


def _describe(problem: ErrorDetails) -> str:
    """Name the key and the rule, but not the value, which may be a secret."""
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    plain = {
        "extra_forbidden": "unknown key",
        "unexpected_keyword_argument": "unknown key",
        "missing": "this key is required",
        "tuple_type": 'must be a list, such as ["A", "B"]',
    }
    if key in ("sources", "destinations", "archives", "scanners", "structures"):
        plain["tuple_type"] = f"write each entry under [[{key}]], with double brackets"
    rule = plain.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{key}: {rule}" if key else rule
