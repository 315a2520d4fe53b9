"""Training sets and VGG weights that are small enough for tests."""

import torch
from safetensors.torch import save_file

from sctmodels.design import Preprocessing
from sctmodels.training.pairs import Pair, TrainingSet
from sctmodels.training.perceptual import PerceptualLoss


def pair_of(hu, target_hu, region):
    return Pair(hu, target_hu, region, region.clone(), torch.zeros(3), torch.tensor([6.0, 4, 4]))


def noisy_set(folder, fraction, names=("0", "1"), box=(slice(14, 30), slice(20, 52), slice(28, 60))):
    """Part of the phantom with noise, 100 HU too dark; uncalibrated, 300 HU."""
    pairs = TrainingSet(folder, Preprocessing(), {"credit": "generated"})
    pairs.create()
    truth = torch.from_numpy(fraction.today.hu[box])
    for seed, (split, name) in enumerate([("validation", "v"), *(("train", name) for name in names)]):
        hu = truth - 100 + 100 * torch.randn(truth.shape, generator=torch.Generator().manual_seed(seed))
        pair_of(hu, truth, truth > -900).write(pairs.path(split, name), uncalibrated_hu=hu - 200)
    return TrainingSet.open(folder)


def random_vgg(path):
    """Named as in the real file. Random features also measure a distance, and need no download."""
    torch.manual_seed(0)
    weights = PerceptualLoss().state_dict()
    save_file({name: 2.4 * value for name, value in weights.items()} | {"head.fc.bias": torch.zeros(3)}, path)
    return path
