"""`sctnode init`."""

import shlex
from importlib.resources import files

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile
from sctnode.errors import SctnodeError


def init(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Write a commented configuration file."""
    template = files("sctnode").joinpath("config/template.toml").read_bytes()
    if config.exists():
        raise SctnodeError(f"{config} already exists. Edit it, or give another name with --config.")
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        config.touch(mode=0o600, exist_ok=False)  # it may come to hold a database password
        config.write_bytes(template)
    except OSError as error:
        raise SctnodeError(f"{config} cannot be written: {error.strerror}.") from None
    option = "" if config == DEFAULT_CONFIG else f" --config {shlex.quote(str(config))}"
    print(f"Wrote {config}. Put your linacs and planning systems in it, then run:")
    for command in ("doctor", "user add NAME", "serve"):
        print(f"  sctnode {command}{option}")
