"""Splits the images into training, validation and holdout sets."""

import numpy as np

from auditor.core.errors import DataError, format_parameter
from auditor.evaluation.base import Evaluation
from auditor.evaluation.predictions import Predictions
from auditor.stats.significance import MIN_IMAGE_COUNT

MAX_TRAINING_IMAGE_COUNT = 10_000
VALIDATION_FRACTION = 0.25


def select_holdout_set(evaluation: Evaluation, holdout_fraction: float) -> Predictions:
    """Sample systematically from the images sorted by their classes, so that a rare combination is in both sets."""
    presence = evaluation.class_presence
    generator = np.random.default_rng(evaluation.seed)
    sort_keys = presence.T[np.argsort(-presence.sum(axis=0), kind="stable")]
    order = np.lexsort((generator.random(len(presence)), *sort_keys))
    is_selected = np.diff(np.floor(generator.random() + holdout_fraction * np.arange(len(order) + 1))) > 0
    return evaluation.predictions.select_images(np.sort(order[is_selected]))


def select_training_set(
    predictions: Predictions, holdout: Predictions, seed: int, min_count: int = MIN_IMAGE_COUNT
) -> Predictions:
    """Return at most `MAX_TRAINING_IMAGE_COUNT` images of `predictions` that are not in `holdout`.

    Images are compared by SHA-256, so that a duplicate cannot leak into the training set.

    Raises:
        DataError: If either set has fewer than `min_count` images.
    """
    holdout_hashes = {image.sha256 for image in holdout.images if image}
    is_eligible = [image is not None and image.sha256 not in holdout_hashes for image in predictions.images]
    shuffled_indexes = np.random.default_rng(seed).permutation(np.flatnonzero(is_eligible))
    training_indexes = np.sort(shuffled_indexes[:MAX_TRAINING_IMAGE_COUNT])
    if min(len(training_indexes), len(holdout.images)) < min_count:
        raise DataError(
            predictions.dataset.source,
            f"expected at least {min_count} distinct images in each set, "
            f"got {len(training_indexes):,} for training and {len(holdout.images):,} for holdout",
            f"Add images, ideally hundreds, or change {format_parameter('hold_out')}.",
        )
    return predictions.select_images(training_indexes)


def split_validation_set(evaluation: Evaluation) -> tuple[Predictions, Predictions]:
    """Return the images to fit on, and those on which the mixing coefficient is selected."""
    validation = select_holdout_set(evaluation, VALIDATION_FRACTION)
    return select_training_set(evaluation.predictions, validation, evaluation.seed, min_count=1), validation
