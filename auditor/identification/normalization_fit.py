"""Fits a mean and a standard deviation to the labels, where no listed normalization gives a working model."""

from collections.abc import Iterator

import numpy as np

from auditor.identification.candidate_scoring import CandidateScorer, RecipeCandidate
from auditor.identification.search_space import Normalization

_MIN_FIT_IMAGE_COUNT = 8
_MAX_FIT_IMAGE_COUNT = 24
_MAX_HOLDOUT_IMAGE_COUNT = 64
_MAX_ITERATION_COUNT = 12
_MAX_STALLED_ITERATION_COUNT = 2
_MIN_STEP = 0.125


def fit_normalization(
    scorer: CandidateScorer, baseline: RecipeCandidate, dataset_normalization: Normalization
) -> RecipeCandidate | None:
    """Run a pattern search on one gain and one offset for all channels.

    The search uses the first images of `scorer`, and its result is tested on others, so that it cannot fit noise.

    Args:
        scorer: Runs and scores the candidates.
        baseline: The best candidate so far, and the starting point.
        dataset_normalization: The images' own mean and deviation: a second starting point, and the unit of the offset.

    Returns:
        None unless the result is significantly and materially more accurate than `baseline` on the held-out images.
    """
    image_count = min(len(scorer.samples) // 2, _MAX_FIT_IMAGE_COUNT)
    if image_count < _MIN_FIT_IMAGE_COUNT:
        return None
    best = baseline
    step = 1.0
    for iteration in range(1, _MAX_ITERATION_COUNT + 1):
        candidates = [best, *_generate_neighbors(best, dataset_normalization, step)]
        if iteration == 1:
            standardized = _apply_normalization(baseline, dataset_normalization)
            candidates += [standardized, *_generate_neighbors(standardized, dataset_normalization, step)]
        scorer.run_candidates(candidates, image_count)
        leader = max(candidates, key=lambda candidate: scorer.compute_rank_key(candidate, image_count))
        if leader is best:
            step /= 2
        best = leader
        accuracy = scorer.compute_accuracy(best, image_count)[0]
        if iteration >= _MAX_STALLED_ITERATION_COUNT and accuracy <= scorer.compute_accuracy(baseline, image_count)[0]:
            return None
        if step < _MIN_STEP:
            break
    holdout_scorer = scorer.select_samples(slice(image_count, image_count + _MAX_HOLDOUT_IMAGE_COUNT))
    return best if holdout_scorer.is_more_accurate(best, baseline, len(holdout_scorer.samples)) else None


def _generate_neighbors(
    candidate: RecipeCandidate, dataset_normalization: Normalization, step: float
) -> Iterator[RecipeCandidate]:
    """Change the gain about the dataset's mean pixel, so that it is independent of the offset."""
    mean, std = map(np.array, Normalization.from_model(candidate.model))
    center = np.array(dataset_normalization.mean)
    offset = step * np.mean(dataset_normalization.std)
    scaled = [(center + (mean - center) * factor, std * factor) for factor in (2**step, 2**-step)]
    for new_mean, new_std in (*scaled, (mean + offset, std), (mean - offset, std)):
        if new_std.min() >= 1:
            normalization = Normalization(tuple(new_mean.round(1).tolist()), tuple(new_std.round(1).tolist()))
            yield _apply_normalization(candidate, normalization)


def _apply_normalization(candidate: RecipeCandidate, normalization: Normalization) -> RecipeCandidate:
    return candidate.with_changes(normalization.to_changes(candidate.model.recipe.input.channels))
