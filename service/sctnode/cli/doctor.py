"""`sctnode doctor`."""

from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile


def doctor(
    config: ConfigFile = DEFAULT_CONFIG,
    phantom: Annotated[
        list[str] | None,
        typer.Option(metavar="DESTINATION", help="Also store a phantom series there, written as a patient's would be."),
    ] = None,
    alert: Annotated[bool, typer.Option("--alert", help="Also send a test alert, by mail and web hook.")] = False,
) -> None:
    """Test a configuration: disk, database, broker, model, GPU, TLS and peers. Exits with 1 if a test fails."""
    from sctmodels.errors import ModelError
    from sctnode.config import load_config
    from sctnode.doctor import Reminder, probes
    from sctnode.errors import SctnodeError
    from sctnode.logs import log_to_stderr

    log_to_stderr()
    failed = False
    for name, probe in probes(load_config(config), phantom or [], alert=alert):
        try:
            print(f"ok    {name}: {probe()}", flush=True)
        except Reminder as reminder:
            print(f"warn  {name}: {reminder}", flush=True)
        except (SctnodeError, ModelError) as error:
            print(f"FAIL  {name}: {error}", flush=True)
            failed = True
    raise typer.Exit(int(failed))
