import json

import pytest
import torch

from sctmodels.bundle import CARD, STARTER, WEIGHTS, Card, read_bundle, write_bundle
from sctmodels.design import Design, Preprocessing
from sctmodels.errors import ModelError

NARROW = Design(widths=(4, 4, 4, 4))


@pytest.fixture
def bundle(tmp_path):
    write_bundle(tmp_path, Card("narrow", NARROW, Preprocessing()), NARROW.networks())
    return tmp_path


def edit_card(bundle, change):
    card = json.loads((bundle / CARD).read_text())
    change(card)
    (bundle / CARD).write_text(json.dumps(card))


def test_a_bundle_reads_back_as_written(tmp_path):
    networks = NARROW.networks().half().float()
    card = write_bundle(tmp_path, Card("Köln", NARROW, Preprocessing(calibrate=False)), networks)
    read, loaded = read_bundle(tmp_path)
    assert read == card
    assert all(torch.equal(a, b) for a, b in zip(networks.parameters(), loaded.parameters(), strict=True))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-2]), "hash"),
        (lambda folder: edit_card(folder, lambda card: card["design"].update(hu_per_unit=1)), "hash"),
        (lambda folder: edit_card(folder, lambda card: card.update(format=99)), "format 99"),
        (lambda folder: (folder / CARD).write_text("[1"), "not a model bundle"),
        (lambda folder: (folder / WEIGHTS).unlink(), "not a model bundle"),
    ],
)
def test_a_damaged_bundle_is_refused_with_its_cause(bundle, damage, cause):
    damage(bundle)
    with pytest.raises(ModelError, match=cause):
        read_bundle(bundle)


def test_the_starter_is_small_credited_and_better_than_its_input():
    card, _ = read_bundle(STARTER)
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 10_000_000
    assert "OpenKBP" in card.training["data"]["credit"]
    assert card.scores["validation"]["mae_hu"] < card.scores["validation"]["input_mae_hu"]
