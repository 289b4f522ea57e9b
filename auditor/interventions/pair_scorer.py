"""Scores a subject, and the presence of its context anywhere in the image, from one inference."""

from collections.abc import Mapping, Sequence

import numpy as np

from auditor.adapters.onnx_model import OnnxClassifier, OnnxDetector
from auditor.adapters.resizing import ResizeTransform
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Array, Floats, Ints, Pixels
from auditor.core.shapes import Shapes
from auditor.engine.scorers.detection import ObjectScorer
from auditor.interventions.edit_scorer import EditScorer


class _ObjectAndClassScorer(ObjectScorer):
    """Scores the first class group at `box_xyxy`, and the second at its best proposal anywhere."""

    def __init__(
        self,
        model: OnnxDetector,
        transform: ResizeTransform,
        box_xyxy: Floats,
        class_groups: list[Ints],
        shapes: Shapes | None,
    ) -> None:
        super().__init__(model, transform, np.stack([box_xyxy, box_xyxy]), class_groups, shapes)
        is_anywhere = np.arange(len(self.arrays["class_indexes"])) >= len(class_groups[0])
        self.arrays["is_anywhere"] = is_anywhere.astype(np.float32)

    def compute_values(self, outputs: Outputs, arrays: Mapping[str, Array]) -> Floats:
        proposals = self._decode(outputs)
        scores = proposals.combine_scores(proposals.objectness, proposals.class_scores.T[arrays["class_indexes"]])
        values = super().compute_values(outputs, arrays)
        top_scores = scores.max(axis=1) * arrays["is_anywhere"]
        return np.where(top_scores > values, top_scores, values)

    def compute_host_values(self, outputs: Outputs) -> Floats:
        values = super().compute_host_values(outputs)
        proposals = self.model.decode_outputs(outputs, self._transform)
        if proposals.class_scores.size:
            class_indexes = self.arrays["class_indexes"]
            # A decoder of rows has only as many columns as the highest class index in its output.
            is_scored = (self.arrays["is_anywhere"] > 0) & (class_indexes < proposals.class_scores.shape[1])
            scores = proposals.combine_scores(proposals.objectness, proposals.class_scores.T[class_indexes[is_scored]])
            values[is_scored] = scores.max(axis=1)
        return values


class PairScorer(EditScorer):
    def score_pair(self, edits: Sequence[Pixels], subject_index: int, context_index: int) -> Floats:
        """Return the score of the annotation `subject_index`, and the top score of the class of `context_index`.

        An erased context is often detected again in another box, so its own box would not tell that it is gone.

        Returns:
            Shape `[len(edits), 2]`.
        """
        model = self._prepared.model
        indexes = [subject_index, context_index]
        if isinstance(model, OnnxClassifier):
            return self.score_objects(edits, indexes)
        groups = [self._class_map.get_model_class_indexes(label) for label in self._image.annotations.labels[indexes]]
        box_xyxy = self._image.boxes_xyxy[subject_index]
        shapes = self._image.build_shapes([subject_index, subject_index])
        return self._score_edits(
            edits, _ObjectAndClassScorer(model, self._prepared.transform, box_xyxy, groups, shapes)
        )
