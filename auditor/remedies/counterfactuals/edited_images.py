"""Writes an intervention's edits to temporary files, so that they are trained on and evaluated like any dataset."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from auditor.checks.base import CheckContext
from auditor.core.arrays import Ints
from auditor.core.files import translate_write_errors
from auditor.core.progress import track_progress
from auditor.datasets import Sample
from auditor.evaluation.predictions import predict_dataset
from auditor.remedies.base import with_predictions
from auditor.remedies.counterfactuals.base import EditedImage, EditType, Intervention

_MAX_EDIT_COUNT = 1500
"""Of each type, in the training set."""


class EditedImages:
    def __init__(self, intervention: Intervention, directory: Path) -> None:
        self.edit_types: list[EditType] = []
        """Those of the copies in the training set."""
        self._intervention = intervention
        self._paths = (directory / f"edit-{index}.png" for index in itertools.count())
        self._test_sets: dict[CheckContext, CheckContext] = {}

    def build_training_set(self, context: CheckContext) -> tuple[CheckContext, Ints]:
        """Return the images of `context` followed by their edited copies, and the index of each copy's source."""
        samples = list(context.evaluation.dataset.samples)
        source_indexes = []
        counts = Counter[EditType]()
        for image_index, edits in self._iterate_edits(context):
            for edit in edits:
                counts[edit.edit_type] += 1
                if counts[edit.edit_type] <= _MAX_EDIT_COUNT:
                    samples.append(self._write_sample(samples[image_index], edit))
                    source_indexes.append(image_index)
                    self.edit_types.append(edit.edit_type)
        numbered_samples = [replace(sample, id=index, duplicate_of=None) for index, sample in enumerate(samples)]
        return _evaluate_original(context, numbered_samples), np.array(source_indexes, np.int64)

    def get_test_set(self, context: CheckContext) -> CheckContext:
        """Return `context` with each image replaced by its tested edit, if any, so that metrics on both are paired."""
        if context not in self._test_sets:
            samples = list(context.evaluation.dataset.samples)
            for image_index, edits in self._iterate_edits(context):
                if tested := [edit for edit in edits if edit.edit_type in self._intervention.tested_edit_types]:
                    samples[image_index] = self._write_sample(samples[image_index], tested[0])
            self._test_sets[context] = _evaluate_original(context, samples)
        return self._test_sets[context]

    def _iterate_edits(self, context: CheckContext) -> Iterator[tuple[int, list[EditedImage]]]:
        generator = np.random.default_rng(context.seed)
        image_indexes = generator.permutation(len(context.evaluation.dataset.samples)).tolist()
        self._intervention.prepare_edits(context)
        with track_progress("Editing images", len(image_indexes)) as advance:
            for image_index in image_indexes:
                yield image_index, self._intervention.build_edits(context, image_index, generator)
                advance(1)

    def _write_sample(self, source: Sample, edit: EditedImage) -> Sample:
        path = next(self._paths)
        with translate_write_errors(path):
            Image.fromarray(edit.pixels).save(path, compress_level=1)
        return replace(
            source,
            path=path,
            annotations=edit.annotations,
            present_classes=(source.present_classes - edit.removed_classes) | edit.added_classes,
            absent_classes=source.absent_classes - edit.added_classes,
            size=(edit.pixels.shape[1], edit.pixels.shape[0]),
        )


def _evaluate_original(context: CheckContext, samples: Sequence[Sample]) -> CheckContext:
    evaluation = context.evaluation
    dataset = replace(evaluation.dataset, samples=tuple(samples))
    return with_predictions(
        context, predict_dataset(context.require_engine(), dataset, evaluation.class_map, context.executor)
    )
