"""Scores candidate recipes on the first images of a labeled sample, with one inference per preprocessing and image."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier, OnnxDetector
from auditor.adapters.recipe import CROPPING_RESIZE_MODES, DYNAMIC_RESIZE_MODES, BoxDecoderConfig
from auditor.core.arrays import Floats, Pixels
from auditor.core.class_map import ClassMap
from auditor.core.errors import DataError, ModelError
from auditor.core.image_file import ImageFile
from auditor.core.images import read_image
from auditor.core.progress import ProgressCallback
from auditor.datasets import Dataset, Sample
from auditor.engine.parallel import list_parallel_configs, map_parallel
from auditor.execution.cache import ResultCache
from auditor.execution.retained_output import RetainedOutput, compute_brightness
from auditor.identification.candidate_metrics import (
    RawPredictions,
    compute_corrected_z_score,
    compute_kappa,
    compute_log_likelihood,
    compute_pooled_ap,
    compute_top1_accuracy,
    draw_shared_weights,
)
from auditor.identification.class_orders import ClassOrder
from auditor.identification.deployment_settings import apply_changes
from auditor.identification.prediction_cache import PredictionCache, RawPrediction

STRICT_Z_THRESHOLD = 2.5
"""The z-score required to displace a declared or recognized recipe."""
WEAK_Z_THRESHOLD = 1.0
"""The z-score required to displace a recipe that is only a default."""

_MIN_PADDED_IMAGE_COUNT = 32
_MIN_KAPPA_GAIN = 0.1
_MIN_AP50_GAIN = 0.03
_MIN_PROBABILITY_DIFFERENCE = 0.01


def _encode_preprocessing(model: AnyModel) -> bytes:
    """Encode the preprocessing parameters that affect the graph's inputs."""
    fields = msgspec.structs.asdict(model.recipe.input)
    if model.preprocessor.fixed_size and fields["resize"] in DYNAMIC_RESIZE_MODES:
        fields["resize"] = "stretch"
    if fields["resize"] not in CROPPING_RESIZE_MODES:
        del fields["crop_share"]
    if fields["resize"] in ("stretch", *CROPPING_RESIZE_MODES):
        del fields["pad"]
    fields["side_inputs"] = [fields["side_inputs"][spec.name] for spec in model.preprocessor.auxiliary_specs]
    fields["mean"], fields["std"] = (list(map(float, fields[name])) for name in ("mean", "std"))
    return msgspec.json.encode(fields)


class CandidateKey(NamedTuple):
    """Candidates with equal keys make equal predictions."""

    preprocessing: bytes
    decoder_config_json: bytes


@dataclass(frozen=True, eq=False)
class RecipeCandidate:
    """A model bound to one recipe, with its possible class orders."""

    model: AnyModel
    class_orders: Sequence[ClassOrder]

    @functools.cached_property
    def key(self) -> CandidateKey:
        return CandidateKey(_encode_preprocessing(self.model), msgspec.json.encode(self.model.recipe.output))

    @functools.cached_property
    def decoder_key(self) -> bytes:
        """Equal for candidates that decode equal proposals or probabilities, whatever their NMS."""
        fields = msgspec.to_builtins(self.model.recipe.output)
        return msgspec.json.encode(
            {key: fields[key] for key in fields if key not in BoxDecoderConfig.__struct_fields__}
        )

    def with_changes(self, changes: Mapping[str, object]) -> RecipeCandidate:
        """Return a candidate with new values for fields of the recipe, or this one if no value changes."""
        model = apply_changes(self.model, changes)
        return self if model.recipe == self.model.recipe else RecipeCandidate(model, self.class_orders)


def remove_duplicate_candidates(candidates: Iterable[RecipeCandidate]) -> list[RecipeCandidate]:
    """Return the first candidate with each key."""
    candidates_by_key: dict[CandidateKey, RecipeCandidate] = {}
    for candidate in candidates:
        candidates_by_key.setdefault(candidate.key, candidate)
    return list(candidates_by_key.values())


def drop_copied_samples(samples: Iterable[Sample], max_count: int) -> list[Sample]:
    """Return the first `max_count` samples that are not byte-identical to an earlier one.

    A copy adds no evidence, but counts in every test. So copies only pad the result to `_MIN_PADDED_IMAGE_COUNT`.
    """
    samples_by_content: dict[object, Sample] = {}
    copies = []
    for sample in samples:
        if len(samples_by_content) == max_count:
            break
        image_file = ImageFile(sample.path) if sample.path else None
        content_key = image_file.sha256 if image_file and image_file.is_readable else sample
        if samples_by_content.setdefault((content_key, sample.present_classes), sample) is not sample:
            copies.append(sample)
    return [*samples_by_content.values(), *copies[: max(_MIN_PADDED_IMAGE_COUNT - len(samples_by_content), 0)]]


def select_search_samples(
    dataset: Dataset, class_indexes: set[int] | None = None, *, include_negatives: bool = False
) -> list[Sample]:
    """Return labeled samples in a fixed random order, except that those that introduce a class come first.

    Args:
        dataset: Samples without an image file are skipped.
        class_indexes: A sample must contain one of these dataset classes. If None, any class qualifies.
        include_negatives: Whether to add other samples, at most as many as qualify.
    """
    samples = [sample for sample in dataset.samples if sample.path]
    is_selected = np.array(
        [
            bool(sample.present_classes if class_indexes is None else sample.present_classes & class_indexes)
            for sample in samples
        ],
        bool,
    )
    if include_negatives:
        negative_indexes = np.random.default_rng(0).permutation(np.flatnonzero(~is_selected))
        is_selected[negative_indexes[: is_selected.sum()]] = True
    samples = list(itertools.compress(samples, is_selected))

    seen_classes: set[int] = set()
    priority_samples: list[Sample] = []
    other_samples: list[Sample] = []
    for sample_index in np.random.default_rng(0).permutation(len(samples)):
        sample = samples[sample_index]
        if sample.present_classes <= seen_classes:
            other_samples.append(sample)
        else:
            priority_samples.append(sample)
            seen_classes |= sample.present_classes
    return priority_samples + other_samples


class CandidateScorer:
    """Runs and scores candidates on the first `image_count` samples, and memoizes both.

    A score has shape `[1 + resample_count]`: the observed value, then its value on each bootstrap resample. All
    candidates share the resamples, so differences are paired.

    Args:
        samples: The result of `select_search_samples`.
        advance_progress: Called after each inference.
        cache: Persists predictions across runs.
    """

    def __init__(
        self, samples: Sequence[Sample], advance_progress: ProgressCallback, cache: ResultCache | None = None
    ) -> None:
        self.samples = samples
        self._advance_progress = advance_progress
        self._cache = cache
        self._prediction_cache = PredictionCache(samples, cache)
        self._retained_outputs: dict[tuple[CandidateKey, Sample], RetainedOutput] = {}
        self._accuracies: dict[tuple[CandidateKey, int], Floats] = {}
        self._image_counts: dict[CandidateKey, tuple[RecipeCandidate, int]] = {}
        self._predictions: dict[tuple[CandidateKey, Sample], RawPrediction | None] = {}
        self._scores: dict[tuple[CandidateKey, int], list[Floats]] = {}

    @property
    def image_counts(self) -> dict[RecipeCandidate, int]:
        """For each candidate that has run, the largest image count."""
        return dict(self._image_counts.values())

    def get_retained_outputs(self, candidate: RecipeCandidate) -> dict[Sample, RetainedOutput]:
        """Return the outputs that this scorer has computed for `candidate`, which excludes cached predictions."""
        return {
            sample: self._retained_outputs[candidate.key, sample]
            for sample in self.samples
            if (candidate.key, sample) in self._retained_outputs
        }

    def select_samples(self, indexes: slice) -> CandidateScorer:
        """Return a scorer for a part of the samples, which shares this one's predictions."""
        scorer = CandidateScorer(self.samples[indexes], self._advance_progress, self._cache)
        scorer._predictions = self._predictions
        scorer._retained_outputs = self._retained_outputs
        return scorer

    def run_candidates(self, candidates: Sequence[RecipeCandidate], image_count: int) -> None:
        """Compute any missing predictions, in parallel over images.

        Raises:
            DeviceError: A device failure is not evidence against a candidate, so it stops the search.
        """
        start_index = min(self._image_counts.get(candidate.key, (None, 0))[1] for candidate in candidates)
        if start_index >= image_count:
            return
        worker_count = list_parallel_configs(candidates[0].model.runner.device)[0].worker_count
        run_image = functools.partial(self._run_image, candidates)
        list(map_parallel(run_image, range(start_index, image_count), worker_count))
        for candidate in candidates:
            previous_count = self._image_counts.get(candidate.key, (None, 0))[1]
            self._image_counts[candidate.key] = (candidate, max(previous_count, image_count))

    def compute_predictions(self, candidate: RecipeCandidate, image_count: int) -> RawPredictions:
        self.run_candidates([candidate], image_count)
        return [self._predictions[candidate.key, sample] for sample in self.samples[:image_count]]

    def compute_score(self, candidate: RecipeCandidate, image_count: int) -> Floats:
        """Return the score under the candidate's best class order."""
        return max(self.compute_class_order_scores(candidate, image_count), key=lambda score: score[0])

    def compute_class_order_scores(self, candidate: RecipeCandidate, image_count: int) -> list[Floats]:
        """Return one score for each class order: a detector's pooled AP, or a classifier's mean log-likelihood."""
        key = (candidate.key, image_count)
        if key not in self._scores:
            model = candidate.model
            predictions = self.compute_predictions(candidate, image_count)
            samples = self.samples[:image_count]
            weights = draw_shared_weights(image_count)
            self._scores[key] = [
                compute_log_likelihood(model, predictions, samples, order.class_map, weights)
                if isinstance(model, OnnxClassifier)
                else compute_pooled_ap(model, predictions, samples, order.class_map, weights)
                for order in candidate.class_orders
            ]
        return self._scores[key]

    def compute_accuracy(self, candidate: RecipeCandidate, image_count: int) -> Floats:
        """Return a detector's pooled AP50 or a classifier's Cohen's kappa, under the best class order.

        Both are 0 for a model that does not work and 1 for a perfect one, and neither depends on its confidence.
        """
        key = (candidate.key, image_count)
        if key not in self._accuracies:
            model = candidate.model
            arguments = self._get_metric_arguments(candidate, image_count)
            weights = draw_shared_weights(image_count)
            self._accuracies[key] = (
                compute_kappa(model, *arguments)
                if isinstance(model, OnnxClassifier)
                else compute_pooled_ap(model, *arguments, weights, is_lenient=True)
            )
        return self._accuracies[key]

    def compute_reported_accuracy(self, candidate: RecipeCandidate, image_count: int) -> Floats:
        """Return a detector's pooled AP or a classifier's top-1 accuracy, under the best class order."""
        if isinstance(candidate.model, OnnxClassifier):
            return compute_top1_accuracy(candidate.model, *self._get_metric_arguments(candidate, image_count))
        return self.compute_score(candidate, image_count)

    def compute_rank_key(self, candidate: RecipeCandidate, image_count: int) -> tuple[float, float]:
        """Return the accuracy, then the score, since a weak model's likelihood rises as its input loses contrast."""
        return self.compute_accuracy(candidate, image_count)[0], self.compute_score(candidate, image_count)[0]

    def compute_paired_z_score(self, candidate: RecipeCandidate, baseline: RecipeCandidate, image_count: int) -> float:
        """Return by how many standard errors the score of `candidate` exceeds that of `baseline`."""
        gain = self.compute_score(candidate, image_count) - self.compute_score(baseline, image_count)
        return compute_corrected_z_score(gain, image_count)

    def is_more_accurate(self, candidate: RecipeCandidate, baseline: RecipeCandidate, image_count: int) -> bool:
        """Test whether the accuracy of `candidate` exceeds that of `baseline` both significantly and materially."""
        gain = self.compute_accuracy(candidate, image_count) - self.compute_accuracy(baseline, image_count)
        min_gain = _MIN_KAPPA_GAIN if isinstance(candidate.model, OnnxClassifier) else _MIN_AP50_GAIN
        return bool(gain[0] >= min_gain) and compute_corrected_z_score(gain, image_count) >= STRICT_Z_THRESHOLD

    def do_predictions_differ(self, first: RecipeCandidate, second: RecipeCandidate, image_count: int) -> bool:
        """Test whether two detectors differ in AP, or two classifiers in any probability."""
        if isinstance(first.model, OnnxDetector):
            return not np.array_equal(self.compute_score(first, image_count), self.compute_score(second, image_count))
        return any(
            np.abs(first_prediction - second_prediction).max() > _MIN_PROBABILITY_DIFFERENCE
            or first_prediction.argmax() != second_prediction.argmax()
            for first_prediction, second_prediction in zip(
                self.compute_predictions(first, image_count), self.compute_predictions(second, image_count), strict=True
            )
            if isinstance(first_prediction, np.ndarray)
            and isinstance(second_prediction, np.ndarray)
            and first_prediction.shape == second_prediction.shape
        )

    def _get_metric_arguments(
        self, candidate: RecipeCandidate, image_count: int
    ) -> tuple[RawPredictions, Sequence[Sample], ClassMap]:
        scores = self.compute_class_order_scores(candidate, image_count)
        class_map = candidate.class_orders[int(np.argmax([score[0] for score in scores]))].class_map
        return self.compute_predictions(candidate, image_count), self.samples[:image_count], class_map

    def _run_image(self, candidates: Sequence[RecipeCandidate], image_index: int) -> None:
        sample = self.samples[image_index]
        pending_groups: dict[bytes, list[RecipeCandidate]] = {}
        for candidate in candidates:
            if (candidate.key, sample) not in self._predictions:
                cached_prediction = self._prediction_cache.get(candidate.model, image_index)
                self._predictions[candidate.key, sample] = cached_prediction
                if cached_prediction is None:
                    pending_groups.setdefault(candidate.key.preprocessing, []).append(candidate)
        path = sample.path
        if not pending_groups or path is None:
            return
        try:
            image = read_image(path)
        except DataError:
            return  # The audit reports the image. Here it penalizes all candidates equally.
        for group in pending_groups.values():
            self._run_group(group, image, image_index)

    def _run_group(self, candidates: Sequence[RecipeCandidate], image: Pixels, image_index: int) -> None:
        """Run one inference for candidates with equal preprocessing, and decode it with each."""
        try:
            image_outputs = candidates[0].model.run_image(image)
        except ModelError:
            return
        finally:
            self._advance_progress(1)
        sample = self.samples[image_index]
        brightness = compute_brightness(image)
        for candidate in candidates:
            with contextlib.suppress(ModelError):
                model = candidate.model
                key = (candidate.key, sample)
                prediction: RawPrediction
                if isinstance(model, OnnxDetector):
                    # Candidates are compared by their boxes. Shapes, whose prototypes take megabytes, are not retained.
                    output = model.postprocess_boxes(*image_outputs)
                    prediction = output.detections
                    if output.proposals.boxes_xywhr is None and output.proposals.masks is None:
                        boxes_xyxy = sample.annotations.boxes_xyxy
                        self._retained_outputs[key] = RetainedOutput.from_detector_output(
                            output, boxes_xyxy, brightness
                        )
                else:
                    prediction = model.decode_outputs(image_outputs.outputs, image_outputs.transform)
                    self._retained_outputs[key] = RetainedOutput(prediction, brightness)
                self._predictions[key] = prediction
                self._prediction_cache.put(candidate.model, image_index, prediction)
