"""`sctnode demo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path | None, typer.Option(help="A new folder for its files. A temporary one by default.")] = None,
    stay: Annotated[
        bool | None,
        typer.Option(
            "--stay/--exit", help="Keep the status page up until Ctrl-C. It stays only on a terminal by default."
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Use a coarse phantom.")] = False,
) -> None:
    """Run a node between a stand-in linac and planning system, and treat a generated phantom for four weeks."""
    print("Starting a node and a stand-in planning system on this machine.", flush=True)
    from sctnode.demo.clinic import run_demo

    run_demo(out, stay=sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay, quick=quick)
