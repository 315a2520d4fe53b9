"""A small picture of a CT series, by which a person can tell it from the patient's others."""

from collections.abc import Sequence
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np

from sctnode.db.tables import Instance
from sctnode.dicom.decoding import Decoder
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.pixels import pixel_layout, rescales, to_hu
from sctnode.errors import NotFound

WINDOW_HU = (-200, 300)  # soft tissue, in which contrast agent stands out
SKIN_HU = -500
COUCH_PIXELS = 4  # what is thinner than twice this, as a couch top or a mask is, does not widen the picture
MARGIN = 0.05  # around the patient, of the picture's side
MAX_PIXELS = 256


def thumbnail(data_dir: Path, images: Sequence[Instance]) -> bytes:
    """The middle slice as a PNG file, cropped to the patient."""
    from matplotlib.image import imsave  # these are slow to import
    from scipy.ndimage import binary_erosion

    frames = [(plane.position_mm[2], at, each) for each in images for at, plane in enumerate(each.header.planes)]
    if not frames:
        raise NotFound("The series has no image to show.")
    _, frame, image = sorted(frames, key=lambda each: each[0])[len(frames) // 2]
    dataset = open_dataset(data_dir / image.path, "The image")
    if dataset is None:
        raise NotFound("The node's copy of the image is damaged.")
    with reading("The image"), closing(Decoder()) as decoder:
        hu = np.empty(pixel_layout(dataset, "planning CT")[0], np.float32)
        stored = decoder.frames(dataset, len(image.header.planes))[frame]
        to_hu(stored, rescales(dataset, "planning CT")[frame], dataset, out=hu)
    if (body := np.argwhere(binary_erosion(hu > SKIN_HU, iterations=COUCH_PIXELS))).size:
        margin = round(MARGIN * max(hu.shape))
        (top, left), (bottom, right) = (body.min(0) - margin).clip(0), body.max(0) + margin + 1
        hu = hu[top:bottom, left:right]
    step, file = -(-max(hu.shape) // MAX_PIXELS), BytesIO()
    imsave(file, hu[::step, ::step], vmin=WINDOW_HU[0], vmax=WINDOW_HU[1], cmap="gray", format="png")
    return file.getvalue()
