"""A page with a picture of each pair, on which a physicist checks the registration at a glance."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sctmodels.arrays.filters import bounding_box
from sctmodels.training.pairs import TrainingSet, write_whole
from sctnode.commissioning.pairs import Target
from sctnode.commissioning.records import SPLITS, picture_path, read_records
from sctnode.reporting import render

CONTACT_SHEET = "contact-sheet.html"
WINDOW_HU = (-500, 700)
_TILE_PIXELS = 240
_YELLOW = (0, 215, 255)


def _tile(image: NDArray[np.uint8], spacing_mm: tuple[float, float]) -> NDArray[np.uint8]:
    """An image true to scale, in a black square."""
    extent_mm = np.multiply(image.shape[:2], spacing_mm)
    height, width = np.maximum(extent_mm * _TILE_PIXELS / extent_mm.max(), 1).astype(int)
    tile = np.zeros((_TILE_PIXELS, _TILE_PIXELS, 3), np.uint8)
    top, left = (_TILE_PIXELS - height) // 2, (_TILE_PIXELS - width) // 2
    tile[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    return tile


def _tiles(layers: Tensor, spacing_mm: tuple[float, float]) -> list[NDArray[np.uint8]]:
    """The CBCT with what is masked out, the CT, and the two in green and magenta."""
    low, high = WINDOW_HU
    today, ct = ((layers[:2] - low) * 255 / (high - low)).clamp(0, 255).byte().cpu().numpy()
    changed, seen = (layers[2:] * 255).byte().cpu().numpy()
    channels = (today & seen,) * 3, (ct,) * 3, (ct, np.where(seen, today, ct), ct), (changed,) * 3
    *tiles, mask = (_tile(np.dstack(each), spacing_mm) for each in channels)
    outlines, _ = cv2.findContours((mask[..., 0] > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(tiles[0], outlines, -1, _YELLOW)
    return tiles


def write_picture(target: Target, folder: Path, name: str) -> None:
    """An axial and a sagittal slice through the middle of the body."""
    calibrated, box = target.calibrated, bounding_box(target.body, (1, 8, 8))
    volumes = calibrated.hu, target.hu, target.changed & calibrated.region, calibrated.in_view > 0
    layers = torch.stack([volume[box] for volume in volumes])
    z, _, x = target.body[box].nonzero().median(0).values.tolist()
    slice_mm, row_mm, column_mm = calibrated.inputs.grid.spacing_mm
    tiles = _tiles(layers[:, z], (row_mm, column_mm)) + _tiles(layers[..., x].flip(1), (slice_mm, row_mm))
    write_whole(picture_path(folder, name), cv2.imencode(".jpg", np.hstack(tiles))[1].tobytes())


def write_contact_sheet(pairs: TrainingSet) -> Path:
    """Write the page: rejected pairs first, then the others from the worst match to the best."""
    records = sorted(read_records(pairs.folder).values(), key=lambda record: (not record.reason, record.match or 0))
    pictured = {record.name for record in records if picture_path(pairs.folder, record.name).exists()}
    counts = Counter(record.use for record in records)
    page = render(
        "sctnode.commissioning",
        "contact_sheet.html",
        origin=pairs.origin,
        records=records,
        pictured=pictured,
        counts={use: counts[use] for use in (*SPLITS, "rejected")},
        window=WINDOW_HU,
    )
    write_whole(pairs.folder / CONTACT_SHEET, page.encode())
    return pairs.folder / CONTACT_SHEET
