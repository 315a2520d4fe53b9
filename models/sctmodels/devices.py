"""Where a network runs, and in which precision."""

import torch

from sctmodels.errors import ModelError


def choose_device(name: str) -> torch.device:
    """`auto` takes a GPU where there is one. `cuda` never falls back on the CPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise ModelError(f"The device must be auto, cpu or cuda, not {name!r}.")
    if name == "cuda" and not torch.cuda.is_available():
        raise ModelError("The device is set to cuda, but torch finds no GPU. Check the driver and torch's CUDA build.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def inference_precision(device: torch.device, whole_image: bool) -> torch.dtype:
    """Half precision wherever the hardware has it. bfloat16 is fine for a correction, but rounds an image by 8 HU."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) and not whole_image else torch.float32


def training_precision(device: torch.device) -> torch.dtype:
    """What mixed precision computes in."""
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32
