"""Determines the task type of a Python function, which does its own preprocessing and decoding."""

import contextlib
import itertools
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import numpy as np

from auditor.adapters.decoders.classification import ClassificationDecoder, detect_activation
from auditor.adapters.decoders.rows import RowsDecoder
from auditor.adapters.function_runner import FunctionRunner
from auditor.adapters.onnx_model import AnyModel, OnnxClassifier, OnnxDetector
from auditor.adapters.preprocessing import MAX_INPUT_SIDE, Preprocessor
from auditor.adapters.recipe import (
    MAX_DETECTION_LIMIT,
    ClassificationDecoderConfig,
    MaskConfig,
    OutputSelector,
    PreprocessingConfig,
    Recipe,
    RotationConfig,
    RowsDecoderConfig,
)
from auditor.adapters.recipe_match import RecipeMatch
from auditor.core.arrays import Pixels
from auditor.core.assumptions import Aspect, Source
from auditor.core.errors import DataError
from auditor.core.images import read_image
from auditor.datasets import Dataset

_RECIPE_NAME = "function"
_UNCHANGED_IMAGE = PreprocessingConfig(resize="native", size=(MAX_INPUT_SIDE, MAX_INPUT_SIDE))
_GRAY_IMAGE = np.full((224, 224, 3), 128, np.uint8)
_MAX_PROBE_COUNT = 16


def match_function(runner: FunctionRunner, images: Sequence[Pixels], dataset: Dataset | None) -> RecipeMatch:
    """Return the function as a model whose recipe passes each image and each result through unchanged.

    Args:
        runner: Calls the function.
        images: Their results show whether it is a detector, and whether class scores are logits or probabilities.
        dataset: Its labels decide between a softmax and a sigmoid for logits.
    """
    sources: dict[Aspect, Source] = {aspect: Source.USER for aspect in Aspect if aspect is not Aspect.CLASS_ORDER}
    return RecipeMatch(_build_model(runner, images or [_GRAY_IMAGE], dataset), (), is_declared=True, sources=sources)


def _build_model(runner: FunctionRunner, images: Sequence[Pixels], dataset: Dataset | None) -> AnyModel:
    preprocessor = Preprocessor.from_file(runner.file, _UNCHANGED_IMAGE)
    outputs = [runner.call_function([image.copy()]) for example in images for image in (example, ~example)]
    if "labels" in outputs[0]:
        rows_config = _build_rows_config(outputs[0])
        recipe = Recipe(name=_RECIPE_NAME, input=preprocessor.config, output=rows_config)
        decoder = RowsDecoder(rows_config, outputs[0])
        return OnnxDetector(runner, replace(preprocessor, fixed_batch_size=1), recipe, None, (), decoder)
    activation = detect_activation([image_outputs["scores"] for image_outputs in outputs])
    if activation == "softmax":
        # A confident multi-label classifier's scores also sum to 1, on an image with one class.
        probe_scores = [runner.call_function([image])["scores"] for image in _iterate_probes(images[0], dataset)]
        activation = detect_activation([*probe_scores, *(image_outputs["scores"] for image_outputs in outputs)])
    has_several_labels = dataset is not None and any(len(sample.present_classes) > 1 for sample in dataset.samples)
    if activation == "none" or outputs[0]["scores"].size == 1:
        is_multi_label = has_several_labels
    else:
        is_multi_label = activation == "sigmoid"
    config = ClassificationDecoderConfig(activation="sigmoid" if is_multi_label else "softmax")
    class_decoder = ClassificationDecoder(config, outputs[0], lambda output_name: activation)
    recipe = Recipe(name=_RECIPE_NAME, input=preprocessor.config, output=config)
    class_count = len(class_decoder.compute_probabilities(outputs[0]))
    return OnnxClassifier(runner, preprocessor, recipe, class_count, (), class_decoder)


def _iterate_probes(example: Pixels, dataset: Dataset | None) -> Iterator[Pixels]:
    """Yield images that may have no class or several: noise, and samples from all parts of `dataset`."""
    yield np.random.default_rng(0).integers(0, 256, example.shape, np.uint8)
    samples = sorted(dataset.samples if dataset else (), key=lambda sample: len(sample.present_classes) == 1)
    for sample in itertools.islice(samples, 0, None, math.ceil(len(samples) / _MAX_PROBE_COUNT) or 1):
        if sample.path:
            with contextlib.suppress(DataError):
                yield read_image(sample.path).copy()


def _build_rows_config(output_names: Container[str]) -> RowsDecoderConfig:
    is_oriented = "oriented_boxes" in output_names
    return RowsDecoderConfig(
        boxes=OutputSelector(output="oriented_boxes" if is_oriented else "boxes", columns=(0, 4)),
        box_format="cxcywh" if is_oriented else "xyxy",
        labels=OutputSelector(output="labels"),
        scores=OutputSelector(output="scores"),
        rotation=RotationConfig(angles=OutputSelector(output="oriented_boxes", columns=(4,))) if is_oriented else None,
        masks=MaskConfig(maps=OutputSelector(output="masks")) if "masks" in output_names else None,
        min_score=0.0,
        max_detections=MAX_DETECTION_LIMIT,
    )
