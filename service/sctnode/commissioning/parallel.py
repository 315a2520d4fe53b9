"""Spreading work over processes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import TypeVar

import torch

from sctnode.errors import SctnodeError
from sctnode.logs import keep_warnings_private

Task = TypeVar("Task")
Result = TypeVar("Result")


def _start_worker() -> None:
    torch.set_num_threads(1)
    keep_warnings_private()


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task], processes: int) -> Iterator[Result]:
    """The results, in the order of the tasks."""
    if min(processes, len(tasks)) < 2:
        yield from map(work, tasks)
        return
    try:
        with ProcessPoolExecutor(processes, get_context("spawn"), _start_worker) as workers:
            yield from workers.map(work, tasks)
    except BrokenProcessPool:
        raise SctnodeError("A worker died, most likely for lack of memory. Run again with fewer --processes.") from None
