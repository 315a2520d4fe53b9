"""Whether a worker can still start threads, as each job must. At its memory limit it cannot, and then hangs."""

import threading
from collections import Counter

STUCK_AFTER_LOOKS = 10
NO_THREADS = "It cannot start a thread. Check its limits on memory and on processes."


class Vitals:
    def __init__(self) -> None:
        self._starting: Counter[threading.Thread] = Counter()  # how many looks have found each not yet alive

    def problem(self) -> str | None:
        # A thread that runs out of memory as it begins stays listed, and whoever started it waits for ever.
        unborn = (thread for thread in threading.enumerate() if not thread.is_alive())
        self._starting = Counter({thread: self._starting[thread] + 1 for thread in unborn})
        if max(self._starting.values(), default=0) >= STUCK_AFTER_LOOKS:
            return NO_THREADS
        try:
            threading.Thread(daemon=True).start()
        except (RuntimeError, MemoryError):
            return NO_THREADS
        return None
