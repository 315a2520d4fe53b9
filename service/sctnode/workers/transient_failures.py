"""Telling a transient failure, such as a lack of memory, from one that another attempt would repeat."""

import errno
from collections.abc import Iterator
from dataclasses import dataclass

from sctnode.db.database import DatabaseUnavailable
from sctnode.reasons import ReasonCode

# torch and ITK raise plain RuntimeErrors for some of these.
OUT_OF_MEMORY = (
    *("out of memory", "can't allocate memory", "failed to allocate memory", "bad_alloc", "alloc_failed"),
    *("can't start new thread", "unable to start watchdog thread"),  # there is no room for its stack
)
GPU_FAULTS = ("cuda error", "cudnn_status_", "cublas_status_")


@dataclass(frozen=True)
class TransientFailure:
    """A failure that another attempt may not repeat."""

    code: ReasonCode
    reason: str
    advice: str
    spends_the_worker: bool = False  # only a new process has all of its memory, and a sound CUDA context


class WorkerSpent(Exception):
    """This process should end, so that a new one is started."""


def transient_failure_of(error: BaseException) -> TransientFailure | None:
    for each in _with_causes(error):
        said = str(each).lower() if isinstance(each, RuntimeError) else ""
        number = each.errno if isinstance(each, OSError) else None
        if isinstance(each, MemoryError) or number == errno.ENOMEM or any(words in said for words in OUT_OF_MEMORY):
            kind = "GPU memory" if "cuda" in said or "cublas" in said else "memory"
            return TransientFailure(
                ReasonCode.OUT_OF_MEMORY,
                f"The worker ran out of {kind}.",
                f"Give the workers more {kind}",
                spends_the_worker=True,
            )
        if any(words in said for words in GPU_FAULTS):
            return TransientFailure(
                ReasonCode.GPU_FAILED,
                "The worker's GPU failed.",
                "Check the GPU and its driver",
                spends_the_worker=True,
            )
        if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return TransientFailure(ReasonCode.STORAGE_FAILED, "The disk was full.", "Free some space in data_dir")
        if number in (errno.EIO, errno.ESTALE, errno.EROFS, errno.EMFILE, errno.ENFILE):
            return TransientFailure(
                ReasonCode.STORAGE_FAILED, f"The disk could not be used ({errno.errorcode[number]}).", "Check data_dir"
            )
        if isinstance(each, DatabaseUnavailable):
            return TransientFailure(ReasonCode.STORAGE_FAILED, "The database could not be used.", "Check it")
    return None


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it. Our own errors hide their cause from the user, but keep it."""
    while error is not None:
        yield error
        error = error.__context__
