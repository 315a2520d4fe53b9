"""`sctnode serve` and `sctnode worker`."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile
from sctnode.roles import Role

log = logging.getLogger(__name__)


def serve(
    config: ConfigFile = DEFAULT_CONFIG,
    role: Annotated[list[Role] | None, typer.Option(help="Run only this role. Repeat it for several.")] = None,
) -> None:
    """Run the node: DICOM listener, scheduler, status page and workers."""
    _run(config, role or list(Role))


def worker(
    config: ConfigFile = DEFAULT_CONFIG,
    queue: Annotated[Literal["convert", "send"] | None, typer.Option(help="Work on this queue only.")] = None,
) -> None:
    """Run only a worker, which converts and sends."""
    _run(config, [Role(queue)] if queue else [Role.CONVERT, Role.SEND])


def _run(path: Path, roles: Collection[Role]) -> None:
    from sctnode.config import load_config
    from sctnode.logs import log_to_stderr, use_log_format
    from sctnode.node import running_node, stop_signal

    config, stop = load_config(path), stop_signal()
    os.umask(0o077)  # what the node writes is for its own user alone
    use_log_format(config.log_format)
    log_to_stderr()
    with running_node(config, roles) as node:
        node.watch_until(lambda: stop.is_set() or not node.not_ready())
        if not stop.is_set():
            log.info("Ready")
        node.watch_until(stop.is_set)
        log.info("Stopping, after the work in hand")
