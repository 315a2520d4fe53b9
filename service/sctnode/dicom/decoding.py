"""Decoding compressed pixels in a process of their own, since GDCM aborts on some damaged JPEG headers."""

import os
import pickle
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import _get_jpg_parameters
from pydicom.uid import JPEGTransferSyntaxes

from sctnode.dicom.files import open_dataset
from sctnode.dicom.pixels import stored_frames
from sctnode.errors import SctnodeError

# A damaged header can claim any size.
MAX_MEMORY_BYTES = 4 * 2**30
MAX_IMAGE_S = 30  # and one more for each frame
CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGALRM)


class DecodingError(ValueError):
    """The compressed pixel data is damaged."""


class Decoder:
    """Its process starts with the first compressed image, and lasts until `close`."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def frames(self, dataset: Dataset, count: int) -> NDArray[np.integer]:
        """The stored values of a dataset from `open_dataset`."""
        if not dataset.file_meta.TransferSyntaxUID.is_compressed:
            return stored_frames(dataset, count)
        self._child = child = self._child or _start()
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(pickle.dumps((dataset.filename, count)))
            child.stdin.flush()
            frames = pickle.load(child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status, frames = child.wait(), None
            self.close()
            if -status not in CRASHES:
                raise SctnodeError(f"The decoder's process ended with status {status}. Check the memory.") from None
        if frames is None:
            raise DecodingError
        return frames

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:
                child.kill()


def _start() -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread's reserve counts towards the memory limit
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)


def _serve() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # these are for the parent, which may finish its work first
        signal.signal(number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the decoders print
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        name, count = pickle.load(sys.stdin.buffer)
        signal.alarm(MAX_IMAGE_S + count)
        try:
            frames = _decoded(open_dataset(Path(name)) or Dataset(), count)
        except Exception:  # noqa: BLE001 (each decoder has its own)
            frames = None
        signal.alarm(0)
        pickle.dump(frames, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _decoded(dataset: Dataset, count: int) -> NDArray[np.integer]:
    if dataset.file_meta.TransferSyntaxUID in JPEGTransferSyntaxes:
        # GDCM gives wrong values, and no error, for a precision that JPEG does not have.
        streams = generate_frames(dataset.PixelData, number_of_frames=count)
        if not all(2 <= _get_jpg_parameters(stream).get("precision", 0) <= 16 for stream in streams):
            raise DecodingError
    return stored_frames(dataset, count)


if __name__ == "__main__":
    _serve()
