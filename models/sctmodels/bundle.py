"""A model on disk: a folder with safetensors weights, or ONNX files, and a JSON card. Loading one runs no code.

Only the functions that take or give networks import torch, so that a command can name a model without waiting for it.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from sctmodels.design import Design, Preprocessing
from sctmodels.errors import ModelError
from sctmodels.records import from_mapping
from sctmodels.regions import REGIONS

if TYPE_CHECKING:
    from torch import nn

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
    covers: tuple[str, ...] = ()  # body regions it was trained on; empty makes no claim
    sha256: str = ""
    format: int = FORMAT

    def __post_init__(self) -> None:
        if not set(self.covers) <= set(REGIONS):
            raise ModelError(f"`covers` must name some of: {', '.join(REGIONS)}.")


def _weight_files(design: Design) -> list[str]:
    return sorted({f"{design.network_of(plane)}.onnx" for plane in design.planes}) if design.imported else [WEIGHTS]


def bundle_files(card: Card) -> list[str]:
    """The names of the files that make the model. The card comes last, as it should when they are copied."""
    return [*_weight_files(card.design), CARD]


def _digest(card: Mapping[str, Any], contents: Iterable[bytes]) -> str:
    """Covers all that decides the output, as the card spells it."""
    digest = hashlib.sha256(json.dumps([card["design"], card["preprocessing"]], sort_keys=True).encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def _packed(design: Design, networks: nn.ModuleDict) -> list[bytes]:
    from safetensors.torch import save

    if design.imported:
        return [networks[Path(name).stem].content for name in _weight_files(design)]  # type: ignore[misc]
    # Weights are stored in half precision. The statistics of a normalisation could overflow it.
    tensors = dict(networks.named_buffers()) | {name: value.half() for name, value in networks.named_parameters()}
    return [save({name: value.detach().cpu().contiguous() for name, value in tensors.items()})]


def _unpacked(design: Design, contents: Sequence[bytes]) -> nn.ModuleDict:
    from safetensors.torch import load
    from torch import nn

    from sctmodels.networks.imported import OnnxNetwork

    if design.imported:
        files = zip(_weight_files(design), contents, strict=True)
        return nn.ModuleDict({Path(name).stem: OnnxNetwork(content, design) for name, content in files})
    networks = design.networks()
    networks.load_state_dict(load(contents[0]))
    return networks


def write_bundle(folder: Path, card: Card, networks: nn.ModuleDict) -> Card:
    """Returns the card with its hash."""
    contents = _packed(card.design, networks)
    card = replace(card, sha256=_digest(asdict(card), contents))
    text = json.dumps(asdict(card), indent=2, ensure_ascii=False) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in zip(bundle_files(card), [*contents, text.encode()], strict=True):
        (folder / name).write_bytes(content)
    return card


def read_card(folder: Path) -> Card:
    """The card of a bundle whose files match its hash."""
    with _reading(folder):
        return _verified(folder)[0]


def read_bundle(folder: Path) -> tuple[Card, nn.ModuleDict]:
    with _reading(folder):
        card, contents = _verified(folder)
        return card, _unpacked(card.design, contents)


def _verified(folder: Path) -> tuple[Card, list[bytes]]:
    stored = json.loads((folder / CARD).read_bytes())
    if stored["format"] != FORMAT:
        raise ModelError(f"The model in {folder} has format {stored['format']}; this version reads {FORMAT}.")
    card = from_mapping(Card, stored)
    contents = [(folder / name).read_bytes() for name in _weight_files(card.design)]
    if card.sha256 != _digest(stored, contents):
        raise ModelError(f"The model in {folder} does not match its hash: it is damaged or edited. Copy it again.")
    return card, contents


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"{folder} is not a model bundle that can be read: {error!r}") from error
