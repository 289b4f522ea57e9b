"""Images, targets and cached results for evaluating a saliency estimator."""

import hashlib
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from common import find_targets

from auditor.core.images import read_image
from auditor.core.model import TaskType
from auditor.engine.target import Target

CELL_SIZE = 8
MIN_DETECTION_COUNT = 3
MAX_DETECTION_COUNT = 6


@dataclass
class Case:
    sample: object
    targets: list
    cache_prefix: Path

    def load_or_compute(self, name, function, *arguments):
        return load_or_compute(Path(f"{self.cache_prefix}-{name}"), function, *arguments)


def downsample_maps(maps, pixels):
    """Return shape `[target_count, height, width]`, in cells of `CELL_SIZE` pixels."""
    return np.stack(
        [saliency_map.resize_values((len(pixels) // CELL_SIZE, pixels.shape[1] // CELL_SIZE)) for saliency_map in maps]
    )


def load_or_compute(path, function, *arguments):
    """Return the result that this benchmark cached at `path`, after computing it if there is none."""
    if not path.exists():
        result = function(*arguments)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(result))
    return pickle.loads(path.read_bytes())


def shuffle_samples(samples):
    """Return `samples` in a pseudorandom order that depends only on their file names."""
    return sorted(samples, key=lambda sample: hashlib.sha256(sample.path.name.encode()).digest())


def select_targets(model, path):
    """Return a classifier's top class, or a random few of the confident detections if there are enough."""
    pixels = read_image(path)
    if model.task_type is not TaskType.DETECTION:
        return [Target(int(model.classify_image(pixels).argmax()))]
    # xaitk's interface has no objectness, so it scores by confidence x IoU. All maps must estimate that same quantity.
    targets = [replace(target, use_cosine=False) for target in find_targets(model, pixels, max_count=100)]
    indexes = np.random.default_rng(0).permutation(len(targets))[:MAX_DETECTION_COUNT]
    return [targets[index] for index in indexes] if len(targets) >= MIN_DETECTION_COUNT else []


def iterate_cases(models, samples, cache_directory):
    """Yield a case for each model, for each of `samples` in which all models have targets."""
    for sample in samples:
        cases = []
        for model in models:
            cache_prefix = cache_directory / model.file.path.stem / sample.path.stem
            if targets := load_or_compute(Path(f"{cache_prefix}-targets"), select_targets, model, sample.path):
                cases.append(Case(sample, targets, cache_prefix))
        if len(cases) == len(models):
            yield cases
