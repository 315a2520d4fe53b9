"""The opponent in adversarial training."""

from torch import nn


def patch_discriminator(width: int) -> nn.Sequential:
    """From a CBCT slice and a CT slice, as two channels, to a verdict on each patch of 54 pixels."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((2, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    layers += [nn.Conv2d(4 * width, 8 * width, 3, padding=1), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 3, padding=1))
