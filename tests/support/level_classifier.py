"""A classifier of gray levels, whose accuracy depends on its normalization in a known way."""

import numpy as np

from support.graph_builder import GraphBuilder
from support.model_families import UNIT_NORMALIZATION
from support.toy_models import save_image

LEVELS = (40, 80, 120, 170)
LEVEL_NAMES = ("a", "b", "c", "d")
INPUT_SIDE = 16


def save_level_classifier(
    path, normalization=UNIT_NORMALIZATION, levels=LEVELS, channel_count=3, sharpness=0.01, transform_logits=None
):
    """Save a model whose logit i is `-sharpness * (mean pixel value - levels[i]) ** 2` under `normalization`."""
    graph = GraphBuilder()
    image = graph.add_input("input", [1, channel_count, INPUT_SIDE, INPUT_SIDE])
    level = image.Flatten().ReduceMean(axes=[1]) * normalization.std + normalization.mean
    distances = level - np.array([levels], float)
    logits = distances * distances * -sharpness
    return graph.save(path, {"logits": transform_logits(logits) if transform_logits else logits})


def write_level_dataset(directory, levels=LEVELS, images_per_class=10, size=(INPUT_SIDE, INPUT_SIDE), spread=4):
    """Write gray noise whose mean is within `spread` of its class's level, in one subdirectory for each class."""
    generator = np.random.default_rng(0)
    for name, level in zip(LEVEL_NAMES, levels, strict=False):
        for image_index in range(images_per_class):
            pixels = level + generator.uniform(-spread, spread) + generator.uniform(-8, 8, size)
            save_image(directory / name / f"{image_index}.png", pixels.clip(0, 255))
    return directory
