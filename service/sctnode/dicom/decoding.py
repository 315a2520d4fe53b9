"""Decoding compressed pixels in a process of their own, since GDCM aborts on some damaged JPEG headers."""

import resource
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import _get_jpg_parameters
from pydicom.uid import JPEGTransferSyntaxes

from sctnode.child_process import ChildDied, ChildProcess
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
    """Decodes images. Its child process starts with the first compressed one, and lasts until `close`."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None

    def frames(self, dataset: Dataset, count: int) -> NDArray[np.integer]:
        """The stored values of a dataset from `open_dataset`."""
        if not dataset.file_meta.TransferSyntaxUID.is_compressed:
            return stored_frames(dataset, count)
        # Each BLAS thread's reserve would count towards the memory limit. The decoders print what they dislike.
        self._child = self._child or ChildProcess(_serve, environment={"OPENBLAS_NUM_THREADS": "1"}, silent=True)
        self._child.send((dataset.filename, count))
        try:
            frames = self._child.receive()
        except ChildDied as death:
            self.close()
            if -death.status in CRASHES:
                raise DecodingError from None
            raise SctnodeError(f"The decoder's process ended with status {death.status}. Check the memory.") from None
        if frames is None:
            raise DecodingError
        return frames

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is for the parent, which may finish its work first
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    while True:
        name, count = connection.recv()
        signal.alarm(MAX_IMAGE_S + count)
        try:
            frames = _decoded(open_dataset(Path(name)) or Dataset(), count)
        except Exception:  # noqa: BLE001 (each decoder has its own)
            frames = None
        signal.alarm(0)
        connection.send(frames)


def _decoded(dataset: Dataset, count: int) -> NDArray[np.integer]:
    if dataset.file_meta.TransferSyntaxUID in JPEGTransferSyntaxes:
        # GDCM gives wrong values, and no error, for a precision that JPEG does not have.
        streams = generate_frames(dataset.PixelData, number_of_frames=count)
        if not all(2 <= _get_jpg_parameters(stream).get("precision", 0) <= 16 for stream in streams):
            raise DecodingError
    return stored_frames(dataset, count)
