"""Settings of the process that make it quicker. Child processes inherit those that are in the environment."""

import atexit
import gc
import os

_MALLOC = {
    # With glibc's defaults, the holes between a conversion's volumes grow to twice what it uses.
    "arena_max": 1,
    "tcache_count": 0,
    "mxfast": 0,
    # What a usual conversion has freed is kept for the next, which would spend a second on faulting it in.
    "mmap_threshold": 200 * 10**6,
    "trim_threshold": 10**9,
    "hugetlb": 1,
}


def tune_collector() -> None:
    """Collect garbage less often, or a short command spends much of its time on it, at start and at exit."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def tune_torch() -> None:
    """Set torch's and numpy's threading and memory options, unless the user has. Call it before those are imported."""
    # Without huge pages, faulting in each new volume takes longer than the arithmetic on it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # By default idle threads spin for so long that any other busy process slows a conversion tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # numpy's products are too thin to share among threads, which would only compete with torch's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The kernels for the crops of a few scans would push each other out of the usual cache.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")


def tune_workers() -> None:
    """Set malloc's options for the processes that are started after this call, and convert for months."""
    if "GLIBC_TUNABLES" not in os.environ:
        os.environ["GLIBC_TUNABLES"] = ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())
        os.environ["THP_MEM_ALLOC_ENABLE"] = "0"  # malloc asks for huge pages itself; torch's way leaves holes
