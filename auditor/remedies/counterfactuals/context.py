"""Erases a subject's context or the subject itself, and pastes the context into images without the subject."""

from dataclasses import replace

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.context import check_context
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.subjects import load_annotated_image
from auditor.core.arrays import Bools
from auditor.core.errors import DataError
from auditor.core.geometry import compute_areas, compute_ioa
from auditor.core.raster import resize_image
from auditor.datasets import Annotations
from auditor.engine.target import to_box
from auditor.interventions.annotated_image import AnnotatedImage
from auditor.interventions.context_insertion import Crop
from auditor.interventions.context_removal import ERASED_BOX_MARGIN, Fill, fill_region, find_context_region
from auditor.interventions.cue_transfer import paste_patch
from auditor.remedies.base import AuditFinding
from auditor.remedies.counterfactuals.base import (
    EditedImage,
    EditType,
    FindingTest,
    Intervention,
    restrict_to_classes,
    scale_annotations,
)

CONTEXT_ONLY_CODE = "context_only_prediction"
_MAX_HIDDEN_FRACTION = 0.5
"""An object of which an edit hides more is neither a positive nor a negative."""


class ContextIntervention(Intervention):
    def __init__(self, finding: AuditFinding, training: CheckContext) -> None:
        self._subject_class_index, self._context_class_index = finding.class_indexes[:2]
        self._is_context_only = finding.code == CONTEXT_ONLY_CODE
        self._crops = self._list_crops(training)
        if not self._crops:
            dataset = training.evaluation.dataset
            subject_name, context_name = (dataset.class_names[index] for index in finding.class_indexes[:2])
            cause = f"expected training images with boxes of both {subject_name} and {context_name}, got none"
            raise DataError(dataset.source, cause, "Train on data like the audited ones.")

    @property
    def tested_edit_types(self) -> tuple[EditType, ...]:
        return (EditType.SUBJECT_REMOVED,) if self._is_context_only else super().tested_edit_types

    def build_edits(self, context: CheckContext, image_index: int, generator: np.random.Generator) -> list[EditedImage]:
        image = load_annotated_image(context, image_index)
        labels = image.annotations.labels
        subject_indexes = np.flatnonzero(labels == self._subject_class_index).tolist()
        context_indexes = np.flatnonzero(labels == self._context_class_index).tolist()
        if not context_indexes:
            return [] if subject_indexes else [self._insert_context(image, generator)]
        fill = Fill(int(generator.integers(len(Fill))))
        region = find_context_region(image, subject_indexes, context_indexes, fill)
        edit_type = EditType.CUE_REMOVED if subject_indexes else EditType.CONTROL
        edits = [self._erase_class(image, edit_type, self._context_class_index, region, fill)]
        # A test set that lost every subject would have no AP.
        if subject_indexes and not (self._is_context_only and generator.random() < 0.5):
            region = image.rasterize_boxes(subject_indexes, ERASED_BOX_MARGIN)
            edits.append(self._erase_class(image, EditType.SUBJECT_REMOVED, self._subject_class_index, region, fill))
        return edits

    def run_test(self, context: CheckContext) -> FindingTest:
        pair = (self._subject_class_index, self._context_class_index)
        try:
            assessments = check_context(restrict_to_classes(context, np.array(pair))).assessments
        except NotAssessedError:
            assessments = ()
        assessment = next((entry for entry in assessments if entry.removal.pair == pair), None)
        if assessment is None or (self._is_context_only and not assessment.has_reverse_test):
            return FindingTest(None)
        if self._is_context_only:
            return FindingTest(bool(assessment.context_only_severity), assessment.removal.mean_context_only_effect)
        return FindingTest(bool(assessment.dependence_severity), assessment.removal.mean_drop)

    def _list_crops(self, training: CheckContext) -> list[Crop]:
        """Return the contexts that appear with the subject, each with the subject hidden."""
        crops = []
        for image_index, sample in enumerate(training.evaluation.dataset.samples):
            annotations = sample.annotations
            if self._subject_class_index in annotations.labels and sample.size:
                boxes = annotations.boxes_xyxy / np.tile(sample.size, 2)
                hidden_boxes = tuple(map(to_box, boxes[annotations.labels == self._subject_class_index]))
                is_context = annotations.is_evaluated & (annotations.labels == self._context_class_index)
                crops += [
                    Crop(training.require_image(image_index), to_box(box), hidden_boxes) for box in boxes[is_context]
                ]
        return crops

    def _erase_class(
        self, image: AnnotatedImage, edit_type: EditType, class_index: int, region: Bools, fill: Fill
    ) -> EditedImage:
        annotations = scale_annotations(image)
        is_retained = annotations.labels != class_index
        is_hidden = np.array(
            [region[image.rasterize_boxes([index])].mean() > _MAX_HIDDEN_FRACTION for index in range(len(is_retained))]
        )
        is_difficult = annotations.is_difficult | (is_hidden & (annotations.labels != self._subject_class_index))
        columns = (annotations.boxes_xyxy, annotations.labels, annotations.areas, annotations.is_crowd, is_difficult)
        retained = Annotations(*(column[is_retained] for column in columns))
        return EditedImage(edit_type, fill_region(image, region, fill), retained, frozenset({class_index}))

    def _insert_context(self, image: AnnotatedImage, generator: np.random.Generator) -> EditedImage:
        """Paste a context at the same fractions of the image as in its source."""
        crop = self._crops[generator.integers(len(self._crops))]
        box = np.rint(np.tile(image.size[::-1], 2) * crop.box_xyxy)[None]
        left, top, right, bottom = box[0].astype(int).tolist()
        patch = resize_image(crop.read_pixels(), (max(right - left, 1), max(bottom - top, 1)))
        original = scale_annotations(image)
        is_hidden = compute_ioa(original.boxes_xyxy, box)[:, 0] > _MAX_HIDDEN_FRACTION
        original = replace(original, is_difficult=original.is_difficult | is_hidden)
        annotations = Annotations(
            np.vstack([original.boxes_xyxy, box]),
            np.append(original.labels, self._context_class_index),
            np.append(original.areas, compute_areas(box)),
            np.append(original.is_crowd, False),
            np.append(original.is_difficult, False),
        )
        pixels = paste_patch(image.pixels, patch, (left, top))
        return EditedImage(
            EditType.CUE_INSERTED, pixels, annotations, added_classes=frozenset({self._context_class_index})
        )
