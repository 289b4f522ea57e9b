"""Which images fine-tuning draws, and how it augments them."""

import cv2
import numpy as np

from auditor.core.arrays import Floats, Ints, Pixels

MAX_SHIFT = 0.1
"""As a fraction of the image's shorter side."""


def build_image_order(image_weights: Floats, length: int, seed: int) -> Ints:
    """Return at least `length` image indexes, as one shuffled systematic sample for each epoch.

    With equal `image_weights`, an epoch has each image once.
    """
    generator = np.random.default_rng(seed)
    image_count = len(image_weights)
    boundaries = np.cumsum(image_weights)[:-1] / np.mean(image_weights)
    offsets = np.random.default_rng([seed, image_count]).uniform(0.001, 0.999, -(-length // image_count))
    return np.concatenate(
        [np.searchsorted(boundaries, generator.permutation(image_count) + offset) for offset in offsets]
    )


def augment_image(pixels: Pixels, generator: np.random.Generator) -> Pixels:
    """Shift the image by up to `MAX_SHIFT`, reflecting its border, and flip it horizontally half of the time."""
    height, width = pixels.shape[:2]
    margin = round(MAX_SHIFT * min(height, width))
    top, left = generator.integers(2 * margin + 1, size=2)
    padded = cv2.copyMakeBorder(pixels, margin, margin, margin, margin, cv2.BORDER_REFLECT_101)
    shifted = padded[top : top + height, left : left + width]
    return np.ascontiguousarray(shifted[:, :: generator.choice((1, -1))], np.uint8)
