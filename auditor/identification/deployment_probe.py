"""Excludes the deployment settings under which the model does not work. A higher score never selects a value."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from auditor.adapters.resizing import Size
from auditor.core.assumptions import Aspect, Assumption, Source
from auditor.identification.candidate_scoring import CandidateScorer, RecipeCandidate
from auditor.identification.deployment_settings import apply_changes, get_setting, list_alternatives

PROBED_ASPECTS = (Aspect.INPUT_SIZE, Aspect.RESIZE)
_RUINOUS_ACCURACY_RATIO = 0.5
_INITIAL_IMAGE_COUNT = 4
_MIN_DECISION_IMAGE_COUNT = 8
_MAX_IMAGE_COUNT = 32


class ProbeResult(NamedTuple):
    candidate: RecipeCandidate
    assumptions: dict[Aspect, Assumption]
    """For the aspects that were probed."""


def probe_deployment_settings(
    scorer: CandidateScorer,
    candidate: RecipeCandidate,
    default: RecipeCandidate,
    sources: Mapping[Aspect, Source],
    image_sizes: Collection[Size],
    *,
    is_declared: bool,
) -> ProbeResult:
    """For the input size and the resize mode, select the most plausible value that does not ruin accuracy.

    Args:
        scorer: Runs and scores the candidates.
        candidate: The result of the search.
        default: Has the stated, conventional or default values, which `candidate` lacks only if they fit badly.
        sources: Where those of `default` come from.
        image_sizes: The result of `collect_image_sizes`.
        is_declared: Whether `candidate` is the user's recipe, whose values are selected in any case.
    """
    assumptions = {}
    for aspect in PROBED_ASPECTS:
        source = sources.get(aspect, Source.DEFAULT)
        default_setting = get_setting(default.model, aspect)
        current_setting = get_setting(candidate.model, aspect)
        if source is not Source.DEFAULT and current_setting == default_setting:
            continue
        default_model = apply_changes(candidate.model, default_setting.changes)
        settings = [default_setting, *list_alternatives(default_model, aspect, image_sizes)]
        if current_setting not in settings:
            settings.append(current_setting)
        variants = [candidate.with_changes(setting.changes) for setting in settings]
        ruinous_variants = find_ruinous_candidates(scorer, variants)
        is_default_retained = is_declared or variants[0] not in ruinous_variants
        selected, *alternatives = (
            setting
            for setting, variant in zip(settings, variants, strict=True)
            if variant not in ruinous_variants or (is_default_retained and setting is default_setting)
        )
        candidate = candidate.with_changes(selected.changes)
        if is_default_retained and source is not Source.DEFAULT:
            continue
        is_verified = bool(ruinous_variants) and not alternatives
        assumptions[aspect] = Assumption(
            aspect, Source.LABELS if is_verified else Source.DEFAULT, selected.value, tuple(alternatives)
        )
    return ProbeResult(candidate, assumptions)


def find_ruinous_candidates(
    scorer: CandidateScorer,
    candidates: Sequence[RecipeCandidate],
    min_ratio: float = _RUINOUS_ACCURACY_RATIO,
    initial_image_count: int = _INITIAL_IMAGE_COUNT,
) -> list[RecipeCandidate]:
    """Return the candidates whose accuracy above chance is significantly lower than the best, and below `min_ratio`.

    A candidate that does not appear ruinous needs no more images, since retaining it is the safe error.
    """
    max_image_count = min(len(scorer.samples), max(_MAX_IMAGE_COUNT, initial_image_count))
    image_count = min(initial_image_count, max_image_count)
    suspects = list(candidates)
    references = list(candidates)
    ruinous: list[RecipeCandidate] = []
    while len(candidates) > 1 and suspects:
        scorer.run_candidates([*references, *suspects], image_count)
        best = max([*references, *suspects], key=lambda other: scorer.compute_accuracy(other, image_count)[0])
        min_accuracy = min_ratio * scorer.compute_accuracy(best, image_count)[0]
        suspects = [other for other in suspects if scorer.compute_accuracy(other, image_count)[0] < min_accuracy]
        if image_count >= min(_MIN_DECISION_IMAGE_COUNT, max_image_count):
            ruinous += [other for other in suspects if scorer.is_more_accurate(best, other, image_count)]
            suspects = [other for other in suspects if other not in ruinous]
        if image_count == max_image_count:
            break
        references = [best]
        image_count = min(2 * image_count, max_image_count)
    return ruinous
