"""A sequential comparison of candidates, which stops when the decision is clear."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.adapters.onnx_model import OnnxDetector
from auditor.core.arrays import Floats
from auditor.identification.candidate_metrics import compute_corrected_z_score
from auditor.identification.candidate_scoring import (
    STRICT_Z_THRESHOLD,
    WEAK_Z_THRESHOLD,
    CandidateScorer,
    RecipeCandidate,
    remove_duplicate_candidates,
)

_MIN_LOG_LIKELIHOOD_GAIN = 0.05
_MIN_AP_GAIN = 0.01
_MIN_RELATIVE_AP_GAIN = 0.05
_INITIAL_IMAGE_COUNT = 4
_MIN_INITIAL_OBJECT_COUNT = 6
_SMALL_SAMPLE_IMAGE_COUNT = 16
_SMALL_SAMPLE_Z_THRESHOLD = 3.0
_FUTILITY_Z_THRESHOLD = 1.5
_MIN_DECISION_IMAGE_COUNT = 8
_FAILED_ACCURACY_RATIO = 0.3
"""A candidate below this fraction of a working leader's accuracy is eliminated with no significance test."""
_MIN_WORKING_AP = 0.1
_MIN_WORKING_KAPPA = 0.5
_FAILED_LOG_LIKELIHOOD_DEFICIT = 1.0


@dataclass(frozen=True, eq=False)
class Selection:
    selected: RecipeCandidate
    unresolved: list[RecipeCandidate]
    """The other candidates that the labels did not show to be worse, and whose predictions differ. Best first."""


def select_candidate(
    scorer: CandidateScorer,
    candidates: Sequence[RecipeCandidate],
    *,
    is_first_trusted: bool,
    is_exhaustive: bool = True,
) -> Selection:
    """Select the most plausible candidate that no other exceeds both significantly and materially.

    Each round doubles the image count.

    Args:
        scorer: Runs and scores the candidates.
        candidates: The most plausible first.
        is_first_trusted: Whether the first is declared or conventional. Another is then eliminated as soon as it is
            unlikely to be materially better, and is unresolved only if it ends ahead.
        is_exhaustive: False also drops every challenger of a trusted candidate that is not materially ahead.
    """
    remaining = remove_duplicate_candidates(candidates)
    trusted = remaining[0] if is_first_trusted else None
    selected = remaining[0]
    max_image_count = len(scorer.samples)
    image_count = min(_select_initial_image_count(scorer, selected), max_image_count)
    while len(remaining) > 1:
        scorer.run_candidates(remaining, image_count)
        scores = {candidate: scorer.compute_score(candidate, image_count)[0] for candidate in remaining}
        leader = max(remaining, key=scores.__getitem__)
        remaining = [
            candidate for candidate in remaining if not _is_eliminated(scorer, candidate, leader, trusted, image_count)
        ]
        trusted = trusted if trusted in remaining else None
        z_threshold = STRICT_Z_THRESHOLD if trusted else WEAK_Z_THRESHOLD
        selected = next(
            candidate
            for candidate in remaining
            if not _is_displaced(scorer, candidate, leader, image_count, z_threshold)
        )
        is_past_first_rounds = image_count >= _MIN_DECISION_IMAGE_COUNT
        if image_count == max_image_count or (
            is_past_first_rounds and scorer.compute_accuracy(leader, image_count)[0] <= 0
        ):
            break

        if trusted:
            required = [selected, trusted, *_list_required_challengers(scorer, remaining, trusted, image_count)]
            remaining = [
                other
                for other in remaining
                if other in required or (is_exhaustive and not _is_futile(scorer, other, trusted, image_count))
            ]
        if len(remaining) > 1:
            image_count = min(2 * image_count, max_image_count)

    if selected is trusted:
        remaining = [other for other in remaining if _is_ahead(scorer, other, selected, image_count)]
    unresolved = [
        other
        for other in remaining
        if other is not selected and scorer.do_predictions_differ(other, selected, image_count)
    ]
    unresolved.sort(key=lambda other: scorer.compute_score(other, image_count)[0], reverse=True)
    return Selection(selected, unresolved)


def _select_initial_image_count(scorer: CandidateScorer, candidate: RecipeCandidate) -> int:
    """Start with half as many images if they have enough objects to show that a detector does not work."""
    image_count = _INITIAL_IMAGE_COUNT // 2
    object_count = sum(int(sample.annotations.is_evaluated.sum()) for sample in scorer.samples[:image_count])
    has_enough_objects = isinstance(candidate.model, OnnxDetector) and object_count >= _MIN_INITIAL_OBJECT_COUNT
    return image_count if has_enough_objects else _INITIAL_IMAGE_COUNT


def _compute_excess_gain(
    scorer: CandidateScorer, candidate: RecipeCandidate, baseline: RecipeCandidate, image_count: int
) -> Floats:
    """Return the gain in score over `baseline`, less the smallest gain that is material."""
    score = scorer.compute_score(candidate, image_count)
    min_gain = _MIN_LOG_LIKELIHOOD_GAIN
    if isinstance(candidate.model, OnnxDetector):
        min_gain = max(_MIN_AP_GAIN, _MIN_RELATIVE_AP_GAIN * score[0])
    return score - scorer.compute_score(baseline, image_count) - min_gain


def _is_ahead(scorer: CandidateScorer, candidate: RecipeCandidate, baseline: RecipeCandidate, image_count: int) -> bool:
    """Test whether `candidate` scores materially higher than `baseline`.

    An overconfident classifier's likelihood rises when its input has too little contrast, although its accuracy does
    not. So a classifier must also be more accurate, or have no errors.
    """
    if not isinstance(candidate.model, OnnxDetector):
        accuracy = scorer.compute_reported_accuracy(candidate, image_count)[0]
        if scorer.compute_reported_accuracy(baseline, image_count)[0] >= accuracy < 1:
            return False
    return bool(_compute_excess_gain(scorer, candidate, baseline, image_count)[0] >= 0)


def _is_displaced(
    scorer: CandidateScorer, candidate: RecipeCandidate, leader: RecipeCandidate, image_count: int, z_threshold: float
) -> bool:
    """Test whether `leader` scores significantly and materially higher than `candidate`."""
    return (
        _is_ahead(scorer, leader, candidate, image_count)
        and scorer.compute_paired_z_score(leader, candidate, image_count) >= z_threshold
    )


def _is_eliminated(
    scorer: CandidateScorer,
    candidate: RecipeCandidate,
    leader: RecipeCandidate,
    trusted: RecipeCandidate | None,
    image_count: int,
) -> bool:
    if candidate is trusted and image_count < min(_MIN_DECISION_IMAGE_COUNT, len(scorer.samples)):
        return False
    z_threshold = _SMALL_SAMPLE_Z_THRESHOLD if image_count < _SMALL_SAMPLE_IMAGE_COUNT else STRICT_Z_THRESHOLD
    if _is_displaced(scorer, candidate, leader, image_count, z_threshold):
        return True
    return _has_failed(scorer, candidate, leader, image_count)


def _list_required_challengers(
    scorer: CandidateScorer, candidates: Sequence[RecipeCandidate], trusted: RecipeCandidate, image_count: int
) -> list[RecipeCandidate]:
    """Return the candidates that enter the next round against `trusted`, even if they seem futile.

    The first test is on so few images that the best challenger remains even if it scores lower.
    """
    first_image_count = _INITIAL_IMAGE_COUNT * (1 if isinstance(trusted.model, OnnxDetector) else 2)
    challengers = [other for other in candidates if other is not trusted]
    if image_count < first_image_count or not challengers:
        return challengers
    required = [other for other in challengers if _compute_excess_gain(scorer, other, trusted, image_count)[0] >= 0]
    if image_count < 2 * first_image_count:
        required.append(max(challengers, key=lambda other: scorer.compute_score(other, image_count)[0]))
    return required


def _is_futile(scorer: CandidateScorer, candidate: RecipeCandidate, trusted: RecipeCandidate, image_count: int) -> bool:
    """Test whether the gain of `candidate` over `trusted` is significantly less than material."""
    excess_gain = _compute_excess_gain(scorer, candidate, trusted, image_count)
    return compute_corrected_z_score(excess_gain, image_count) <= -_FUTILITY_Z_THRESHOLD


def _has_failed(scorer: CandidateScorer, candidate: RecipeCandidate, leader: RecipeCandidate, image_count: int) -> bool:
    """Test whether `leader` works on these images and `candidate` does not."""
    score = scorer.compute_score(candidate, image_count)[0]
    leader_score = scorer.compute_score(leader, image_count)[0]
    if isinstance(candidate.model, OnnxDetector):
        max_ratio = _FAILED_ACCURACY_RATIO * min(image_count / _MIN_DECISION_IMAGE_COUNT, 1)
        return bool(leader_score >= _MIN_WORKING_AP and score < max_ratio * leader_score)
    leader_kappa = scorer.compute_accuracy(leader, image_count)[0]
    return bool(
        leader_kappa >= _MIN_WORKING_KAPPA
        and scorer.compute_accuracy(candidate, image_count)[0] < _FAILED_ACCURACY_RATIO * leader_kappa
        and leader_score - score >= _FAILED_LOG_LIKELIHOOD_DEFICIT
    )
