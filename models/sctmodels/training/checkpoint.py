"""The file from which an interrupted training goes on exactly as it would have."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor

from sctmodels.bundle import Card
from sctmodels.errors import ModelError

CHECKPOINT, _PARTIAL = "checkpoint.pt", "checkpoint.partial"


def _identity(card: Card) -> str:
    return json.dumps(asdict(card), sort_keys=True)


def read_checkpoint(out: Path, card: Card) -> dict[str, Any] | None:
    """The state of the run that `card` describes, or None if `out` is still free for it."""
    path = out / CHECKPOINT
    if not path.exists():
        if out.is_file() or any(found.name != _PARTIAL for found in out.glob("*")):
            raise ModelError(f"{out} already holds something else. Give a new or empty folder.")
        return None
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        same = saved["run"] == _identity(card)
    except (OSError, EOFError, LookupError, TypeError, RuntimeError, UnpicklingError) as error:
        raise ModelError(f"{path} is damaged. Empty its folder to start again.") from error
    if not same:
        raise ModelError(
            f"{out} already holds something else: a run with another recipe, set, first model or number of steps "
            "or processes. Go on with the same ones, or give a new folder."
        )
    return saved["state"]


def write_checkpoint(out: Path, card: Card, state: dict[str, Any]) -> None:
    with (out / _PARTIAL).open("wb") as file:
        torch.save({"run": _identity(card), "state": state}, file)
        file.flush()
        os.fsync(file.fileno())
    (out / _PARTIAL).replace(out / CHECKPOINT)


def random_state(device: torch.device) -> list[Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def set_random_state(state: list[Tensor], device: torch.device) -> None:
    torch.set_rng_state(state[0])
    if device.type == "cuda" and state[1:]:
        torch.cuda.set_rng_state(state[1], device)
