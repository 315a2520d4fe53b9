import json
import threading

import numpy as np
import pytest

from clinic.reviews import SHAPE, numbered_review
from sctnode.errors import SctnodeError
from sctnode.imaging.compressed_volume import compress_slice, decompress_slice
from sctnode.imaging.review import LAYERS, announce_review, end_announcement, open_review


def test_every_16_bit_value_survives_compression():
    image = np.random.default_rng(0).permutation(2**16).astype(np.int16).reshape(128, 512)
    np.testing.assert_array_equal(decompress_slice(compress_slice(image), image.shape), image)


def test_a_layer_reads_as_the_array_that_was_saved(tmp_path):
    saved = numbered_review()
    saved.save(tmp_path)
    for layer in LAYERS:
        array, volume = getattr(saved, layer), getattr(open_review(tmp_path), layer)
        for key in (3, -1, np.s_[4, 2:9], np.s_[:, 5], np.s_[:, :, 7], 3):
            np.testing.assert_array_equal(volume[key], array[key], strict=True)
        assert (volume.max(), (volume == array).all()) == (array.max(), True)
    assert open_review(tmp_path).planning_box == tuple(slice(0, size) for size in SHAPE)


def test_a_damaged_slice_is_reported_and_one_slice_is_read_alone(tmp_path):
    numbered_review().save(tmp_path)
    content = bytearray((tmp_path / "images.zst").read_bytes())
    content[json.loads((tmp_path / "review.json").read_text())["frames"][1] - 6] ^= 1
    (tmp_path / "images.zst").write_bytes(content)
    review = open_review(tmp_path)
    assert review.cbct[1][0, 0] == 1001
    with pytest.raises(SctnodeError, match="damaged"):
        review.cbct[0]


def test_opening_waits_for_a_review_that_was_announced(tmp_path):
    announce_review(tmp_path)
    writer = threading.Timer(0.1, lambda: (numbered_review().save(tmp_path), end_announcement(tmp_path)))
    writer.start()
    assert open_review(tmp_path).grid.shape == SHAPE
    writer.join()
