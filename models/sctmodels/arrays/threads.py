"""Sharing work among the cores in whole pieces.

torch would split each operation among its threads. They then spend as long waking up and passing data between their
caches as they save.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Protocol, TypeVar

import torch

_MOST_AT_ONCE = 8  # each piece takes memory, and turns at Python's lock

Outcome = TypeVar("Outcome")


def side_by_side(pieces: Sequence[Callable[[], Outcome]], device: torch.device) -> list[Outcome]:
    """Do the pieces, which must not depend on each other, on as many cores as torch may use."""
    cores, inference = torch.get_num_threads(), torch.is_inference_mode_enabled()
    threads = min(cores, len(pieces), _MOST_AT_ONCE) if device.type == "cpu" else 1
    if threads < 2:
        return [piece() for piece in pieces]

    def do(piece: Callable[[], Outcome]) -> Outcome:
        with torch.inference_mode(inference):
            return piece()

    try:
        with ThreadPoolExecutor(threads, "piece", _take_cores, (cores // threads,)) as pool:
            return list(pool.map(do, pieces))
    finally:
        torch.set_num_threads(cores)  # a new thread starts with the number that was set last, anywhere


class Meanwhile(Protocol):
    """Takes work that is needed later. What it returns waits for the outcome, or raises what the work did."""

    def __call__(self, work: Callable[[], Outcome], /) -> Callable[[], Outcome]: ...


def at_once(work: Callable[[], Outcome], /) -> Callable[[], Outcome]:
    """The `Meanwhile` that does the work before it returns."""
    outcome = work()
    return lambda: outcome


def when_needed(work: Callable[[], Outcome], /) -> Callable[[], Outcome]:
    """The `Meanwhile` that does nothing before it is asked."""
    return cache(work)


@contextmanager
def in_the_background() -> Iterator[Meanwhile]:
    """One more thread, for the cores that the caller's serial stretches leave idle. Leaving waits for it."""
    cores = torch.get_num_threads()
    if cores < 2:
        yield at_once
        return
    try:
        with ThreadPoolExecutor(1, "background", _take_cores, (cores // 2,)) as pool:
            yield lambda work: pool.submit(work).result
    finally:
        torch.set_num_threads(cores)


@contextmanager
def leaving_a_core() -> Iterator[None]:
    cores = torch.get_num_threads()
    torch.set_num_threads(max(cores - 1, 1))
    try:
        yield
    finally:
        torch.set_num_threads(cores)


def _take_cores(count: int) -> None:
    torch.get_num_threads()  # a thread's first call would undo what is set before it
    torch.set_num_threads(count)
