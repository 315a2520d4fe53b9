"""The node's own copies of model bundles, each in a folder named for its hash. Only loading one imports torch."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sctmodels.bundle import STARTER, Card, bundle_files, read_card
from sctmodels.design import CONDITIONS
from sctmodels.errors import ModelError
from sctnode.data_dir import MODELS
from sctnode.db.tables import StoredModel
from sctnode.dicom.folders import publish
from sctnode.errors import SctnodeError
from sctnode.registry.models import bundle_folder, label

if TYPE_CHECKING:
    from sctmodels.inference import Model

TRIAL_SHAPE = (8, 32, 32)


def tried_bundle(bundle: Path | None, device: str = "cpu") -> "Model":
    """Load a bundle, or the starter, and run it on a block of water. A matching hash does not show that it runs."""
    import torch

    from sctmodels.inference import load_model

    model = load_model(bundle, device)
    water = torch.zeros(TRIAL_SHAPE, device=model.device)
    if not model.predict(water, water == 0, [0.0] * CONDITIONS).hu.isfinite().all():
        raise ModelError(f"The model in {bundle} gives values that are not numbers. Train or export it again.")
    return model


def keep_copy(data_dir: Path, bundle: Path | None, card: Card) -> None:
    """Copy the bundle that `card` was read from, in place of a damaged copy if there is one."""
    folder = data_dir / MODELS / card.sha256
    if folder.exists():
        if _holds(folder, card.sha256):
            return
        shutil.rmtree(folder, ignore_errors=True)
    files = [(bundle or STARTER) / name for name in bundle_files(card)]
    try:
        publish(folder, ((path.name, path.read_bytes()) for path in files))
    except SctnodeError:
        if not _holds(folder, card.sha256):  # else another worker was first
            raise SctnodeError(f"The model cannot be copied to {folder}. Check the free space and rights.") from None
    if not _holds(folder, card.sha256):
        raise ModelError(f"The model in {bundle} changed while it was copied. Add it again once training has ended.")


def load_stored(data_dir: Path, stored: StoredModel, device: str) -> "Model":
    from sctmodels.inference import load_model

    try:
        model = load_model(bundle_folder(data_dir, stored), device)
        if model.sha256 != stored.sha256:
            raise ModelError("Its folder holds another model.")
    except ModelError as error:
        raise ModelError(
            f"The node's copy of model {label(stored)} cannot be used. {error} "
            "`sctnode model add BUNDLE` replaces the copy."
        ) from None
    return model


def _holds(folder: Path, sha256: str) -> bool:
    with suppress(ModelError):
        return read_card(folder).sha256 == sha256
    return False
