"""Errors for a model that cannot be identified. Where a recipe would help, the message ends with a template."""

from collections.abc import Sequence

from auditor.adapters.model_file import ModelFile
from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.recipe_io import SAVE_RECIPE_COMMAND, format_recipe_toml
from auditor.adapters.recipe_match import RecipeMatch
from auditor.adapters.recipe_matching import RecipeMatcher
from auditor.core.errors import ModelError, format_parameter
from auditor.core.text import format_list
from auditor.datasets import Dataset
from auditor.identification.class_name_sources import ClassNames, NameSource
from auditor.identification.result import PermutedClass, ValidationFailure

_RECIPE_TEMPLATE = """[input]
channels = "rgb"          # or "bgr"
mean = [0, 0, 0]          # on the scale 0..255
std = [255, 255, 255]
resize = "stretch"        # or "letterbox", "letterbox-corner", "crop", "fit", "native"

[output]
decoder = "dense"         # a score for each class; "rows" for detections after NMS; "classes" for a classifier
boxes = { output = 0, columns = [0, 4] }
classes = { output = 0, columns = [4] }
box_format = "xyxy"       # or "cxcywh", "yxyx"
normalised = false        # true for boxes in 0..1"""
_EDIT_TEMPLATE_FIX = f"edit this recipe, save it as recipe.toml and pass {format_parameter('recipe', 'recipe.toml')}"
_NAMES_FIX = f"Pass the model's class names, in order, in {format_parameter('names')}."


class UnknownLayoutError(ModelError):
    """No searchable built-in recipe can decode the outputs."""


class AmbiguousRecipeError(ModelError):
    """The file does not determine its recipe, and there are no labels to select one."""


class RecipeValidationError(ModelError):
    """Even the best candidate recipe does not agree with the labels."""


class ClassCountError(ModelError):
    """The number of class names differs from the model's class count."""


class ClassOrderError(ModelError):
    """The labels contradict the assumed order of the model's classes."""


class NoSharedClassesError(ModelError):
    """No class of the model matches a class of the dataset."""


def build_unknown_layout_error(matcher: RecipeMatcher) -> UnknownLayoutError:
    """Build the error for a file that no searchable recipe matches. An unsearchable match becomes the template."""
    file = matcher.file
    if match := matcher.match_unsearchable_recipe():
        recipe = match.model.recipe
        return UnknownLayoutError(
            file.path,
            f"only the recipe `{recipe.name}` can decode its outputs ({recipe.description}), "
            "with constants that the file does not record",
            f"Ask the vendor for those constants, then {_EDIT_TEMPLATE_FIX}:\n\n{format_recipe_toml(recipe)}",
        )
    return UnknownLayoutError(
        file.path,
        "no built-in recipe can decode its outputs "
        f"(inputs: {'; '.join(map(str, file.inputs))}; outputs: {file.format_outputs()})",
        f"Ask the vendor for the output layout, then {_EDIT_TEMPLATE_FIX}:\n\n{_RECIPE_TEMPLATE}",
    )


def build_ambiguous_recipe_error(file: ModelFile, matches: Sequence[RecipeMatch]) -> AmbiguousRecipeError:
    """Build the error that lists `matches`. The first becomes the template."""
    recipes = [match.model.recipe for match in matches]
    recipe_lines = "".join(f"\n  {recipe.name}: {recipe.description} ({recipe.input})" for recipe in recipes)
    return AmbiguousRecipeError(
        file.path,
        "the file does not determine its preprocessing, and there are no labels to measure it on",
        f"These recipes can decode its outputs:{recipe_lines}\n"
        f"Run {SAVE_RECIPE_COMMAND} to select one. Or name one in {format_parameter('recipe')}, "
        f"or {_EDIT_TEMPLATE_FIX}:\n\n{format_recipe_toml(recipes[0])}",
    )


def format_validation_failure(failure: ValidationFailure) -> str:
    """Return a noun phrase for the score."""
    if failure.ap50 is not None:
        return f"an AP50 of {failure.ap50:.3f} on {failure.image_count} images"
    summary = f"{failure.correct_count} correct predictions for {failure.image_count} images"
    if failure.correct_count and failure.has_single_label:
        return f"{summary} that all have the same label, as a constant prediction would"
    return f"{summary}, which chance could give"


def build_validation_error(
    model: AnyModel, class_names: ClassNames, failure: ValidationFailure, *, is_declared: bool
) -> RecipeValidationError:
    """Build the error for a search whose best candidate does not agree with the labels.

    Args:
        model: The selected model. Its recipe becomes the template.
        class_names: The names under which it was scored.
        failure: Its score.
        is_declared: Whether the user supplied the recipe, and so needs no template.
    """
    score = f"{format_validation_failure(failure)}, with names from {class_names.description}"
    if failure.correct_count and failure.has_single_label:
        cause = f"labels of one class cannot verify a preprocessing or a class order: the best gives {score}"
        fix = "Add images of another class."
    elif failure.correct_count == failure.image_count:
        cause = f"too few labeled images to verify a preprocessing or a class order: the best gives {score}"
        fix = "Add labeled images."
    else:
        cause = f"no preprocessing agrees with the labels: the best gives {score}"
        fix = "Check that the labels belong to these images."
    if not class_names.is_explicit:
        fix += f" {_get_class_order_fix(class_names)}"
    if model.file.is_quantized:
        fix += " The model is quantized, which may have destroyed its scores."
    if not is_declared:
        requirements = _EDIT_TEMPLATE_FIX if class_names.is_explicit else f"pass the names, {_EDIT_TEMPLATE_FIX}"
        fix += f" To audit it anyway, {requirements}:\n\n{format_recipe_toml(model.recipe)}"
    return RecipeValidationError(model.file.path, cause, fix)


def build_class_order_error(
    model: AnyModel,
    class_names: ClassNames,
    permuted_classes: Sequence[PermutedClass],
    fitting_names: Sequence[str],
    dataset: Dataset,
) -> ClassOrderError:
    """Build the error for assumed class names that the labels contradict.

    Args:
        model: The selected model, with the assumed names.
        class_names: Those names.
        permuted_classes: The evidence, the strongest first.
        fitting_names: The order that agrees with the labels. Empty if they do not determine one.
        dataset: Supplies the labels' names.
    """
    example = permuted_classes[0]
    cause = (
        f"the class order is unknown: according to {class_names.description}, class {example.model_class_index} is "
        f"{model.get_class_name(example.model_class_index)!r}, but its predictions match the label "
        f"{dataset.class_names[example.dataset_class_index]!r}. Either the order differs, or the model confuses "
        "these classes"
    )
    fix = _get_class_order_fix(class_names)
    if fitting_names and class_names.source is not NameSource.USER:
        fix = (
            "Confirm the model's class order with the vendor. If it is this one, which fits the labels, save these "
            f"lines as names.txt and pass {format_parameter('names', 'names.txt')}:\n\n" + "\n".join(fitting_names)
        )
    return ClassOrderError(model.file.path, cause, fix)


def _get_class_order_fix(class_names: ClassNames) -> str:
    if class_names.source is NameSource.USER:
        return f"Pair the model's classes with the dataset's ids in {format_parameter('class_map', 'MODEL_CLASS=ID')}."
    return _NAMES_FIX


def build_no_shared_classes_error(
    file: ModelFile, supplied_names: ClassNames | None, dataset: Dataset
) -> NoSharedClassesError:
    """Build the error for a model that has no class in common with `dataset`."""
    dataset_names = format_list(dataset.class_names)
    if supplied_names and supplied_names.is_explicit:
        model_names = format_list(filter(None, supplied_names.names))
        cause = f"none of its classes ({model_names}) is in the dataset ({dataset_names})"
        fix = f"Pair them with {format_parameter('class_map', 'MODEL_CLASS=DATA_CLASS')}."
        return NoSharedClassesError(file.path, cause, fix)
    cause = f"its classes have no names, and no built-in list is confirmed to match the dataset's ({dataset_names})"
    return NoSharedClassesError(file.path, cause, _NAMES_FIX)
