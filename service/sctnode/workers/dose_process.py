"""One recalculation, in a process of its own at the lowest priority.

That process never opens the database: starved of CPU while it held the writers' turn, it would delay deliveries.
"""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from sctnode.config.dose import DoseSettings
from sctnode.course.dose_inputs import DoseInputs
from sctnode.dose.records import DoseChange
from sctnode.errors import Refused, SctnodeError
from sctnode.logs import log_to_stderr
from sctnode.store.damage import damaged_among

log = logging.getLogger(__name__)

LOWEST_PRIORITY = 19
WATCH_S = 0.2
SIGNAL_S = 2  # a signal to the whole process group ends the recalculation before the node begins to stop


@dataclass(frozen=True)
class _Request:
    data_dir: Path
    inputs: DoseInputs
    settings: DoseSettings


@dataclass(frozen=True)
class _Answer:
    change: DoseChange | None = None
    problem: str = ""
    refused: bool = False


def recalculate_aside(
    data_dir: Path, inputs: DoseInputs, settings: DoseSettings, stopping: threading.Event
) -> DoseChange | SctnodeError | None:
    """The figures, or why there are none. None if `stopping` was set first."""
    with tempfile.NamedTemporaryFile(prefix="sctnode-dose-") as file:
        Path(file.name).write_bytes(TypeAdapter(_Request).dump_json(_Request(data_dir, inputs, settings)))
        return _run(Path(file.name), settings.calculation_s, stopping)


def _run(file: Path, limit_s: float, stopping: threading.Event) -> DoseChange | SctnodeError | None:
    """The process finds its request in `file`, and leaves its answer there."""
    deadline = time.monotonic() + limit_s
    with subprocess.Popen([sys.executable, "-P", "-m", __name__, file], stdin=subprocess.PIPE) as child:
        try:
            os.setpriority(os.PRIO_PROCESS, child.pid, LOWEST_PRIORITY)
            while child.poll() is None and not stopping.wait(WATCH_S):
                if time.monotonic() > deadline:
                    return SctnodeError(f"It took over {limit_s:g} s. Raise dose.calculation_s.")
        finally:
            child.kill()
    if child.returncode:
        died = SctnodeError(f"Its process ended with status {child.returncode}. Check the node's memory and log.")
        return None if stopping.wait(SIGNAL_S) else died
    answer = TypeAdapter(_Answer).validate_json(file.read_bytes())
    return answer.change or (Refused if answer.refused else SctnodeError)(answer.problem)


def _answer(request: _Request) -> _Answer:
    from sctnode.dose.recalculation import recalculate

    folder, inputs = request.data_dir, request.inputs
    if damaged := damaged_among(folder, inputs.sums):
        return _Answer(problem=f"The node's copy of {damaged[0]} is damaged or gone. Check the disk, and restore it.")
    planning, synthetic = ([folder / name for name in names] for names in (inputs.planning, inputs.synthetic))
    try:
        return _Answer(
            recalculate(folder / inputs.plan, planning, synthetic, folder / inputs.structures, request.settings)
        )
    except SctnodeError as error:
        return _Answer(problem=str(error), refused=isinstance(error, Refused))
    except Exception as error:
        log.exception("The dose of the day broke")
        # Only the type: a library's message can quote a header.
        return _Answer(problem=f"The recalculation broke ({type(error).__name__}). See the node's log.")


def _exit_with_the_node() -> None:
    os.read(sys.stdin.fileno(), 1)  # the node holds the other end open
    os._exit(1)


def _main(file: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the node
    threading.Thread(target=_exit_with_the_node, daemon=True).start()
    log_to_stderr()
    file.write_bytes(TypeAdapter(_Answer).dump_json(_answer(TypeAdapter(_Request).validate_json(file.read_bytes()))))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
