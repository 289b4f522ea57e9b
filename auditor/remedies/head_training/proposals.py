"""A sample of a detector's proposals in one image, with their features and training targets."""

from dataclasses import dataclass

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.onnx_model import OnnxDetector
from auditor.core.arrays import Array, Floats, Ints
from auditor.datasets import Annotations
from auditor.engine.query_engine import QueryEngine
from auditor.execution.work_item import WorkItem
from auditor.remedies.targets import assign_targets

_MIN_SAMPLING_SCORE = 1e-3


@dataclass(frozen=True, eq=False)
class SampledProposals:
    """Parallel arrays, ordered by the head's branch."""

    branch_indexes: Ints
    boxes_xyxy: Floats
    """In the image's pixels."""
    logits: Floats
    """Shape `[proposal_count, trained_class_count]`."""
    targets: Array
    """The same shape, before any ignore region is applied."""
    weights: Floats
    features: dict[int, Floats]
    """By branch index, since the branches may differ in width."""


@dataclass(frozen=True, eq=False)
class ProposalSamplingItem(WorkItem[SampledProposals]):
    """Samples every positive, and each other proposal with a probability that follows its score.

    An inverse-probability weight makes the sample's loss an estimate of the whole image's. It includes the objectness,
    which is not trained: such a class layer only has to classify what looks like an object.
    """

    head: ClassHead
    annotations: Annotations
    class_indexes: Ints
    """The dataset's classes to train."""
    model_class_indexes: Ints
    sample_size: int
    """The expected number of negatives, at most."""
    seed: int

    def run(self, engine: QueryEngine) -> SampledProposals:
        model = engine.model
        assert isinstance(model, OnnxDetector)
        activations = self.head.compute_activations(self.image.read(), engine.parallel_config.thread_count)
        engine.record_queries(1)
        proposals = model.decode_outputs(activations.outputs, activations.transform)
        logits = activations.logits[:, self.model_class_indexes]
        boxes = activations.transform.map_boxes_to_image(proposals.boxes_xyxy)
        objectness = proposals.objectness ** proposals.score_powers[0]
        scores = objectness[:, None] * apply_activation(logits, "sigmoid")
        targets = assign_targets(boxes, scores, self.annotations, self.class_indexes, model.decoder_config.nms_iou)
        importance = scores.max(axis=1) + _MIN_SAMPLING_SCORE * objectness
        probabilities = np.minimum(self.sample_size * importance / max(importance.sum(), 1e-30), 1)
        probabilities = np.where((targets > 0).any(axis=1), 1, probabilities)
        generator = np.random.default_rng(self.image.derive_seed(self.seed))
        sampled = np.flatnonzero(generator.random(len(probabilities)) < probabilities)
        sampled = sampled[np.argsort(activations.branch_indexes[sampled], kind="stable")]
        branch_indexes = activations.branch_indexes[sampled]
        weights = (objectness[sampled] / probabilities[sampled]).astype(np.float32)
        features = {
            branch_index: activations.extract_features(sampled[branch_indexes == branch_index])
            for branch_index in np.unique(branch_indexes).tolist()
        }
        return SampledProposals(branch_indexes, boxes[sampled], logits[sampled], targets[sampled], weights, features)
