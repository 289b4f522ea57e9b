"""An ONNX file with a recipe: a classifier or a detector that takes images."""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import msgspec
import numpy as np

from auditor.adapters.decoders.classification import ClassificationDecoder
from auditor.adapters.decoders.output_selection import require_unit_range
from auditor.adapters.decoders.postprocessing import DetectorOutput, select_detections
from auditor.adapters.decoders.registry import BoxDecoder
from auditor.adapters.model_file import ModelFile, validate_output_size
from auditor.adapters.preprocessing import Preprocessor
from auditor.adapters.recipe import (
    BoxDecoderConfig,
    ClassificationDecoderConfig,
    PreprocessingConfig,
    Recipe,
)
from auditor.adapters.resizing import ResizeTransform
from auditor.adapters.runtime.runner import Outputs, Runner
from auditor.core.arrays import Floats, Pixels
from auditor.core.errors import ModelError, OutputError, RecipeMismatchError
from auditor.core.instances import Detections, Proposals
from auditor.core.model import TaskType
from auditor.core.shapes import Geometry

INVALID_OUTPUT_FIX = "No metric can be computed from such an output. Tell the vendor."

_WEIGHT_PIXEL_PAIRS_PER_MAC = 300
"""Typical of vision models."""
_ASSUMED_FUNCTION_GMACS = 2.0
"""That of ResNet-18, since the cost of a Python function is unknown."""
_SELECTION_OPERATORS = frozenset({"If", "Loop", "NonMaxSuppression", "NonZero"})


class ImageOutputs(NamedTuple):
    """The graph's outputs for one image, and how that image was resized."""

    transform: ResizeTransform
    outputs: Outputs


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """A graph that can be run on images, whatever its outputs mean."""

    runner: Runner
    preprocessor: Preprocessor
    recipe: Recipe

    @property
    def file(self) -> ModelFile:
        return self.runner.file

    @property
    def estimated_gmacs(self) -> float:
        """Billions of multiply-accumulate operations in one run. Budgets use it because a timing would not repeat."""
        if not self.file.has_graph:
            return _ASSUMED_FUNCTION_GMACS
        height, width = self.preprocessor.config.size
        return self.file.weight_count * height * width / _WEIGHT_PIXEL_PAIRS_PER_MAC / 1e9

    @property
    def fails_when_empty(self) -> bool:
        """Whether an `InferenceError` may only mean that there are no detections, as in some graphs with NMS."""
        return self.recipe.output.is_selected_in_graph

    @property
    def may_batch(self) -> bool:
        """False if an image's outputs can depend on the rest of its batch in a way that a test batch may not show."""
        # Dynamic quantization takes its scale from the whole batch, and exported NMS often serves only the first image.
        has_nms = self.recipe.output.is_selected_in_graph and not _SELECTION_OPERATORS.isdisjoint(
            self.file.operator_types
        )
        is_dynamically_quantized = "DynamicQuantizeLinear" in self.file.operator_types
        return not (has_nms or is_dynamically_quantized or self.file.graph_facts.uses_batch_statistics)

    def with_preprocessing(self, config: PreprocessingConfig) -> Self:
        """Return the same model with other preprocessing."""
        preprocessor = Preprocessor.from_file(self.file, config)
        return replace(
            self, preprocessor=preprocessor, recipe=msgspec.structs.replace(self.recipe, input=preprocessor.config)
        )

    def run_image(self, pixels: Pixels, thread_count: int = 1) -> ImageOutputs:
        """Preprocess one RGB image and run the graph on it."""
        transform, planes = self.preprocessor.resize_image(pixels)
        batch = self.preprocessor.normalize_planes(planes, transform)[None]
        return ImageOutputs(transform, self.run_batch(batch, transform, thread_count)[0])

    def run_batch(self, batch: Floats, transform: ResizeTransform, thread_count: int = 1) -> list[Outputs]:
        """Return the outputs for each of the normalized planes in `batch`. Copies fill a fixed batch size."""
        image_count = len(batch)
        batch_size = self.preprocessor.fixed_batch_size or image_count
        if batch_size != image_count:
            batch = batch[np.arange(batch_size) % image_count]
        outputs = self.runner.run(self.preprocessor.build_inputs(batch, transform), thread_count)
        batched_names = self.find_batched_outputs({name: tensor.shape for name, tensor in outputs.items()}, batch_size)
        return split_outputs(outputs, batched_names, batch_size)[:image_count]

    def find_batched_outputs(self, shapes: Mapping[str, tuple[int, ...]], batch_size: int) -> list[str]:
        """Return the outputs whose axis 0 is the batch, and enforce the limit on their size.

        Args:
            shapes: The shape of each output of one run.
            batch_size: The number of images in that run.
        """
        validate_output_size(self.file.path, sum(map(math.prod, shapes.values())) // batch_size)
        names = [name for name, shape in shapes.items() if batch_size == 1 or shape[:1] == (batch_size,)]
        if batch_size == 1 or not (self.recipe.output.is_selected_in_graph and self.preprocessor.fixed_batch_size):
            return names
        # A list of rows can be as long as the batch by chance, so only the declared shape counts.
        return [
            spec.name for spec in self.file.outputs if spec.name in names and (spec.shape or ())[:1] == (batch_size,)
        ]


@dataclass(frozen=True, eq=False)
class OnnxModel[Decoded](OnnxGraph):
    """A graph whose outputs can be decoded."""

    class_count: int | None
    """None if the graph outputs only class indexes."""
    class_names: tuple[str, ...]
    """By class index. Empty if the names are unknown."""

    def get_class_name(self, class_index: int) -> str:
        has_name = class_index < len(self.class_names) and self.class_names[class_index]
        return self.class_names[class_index] if has_name else f"class {class_index}"

    def decode_outputs(self, outputs: Outputs, transform: ResizeTransform) -> Decoded:
        """Decode one image's outputs."""
        with self._translate_mismatch(outputs), np.errstate(all="ignore"):  # overflow is detected from the values
            return self._decode(outputs, transform)

    @contextlib.contextmanager
    def _translate_mismatch(self, outputs: Outputs) -> Iterator[None]:
        try:
            yield
        except RecipeMismatchError as error:
            raise find_nan_error(self.file, outputs) or build_mismatch_error(self.file, self.recipe, error) from None

    def _require_class_count(self, actual_count: int) -> None:
        if self.class_count not in (None, actual_count):
            cause = f"the model's output changed shape, from {self.class_count} classes to {actual_count}"
            raise OutputError(self.file.path, cause, INVALID_OUTPUT_FIX)

    def _decode(self, outputs: Outputs, transform: ResizeTransform) -> Decoded:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class OnnxClassifier(OnnxModel[Floats]):
    """Decodes to a probability for each class."""

    decoder: ClassificationDecoder
    is_one_vs_rest: bool = False
    """Whether the labels only say if one class is present, so that even a softmax is scored by that class alone."""

    @property
    def task_type(self) -> TaskType:
        return TaskType.MULTI_LABEL if self.is_multi_label else TaskType.SINGLE_LABEL

    @property
    def has_classification_head(self) -> bool:
        """False if the class scores derive from detections, and `decoder` is a detector's."""
        return True

    @property
    def is_multi_label(self) -> bool:
        return self.is_one_vs_rest or self.has_sigmoid_activation

    @property
    def has_sigmoid_activation(self) -> bool:
        return (
            isinstance(self.recipe.output, ClassificationDecoderConfig) and self.recipe.output.activation == "sigmoid"
        )

    def classify_image(self, pixels: Pixels) -> Floats:
        """Return probabilities of shape `[C]` for one RGB image."""
        transform, outputs = self.run_image(pixels)
        return self.decode_outputs(outputs, transform)

    def _decode(self, outputs: Outputs, transform: ResizeTransform) -> Floats:
        probabilities = self.decoder(outputs)
        self._require_class_count(len(probabilities))
        return probabilities


@dataclass(frozen=True, eq=False)
class OnnxDetector(OnnxModel[Proposals]):
    """Decodes to proposals."""

    decoder: BoxDecoder

    @property
    def task_type(self) -> TaskType:
        return TaskType.DETECTION

    @property
    def decoder_config(self) -> BoxDecoderConfig:
        assert isinstance(self.recipe.output, BoxDecoderConfig)
        return self.recipe.output

    @property
    def geometry(self) -> Geometry:
        return self.decoder_config.geometry

    def detect_objects(self, pixels: Pixels) -> Detections:
        """Return the detections in one RGB image by descending score, down to the recipe's `min_score`."""
        return self.postprocess_outputs(*self.run_image(pixels)).detections

    def postprocess_outputs(self, transform: ResizeTransform, outputs: Outputs) -> DetectorOutput:
        """Decode and validate one image's proposals, and select the detections, with their shapes."""
        return self.postprocess_boxes(transform, outputs).with_shapes()

    def postprocess_boxes(self, transform: ResizeTransform, outputs: Outputs) -> DetectorOutput:
        """Return what `postprocess_outputs` does, without the cost of building the detections' shapes."""
        return select_detections(self.decode_and_validate(outputs, transform), transform, self.decoder_config)

    def decode_and_validate(self, outputs: Outputs, transform: ResizeTransform) -> Proposals:
        """Decode one image's outputs, and raise if any proposal has a NaN box or a score outside 0 to 1."""
        proposals = self.decode_outputs(outputs, transform)
        with self._translate_mismatch(outputs):
            require_unit_range(proposals.objectness, "scores")
            require_unit_range(proposals.class_scores, "class scores")
            if np.isnan(proposals.boxes_xyxy).any():
                raise RecipeMismatchError("its boxes are NaN")
            if masks := proposals.masks:
                if not masks.are_logits:
                    require_unit_range(masks.maps, "mask probabilities")
                elif np.isnan(masks.maps).any() or np.isnan(masks.coefficients).any():
                    raise RecipeMismatchError("its masks are NaN")
        return proposals

    def _decode(self, outputs: Outputs, transform: ResizeTransform) -> Proposals:
        proposals = self.decoder(outputs, transform.input_size)
        self._require_class_count(proposals.class_scores.shape[1])
        return proposals


AnyModel = OnnxClassifier | OnnxDetector


def split_outputs(outputs: Outputs, batched_names: Collection[str], batch_size: int) -> list[Outputs]:
    """Return one image's outputs at a time. Those in `batched_names` are split along axis 0, and the others shared."""
    if batch_size == 1:
        return [outputs]
    parts = {name: np.split(outputs[name], batch_size) for name in batched_names}
    return [outputs | {name: tensors[index] for name, tensors in parts.items()} for index in range(batch_size)]


def find_nan_error(file: ModelFile, outputs: Outputs) -> OutputError | None:
    """Return the error for outputs that hold NaN, which is a fault of the model and not of the recipe."""
    name = next((name for name, tensor in outputs.items() if np.isnan(tensor).any()), None)
    return None if name is None else OutputError(file.path, f"the model gave NaN in `{name}`", INVALID_OUTPUT_FIX)


def build_mismatch_error(file: ModelFile, recipe: Recipe, error: RecipeMismatchError) -> ModelError:
    """Return the error for a recipe that does not describe the file."""
    cause = f"the recipe `{recipe.name}` does not fit: {error}"
    outputs = "; ".join(map(str, file.outputs))
    return ModelError(file.path, cause, f"Its outputs are {outputs}. Run `onnx-audit inspect MODEL DATA` to find one.")
