"""A network in an ONNX file, behind the same call as our own."""

import math
import os
from collections.abc import Iterator
from itertools import product
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sctmodels.design import Design
from sctmodels.errors import ModelError

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from onnxruntime import InferenceSession

_LARGEST_SLICE = 2048
_AIR_HU = -1000.0


def _libraries() -> tuple[ModuleType, ModuleType]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; without it, ONNX Runtime reports to its makers
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise ModelError("An ONNX model needs an extra. In the project's folder, run: pip install '.[onnx]'") from error
    onnxruntime.disable_telemetry_events()
    return onnx, onnxruntime


def _parts(message: "Message") -> Iterator[Any]:
    """The message and all that it holds, at any depth: nodes and tensors also lie in branches and functions."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(message, field.name)
            single = hasattr(value, "DESCRIPTOR")
            for part in ([value] if message.HasField(field.name) else []) if single else value:
                yield from _parts(part)


def _require_self_contained(content: bytes) -> None:
    onnx, _ = _libraries()
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise ModelError("The network's file is not ONNX, or is damaged.") from error
    own = {(function.domain, function.name) for function in model.functions}
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise ModelError("The network keeps weights in other files. Export it as one file, without external data.")
        if isinstance(part, onnx.NodeProto) and part.domain not in ("", "ai.onnx"):  # noqa: SIM102
            if (part.domain, part.op_type) not in own:
                raise ModelError(f"The network uses the custom operator {part.op_type!r}. Only standard ones are run.")


def _starts(length: int, window: int) -> list[int]:
    """Windows that cover the length and overlap by at least a quarter."""
    return torch.linspace(0, length - window, math.ceil((length - window) / (0.75 * window)) + 1).int().tolist()


class OnnxNetwork(nn.Module):
    """Takes slices of any size: they are padded with air to what the network takes, or cut into overlapping tiles."""

    def __init__(self, content: bytes, design: Design) -> None:
        super().__init__()
        _require_self_contained(content)
        self.content = content
        self._sessions: dict[torch.device, InferenceSession] = {}
        self._air = float(design.scaled(torch.tensor(_AIR_HU)))
        channels = 2 * design.neighbours + 1
        self._channels_last, self._fixed = self._layout(channels)
        self._multiple = self._smallest_multiple(channels)

    def _session(self, device: torch.device) -> "InferenceSession":
        _, runtime = _libraries()
        on_gpu = device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers()
        device = device if on_gpu else torch.device("cpu")
        if device not in self._sessions:
            options = runtime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
            gpu = [("CUDAExecutionProvider", {"device_id": device.index or 0})] if on_gpu else []
            try:
                self._sessions[device] = runtime.InferenceSession(self.content, options, [*gpu, "CPUExecutionProvider"])
            except Exception as error:  # its errors have no common base
                raise ModelError(f"ONNX Runtime cannot load the network: {error}") from error
        return self._sessions[device]

    def _layout(self, channels: int) -> tuple[bool, list[int | None]]:
        """Whether the channels come last, and the height and width where the file fixes them."""
        session = self._session(torch.device("cpu"))
        given, *more = session.get_inputs() or [None]
        if not given or more or len(session.get_outputs()) != 1 or given.type != "tensor(float)":
            raise ModelError("The network must have one float32 input and one output.")
        shape = [size if isinstance(size, int) else None for size in given.shape]
        if len(shape) != 4 or shape[0] not in (1, None):
            raise ModelError(
                f"The network takes {given.shape}. It must take 2D slices, in a batch of 1 or of any size."
            )
        last = shape[1] != channels and shape[3] == channels
        if not last and shape[1] not in (channels, None):
            raise ModelError(f"The network takes {given.shape}, but the stated neighbours make {channels} channel(s).")
        fixed = shape[1:3] if last else shape[2:]
        if not all(size is None or 0 < size <= _LARGEST_SLICE for size in fixed):
            raise ModelError(
                f"The network takes {given.shape}. Slices can have at most {_LARGEST_SLICE} pixels a side."
            )
        return last, fixed

    def _smallest_multiple(self, channels: int) -> int:
        """The file does not say how often the network halves a slice, so odd multiples of each power of 2 are tried."""
        for multiple in (2**power for power in range(10)):
            sizes = [size or multiple * (64 // multiple | 1) for size in self._fixed]
            try:
                self._run(torch.zeros(1, channels, *sizes))
            except ModelError:
                if all(self._fixed) or multiple == 512:
                    raise
            else:
                break
        return multiple

    def _run(self, tile: Tensor) -> Tensor:
        session = self._session(tile.device)
        given = (tile.permute(0, 2, 3, 1) if self._channels_last else tile).cpu().contiguous().numpy()
        try:
            answer = torch.as_tensor(session.run(None, {session.get_inputs()[0].name: given})[0])
        except Exception as error:
            raise ModelError(f"The network fails on a slice of {list(tile.shape[2:])} pixels: {error}") from error
        if answer.squeeze().shape != tile[0, 0].squeeze().shape:
            raise ModelError(f"The network answers {list(given.shape)} with {list(answer.shape)}, not with one slice.")
        return answer.reshape(tile.shape[2:]).to(tile)

    def forward(self, slices: Tensor) -> Tensor:
        height, width = slices.shape[2:]
        window = [fixed or n + -n % self._multiple for fixed, n in zip(self._fixed, (height, width), strict=True)]
        more_rows, more_columns = max(window[0] - height, 0), max(window[1] - width, 0)
        top, left = more_rows // 2, more_columns // 2
        padded = pad(slices, (left, more_columns - left, top, more_rows - top), value=self._air)
        down, across = (torch.bartlett_window(size + 2, False, device=slices.device)[1:-1] for size in window)
        weight, total, weights = down[:, None] * across, torch.zeros_like(padded[:, 0]), torch.zeros_like(padded[0, 0])
        for row, column in product(*map(_starts, padded.shape[2:], window)):
            rows, columns = slice(row, row + window[0]), slice(column, column + window[1])
            weights[rows, columns] += weight
            for index, tile in enumerate(padded[:, :, rows, columns]):
                total[index, rows, columns] += weight * self._run(tile[None])
        return (total / weights)[:, None, top : top + height, left : left + width]
