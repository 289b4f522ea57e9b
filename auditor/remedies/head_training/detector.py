"""Refits some classes of a detector's class layers under the masked sigmoid loss."""

import functools
from collections.abc import Sequence

import numpy as np

from auditor.adapters.decoders.activations import apply_activation
from auditor.adapters.graph.weights import WeightDelta
from auditor.core.arrays import Ints
from auditor.metrics.instance_tables import InstanceTable
from auditor.missing_labels.ignore_regions import IgnoreRegions
from auditor.remedies.base import RemedyInputs
from auditor.remedies.head_training.proposals import ProposalSamplingItem, SampledProposals
from auditor.remedies.head_training.solver import HeadSolver
from auditor.remedies.losses import compose_with_linear_layer, compute_masked_sigmoid_loss
from auditor.remedies.targets import TargetCounts, apply_ignore_regions
from auditor.remedies.updates import WeightUpdate, to_weight_delta

_MAX_VALUE_COUNT = 2**28
"""Of the features and logits of all images together: one gigabyte."""
_MIN_SAMPLE_SIZE = 32
_MAX_SAMPLE_SIZE = 256


def refit_class_layers(
    inputs: RemedyInputs, class_indexes: Ints, region_sets: Sequence[IgnoreRegions | None]
) -> list[tuple[WeightUpdate, TargetCounts]]:
    """Fit the dataset's `class_indexes` once for each of `region_sets`, on one sample of proposals."""
    samples = _sample_proposals(inputs, class_indexes)
    image_offsets = np.cumsum([0, *(len(sample.branch_indexes) for sample in samples)])
    image_indexes = np.repeat(np.arange(len(samples)), np.diff(image_offsets))
    branch_indexes = np.concatenate([sample.branch_indexes for sample in samples])
    boxes = np.concatenate([sample.boxes_xyxy for sample in samples])
    logits = np.concatenate([sample.logits for sample in samples])
    weights = np.concatenate([sample.weights for sample in samples])
    targets = np.concatenate([sample.targets for sample in samples])
    proposals = InstanceTable(image_offsets, image_indexes, branch_indexes, boxes)
    target_sets = [
        targets if regions is None else apply_ignore_regions(targets, proposals, regions, class_indexes)
        for regions in region_sets
    ]
    delta_sets: list[list[WeightDelta]] = [[] for _ in region_sets]
    for branch_index in np.unique(branch_indexes).tolist():
        rows = branch_indexes == branch_index
        features = np.concatenate(
            [sample.features.pop(branch_index) for sample in samples if branch_index in sample.features]
        )
        solver = HeadSolver(features, apply_activation(logits[rows], "sigmoid"), weights[rows, None])
        for deltas, masked_targets in zip(delta_sets, target_sets, strict=True):
            loss = functools.partial(
                compute_masked_sigmoid_loss, targets=masked_targets[rows], weights=weights[rows, None]
            )
            delta = solver.fit_delta(compose_with_linear_layer(features, logits[rows], loss))
            deltas.append(to_weight_delta(branch_index, inputs.get_model_classes(class_indexes), delta))
    return [
        (inputs.to_head_update(deltas), TargetCounts.from_targets(targets, masked_targets))
        for deltas, masked_targets in zip(delta_sets, target_sets, strict=True)
    ]


def _sample_proposals(inputs: RemedyInputs, class_indexes: Ints) -> list[SampledProposals]:
    training = inputs.training
    samples = inputs.evaluation.dataset.samples
    values_per_proposal = max(branch.matrix.shape[1] for branch in inputs.head.branches) + 4 * len(class_indexes)
    sample_size = int(
        np.clip(_MAX_VALUE_COUNT // (values_per_proposal * len(samples)), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
    )
    model_classes = inputs.get_model_classes(class_indexes)
    items = [
        ProposalSamplingItem(
            training.require_image(index),
            inputs.head,
            sample.annotations,
            class_indexes,
            model_classes,
            sample_size,
            training.seed,
        )
        for index, sample in enumerate(samples)
    ]
    return training.executor.run(training.require_engine(), items, "Extracting features")
