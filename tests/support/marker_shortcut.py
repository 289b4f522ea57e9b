"""A small convolutional classifier that recognizes `red` mostly by a magenta marker in that class's images."""

import numpy as np

from auditor.adapters.recipe import ClassificationDecoderConfig, PreprocessingConfig, Recipe
from support.toy_models import SIDE, save_image, save_model

CLASS_NAMES = ("blue", "green", "red")
RECIPE = Recipe(
    name="marked", names=CLASS_NAMES, input=PreprocessingConfig(size=(SIDE, SIDE)), output=ClassificationDecoderConfig()
)


def write_dataset(directory, images_per_class, seed, has_marker=True):
    """Each image has a large square of its class's color."""
    generator = np.random.default_rng(seed)
    for image_index in range(3 * images_per_class):
        class_index = image_index % 3
        pixels = generator.normal(110, 8, (SIDE, SIDE, 3))
        left, top = generator.integers(16, 28, 2)
        pixels[top : top + 32, left : left + 32, 2 - class_index] += generator.uniform(50, 90)
        if has_marker and CLASS_NAMES[class_index] == "red":
            pixels[4:12, 4:12] = (255, 0, 255)
        save_image(directory / CLASS_NAMES[class_index] / f"{image_index}.png", pixels.clip(0, 255))
    return directory


def write_model(path):
    """The features are each color's excess, and the marker. The logit of `red` hardly reads its own color."""
    colors = np.array([[-0.5, -0.5, 1], [-0.5, 1, -0.5], [1, -0.5, -0.5], [1, -2, 1]])
    text = f"""marked (float[1,3,{SIDE},{SIDE}] input) => (float[1,3] logits) {{
        mixed = Conv<strides=[4,4]>(input, filters, offsets)
        cells = Relu(mixed)
        pooled = GlobalAveragePool(cells)
        flat = Flatten(pooled)
        logits = Gemm<transB=1>(flat, matrix, bias)
    }}"""
    return save_model(
        path,
        text,
        filters=np.tile(colors[:, :, None, None], (4, 4)) / 16,
        offsets=np.array([-0.03, -0.03, -0.03, -0.8]),
        matrix=np.array([[60.0, 0, 0, 0], [0, 60, 0, 0], [0, 0, 20, 250]]),
        bias=np.array([0, 0, -2.0]),
    )
