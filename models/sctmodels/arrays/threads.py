"""Sharing work among the cores in whole pieces.

torch would split each operation among its threads. They then spend as long waking up and passing data between their
caches as they save.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

_MOST_AT_ONCE = 8  # each piece takes memory, and turns at Python's lock

Outcome = TypeVar("Outcome")


def side_by_side(pieces: Sequence[Callable[[], Outcome]], device: torch.device) -> list[Outcome]:
    """Do the pieces, which must not depend on each other, on as many cores as torch may use."""
    cores, inference = torch.get_num_threads(), torch.is_inference_mode_enabled()
    at_once = min(cores, len(pieces), _MOST_AT_ONCE) if device.type == "cpu" else 1
    if at_once < 2:
        return [piece() for piece in pieces]

    def do(piece: Callable[[], Outcome]) -> Outcome:
        with torch.inference_mode(inference):
            return piece()

    try:
        with ThreadPoolExecutor(at_once, "piece", _take_cores, (cores // at_once,)) as pool:
            return list(pool.map(do, pieces))
    finally:
        torch.set_num_threads(cores)  # a new thread starts with the number that was set last, anywhere


def _take_cores(count: int) -> None:
    torch.get_num_threads()  # a thread's first call would undo what is set before it
    torch.set_num_threads(count)
