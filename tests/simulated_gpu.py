"""A stand-in for a GPU. It computes on the CPU, and raises wherever CUDA would for a tensor on the wrong device.

It shows that data is moved where it must be. It says nothing of CUDA's kernels, memory or speed.
"""

from contextlib import contextmanager
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
_INDEXING = {"__getitem__", "__setitem__", "index_put_"}
_TAKE_ANY_DEVICE = {"copy_", "new_tensor", "view_as", "expand_as", "_has_compatible_shallow_copy_type", "__set__"}
_PRODUCTS = {"mm", "bmm", "matmul", "__matmul__", "tensordot", "dot", "einsum"}


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._storages, self.operations = WeakSet(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, args[0], args[1:], kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        on_gpu = any(isinstance(each, Tensor) and self._holds(each) for each in leaves)
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            result = function(*args, **kwargs)
            return self._placed(result.clone() if name in ("as_tensor", "asarray") else result, on_gpu)
        if on_gpu:
            self.operations += 1
            self._check(name, args, leaves)
        result = function(*args, **kwargs)
        if name in _TAKE_ANY_DEVICE:
            on_gpu = self._holds(args[0])
        for each in tree_leaves(list(result) if isinstance(result, tuple) else result):
            if isinstance(each, Tensor):
                self._placed(each, on_gpu)
        return result

    def _check(self, name, args, leaves):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy. Use Tensor.cpu() first.")
        if name in _PRODUCTS and not all(each.is_floating_point() for each in leaves if isinstance(each, Tensor)):
            raise RuntimeError(f"{name} is not implemented for integers on cuda")
        if name in _TAKE_ANY_DEVICE:
            return
        if name in _INDEXING:
            keys = tree_leaves(args[1])
            if not self._holds(args[0]) and any(
                isinstance(key, Tensor) and key.ndim and self._holds(key) for key in keys
            ):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
            if not any(isinstance(key, Tensor | np.ndarray) and key.ndim for key in keys):
                return  # a copy, which may cross devices
            leaves = [args[0], *args[2:]]
            if not any(isinstance(each, Tensor) and self._holds(each) for each in leaves):
                return
        for each in leaves:
            written = each is args[0] and name.endswith("_") and not name.endswith("__")
            if isinstance(each, np.ndarray) or (
                isinstance(each, Tensor) and not self._holds(each) and (each.ndim or written)
            ):
                raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda and cpu")

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu") and self._holds(tensor):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        return getter(tensor)

    def _moved(self, name, tensor, args, kwargs):
        options, goal = {}, {"cpu": CPU, "cuda": CUDA}.get(name)
        for value in (*args, *kwargs.values()):
            if isinstance(value, Tensor):
                goal, options["dtype"] = CUDA if self._holds(value) else CPU, value.dtype
            elif isinstance(value, str | torch.device):
                goal = torch.device(value)
            elif isinstance(value, torch.dtype | torch.memory_format):
                options["dtype" if isinstance(value, torch.dtype) else "memory_format"] = value
        on_gpu = goal.type == "cuda" if goal else self._holds(tensor)
        return self._placed(
            tensor.to(CPU, copy=on_gpu != self._holds(tensor) or kwargs.get("copy", False), **options), on_gpu
        )

    def _holds(self, tensor):
        return tensor.untyped_storage() in self._storages

    def _placed(self, tensor, on_gpu):
        if on_gpu:
            self._storages.add(tensor.untyped_storage())
        return tensor


@contextmanager
def simulated_gpu():
    """Inside it, `cuda` is a device. The rules hold in this thread only, so torch gets no other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with SimulatedGpu() as mode:
            yield mode
    finally:
        torch.set_num_threads(threads)
