"""Selects the recipe and the class order by their scores on labeled images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.recipe_match import RecipeMatch
from auditor.core.assumptions import Aspect, Assumption, Source
from auditor.core.errors import ModelError, ParameterError
from auditor.core.progress import track_progress
from auditor.datasets import Dataset, Sample
from auditor.execution.cache import ResultCache
from auditor.identification.assumptions import build_assumptions, build_unresolved_assumptions, mark_verified
from auditor.identification.candidate_metrics import compute_corrected_z_score
from auditor.identification.candidate_scoring import (
    STRICT_Z_THRESHOLD,
    WEAK_Z_THRESHOLD,
    CandidateScorer,
    RecipeCandidate,
    drop_copied_samples,
    select_search_samples,
)
from auditor.identification.class_name_sources import ClassNames
from auditor.identification.class_orders import ClassOrder, enumerate_class_orders
from auditor.identification.deployment_probe import probe_deployment_settings
from auditor.identification.deployment_settings import collect_image_sizes, get_setting
from auditor.identification.errors import build_class_order_error, build_validation_error
from auditor.identification.permutation_search import assign_classes
from auditor.identification.preprocessing_search import (
    PreprocessingSearch,
    SearchResult,
    get_min_adequate_accuracy,
)
from auditor.identification.result import BetterRecipe, CandidateSummary, IdentifiedModel, LowAccuracy
from auditor.identification.validation import are_errors_confined, find_permuted_classes, find_validation_failure
from auditor.stats.bootstrap import compute_bootstrap_interval, compute_paired_interval
from auditor.stats.significance import compute_z_score

_MAX_CLASSIFIER_IMAGE_COUNT = 256
_MAX_DETECTOR_IMAGE_COUNT = 128
_LARGE_MODEL_GMACS = 10.0
"""Above this cost per inference, the search uses half as many images."""
_MAX_RUNNER_UP_COUNT = 7
_TYPICAL_EXTRA_INFERENCE_COUNT = 60
_SUSPECT_ACCURACY_RATIO = 0.8
"""Of `get_min_adequate_accuracy`."""
_MIN_FITTED_KAPPA = 0.8
"""A fitted normalization only approximates the true one, so it must fit better than a listed one."""
_MIN_TOP1_GAIN = 0.05
_MIN_AP_GAIN = 0.02
_MIN_RELATIVE_AP_GAIN = 0.1


def search_recipes(
    builtin_matches: Sequence[RecipeMatch],
    declared_match: RecipeMatch | None,
    supplied_names: ClassNames | None,
    dataset: Dataset,
    class_overrides: Mapping[str, str],
    *,
    validate_declared_recipe: bool,
    cache: ResultCache | None,
) -> IdentifiedModel:
    """Select and validate a recipe and a class order.

    Args:
        builtin_matches: Built-in recipes of one task type, the most plausible first.
        declared_match: The user's recipe, which is selected regardless of its score.
        supplied_names: The result of `find_class_names`.
        dataset: The labeled images.
        class_overrides: The user's pairs of model class and dataset class.
        validate_declared_recipe: Whether to search for a recipe that is better than the declared one.
        cache: Persists predictions across runs.

    Raises:
        ModelError: If the labels do not confirm a recipe or class order that was only assumed.
    """
    matches = [declared_match, *builtin_matches] if declared_match else builtin_matches
    candidates = _build_candidates(matches, supplied_names, dataset, class_overrides)
    default_match, default_candidate = next(iter(candidates.items()))
    is_search_required = validate_declared_recipe or declared_match is None
    image_sizes = collect_image_sizes(dataset)

    default_order, *other_orders = default_candidate.class_orders
    if not is_search_required and not other_orders and default_order.class_names.is_explicit:
        return IdentifiedModel.from_match(
            default_match, default_order.class_names, default_order.class_map, image_sizes
        )

    samples = _select_samples(dataset, list(candidates.values()), default_candidate.model)
    with track_progress("Selecting the recipe", len(samples) + _TYPICAL_EXTRA_INFERENCE_COUNT) as advance_progress:
        scorer = CandidateScorer(samples, advance_progress, cache)
        search_result = SearchResult(default_candidate)
        if is_search_required:
            search_result = PreprocessingSearch(
                scorer,
                list(candidates.values()),
                default_match.sources,
                default_match.is_declared,
                image_sizes,
            ).run()
        selected = default_candidate if declared_match else search_result.selected
        match = declared_match or _find_match(candidates, selected)
        sources = _select_valid_sources(match, selected)
        assumptions: dict[Aspect, Assumption] = {}
        if is_search_required:
            selected, assumptions = probe_deployment_settings(
                scorer, selected, candidates[match], sources, image_sizes, is_declared=match.is_declared
            )
        best = search_result.selected if declared_match else selected
        order = _select_class_order(scorer, selected, best)
        identified = _measure_result(scorer, match, selected, best, order)
        if not declared_match:
            identified = replace(identified, is_normalization_fitted=search_result.is_normalization_fitted)
            if not _is_normalization_known(match, sources):
                identified = replace(identified, low_accuracy=_find_low_accuracy(scorer, identified, selected))
        unresolved_models = {
            aspect: [other.model for other in (best, *others)]
            for aspect, others in search_result.unresolved.items()
            if not declared_match or aspect in selected.model.recipe.assumed
        }
        assumptions |= build_unresolved_assumptions(selected.model, unresolved_models)
        if identified.permuted_classes and not order.class_names.is_explicit:
            fitting_names = _list_fitting_names(scorer, best, dataset)
            raise build_class_order_error(
                identified.model, order.class_names, identified.permuted_classes, fitting_names, dataset
            )

    failure = identified.validation_failure
    if failure and not (order.class_names.is_explicit and (declared_match or identified.permuted_classes)):
        # What the user or the file states is used, with a finding. An assumption that the labels do not confirm is not.
        if declared_match or not (default_match.is_recognized_by_metadata and default_order.class_names.is_explicit):
            raise build_validation_error(identified.model, order.class_names, failure, is_declared=match.is_declared)
        stated = IdentifiedModel.from_match(
            default_match, default_order.class_names, default_order.class_map, image_sizes
        )
        return replace(stated, validation_failure=failure)
    if not (failure or identified.better_recipe or identified.low_accuracy):
        sources = mark_verified(sources)
    return replace(
        identified, assumptions=build_assumptions(selected.model, order.class_names, sources, image_sizes, assumptions)
    )


def _measure_result(
    scorer: CandidateScorer, match: RecipeMatch, selected: RecipeCandidate, best: RecipeCandidate, order: ClassOrder
) -> IdentifiedModel:
    """Validate `best` on all samples. It differs from `selected` only if that is a declared recipe."""
    best_order = _select_class_order(scorer, best, best)
    arguments = (
        best.model,
        scorer.compute_predictions(best, len(scorer.samples)),
        scorer.samples,
        best_order.class_map,
    )
    permuted_classes = find_permuted_classes(*arguments, is_explicit=best_order.class_names.is_explicit)
    return IdentifiedModel(
        replace(selected.model, class_names=order.class_names.names),
        "declared" if match.is_declared else "measured",
        match.signature_evidence,
        order.class_names.description,
        order.class_map,
        candidates=_summarize_candidates(scorer, selected),
        better_recipe=_find_better_recipe(scorer, best, selected),
        validation_failure=find_validation_failure(*arguments),
        permuted_classes=tuple(permuted_classes),
        retained_outputs=scorer.get_retained_outputs(selected),
    )


def _is_normalization_known(match: RecipeMatch, sources: Mapping[Aspect, Source]) -> bool:
    """A family's convention counts only if metadata names the family, since custom models reuse output layouts."""
    source = sources.get(Aspect.NORMALIZATION)
    return match.is_recognized_by_metadata if source is Source.FAMILY else source is not None


def _find_low_accuracy(
    scorer: CandidateScorer, identified: IdentifiedModel, selected: RecipeCandidate
) -> LowAccuracy | None:
    """Return the accuracy if it is low, and no cause other than the normalization is evident."""
    image_count = len(scorer.samples)
    if identified.permuted_classes or identified.class_map is None:
        return None
    min_accuracy = _SUSPECT_ACCURACY_RATIO * get_min_adequate_accuracy(selected)
    if identified.is_normalization_fitted and isinstance(selected.model, OnnxClassifier):
        min_accuracy = _MIN_FITTED_KAPPA
    if scorer.compute_accuracy(selected, image_count)[0] >= min_accuracy:
        return None
    predictions = scorer.compute_predictions(selected, image_count)
    if isinstance(selected.model, OnnxClassifier) and are_errors_confined(
        selected.model, predictions, scorer.samples, identified.class_map
    ):
        return None
    accuracy = scorer.compute_reported_accuracy(selected, image_count)
    return LowAccuracy(compute_bootstrap_interval(accuracy, image_count), image_count)


def _list_fitting_names(scorer: CandidateScorer, candidate: RecipeCandidate, dataset: Dataset) -> list[str]:
    """Return a classifier's names in the order that fits the labels, or nothing unless each class has a label."""
    if not isinstance(candidate.model, OnnxClassifier):
        return []
    assignment = assign_classes(scorer, candidate, len(scorer.samples))
    if len(assignment.model_class_indexes) != candidate.model.class_count:
        return []
    return [dataset.class_names[class_index] for class_index in assignment.dataset_class_indexes]


def _find_match(candidates: Mapping[RecipeMatch, RecipeCandidate], candidate: RecipeCandidate) -> RecipeMatch:
    recipe = candidate.model.recipe
    return next(
        match
        for match in candidates
        if (match.model.recipe.name, match.model.recipe.output) == (recipe.name, recipe.output)
    )


def _select_valid_sources(match: RecipeMatch, selected: RecipeCandidate) -> dict[Aspect, Source]:
    """Drop the sources that the labels contradict. A model that departs from its family has none of its conventions."""
    changed_aspects = [
        aspect
        for aspect in (Aspect.CHANNEL_ORDER, Aspect.NORMALIZATION)
        if get_setting(match.model, aspect) != get_setting(selected.model, aspect)
    ]
    return {
        aspect: source
        for aspect, source in match.sources.items()
        if aspect not in changed_aspects and not (changed_aspects and source is Source.FAMILY)
    }


def _build_candidates(
    matches: Sequence[RecipeMatch],
    supplied_names: ClassNames | None,
    dataset: Dataset,
    class_overrides: Mapping[str, str],
) -> dict[RecipeMatch, RecipeCandidate]:
    """Drop the matches that have no class order. That is an error for a first match that is declared or recognized."""
    candidates = {}
    errors = []
    for match in matches:
        try:
            class_orders = enumerate_class_orders(match.model, supplied_names, dataset, class_overrides)
        except (ModelError, ParameterError) as error:
            if match is matches[0] and (match.is_recognized or match.is_declared):
                raise
            errors.append(error)
        else:
            candidates[match] = RecipeCandidate(match.model, class_orders)
    if not candidates:
        raise errors[0]
    return candidates


def _select_samples(dataset: Dataset, candidates: Sequence[RecipeCandidate], model: AnyModel) -> list[Sample]:
    """Return the samples to search on, preferring those with a class that some candidate can predict."""
    class_indexes = {
        class_index
        for candidate in candidates
        for order in candidate.class_orders
        for class_index in order.class_map.shared_class_indexes.tolist()
    }
    # Without negative images, a preprocessing that makes the model predict every class would score best.
    include_negatives = isinstance(model, OnnxClassifier) and model.is_multi_label
    samples = select_search_samples(dataset, class_indexes, include_negatives=include_negatives)
    max_image_count = _MAX_CLASSIFIER_IMAGE_COUNT if isinstance(model, OnnxClassifier) else _MAX_DETECTOR_IMAGE_COUNT
    if model.estimated_gmacs > _LARGE_MODEL_GMACS:
        max_image_count //= 2
    return drop_copied_samples(samples or select_search_samples(dataset), max_image_count)


def _select_class_order(scorer: CandidateScorer, candidate: RecipeCandidate, best: RecipeCandidate) -> ClassOrder:
    """Return the most plausible class order whose score is within `WEAK_Z_THRESHOLD` of the best.

    A poor declared recipe is weak evidence for a class order, so `candidate` takes the order of `best` if it can.
    """
    if candidate is not best:
        best_names = _select_class_order(scorer, best, best).class_names.names
        for order in candidate.class_orders:
            if order.class_names.names == best_names:
                return order
    image_count = len(scorer.samples)
    scores = scorer.compute_class_order_scores(candidate, image_count)
    best_score = scorer.compute_score(candidate, image_count)
    return next(
        order
        for order, score in zip(candidate.class_orders, scores, strict=True)
        if compute_z_score(best_score - score) < WEAK_Z_THRESHOLD
    )


def _find_better_recipe(
    scorer: CandidateScorer, best: RecipeCandidate, declared: RecipeCandidate
) -> BetterRecipe | None:
    """Return `best` if its accuracy is significantly and materially higher than that of `declared`.

    A classifier's log-likelihood does not count, since any input with more contrast makes a correct model more
    confident.
    """
    image_count = len(scorer.samples)
    accuracy = scorer.compute_reported_accuracy(best, image_count)
    declared_accuracy = scorer.compute_reported_accuracy(declared, image_count)
    gain = accuracy - declared_accuracy
    min_gain = _MIN_TOP1_GAIN
    if not isinstance(declared.model, OnnxClassifier):
        min_gain = max(_MIN_AP_GAIN, _MIN_RELATIVE_AP_GAIN * accuracy[0])
    if gain[0] < min_gain or compute_corrected_z_score(gain, image_count) < STRICT_Z_THRESHOLD:
        return None
    recipe = best.model.recipe
    summary = CandidateSummary(
        recipe.name, str(recipe.input), image_count, float(accuracy[0]), float(declared_accuracy[0])
    )
    return BetterRecipe(recipe, summary, compute_paired_interval(accuracy, declared_accuracy, image_count))


def _summarize_candidates(scorer: CandidateScorer, selected: RecipeCandidate) -> tuple[CandidateSummary, ...]:
    """Summarize `selected`, then the closest runners-up, each at the largest image count that it reached."""

    def summarize_candidate(candidate: RecipeCandidate, image_count: int) -> CandidateSummary:
        recipe = candidate.model.recipe
        score = round(float(scorer.compute_score(candidate, image_count)[0]), 4)
        selected_score = round(float(scorer.compute_score(selected, image_count)[0]), 4)
        return CandidateSummary(recipe.name, str(recipe.input), image_count, score, selected_score)

    runners_up = [
        summarize_candidate(candidate, image_count)
        for candidate, image_count in scorer.image_counts.items()
        if candidate.key != selected.key
    ]
    runners_up.sort(key=lambda summary: summary.chosen_score - summary.score)
    return summarize_candidate(selected, len(scorer.samples)), *runners_up[:_MAX_RUNNER_UP_COUNT]
