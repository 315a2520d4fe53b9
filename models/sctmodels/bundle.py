"""A model on disk: a folder with safetensors weights and a JSON card. Loading one runs no code from it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from sctmodels.design import Design, Preprocessing
from sctmodels.errors import ModelError
from sctmodels.records import from_mapping

STARTER = Path(__file__).parent / "starter"
FORMAT = 1
CARD, WEIGHTS = "card.json", "weights.safetensors"


@dataclass(frozen=True)
class Card:
    name: str
    design: Design
    preprocessing: Preprocessing
    training: Mapping[str, Any] = field(default_factory=dict)  # data, credit, limits and recipe
    scores: Mapping[str, Any] = field(default_factory=dict)
    sha256: str = ""
    format: int = FORMAT


def _digest(card: Mapping[str, Any], weights: bytes) -> str:
    """Covers all that decides the output, as the card spells it."""
    settings = json.dumps([card["design"], card["preprocessing"]], sort_keys=True)
    return hashlib.sha256(settings.encode() + weights).hexdigest()


def write_bundle(folder: Path, card: Card, networks: nn.Module) -> Card:
    """Store the weights in half precision. Returns the card with its hash."""
    weights = save({name: value.half().cpu().contiguous() for name, value in networks.state_dict().items()})
    card = replace(card, sha256=_digest(asdict(card), weights))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(weights)
    (folder / CARD).write_text(json.dumps(asdict(card), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return card


def read_bundle(folder: Path) -> tuple[Card, nn.ModuleDict]:
    try:
        stored, weights = json.loads((folder / CARD).read_bytes()), (folder / WEIGHTS).read_bytes()
        if stored["format"] != FORMAT:
            raise ModelError(f"The model in {folder} has format {stored['format']}; this version reads {FORMAT}.")
        if stored["sha256"] != _digest(stored, weights):
            raise ModelError(f"The model in {folder} does not match its hash: it is damaged or edited. Copy it again.")
        card = from_mapping(Card, stored)
        networks = card.design.networks()
        networks.load_state_dict(load(weights))
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"{folder} is not a model bundle that can be read: {error!r}") from error
    return card, networks
