"""Volumes of whole numbers, compressed without loss and slice by slice, so that one slice is quick to read."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import zstandard
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray


def compress_slice(image: NDArray) -> bytes:
    """Each pixel is stored as what its three neighbours before it fail to predict. 16-bit arithmetic wraps exactly."""
    padded = np.pad(image.astype("<i2", copy=False), ((1, 0), (1, 0)))
    rest = np.diff(np.diff(padded, axis=0), axis=1)
    # With the sign in the lowest bit, the high bytes are nearly all zero.
    folded = np.ascontiguousarray((rest << 1) ^ (rest >> 15)).view(np.uint8)
    return zstandard.ZstdCompressor(1, write_checksum=True).compress(
        folded[:, ::2].tobytes() + folded[:, 1::2].tobytes()
    )


def decompress_slice(frame: bytes, shape: tuple[int, ...]) -> NDArray[np.int16]:
    """Raises ValueError if the frame is damaged."""
    try:
        if zstandard.frame_content_size(frame) != 2 * shape[0] * shape[1]:
            raise ValueError("the frame is not a slice of this size")
        low, high = np.frombuffer(zstandard.decompress(frame), np.uint8).reshape(2, *shape)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    folded = high.astype(np.uint16) << 8 | low
    rest = ((folded >> 1) ^ -(folded & 1)).view(np.int16)
    return rest.cumsum(1, np.int16, rest).cumsum(0, np.int16, rest)


class LazyVolume(NDArrayOperatorsMixin):
    """A read-only array. `volume[z]` reads that slice alone, and any other use reads and keeps them all."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, read_slice: Callable[[int], NDArray]) -> None:
        self.shape, self.dtype, self._read_slice = shape, np.dtype(dtype), read_slice

    @cached_property
    def _whole(self) -> NDArray:
        whole = np.empty(self.shape, self.dtype)
        for index, image in enumerate(whole):
            image[:] = self._read_slice(index)
        whole.flags.writeable = False
        return whole

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:  # noqa: ANN401
        first, *others = key if isinstance(key, tuple) and key else (key,)
        if isinstance(first, int | np.integer) and "_whole" not in vars(self):
            return self._read_slice(range(len(self))[first]).astype(self.dtype, copy=False)[*others]
        return self._whole[key]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.array(self._whole, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        arrays = (each._whole if isinstance(each, LazyVolume) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)
