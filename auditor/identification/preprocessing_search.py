"""Selects what the network requires: its decoder, normalization and channel order."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from auditor.adapters.onnx_model import OnnxClassifier
from auditor.adapters.resizing import Size
from auditor.core.assumptions import Aspect, Source
from auditor.identification.candidate_scoring import CandidateScorer, RecipeCandidate
from auditor.identification.deployment_probe import find_ruinous_candidates
from auditor.identification.deployment_settings import has_imagenet_classes, list_alternatives
from auditor.identification.normalization_fit import fit_normalization
from auditor.identification.permutation_search import assign_classes, find_best_separating_candidate
from auditor.identification.search_space import (
    Normalization,
    PixelStatistics,
    compute_pixel_statistics,
    generate_channel_changes,
    generate_normalization_changes,
    is_similar_to_common,
)
from auditor.identification.sequential_selection import select_candidate
from auditor.identification.successive_halving import run_successive_halving
from auditor.identification.validation import find_permuted_classes

_SCREENING_IMAGE_COUNT = 16
_MAX_UNRESOLVED_COUNT = 2
_RUINOUS_NORMALIZATION_RATIO = 0.8
_MIN_UNFITTED_ACCURACY_RATIO = 1.5
"""Of the adequate accuracy. It is above 1 because the best of many wrong combinations may be adequate."""
_MIN_PERMUTATION_GAIN = 0.2
_MIN_INVERTIBLE_CLASS_COUNT = 3
"""With two classes, an inverted input may only compensate for exchanged outputs."""
_MIN_ADEQUATE_KAPPA = 0.6
_MIN_ADEQUATE_IMAGENET_KAPPA = 0.4
_MIN_ADEQUATE_AP50 = 0.2
_GEOMETRY_FIELDS = ("resize", "interpolation", "pad", "size", "multiple", "crop_share")
_COLOR_FIELDS = ("channels", "invert", "mean", "std")


@dataclass(frozen=True, eq=False)
class SearchResult:
    selected: RecipeCandidate
    unresolved: Mapping[Aspect, Sequence[RecipeCandidate]] = field(default_factory=dict)
    """Candidates that the labels do not distinguish from `selected`, by the aspect in which they differ."""
    is_normalization_fitted: bool = False
    """Whether the normalization was derived from the dataset, and is not a common one."""


@dataclass(frozen=True, eq=False)
class PreprocessingSearch:
    """Varies one aspect at a time, and tries combinations only if the result fits the labels badly."""

    scorer: CandidateScorer
    candidates: Sequence[RecipeCandidate]
    """One for each matching recipe, the most plausible first."""
    sources: Mapping[Aspect, Source]
    """Where the settings of the first candidate come from."""
    is_declared: bool
    """Whether the first candidate is the user's, so that the search only tests for a better one."""
    image_sizes: Collection[Size]

    def run(self) -> SearchResult:
        default = self.candidates[0]
        has_open_colors = not {Aspect.CHANNEL_ORDER, Aspect.NORMALIZATION}.isdisjoint(default.model.recipe.assumed)
        if self.is_declared and not has_open_colors and not self._is_accuracy_below(default, 1.0):
            return SearchResult(default)
        result = self._retain_permuting_channel_order(self._select_aspects(default, self.sources))
        is_trusted = result.selected is default and (self.is_declared or Aspect.DECODER in self._known_aspects)
        min_accuracy = get_min_adequate_accuracy(default) / (2 if is_trusted else 1)
        if not self._is_accuracy_below(result.selected, min_accuracy):
            return result
        return self._repair_result(result, min_accuracy, is_trusted=is_trusted)

    def _repair_result(self, result: SearchResult, min_accuracy: float, *, is_trusted: bool) -> SearchResult:
        """Try combinations of settings, then a fitted normalization, then other class orders, until one fits."""
        best = self._search_combinations(result.selected)
        if is_trusted and not self.is_declared:
            # What the file or its family determines is replaced only if it is ruinous, however weak the model is.
            pair = [best, result.selected]
            image_count = len(self.scorer.samples)
            if result.selected not in find_ruinous_candidates(self.scorer, pair, initial_image_count=image_count):
                best = result.selected
        if best.key != result.selected.key:
            result = self._retain_permuting_channel_order(self._select_aspects(best, {}, retain_geometry=True))
        may_fit = not is_trusted and Aspect.NORMALIZATION not in self._known_aspects
        if may_fit and self._is_accuracy_below(result.selected, _MIN_UNFITTED_ACCURACY_RATIO * min_accuracy):
            fitted = fit_normalization(self.scorer, result.selected, self._get_dataset_normalization(result.selected))
            result = self._replace_normalization(result, fitted) if fitted else result
        if self._is_accuracy_below(result.selected, min_accuracy) and (
            permuted := self._find_permuted_candidate(result.selected)
        ):
            return SearchResult(permuted)
        is_inverted = result.selected.model.recipe.input.invert
        return replace(result, is_normalization_fitted=result.is_normalization_fitted or is_inverted)

    def _get_dataset_normalization(self, candidate: RecipeCandidate) -> Normalization:
        normalization = self._pixel_statistics.normalization
        if candidate.model.recipe.input.invert:
            return normalization._replace(mean=tuple(round(255 - mean, 1) for mean in normalization.mean))
        return normalization

    @property
    def _known_aspects(self) -> set[Aspect]:
        return {aspect for aspect, source in self.sources.items() if source is not Source.DEFAULT}

    @functools.cached_property
    def _pixel_statistics(self) -> PixelStatistics:
        return compute_pixel_statistics(self.scorer.samples, self.candidates[0].model.preprocessor.channel_count)

    def _select_aspects(
        self, start: RecipeCandidate, sources: Mapping[Aspect, Source], *, retain_geometry: bool = False
    ) -> SearchResult:
        """Select among decoders and normalizations, then channel orders, then the dataset's statistics."""

        def is_stated(aspect: Aspect) -> bool:
            return not self.is_declared and sources.get(aspect) in (Source.METADATA, Source.GRAPH)

        def is_trusted(aspect: Aspect, candidate: RecipeCandidate) -> bool:
            is_known = (self.is_declared and aspect not in candidate.model.recipe.assumed) or sources.get(
                aspect, Source.DEFAULT
            ) is not Source.DEFAULT
            return is_known and candidate is self.candidates[0]

        changes = [{}] if is_stated(Aspect.NORMALIZATION) else list(generate_normalization_changes(start.model))
        decoders = {start.decoder_key: start}
        for other in () if is_stated(Aspect.DECODER) else self.candidates:
            decoders.setdefault(other.decoder_key, _copy_fields(start, other, (*_GEOMETRY_FIELDS, *_COLOR_FIELDS)))
        if is_trusted(Aspect.DECODER, start):
            variants = [*decoders.values(), *map(start.with_changes, changes)]
        else:
            variants = [decoder.with_changes(change) for decoder in decoders.values() for change in changes]
        selection = select_candidate(
            self.scorer,
            variants,
            is_first_trusted=is_trusted(Aspect.DECODER, start) and is_trusted(Aspect.NORMALIZATION, start),
        )
        selected = selection.selected
        if selected.decoder_key != start.decoder_key and is_trusted(Aspect.DECODER, start):
            return self._select_aspects(selected, sources)
        same_decoder = [other for other in selection.unresolved if other.decoder_key == selected.decoder_key]
        unresolved = {Aspect.NORMALIZATION: same_decoder[:_MAX_UNRESOLVED_COUNT]}
        field_names = (*_COLOR_FIELDS, *_GEOMETRY_FIELDS) if retain_geometry else _COLOR_FIELDS
        selected = _copy_fields(selected, self._find_nearest_recipe(selected), field_names)

        is_channel_order_trusted = is_trusted(Aspect.CHANNEL_ORDER, selected)
        if not is_stated(Aspect.CHANNEL_ORDER) and (
            is_channel_order_trusted or not self._pixel_statistics.is_grayscale
        ):
            selection = select_candidate(
                self.scorer,
                list(map(selected.with_changes, generate_channel_changes(selected.model))),
                is_first_trusted=is_channel_order_trusted,
            )
            selected = selection.selected
            unresolved[Aspect.CHANNEL_ORDER] = selection.unresolved
        if self.is_declared:
            variants = [selected, *self._build_variants(selected, Aspect.RESIZE)]
            selected = select_candidate(self.scorer, variants, is_first_trusted=True, is_exhaustive=False).selected
        result = SearchResult(selected, unresolved)
        if isinstance(selected.model, OnnxClassifier) and not is_stated(Aspect.NORMALIZATION):
            return self._test_dataset_normalization(result)
        return result

    def _is_permuted(self, candidate: RecipeCandidate, image_count: int) -> bool:
        order = candidate.class_orders[0]
        predictions = self.scorer.compute_predictions(candidate, image_count)
        samples = self.scorer.samples[:image_count]
        is_explicit = order.class_names.is_explicit
        return bool(
            find_permuted_classes(candidate.model, predictions, samples, order.class_map, is_explicit=is_explicit)
        )

    def _find_permuted_candidate(self, best: RecipeCandidate) -> RecipeCandidate | None:
        """Return a classifier that is far more accurate than `best` once its classes are reordered."""
        image_count = len(self.scorer.samples)
        if not isinstance(best.model, OnnxClassifier) or not (candidate := find_best_separating_candidate(self.scorer)):
            return None
        accuracy = assign_classes(self.scorer, candidate, image_count).correct_count / image_count
        gain = accuracy - self.scorer.compute_reported_accuracy(best, image_count)[0]
        return candidate if gain >= _MIN_PERMUTATION_GAIN and self._is_permuted(candidate, image_count) else None

    def _retain_permuting_channel_order(self, result: SearchResult) -> SearchResult:
        """Keep the default channel order open if it only exchanges assumed classes, as for red and blue ones."""
        selected = result.selected
        channels = self.candidates[0].model.recipe.input.channels
        if channels == selected.model.recipe.input.channels or selected.class_orders[0].class_names.is_explicit:
            return result
        swapped = selected.with_changes(Normalization.from_model(selected.model).to_changes(channels))
        if not self._is_permuted(swapped, min(len(self.scorer.samples), _SCREENING_IMAGE_COUNT)):
            return result
        return replace(result, unresolved={**result.unresolved, Aspect.CHANNEL_ORDER: [swapped]})

    def _find_nearest_recipe(self, candidate: RecipeCandidate) -> RecipeCandidate:
        """Return the first recipe with the decoder of `candidate`, preferring a stated one, then its normalization."""
        normalization = Normalization.from_model(candidate.model)
        is_first_stated = self.sources.get(Aspect.DECODER) in (Source.USER, Source.METADATA)
        return min(
            (other for other in self.candidates if other.decoder_key == candidate.decoder_key),
            key=lambda other: (
                not (other is self.candidates[0] and is_first_stated),
                not Normalization.from_model(other.model).is_close(normalization),
            ),
        )

    def _test_dataset_normalization(self, result: SearchResult) -> SearchResult:
        listed = result.selected
        normalization = self._get_dataset_normalization(listed)
        if is_similar_to_common(normalization):
            return result
        standardized = listed.with_changes(normalization.to_changes(listed.model.recipe.input.channels))
        # One-channel models are commonly trained with their dataset's statistics, and others rarely.
        is_listed_trusted = self.is_declared or listed.model.preprocessor.channel_count == 3
        selection = select_candidate(self.scorer, [listed, standardized], is_first_trusted=is_listed_trusted)
        if selection.selected is not listed:
            return self._replace_normalization(result, standardized)
        unresolved = [*result.unresolved[Aspect.NORMALIZATION], *selection.unresolved]
        return SearchResult(listed, {**result.unresolved, Aspect.NORMALIZATION: unresolved})

    def _replace_normalization(self, result: SearchResult, fitted: RecipeCandidate) -> SearchResult:
        """Select `fitted` only if it is more accurate, and keep the replaced normalization open unless it is ruinous.

        A normalization that is derived from the audited images may only compensate for their shift from the training
        images, which the deployment does not do.
        """
        listed = result.selected
        image_count = len(self.scorer.samples)
        fitted_accuracy = self.scorer.compute_accuracy(fitted, image_count)[0]
        if fitted_accuracy <= self.scorer.compute_accuracy(listed, image_count)[0]:
            return result
        is_ruinous = listed in find_ruinous_candidates(
            self.scorer, [fitted, listed], _RUINOUS_NORMALIZATION_RATIO, initial_image_count=image_count
        )
        unresolved: dict[Aspect, Sequence[RecipeCandidate]] = {Aspect.NORMALIZATION: [] if is_ruinous else [listed]}
        # The channel order was selected under a normalization that did not fit.
        default_channels = self.candidates[0].model.recipe.input.channels
        fitted = fitted.with_changes(Normalization.from_model(fitted.model).to_changes(default_channels))
        variants = list(map(fitted.with_changes, generate_channel_changes(fitted.model)))
        selection = select_candidate(self.scorer, variants, is_first_trusted=False)
        unresolved[Aspect.CHANNEL_ORDER] = selection.unresolved
        return self._retain_permuting_channel_order(
            SearchResult(selection.selected, unresolved, is_normalization_fitted=True)
        )

    def _search_combinations(self, incumbent: RecipeCandidate) -> RecipeCandidate:
        """Try every decoder with every normalization and channel order, under each resize mode or input size."""
        geometries = list(self.candidates)
        for candidate in self.candidates:
            geometries += self._build_variants(candidate, Aspect.RESIZE)
            if not self.is_declared and Aspect.INPUT_SIZE not in self._known_aspects:
                geometries += self._build_variants(candidate, Aspect.INPUT_SIZE)
        model = incumbent.model
        can_invert = isinstance(model, OnnxClassifier) and (model.class_count or 0) >= _MIN_INVERTIBLE_CLASS_COUNT
        if can_invert and (model.preprocessor.channel_count == 1 or self._pixel_statistics.is_grayscale):
            geometries += [candidate.with_changes({"invert": True}) for candidate in self.candidates]
        combinations = [
            normalized.with_changes(change)
            for geometry in geometries
            for normalized in map(geometry.with_changes, generate_normalization_changes(geometry.model))
            for change in generate_channel_changes(normalized.model)
        ]
        best = run_successive_halving(self.scorer, combinations, incumbent)
        return best if self.scorer.is_more_accurate(best, incumbent, len(self.scorer.samples)) else incumbent

    def _build_variants(self, candidate: RecipeCandidate, aspect: Aspect) -> list[RecipeCandidate]:
        alternatives = list_alternatives(candidate.model, aspect, self.image_sizes)
        return [candidate.with_changes(alternative.changes) for alternative in alternatives]

    def _is_accuracy_below(self, candidate: RecipeCandidate, min_accuracy: float) -> bool:
        """Use every image unless the first few show a failure. The evaluation reuses those of a selected candidate."""
        image_count = len(self.scorer.samples)
        screening_accuracy = self.scorer.compute_accuracy(candidate, min(image_count, _SCREENING_IMAGE_COUNT))[0]
        return bool(
            screening_accuracy < min_accuracy / 4
            or self.scorer.compute_accuracy(candidate, image_count)[0] < min_accuracy
        )


def get_min_adequate_accuracy(candidate: RecipeCandidate) -> float:
    """Return the value of `compute_accuracy` below which incorrect preprocessing is as likely a cause as the model."""
    if not isinstance(candidate.model, OnnxClassifier):
        return _MIN_ADEQUATE_AP50
    return _MIN_ADEQUATE_IMAGENET_KAPPA if has_imagenet_classes(candidate.model) else _MIN_ADEQUATE_KAPPA


def _copy_fields(source: RecipeCandidate, target: RecipeCandidate, field_names: Sequence[str]) -> RecipeCandidate:
    return target.with_changes({name: getattr(source.model.recipe.input, name) for name in field_names})
