"""The result of identification: a model that is ready to run, and the evidence for its recipe and class order."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import msgspec

from auditor.adapters.onnx_model import AnyModel, OnnxClassifier
from auditor.adapters.recipe import BoxDecoderConfig, Recipe
from auditor.adapters.recipe_match import RecipeMatch
from auditor.adapters.resizing import Size
from auditor.core.assumptions import Aspect, Assumption, Basis, Source
from auditor.core.class_map import UNMATCHED, ClassMap
from auditor.core.estimate import Estimate
from auditor.datasets import Sample
from auditor.execution.retained_output import RetainedOutput
from auditor.identification.assumptions import build_assumptions
from auditor.identification.class_name_sources import ClassNames

_UNUSED_CLASS_NAMES = ("", "N/A")


@dataclass(frozen=True)
class CandidateSummary:
    """A candidate's score, and the selected recipe's on the same images. `inspect` returns these field names."""

    recipe: str
    """The name of the candidate's recipe."""
    feed: str
    """A description of its preprocessing."""
    images: int
    """The number of images on which both scores were measured."""
    score: float
    chosen_score: float


@dataclass(frozen=True, eq=False)
class BetterRecipe:
    """A recipe that scores significantly higher than the declared one."""

    recipe: Recipe
    summary: CandidateSummary
    gain: Estimate


class PermutedClass(NamedTuple):
    """A model class whose predictions consistently match a dataset class other than the one that its name maps to."""

    model_class_index: int
    dataset_class_index: int
    vote_count: int
    """The number of images that show the pair."""


@dataclass(frozen=True)
class ValidationFailure:
    """The score of a best candidate that is no better than incorrect preprocessing gives."""

    image_count: int
    ap50: float | None = None
    """None for a classifier."""
    correct_count: int = 0
    has_single_label: bool = False
    """Whether all images have the same label, so that a constant prediction would be correct."""


@dataclass(frozen=True)
class LowAccuracy:
    """An accuracy for which an unknown normalization is as likely a cause as the model."""

    accuracy: Estimate
    """A detector's pooled AP, or a classifier's top-1 accuracy."""
    image_count: int


class UnmatchedClasses(NamedTuple):
    only_in_model: list[str]
    only_in_dataset: list[str]


@dataclass(frozen=True, eq=False)
class IdentifiedModel:
    """A model with its recipe and class names, and how they were selected."""

    model: AnyModel
    selection_method: Literal["measured", "declared", "unverified"]
    signature_evidence: tuple[str, ...]
    """Descriptions of the family signature's conditions, if the file meets them all."""
    class_names_source: str
    """Describes the source of the class names, for display only."""
    class_map: ClassMap | None = None
    """None if there is no dataset with classes."""
    candidates: tuple[CandidateSummary, ...] = ()
    """The selected candidate, then the runners-up. Empty if nothing was measured."""
    better_recipe: BetterRecipe | None = None
    validation_failure: ValidationFailure | None = None
    permuted_classes: tuple[PermutedClass, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    """One for each `Aspect` that applies to the model, except the score threshold."""
    low_accuracy: LowAccuracy | None = None
    is_normalization_fitted: bool = False
    """Whether the normalization was derived from the dataset, since no common one fits as well."""
    is_nondeterministic: bool = False
    """Whether two inferences on one image gave different outputs, so that no metric is reproducible."""
    retained_outputs: Mapping[Sample, RetainedOutput] = field(default_factory=dict)
    """The outputs of `model` that the search has computed, for `predict_dataset`."""

    @classmethod
    def from_match(
        cls, match: RecipeMatch, class_names: ClassNames, class_map: ClassMap | None, image_sizes: Collection[Size]
    ) -> Self:
        """Accept a declared or recognized recipe with no measurement. `image_sizes` is from `collect_image_sizes`."""
        return cls(
            replace(match.model, class_names=class_names.names),
            "declared" if match.is_declared else "unverified",
            match.signature_evidence,
            class_names.description,
            class_map,
            assumptions=build_assumptions(match.model, class_names, match.sources, image_sizes),
        )

    @property
    def is_preprocessing_suspect(self) -> bool:
        """Whether no preprocessing fits the labels well and nothing states it, so that metrics may be too low."""
        is_declared = self.selection_method == "declared"
        return self.low_accuracy is not None or (self.validation_failure is not None and not is_declared)

    @property
    def score_floor(self) -> float | None:
        """The score below which the graph itself discards detections."""
        return self.model.file.graph_facts.score_floor if self.model.recipe.output.is_selected_in_graph else None

    @property
    def metric_name(self) -> str:
        """The metric of the scores in `candidates`."""
        return "log-likelihood" if isinstance(self.model, OnnxClassifier) else "pooled AP"

    @property
    def recipe(self) -> Recipe:
        """The model's recipe, including its class names and the aspects that remain open."""
        config = self.model.recipe.output
        if self.model.class_names:
            # `model.names` is indexed from 0, and already includes any background class.
            config = config.with_zero_based_names()
        open_aspects = tuple(
            assumption.aspect
            for assumption in self.assumptions
            if (assumption.source is Source.DEFAULT or assumption.alternatives)
            and assumption.aspect not in (Aspect.DECODER, Aspect.CLASS_ORDER)
        )
        has_threshold = isinstance(config, BoxDecoderConfig) and config.threshold is not msgspec.UNSET
        if has_threshold and self.model.recipe.get_key_source("output.threshold").basis is Basis.ASSUMED:
            open_aspects += (Aspect.THRESHOLD,)
        return msgspec.structs.replace(
            self.model.recipe, names=self.model.class_names, output=config, assumed=open_aspects, implicit_keys={}
        )

    def get_assumption(self, aspect: Aspect) -> Assumption:
        return next(assumption for assumption in self.assumptions if assumption.aspect is aspect)

    def find_unmatched_classes(self, dataset_class_names: Sequence[str]) -> UnmatchedClasses:
        """Return the names of the classes that only the model has, and of those that only the dataset has."""
        if self.class_map is None:
            return UnmatchedClasses([], [])
        shared_indexes = set(self.class_map.shared_class_indexes.tolist())
        return UnmatchedClasses(
            only_in_model=[
                name
                for name, dataset_index in zip(
                    self.model.class_names, self.class_map.dataset_class_indexes, strict=True
                )
                if dataset_index == UNMATCHED and name not in _UNUSED_CLASS_NAMES
            ],
            only_in_dataset=[name for index, name in enumerate(dataset_class_names) if index not in shared_indexes],
        )
