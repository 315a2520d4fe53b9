"""The one way in which the node runs a function in a process of its own.

It starts a fresh interpreter. A fork is unsafe with threads and CUDA, and multiprocessing's spawn would run the main
script of whoever calls `convert` a second time.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from sctmodels.errors import ModelError
from sctnode.errors import Refused, SctnodeError
from sctnode.logs import internal_error, log_to_stderr

WATCH_S = 0.2

Answer = TypeVar("Answer")


class ChildDied(SctnodeError):
    def __init__(self, status: int) -> None:
        super().__init__(f"Its process ended with status {status}. Check the node's memory and log.")
        self.status = status


class ChildProcess:
    """Runs `target(connection, *arguments)`, where `connection` is the other end of `send` and `receive`.

    The child ignores Ctrl-C, which is for its parent, and ends when its parent does. It stays in the parent's
    process group, so a signal to the group reaches it.
    """

    def __init__(
        self,
        target: Callable[..., object],
        *arguments: object,
        environment: Mapping[str, str] | None = None,
        silent: bool = False,
    ) -> None:
        self._connection, theirs = Pipe()
        output = subprocess.DEVNULL if silent else None
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, target.__name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **(environment or {})},
            )
        self.pid = self._process.pid
        self.send(logging.getLogger("sctnode").getEffectiveLevel())
        self.send((target, arguments))

    @property
    def status(self) -> int | None:
        """The exit status, which is negative for a signal, or None while it runs."""
        return self._process.poll()

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` reports the death
            self._connection.send(message)

    def can_receive(self, seconds: float = 0) -> bool:
        """Wait that long for a message or for the child's end. True if `receive` would not block."""
        return self._connection.poll(seconds)

    def receive(self) -> Any:  # noqa: ANN401
        """Wait for the next message. Raises ChildDied if none will come."""
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise ChildDied(self._process.wait()) from None

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def close(self, grace_s: float = 0) -> None:
        """Wait that long for it to end, and then kill it."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_s)
        with self._process, self._connection:
            self._process.kill()


def call_in_child(
    function: Callable[..., Answer], *arguments: object, niceness: int, limit_s: float, stopping: threading.Event
) -> Answer | None:
    """Return `function(*arguments)`, computed at a lower priority, or None if `stopping` is set first.

    Raises the function's failure as a SctnodeError, ChildDied, or TimeoutError once `limit_s` have passed.
    """
    deadline = time.monotonic() + limit_s
    with closing(ChildProcess(_answer, function, arguments)) as child:
        os.setpriority(os.PRIO_PROCESS, child.pid, max(niceness, os.getpriority(os.PRIO_PROCESS, 0)))
        while not child.can_receive(WATCH_S):
            if stopping.is_set():
                return None
            if time.monotonic() > deadline:
                raise TimeoutError
        answer = child.receive()
    if isinstance(answer, SctnodeError):
        raise answer
    return answer


def _answer(connection: Connection, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
    try:
        answer = function(*arguments)
    except Refused as error:  # rebuilt, since a subclass with arguments of its own cannot be unpickled
        answer = Refused(str(error), error.code)
    except (SctnodeError, ModelError) as error:
        answer = SctnodeError(str(error))
    except Exception as error:  # noqa: BLE001
        answer = internal_error(error, function.__name__)
    connection.send(answer)


def _exit_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds the other end open
    os._exit(1)


def _main(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    log_to_stderr(connection.recv())
    target, arguments = connection.recv()
    target(connection, *arguments)


if __name__ == "__main__":
    # The first argument names the process for `ps`. The descriptor itself stays open, so that the parent sees the
    # connection end only when this process has.
    _main(Connection(os.dup(int(sys.argv[2]))))
