"""Determines a model's recipe and class names from its file and, if available, labeled images."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from auditor.adapters.decoders.registry import BoxDecoder
from auditor.adapters.export_configs.base import ExportConfig
from auditor.adapters.function_runner import FunctionRunner, ModelFunction
from auditor.adapters.model_file import ModelFile
from auditor.adapters.onnx_model import OnnxClassifier, OnnxDetector
from auditor.adapters.recipe import (
    DYNAMIC_RESIZE_MODES,
    MAX_DETECTION_LIMIT,
    BoxDecoderConfig,
    CustomDecoderConfig,
    Recipe,
)
from auditor.adapters.recipe_io import load_recipe
from auditor.adapters.recipe_match import RecipeMatch
from auditor.adapters.recipe_matching import RecipeMatcher
from auditor.adapters.runtime.device import select_device
from auditor.adapters.runtime.errors import translate_memory_errors
from auditor.adapters.runtime.runner import Runner
from auditor.core.arrays import Pixels
from auditor.core.assumptions import Aspect, Source
from auditor.core.errors import DataError, InferenceError, OutputError, ParameterError, format_parameter
from auditor.core.images import read_image
from auditor.core.model import TaskType
from auditor.datasets import Dataset, Sample
from auditor.execution.cache import ResultCache
from auditor.identification.class_matching import match_classes
from auditor.identification.class_name_sources import ClassNames, find_class_names
from auditor.identification.class_orders import select_names_without_labels
from auditor.identification.deployment_settings import apply_changes, apply_classifier_defaults, collect_image_sizes
from auditor.identification.determinism import detect_nondeterminism
from auditor.identification.errors import (
    UnknownLayoutError,
    build_ambiguous_recipe_error,
    build_no_shared_classes_error,
    build_unknown_layout_error,
)
from auditor.identification.function_match import match_function
from auditor.identification.image_level_labels import needs_image_level_conversion
from auditor.identification.result import IdentifiedModel

_EXAMPLE_IMAGE_COUNT = 2
_MAX_EXAMPLE_SET_COUNT = 4


@dataclass(frozen=True)
class ModelOptions:
    """The user's options for one model."""

    recipe: str | Path | Recipe | None = None
    """A built-in recipe's name, a recipe file or a recipe."""
    names: Path | Sequence[str] | None = None
    """Class names by index, or a file that contains them."""
    class_map: Mapping[str, str] = field(default_factory=dict)
    """Maps a model class to a dataset class, overriding the match by name."""
    decoder: BoxDecoder | None = None
    """Replaces the decoder of `recipe`."""
    device: str = "auto"


def open_model(source: Path | ModelFunction, options: ModelOptions) -> Runner:
    """Load the model on `options.device` now, so that an invalid file fails before any dataset is read."""
    if not isinstance(source, Path):
        for name in ("recipe", "decoder"):
            if getattr(options, name):
                cause = "a Python function does its own preprocessing and decoding"
                raise ParameterError(format_parameter(name), cause, "Omit it.")
        return FunctionRunner(source)
    runner = Runner(ModelFile.from_path(source), select_device(options.device))
    runner.get_session()
    return runner


def identify_model(
    runner: Runner,
    options: ModelOptions,
    dataset: Dataset | None = None,
    *,
    example_images: Sequence[Pixels] = (),
    validate_declared_recipe: bool = True,
    cache: ResultCache | None = None,
) -> IdentifiedModel:
    """Determine the recipe and class names of a model.

    Args:
        runner: The result of `open_model`.
        options: What the user specified.
        dataset: If it has labels, the candidates are scored on them.
        example_images: Images for trial inferences. Defaults to the first of `dataset`, or else synthetic ones.
        validate_declared_recipe: Whether to search for a recipe that is better than `options.recipe`.
        cache: Persists the search's predictions across runs.

    Raises:
        ModelError: If neither the file nor the labels determine the recipe. It is never guessed.
    """
    if isinstance(runner, FunctionRunner):
        return _identify_function(runner, options, dataset, example_images or next(_read_example_sets(dataset)), cache)
    errors = []
    with translate_memory_errors():
        # A model may fail on some images, so a failure on one set of examples does not refuse it.
        for images in [example_images] if example_images else _read_example_sets(dataset):
            try:
                identified = _identify(
                    RecipeMatcher(runner, images),
                    options,
                    dataset,
                    validate_declared_recipe=validate_declared_recipe,
                    cache=cache,
                )
            except (InferenceError, OutputError, UnknownLayoutError) as error:
                errors.append(error)
            else:
                return replace(identified, is_nondeterministic=detect_nondeterminism(identified.model, images))
    raise errors[0]


def _identify(
    matcher: RecipeMatcher,
    options: ModelOptions,
    dataset: Dataset | None,
    *,
    validate_declared_recipe: bool,
    cache: ResultCache | None,
) -> IdentifiedModel:
    declared_recipe = _load_declared_recipe(options)
    supplied_names = find_class_names(matcher.file, options.names, declared_recipe, matcher.export_config)
    declared_match = matcher.match_declared_recipe(declared_recipe, options.decoder) if declared_recipe else None
    if dataset is None or not any(sample.present_classes for sample in dataset.samples):
        return _identify_without_labels(matcher, declared_match, supplied_names, dataset, options.class_map)
    from auditor.identification.search import search_recipes

    matches = [] if declared_match and not validate_declared_recipe else matcher.match_builtin_recipes()
    if _is_one_vs_rest(dataset):
        matches = list(map(_convert_to_one_vs_rest, matches))
        declared_match = declared_match and _convert_to_one_vs_rest(declared_match)
    if not (matches or declared_match):
        raise build_unknown_layout_error(matcher)
    task_type = _select_task_type(matches, declared_match, dataset)
    if task_type is TaskType.DETECTION and not _has_evaluated_boxes(dataset):
        return _identify_without_labels(matcher, declared_match, supplied_names, dataset, options.class_map)

    if declared_match and not _is_user_recipe(options.recipe):
        declared_match = _increase_detection_limit(declared_match, dataset)
    return search_recipes(
        [
            _increase_detection_limit(_apply_defaults(match), dataset)
            for match in matches
            if match.model.task_type is task_type
        ],
        declared_match,
        supplied_names,
        dataset,
        options.class_map,
        validate_declared_recipe=validate_declared_recipe,
        cache=cache,
    )


def _identify_function(
    runner: FunctionRunner,
    options: ModelOptions,
    dataset: Dataset | None,
    images: Sequence[Pixels],
    cache: ResultCache | None,
) -> IdentifiedModel:
    from auditor.identification.search import search_recipes

    match = match_function(runner, images, dataset)
    names = find_class_names(runner.file, options.names, None, ExportConfig()) if options.names else None
    if (
        dataset is None
        or not any(sample.present_classes for sample in dataset.samples)
        or (match.model.task_type is TaskType.DETECTION and not _has_evaluated_boxes(dataset))
    ):
        identified = _accept_match(match, names, dataset, options.class_map)
    else:
        identified = search_recipes(
            [],
            _convert_to_one_vs_rest(match) if _is_one_vs_rest(dataset) else match,
            names,
            dataset,
            options.class_map,
            validate_declared_recipe=False,
            cache=cache,
        )
    return replace(
        identified,
        assumptions=(identified.get_assumption(Aspect.CLASS_ORDER),),
        is_nondeterministic=detect_nondeterminism(identified.model, images),
    )


def _is_one_vs_rest(dataset: Dataset) -> bool:
    return len(dataset.class_names) == 1 and not all(sample.present_classes for sample in dataset.samples)


def _has_evaluated_boxes(dataset: Dataset) -> bool:
    """Image-level labels, and crowd and difficult annotations, cannot score a detector's recipe."""
    return any(sample.annotations.is_evaluated.any() for sample in dataset.samples)


def _load_declared_recipe(options: ModelOptions) -> Recipe | None:
    recipe = load_recipe(options.recipe) if isinstance(options.recipe, str | Path) else options.recipe
    if options.decoder is None:
        return recipe
    if recipe is None:
        cause = "a custom decoder requires a recipe for the preprocessing"
        raise ParameterError(format_parameter("decoder"), cause, f"Pass {format_parameter('recipe')} too.")
    postprocessing = {}
    if isinstance(recipe.output, BoxDecoderConfig):
        postprocessing = {name: getattr(recipe.output, name) for name in BoxDecoderConfig.__struct_fields__}
    return msgspec.structs.replace(recipe, output=CustomDecoderConfig(**postprocessing), recognise=None)


def _is_user_recipe(recipe: str | Path | Recipe | None) -> bool:
    """Test whether `recipe` is an object or a file, and not the name of a built-in recipe."""
    return isinstance(recipe, Recipe) or (recipe is not None and Path(recipe).is_file())


def _read_example_sets(dataset: Dataset | None) -> Iterator[list[Pixels]]:
    """Yield the first images, then some from later parts of `dataset`. Labeled ones have priority."""
    samples = sorted(dataset.samples if dataset else (), key=lambda sample: not sample.present_classes)
    stride = max(math.ceil(len(samples) / _MAX_EXAMPLE_SET_COUNT), _EXAMPLE_IMAGE_COUNT)
    for start_index in range(0, max(len(samples), 1), stride):
        yield list(itertools.islice(_read_images(samples[start_index:]), _EXAMPLE_IMAGE_COUNT))


def _read_images(samples: Sequence[Sample]) -> Iterator[Pixels]:
    for path in filter(None, (sample.path for sample in samples)):
        with contextlib.suppress(DataError):
            yield read_image(path)


def _apply_defaults(match: RecipeMatch) -> RecipeMatch:
    """Give a built-in recipe the default for each setting that neither the file nor its family determines."""
    sources = {aspect: source for aspect, source in match.sources.items() if source is not Source.DEFAULT}
    # A family has a usual input size, but its models are trained and deployed at many.
    if sources.get(Aspect.INPUT_SIZE) is Source.FAMILY and match.model.recipe.input.resize not in DYNAMIC_RESIZE_MODES:
        del sources[Aspect.INPUT_SIZE]
    return replace(match, model=apply_classifier_defaults(match.model, sources), sources=sources)


def _convert_to_one_vs_rest(match: RecipeMatch) -> RecipeMatch:
    if isinstance(match.model, OnnxClassifier):
        return replace(match, model=replace(match.model, is_one_vs_rest=True))
    return match


def _select_task_type(matches: Sequence[RecipeMatch], declared_match: RecipeMatch | None, dataset: Dataset) -> TaskType:
    """Select one task type, since the scores of different types are not comparable.

    A declared or stated recipe decides. Otherwise the labels do, since logits match either type of classifier.
    """
    trusted_match = declared_match or next((match for match in matches if match.is_recognized), None)
    # A classifier's family says how to feed it, and not whether an image can have several labels.
    if trusted_match and (
        isinstance(trusted_match.model, OnnxDetector)
        or trusted_match.is_declared
        or trusted_match.sources.get(Aspect.DECODER) is Source.METADATA
    ):
        return trusted_match.model.task_type
    classifier_types = [TaskType.SINGLE_LABEL, TaskType.MULTI_LABEL]
    if any(len(sample.present_classes) > 1 for sample in dataset.samples):
        classifier_types.reverse()
    if dataset.annotation_type == "boxes":
        preferred_types = [TaskType.DETECTION, *classifier_types]
    else:
        preferred_types = [*classifier_types, TaskType.DETECTION]
    return min((match.model.task_type for match in matches), key=preferred_types.index)


def _identify_without_labels(
    matcher: RecipeMatcher,
    declared_match: RecipeMatch | None,
    supplied_names: ClassNames | None,
    dataset: Dataset | None,
    class_overrides: Mapping[str, str],
) -> IdentifiedModel:
    match = declared_match or _apply_defaults(_find_recognized_match(matcher))
    return _accept_match(match, supplied_names, dataset, class_overrides)


def _accept_match(
    match: RecipeMatch, supplied_names: ClassNames | None, dataset: Dataset | None, class_overrides: Mapping[str, str]
) -> IdentifiedModel:
    class_names = select_names_without_labels(match.model, supplied_names)
    class_map = None
    # `convert_to_image_level` matches a detector's classes to labels without boxes.
    if dataset and dataset.class_names and not needs_image_level_conversion(match.model, dataset):
        class_map = match_classes(class_names.names, dataset, class_overrides)
        if not len(class_map.shared_class_indexes):
            raise build_no_shared_classes_error(match.model.file, supplied_names, dataset)
    return IdentifiedModel.from_match(match, class_names, class_map, collect_image_sizes(dataset))


def _find_recognized_match(matcher: RecipeMatcher) -> RecipeMatch:
    """Return the one built-in recipe whose family signature the file meets."""
    matches = matcher.match_builtin_recipes()
    if not matches:
        raise build_unknown_layout_error(matcher)
    recognized_matches = [match for match in matches if match.is_recognized]
    if len(recognized_matches) != 1:
        raise build_ambiguous_recipe_error(matcher.file, recognized_matches or matches)
    return recognized_matches[0]


def _increase_detection_limit(match: RecipeMatch, dataset: Dataset) -> RecipeMatch:
    """Increase a built-in recipe's `max_detections` if it could cap the recall on a crowded image."""
    model = match.model
    max_annotation_count = max(len(sample.annotations) for sample in dataset.samples)
    if not isinstance(model, OnnxDetector) or max_annotation_count <= 0.8 * model.decoder_config.max_detections:
        return match
    max_detections = min(3 * max_annotation_count, MAX_DETECTION_LIMIT)
    return replace(match, model=apply_changes(model, {"max_detections": max_detections}))
