"""The feature mapping ratio of Yoo et al.: how many of the reference's A-KAZE features an image has too."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

WINDOW_HU = (-1000, 1000)
NEAREST_RATIO = 0.8

Descriptors = NDArray[np.uint8]


def find_features(hu: Tensor, mask: Tensor) -> list[Descriptors]:
    """For each axial slice, the descriptors of the key points that lie in the mask."""
    low, high = WINDOW_HU
    images = ((hu - low) * (255 / (high - low))).clamp(0, 255).round().byte().contiguous().numpy()
    detector, nothing = cv2.AKAZE.create(), np.empty((0, 0), np.uint8)
    found = (
        detector.detectAndCompute(image, where)[1] if where.any() else None
        for image, where in zip(images, mask.byte().contiguous().numpy(), strict=True)
    )
    return [nothing if each is None else np.asarray(each, np.uint8) for each in found]


def feature_mapping_ratio(features: list[Descriptors], reference: list[Descriptors]) -> float:
    """The share of the reference's features that the image has too.

    A feature is mapped if, in Hamming distance, its best match is clearly nearer than the second best.
    """
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
    mapped = sum(
        best.distance < NEAREST_RATIO * second.distance
        for own, wanted in zip(features, reference, strict=True)
        if len(own) > 1 and len(wanted)
        for best, second in matcher.knnMatch(wanted, own, k=2)
    )
    total = sum(map(len, reference))
    return mapped / total if total else math.nan
