"""Successive halving, for many candidates: each round doubles the image count and eliminates most of them."""

from collections.abc import Sequence

from auditor.adapters.onnx_model import OnnxDetector
from auditor.identification.candidate_scoring import (
    STRICT_Z_THRESHOLD,
    CandidateScorer,
    RecipeCandidate,
    remove_duplicate_candidates,
)

_INITIAL_DETECTOR_IMAGE_COUNT = 4
_INITIAL_CLASSIFIER_IMAGE_COUNT = 8
_REDUCTION_FACTOR = 3
_MIN_RELATIVE_AP = 0.3
"""A detector candidate is eliminated if its AP is below this fraction of the best."""


def run_successive_halving(
    scorer: CandidateScorer, candidates: Sequence[RecipeCandidate], incumbent: RecipeCandidate
) -> RecipeCandidate:
    """Return the most accurate of `incumbent` and `candidates`. The score breaks a tie, and then the order."""
    remaining = remove_duplicate_candidates([incumbent, *candidates])
    is_detector = isinstance(incumbent.model, OnnxDetector)
    image_count = _INITIAL_DETECTOR_IMAGE_COUNT if is_detector else _INITIAL_CLASSIFIER_IMAGE_COUNT
    while len(remaining) > 1:
        image_count = min(image_count, len(scorer.samples))
        scorer.run_candidates(remaining, image_count)
        ranks = {candidate: scorer.compute_rank_key(candidate, image_count) for candidate in remaining}
        best, *others = sorted(remaining, key=ranks.__getitem__, reverse=True)
        if image_count == len(scorer.samples):
            return best
        remaining = [best] + [
            other
            for other in others[: len(others) // _REDUCTION_FACTOR]
            if not (is_detector and ranks[other][1] < _MIN_RELATIVE_AP * ranks[best][1])
            and scorer.compute_paired_z_score(best, other, image_count) < STRICT_Z_THRESHOLD
        ]
        image_count *= 2
    return remaining[0]
