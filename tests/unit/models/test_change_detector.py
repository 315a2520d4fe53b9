from safetensors.torch import load_file

import chest
from sctmodels.change_detector import ChangeDetector, detect_changes
from sctmodels.training.change_detector import losses, train_detector
from sctnode.commissioning.detector_set import example_of


def test_a_short_training_learns_its_example_and_the_shipped_detector_does_better(tmp_path):
    hu = chest.chest()
    example = example_of(chest.fraction(hu, hu + 200 * chest.ball_in(hu.abs() < 100, 50), "ordinary"))
    example = example.mapped(lambda volume: volume[8:24, 16:48, 32:80])
    example.write(tmp_path / "example.safetensors")
    train_detector([tmp_path / "example.safetensors"], tmp_path / "checkpoint.pt", tmp_path / "weights", steps=40)
    trained = ChangeDetector()
    trained.load_state_dict(load_file(tmp_path / "weights"))
    untrained, briefly = (detector(example.evidence.channels()) for detector in (ChangeDetector(), trained))
    entropies = [losses(each, example)[0].item() for each in (untrained, briefly, detect_changes(example.evidence))]
    assert entropies == sorted(entropies, reverse=True)
