"""Finds the recipes that can decode a file, from its signature, its metadata and trial inferences."""

import contextlib
import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from auditor.adapters.class_names import parse_metadata_class_names
from auditor.adapters.decoders.box_plausibility import has_unexpected_normalized_boxes, validate_boxes
from auditor.adapters.decoders.classification import ClassificationDecoder, find_score_outputs
from auditor.adapters.decoders.registry import BoxDecoder, create_box_decoder
from auditor.adapters.export_configs.base import CLASSIFIER_RECIPE_NAMES, ExportConfig, ExportConfigError
from auditor.adapters.export_configs.registry import read_export_config
from auditor.adapters.family_signature import evaluate_file_conditions, evaluate_proposal_conditions
from auditor.adapters.match_ranking import get_geometry, rank_matches
from auditor.adapters.onnx_model import (
    AnyModel,
    ImageOutputs,
    OnnxClassifier,
    OnnxDetector,
    OnnxGraph,
    build_mismatch_error,
)
from auditor.adapters.preprocessing import Preprocessor, find_image_input
from auditor.adapters.recipe import (
    ClassificationDecoderConfig,
    DenseDecoderConfig,
    OutputSelector,
    Recipe,
    TensorDecoderConfig,
)
from auditor.adapters.recipe_io import SAVE_RECIPE_COMMAND, load_builtin_recipes
from auditor.adapters.recipe_match import RecipeMatch
from auditor.adapters.runtime.errors import translate_memory_errors
from auditor.adapters.runtime.runner import Runner
from auditor.adapters.setting_sources import apply_export_config, find_aspect_sources, infer_input_range, override_keys
from auditor.adapters.trial_runner import TrialRunner
from auditor.core.arrays import Pixels
from auditor.core.assumptions import Aspect, Source
from auditor.core.errors import (
    ModelError,
    RecipeMismatchError,
    format_parameter,
)
from auditor.core.shapes import Geometry

_UNSPECIFIC_SELECTORS = (OutputSelector(), OutputSelector(integer=False))
_THRESHOLD_KEY = "output.threshold"


class AmbiguousOutputError(ModelError):
    """Several outputs could be a classifier's scores, and the declared recipe does not select one."""


class RecipeMatcher:
    """Matches recipes against one file. Recipes with equal preprocessing share their trial inferences.

    Args:
        runner: Runs the file.
        example_images: Real images, if there are any: a graph with NMS outputs few rows for synthetic ones.

    Raises:
        ModelError: If the file cannot be loaded or has no image input.
    """

    def __init__(self, runner: Runner, example_images: Sequence[Pixels] = ()) -> None:
        runner.get_session()
        find_image_input(runner.file)
        self.file = runner.file
        self._runner = runner
        self._trials = TrialRunner(runner.file, example_images)
        self.export_config = ExportConfig()
        """What the exporter states about the file. It is empty if the configuration is invalid."""
        self._export_config_error: ExportConfigError | None = None
        try:
            self.export_config = read_export_config(runner.file)
        except ExportConfigError as error:
            self._export_config_error = error

    @translate_memory_errors()
    def match_declared_recipe(self, recipe: Recipe, decoder: BoxDecoder | None = None) -> RecipeMatch:
        """Match a recipe that the user declared.

        Args:
            recipe: The recipe to bind to the file.
            decoder: The user's function, required if the recipe's decoder is `custom`.

        Raises:
            ModelError: If the recipe cannot decode the file.
        """
        self._export_config_error = None  # The user's recipe replaces the exporter's configuration.
        # The generic classifier recipes name a preprocessing, where the others name a family.
        config = self.export_config
        if recipe.name in CLASSIFIER_RECIPE_NAMES:
            config = replace(config, recipe_names=())
        try:
            recipe, *alternatives = self._expand_score_outputs(apply_export_config(recipe, config))
            if alternatives:
                raise AmbiguousOutputError(
                    self.file.path,
                    f"several outputs could be the class scores ({self.file.format_outputs()})",
                    f"Set `output.scores` in the recipe, or run {SAVE_RECIPE_COMMAND} to select one.",
                )
            return self._match(recipe, decoder, is_declared=True)
        except RecipeMismatchError as error:
            raise self._trials.find_persistent_nan_error() or build_mismatch_error(self.file, recipe, error) from None

    @translate_memory_errors()
    def match_builtin_recipes(self) -> list[RecipeMatch]:
        """Return every searchable built-in recipe that matches, with the values that the file and its exporter state.

        One inference shows the layout of the outputs. Recipes get inferences of their own only if none is recognized.

        Raises:
            ExportConfigError: If the exporter's configuration is invalid, and no recipe was declared.
        """
        if self._export_config_error:
            raise self._export_config_error
        recipes = [
            self._apply_known_values(recipe)
            for recipe in load_builtin_recipes().values()
            if self._is_searchable(recipe)
        ]
        matches = self._match_recipes(sorted(recipes, key=self._rank_recipe), reuse_trials=True)
        if not any(match.is_recognized for match in matches):
            matches = self._match_recipes(recipes, reuse_trials=False)
        if not matches and (error := self._trials.find_persistent_nan_error()):
            raise error
        if not (matches or self._trials.get_any_trials()) and self._trials.last_inference_error:
            raise self._trials.last_inference_error
        name_count = len(parse_metadata_class_names(self.file) or self.export_config.class_names)
        return rank_matches(matches, self.export_config.recipe_names, name_count)

    def match_unsearchable_recipe(self) -> RecipeMatch | None:
        """Return a matching built-in recipe that the search excludes because labels cannot verify its constants."""
        for recipe in load_builtin_recipes().values():
            if recipe.tried == "never":
                with contextlib.suppress(RecipeMismatchError, ModelError):
                    return self._match(self._apply_known_values(recipe))
        return None

    def _is_searchable(self, recipe: Recipe) -> bool:
        if recipe.tried == "if-recognised" and not self._is_stated(recipe):
            return self._meets_file_conditions(recipe)
        return recipe.tried != "never"

    def _is_stated(self, recipe: Recipe) -> bool:
        """Test whether the exporter's configuration names the family of `recipe`, and no other."""
        return bool(self.export_config.source_name) and self.export_config.recipe_names == (recipe.name,)

    def _meets_file_conditions(self, recipe: Recipe) -> bool:
        signature = recipe.recognise
        return signature is not None and all(item.is_met for item in evaluate_file_conditions(signature, self.file))

    def _rank_recipe(self, recipe: Recipe) -> tuple[bool, int]:
        """Return a sort key: the most plausible recipe, or else the cheapest, supplies the shared trial."""
        signature = recipe.recognise
        is_named = bool(signature and (signature.metadata or signature.tensors)) and self._meets_file_conditions(recipe)
        pixel_count = 0 if is_named else math.prod(recipe.input.size)
        return recipe.name not in self.export_config.recipe_names, pixel_count

    def _apply_known_values(self, recipe: Recipe) -> Recipe:
        input_range = infer_input_range(self.file.graph_facts.input_normalization)
        return override_keys(apply_export_config(recipe, self.export_config), input_range, Source.GRAPH)

    def _match_recipes(self, recipes: Iterable[Recipe], *, reuse_trials: bool) -> list[RecipeMatch]:
        """Return the matches in the order of the built-in recipes.

        Args:
            recipes: The candidates.
            reuse_trials: Whether a trial with another recipe's preprocessing suffices for a match.
        """
        matches = []
        for recipe in recipes:
            with contextlib.suppress(RecipeMismatchError, ModelError):
                for variant in self._expand_score_outputs(recipe):
                    with contextlib.suppress(RecipeMismatchError):
                        matches.append(self._match_builtin(variant, reuse_trials=reuse_trials))
        recipe_names = list(load_builtin_recipes())
        return sorted(matches, key=lambda match: recipe_names.index(match.model.recipe.name))

    def _match_builtin(self, recipe: Recipe, *, reuse_trials: bool) -> RecipeMatch:
        graph = self._bind_preprocessing(recipe)
        if shared_trials := self._trials.get_any_trials():
            # Any inference reveals the output layout, so most recipes are rejected without one of their own.
            self._bind_decoder(graph, shared_trials)
            if reuse_trials and (graph.preprocessor.fixed_batch_size or 1) == 1:
                match = self._match(recipe, trials=shared_trials)
                # A graph with a dynamic input may still reject the recipe's size.
                if graph.preprocessor.fixed_size or not match.is_recognized:
                    return match
        return self._match(recipe)

    def _expand_score_outputs(self, recipe: Recipe) -> list[Recipe]:
        """Return one recipe for each output that could be a classifier's scores, or just `recipe` if it selects one."""
        config = recipe.output
        if not isinstance(config, ClassificationDecoderConfig) or config.scores not in _UNSPECIFIC_SELECTORS:
            return [recipe]
        trials = self._trials.get_any_trials() or self._trials.run_trials(self._bind_preprocessing(recipe))
        outputs = trials[0].outputs
        variants = []
        for output_name in find_score_outputs(outputs, self.file.output_info):
            selector = OutputSelector(output=list(outputs).index(output_name))
            variants.append(msgspec.structs.replace(recipe, output=msgspec.structs.replace(config, scores=selector)))
        return variants or [recipe]

    def _match(
        self,
        recipe: Recipe,
        decoder: BoxDecoder | None = None,
        *,
        trials: list[ImageOutputs] | None = None,
        is_declared: bool = False,
    ) -> RecipeMatch:
        task = self.file.metadata.get("task")
        if task == "obb" and isinstance(recipe.output, TensorDecoderConfig) and not recipe.output.rotation:
            raise RecipeMismatchError("the metadata's `task` is `obb`, but it has no `output.rotation`")
        graph = self._bind_preprocessing(recipe)
        trials = trials or self._trials.run_trials(graph)
        model = self._bind_decoder(graph, trials, decoder)
        signature = recipe.recognise
        conditions = list(evaluate_file_conditions(signature, self.file)) if signature else []
        if isinstance(model, OnnxDetector):
            for trial_index, (transform, outputs) in enumerate(trials):
                proposals = model.decode_and_validate(outputs, transform)
                if has_unexpected_normalized_boxes(recipe, proposals, transform.input_size):
                    recipe = override_keys(recipe, {"output.normalised": True}, Source.GRAPH)
                    return self._match(recipe, trials=trials, is_declared=is_declared)
                validate_boxes(proposals, transform.input_size)
                if isinstance(recipe.output, DenseDecoderConfig) and not proposals.boxes_xyxy.any():
                    raise RecipeMismatchError("all decoded box coordinates are zero")
                if signature and trial_index == 0:
                    conditions.extend(
                        evaluate_proposal_conditions(signature, model.decoder_config, proposals, transform.input_size)
                    )
        is_stated = self._is_stated(recipe)
        meets_signature = all(condition.is_met for condition in conditions)
        evidence = [condition.description for condition in conditions if meets_signature]
        config = self.export_config
        is_from_config = (
            bool(config.source_name) and recipe.name in config.recipe_names and (is_stated or meets_signature)
        )
        is_oriented = get_geometry(recipe) is Geometry.ORIENTED
        may_be_plain = task or (isinstance(recipe.output, DenseDecoderConfig) and not meets_signature)
        if is_oriented and may_be_plain and not is_declared and task != "obb":
            raise RecipeMismatchError("nothing shows that its last column holds angles")
        if is_from_config:
            evidence.insert(0, config.source_name)
        builtin_source = Source.METADATA if is_stated else Source.FAMILY if evidence else None
        sources = find_aspect_sources(recipe, graph, Source.USER if is_declared else builtin_source)
        return RecipeMatch(model, tuple(evidence), is_declared, sources, is_from_config)

    def _bind_preprocessing(self, recipe: Recipe) -> OnnxGraph:
        preprocessor = Preprocessor.from_file(self.file, recipe.input)
        # `RecipeMatch.sources` has the other sources. The threshold is selected later, from the model's recipe.
        threshold_source = (
            Source.DEFAULT if Aspect.THRESHOLD in recipe.assumed else recipe.get_key_source(_THRESHOLD_KEY)
        )
        implicit_keys = {} if threshold_source is Source.USER else {_THRESHOLD_KEY: threshold_source}
        bound_recipe = msgspec.structs.replace(recipe, input=preprocessor.config, implicit_keys=implicit_keys)
        return OnnxGraph(self._runner, preprocessor, bound_recipe)

    @np.errstate(all="ignore")
    def _bind_decoder(
        self, graph: OnnxGraph, trials: list[ImageOutputs], decoder: BoxDecoder | None = None
    ) -> AnyModel:
        transform, outputs = trials[0]
        config = graph.recipe.output
        if isinstance(config, ClassificationDecoderConfig):
            class_decoder = ClassificationDecoder(
                config, outputs, functools.partial(self._trials.find_activation, graph)
            )
            return OnnxClassifier(
                self._runner, graph.preprocessor, graph.recipe, len(class_decoder(outputs)), (), class_decoder
            )
        decoder = create_box_decoder(config, outputs) or decoder
        if decoder is None:
            raise RecipeMismatchError(f"its decoder is `custom`, which requires {format_parameter('decoder')}")
        proposals = decoder(outputs, transform.input_size)
        class_count = None if config.is_selected_in_graph else proposals.class_scores.shape[1]
        return OnnxDetector(self._runner, graph.preprocessor, graph.recipe, class_count, (), decoder)
