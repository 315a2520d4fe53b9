"""Announcing and timing the steps of a conversion."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


class Steps:
    def __init__(self, on_step: Callable[[str], None] | None = None) -> None:
        self.timings_s: dict[str, float] = {}
        self._on_step = on_step

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        if self._on_step:
            self._on_step(name)
        started = time.perf_counter()
        with threadpool_limits(1, "blas"):  # as `tune_torch` has it, for callers who had loaded numpy before
            yield
        self.timings_s[name] = time.perf_counter() - started
