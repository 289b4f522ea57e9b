"""A model's predictions for every image of a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from auditor.core.arrays import Ints
from auditor.core.class_map import ClassMap
from auditor.core.errors import DataError
from auditor.core.image_file import ImageFile
from auditor.core.model import TaskType
from auditor.datasets import Dataset, ExclusionReason, Problem, ProblemType, Sample
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.image_predictions import ClassifierPrediction, DetectorPrediction, ImagePrediction
from auditor.evaluation.inference import ClassificationItem, DetectionItem
from auditor.execution.executor import Executor
from auditor.execution.retained_output import RetainedOutput


class InferenceFailure(NamedTuple):
    sample: Sample
    cause: str


@dataclass(frozen=True, eq=False)
class Predictions:
    """One entry for each sample, in the tuple for the model's task type. The other tuple is empty."""

    dataset: Dataset
    """Images that could not be decoded are among its problems, and not among its samples."""
    images: tuple[ImageFile | None, ...]
    """None where a results file is evaluated without the image."""
    detector_predictions: tuple[DetectorPrediction, ...] = ()
    classifier_predictions: tuple[ClassifierPrediction, ...] = ()
    may_omit_images: bool = False
    """Whether an image without detections may never have been run, as in a results file that lists no images."""

    @property
    def image_predictions(self) -> Sequence[ImagePrediction]:
        return self.detector_predictions or self.classifier_predictions

    @property
    def failures(self) -> list[InferenceFailure]:
        pairs = zip(self.dataset.samples, self.image_predictions, strict=True)
        return [
            InferenceFailure(sample, prediction.inference_error)
            for sample, prediction in pairs
            if prediction.inference_error
        ]

    def select_images(self, image_indexes: Sequence[int] | Ints) -> Self:
        """Return the predictions for `image_indexes`, in that order."""

        def select_entries[Entry](entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
            return tuple(entries[image_index] for image_index in image_indexes) if entries else ()

        return replace(
            self,
            dataset=replace(self.dataset, samples=select_entries(self.dataset.samples)),
            images=select_entries(self.images),
            detector_predictions=select_entries(self.detector_predictions),
            classifier_predictions=select_entries(self.classifier_predictions),
        )

    def select_classes(self, class_indexes: Ints) -> Self:
        """Drop predictions of other classes, and ignore their annotations. Class indexes do not change."""
        selected_classes = frozenset(class_indexes.tolist())

        def restrict_sample(sample: Sample) -> Sample:
            is_ignored = sample.annotations.is_difficult | ~np.isin(sample.annotations.labels, class_indexes)
            annotations = replace(sample.annotations, is_difficult=is_ignored)
            return replace(sample, annotations=annotations, present_classes=sample.present_classes & selected_classes)

        return replace(
            self,
            dataset=replace(self.dataset, samples=tuple(map(restrict_sample, self.dataset.samples))),
            detector_predictions=tuple(
                prediction.select_classes(class_indexes) for prediction in self.detector_predictions
            ),
            classifier_predictions=tuple(
                prediction.select_classes(class_indexes) for prediction in self.classifier_predictions
            ),
        )

    def with_problems(self, problems: Sequence[Problem]) -> Self:
        """Replace the dataset's problems."""
        return replace(self, dataset=replace(self.dataset, problems=tuple(problems)))


def predict_dataset(
    engine: QueryEngine,
    dataset: Dataset,
    class_map: ClassMap | None,
    executor: Executor,
    retained_outputs: Mapping[Sample, RetainedOutput] | None = None,
) -> Predictions:
    """Run the engine's model on every image.

    Args:
        engine: Runs the model.
        dataset: Every sample must have an image path.
        class_map: Maps the model's classes to the dataset's. None keeps the model's class indexes.
        executor: Runs one work item for each image.
        retained_outputs: Outputs of the engine's model that the recipe search has computed. Those images do not run.

    Raises:
        DataError: If every image is undecodable or fails inference.
    """
    images = tuple(ImageFile(sample.path) for sample in dataset.samples if sample.path)
    description = "Running the model"
    retained_outputs = retained_outputs or {}
    pairs = zip(images, dataset.samples, strict=True)
    if engine.model.task_type is TaskType.DETECTION:
        detection_items = [
            DetectionItem(image, class_map, sample.annotations, retained_output=retained_outputs.get(sample))
            for image, sample in pairs
        ]
        predictions = Predictions(dataset, images, tuple(executor.run(engine, detection_items, description)))
    else:
        classification_items = [
            ClassificationItem(image, class_map, retained_output=retained_outputs.get(sample))
            for image, sample in pairs
        ]
        predictions = Predictions(dataset, images, (), tuple(executor.run(engine, classification_items, description)))
    results = predictions.image_predictions
    if all(result.decoding_error or result.inference_error for result in results):
        cause = f"no image could be used: {results[0].decoding_error or results[0].inference_error}"
        raise DataError(dataset.source, cause, "Check the images, and the recipe's input size.")
    decoding_problems = [
        Problem(ProblemType.UNREADABLE_IMAGE, sample.name, result.decoding_error)
        for sample, result in zip(dataset.samples, results, strict=True)
        if result.decoding_error
    ]
    is_decoded = np.array([not result.decoding_error for result in results])
    decoded_dataset = dataset.exclude_images(np.flatnonzero(~is_decoded).tolist(), ExclusionReason.UNREADABLE_IMAGE)
    predictions = replace(predictions.select_images(np.flatnonzero(is_decoded)), dataset=decoded_dataset)
    return predictions.with_problems([*dataset.problems, *decoding_problems])
